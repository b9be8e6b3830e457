/** Making elements and wording figures. Whatever the server says goes in as text, never as HTML. */

/** @param {string} selector */
export function find(selector) {
  return /** @type {HTMLElement} */ (document.querySelector(selector));
}

/**
 * @param {string} tag With any class after a dot, as in "p.note".
 * @param {(Node | string)[]} children
 */
export function element(tag, ...children) {
  const [name, ...classes] = tag.split(".");
  const made = document.createElement(name);
  made.classList.add(...classes);
  made.append(...children);
  return made;
}

/**
 * Leaves alone what has not changed, so that a selection, the focus and a tooltip outlive a poll.
 * @param {string} selector
 * @param {(Node | string)[]} children
 */
export function fill(selector, ...children) {
  const target = find(selector);
  const filled = /** @type {HTMLElement} */ (target.cloneNode());
  filled.append(...children);
  if (!filled.isEqualNode(target)) target.replaceChildren(...filled.childNodes);
}

/** @param {number} value */
export function number(value, digits = 0) {
  return value.toLocaleString("en", { maximumFractionDigits: digits });
}

/** @param {number} share */
export function percent(share) {
  return `${(100 * share).toFixed(share > 0 && share < 0.01 ? 2 : 1)}%`;
}

/** @param {number} seconds */
export function duration(seconds) {
  /** @type {[string, number][]} */
  const units = [["day", 86400], ["hour", 3600], ["minute", 60]];
  const [unit, size] = units.find(([, length]) => seconds >= length) ?? ["second", 1];
  const count = Math.max(0, Math.floor(seconds / size));
  return `${number(count)} ${unit}${count === 1 ? "" : "s"}`;
}

/** @type {Intl.DateTimeFormatOptions} */
export const DATE = { day: "numeric", month: "short" };
/** @type {Intl.DateTimeFormatOptions} */
export const CLOCK = { hour: "2-digit", minute: "2-digit" };

/**
 * In the browser's time zone.
 * @param {number} time Unix seconds.
 * @param {Intl.DateTimeFormatOptions} parts
 */
export function moment(time, parts = { ...DATE, ...CLOCK, second: "2-digit" }) {
  return new Date(1000 * time).toLocaleString("en-GB", parts);
}
