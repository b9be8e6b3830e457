// What time it is, on a device whose clock may be wrong, with a server that may lie.
//
// Limits, draws and visits go by the device's own clock. Lists and events go by that clock as the
// server has corrected it. The correction is stored, so it must never reach the server, which could
// plant an odd one and know the device by it: an envelope is dated by the latest answer alone.

/** @import {Event, Facts} from "./history.js" */

/** Seconds; an answer may have been in a cache, or slow to arrive. */
export const TOLERANCE = 300;
/** After that, a slow clock has more likely been put right. */
const LONGEST_ABSENCE = 30 * 86400;

export const systemTime = () => Date.now() / 1000;

/** @type {(facts: Facts, own: number) => number} */
export function timeOf({ clock: [passed, offset] = [-Infinity, 0] }, own) {
  const [corrected, uncorrected] = [Math.max(own + offset, passed), Math.max(own, passed)];
  // The clock has been set back, or the server's has.
  if (own + offset < passed - TOLERANCE) return uncorrected;
  return corrected < passed + LONGEST_ABSENCE ? corrected : Math.min(corrected, uncorrected);
}

/**
 * Take the server's time. Time goes back only if both clocks say so.
 * @type {(facts: Facts, date: number, own: number) => void}
 */
export function hear(facts, date, own) {
  const offset = own > date && own < date + TOLERANCE ? 0 : date - own;
  facts.clock = [Math.max(date, Math.min(own, facts.clock?.[0] ?? date)), offset];
}

/**
 * An event from after both `now` and `horizon` gets the time of the next. If there is one, or with
 * `thorough`, an event that is earlier than the last gets the time of that.
 * @type {(recent: Event[], now: number, horizon: number, thorough?: boolean) => void}
 */
export function mendTimes(recent, now, horizon, thorough) {
  const events = recent.filter((event) => event.source !== "imported");
  const isFuture = (/** @type {Event} */ { time }) => time > Math.max(now, horizon) + TOLERANCE;
  if (!thorough && !events.some(isFuture)) return;
  events.reduceRight((later, event) => (event.time = isFuture(event) ? later : event.time), now);
  events.reduce((last, event) => (event.time = Math.max(last, event.time)), -Infinity);
}
