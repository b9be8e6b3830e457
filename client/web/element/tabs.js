// Clicks that open another tab. A click ends the read before it, so these wait: for that tab to
// record its own read, or, if its page has no list, for the end of the read in this one.

/** @type {Set<string>} */
const waiting = new Set();
/**
 * It is open only while a click waits: a message would take a page out of the back button's cache.
 * @type {BroadcastChannel | undefined}
 */
let listener;

function channel() {
  try {
    return new BroadcastChannel("dares");
  } catch {
    // It is forbidden, as storage is.
  }
}

/** @param {string} item */
export function defer(item) {
  waiting.add(item);
  listener ??= channel();
  if (listener) listener.onmessage = ({ data }) => waiting.delete(data);
}

/**
 * Tell the site's other tabs that this one records the item, once it is seen.
 * @param {string} item
 */
export function claim(item) {
  const tabs = channel();
  tabs?.postMessage(item);
  tabs?.close();
}

/** The items that no tab has claimed, which wait no longer. */
export function takeUnclaimed() {
  const items = [...waiting];
  waiting.clear();
  listener?.close();
  listener = undefined;
  return items;
}
