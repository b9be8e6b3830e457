// An episode's steps with their negatives drawn, and which items compete for the next click.
import { DataError } from "../errors.js";
import { LATE_SECONDS } from "../history.js";
import { VISIT_GAP } from "../model/state.js";
import { placed, positionOf } from "../model/view.js";

/** @typedef {import("../model/view.js").View} View */
/** @typedef {import("../model/view.js").Fields} Fields */

/**
 * @typedef {object} Episode
 * @property {{item: string, time: number, clicked: boolean, context?: Fields, seconds?: number,
 *   place?: number}[]} events the person's, on items that the view holds, oldest first
 * @property {Fields} [profile]
 * @property {number[]} steps `e` is event `e`, and `~e` a negative in the state just before it
 * @property {number | null} following the step after the last; null if the visit ended
 */

/**
 * @typedef {object} Step
 * @property {number} item its position; -1 for a negative if none is left
 * @property {boolean} clicked
 * @property {number} turn the place of its state among the episode's
 */

/**
 * The moment just before an event. A click and the negatives before it share one.
 * @typedef {object} Turn
 * @property {number} item the event's
 * @property {number} time
 * @property {Fields} [context]
 * @property {number} clicks of the person, before it
 */

/** To find a negative that is available. */
const NEGATIVE_TRIES = 16;

/**
 * `steps` are the episode's own and then the one that follows, if any.
 * @param {View} view
 * @param {Episode} episode
 * @param {import("./bytes.js").Draws} draws
 */
export function stepsOf(view, { events, steps: own, following }, draws) {
  /** @type {import("../model/state.js").Clicks} */
  const clicks = { items: [], times: [] };
  /** @type {Turn[]} */
  const log = events.map(({ item: id, time, clicked, context }) => {
    const turn = { item: positionOf(view, id), time, context, clicks: clicks.items.length };
    if (turn.item < 0) throw new DataError("an episode has an item that the device does not hold");
    if (clicked) {
      clicks.items.push(turn.item);
      clicks.times.push(time);
    }
    return turn;
  });
  const named = typeof following === "number" ? [...own, following] : own;
  const negative = negativesFor(view, log, named.length, draws);
  /** @type {Turn[]} */
  const turns = [];
  /** @type {Step[]} */
  const steps = named.map((step, place) => {
    const turn = log[Math.max(step, ~step)];
    if (!turn) throw new DataError("an episode has a step without an event");
    if (turn !== turns.at(-1)) turns.push(turn);
    const item = step < 0 ? negative(place, turn.time) : turn.item;
    return { item, clicked: step >= 0 && events[step].clicked, turn: turns.length - 1 };
  });
  return { steps, turns, clicks };
}

/**
 * The items skipped in the week before. What the same visit showed is no skip yet.
 * @type {(view: View, episode: Episode, now: number) => number[]}
 */
export const skipsAt = (view, { events }, now) =>
  events
    .filter(({ clicked, time }) => !clicked && now - LATE_SECONDS <= time && time < now - VISIT_GAP)
    .map(({ item }) => positionOf(view, item));

/** @type {(view: View, item: number, time: number) => boolean} */
const isAvailable = ({ catalog }, item, time) =>
  catalog.published[item] <= time && time < catalog.expires[item];

/**
 * For a step's place and time: an item that the person never touched, and that is available then if
 * a few tries find one.
 * @param {View} view
 * @param {Turn[]} log
 * @param {number} count
 * @param {import("./bytes.js").Draws} draws
 * @returns {(place: number, time: number) => number}
 */
function negativesFor(view, log, count, draws) {
  const touched = new Set(log.map((turn) => turn.item));
  const free = [...view.catalog.ids.keys()].filter((item) => !touched.has(item));
  const uniform = draws.uniform("negatives", count * NEGATIVE_TRIES);
  return (place, time) => {
    const tries = Array.from(
      { length: NEGATIVE_TRIES },
      (_, n) => free[Math.floor(uniform[place * NEGATIVE_TRIES + n] * free.length)],
    );
    return tries.find((item) => isAvailable(view, item, time)) ?? tries[0] ?? -1;
  };
}

/**
 * The columns of the softmax: the episode's own items, those with a row or a count, and a sample
 * that stands for the rest.
 * @param {View} view
 * @param {ReturnType<typeof stepsOf>} episode
 * @param {number} sample
 */
export function rivalsOf(view, { steps, turns, clicks }, sample) {
  const { slots, counted, counts } = placed(view);
  const isRest = (/** @type {number} */ item) => slots[item] < 0 && counted[item] < 0;
  const rest = slots.filter((_, item) => isRest(item)).length;
  // The sample is the same for all devices, so it marks none, and another after each batch.
  const salt = BigInt(Math.floor(counts.totals[5] * 1000) % 2 ** 32) * 0x9e3779b97f4a7c15n;
  const below = (2n ** 64n * BigInt(sample)) / BigInt(Math.max(rest, 1));
  const own = new Set([...steps, ...turns].map((each) => each.item));
  const items = slots
    .map((_, item) => item)
    .filter(
      (item) =>
        own.has(item) ||
        !isRest(item) ||
        BigInt.asUintN(64, view.catalog.keys[item] + salt) < below,
    );
  const columnOf = new Int32Array(slots.length).fill(-1);
  items.forEach((item, column) => (columnOf[item] = column));
  const logWeight = Math.log(Math.max(rest / sample, 1));
  const logWeights = Float64Array.from(items, (item) =>
    isRest(item) && !own.has(item) ? logWeight : 0,
  );

  /**
   * Seen, or not available. What did happen never is.
   * @param {Turn} turn
   */
  function barredIn({ item, time, clicks: seen }) {
    const barred = new Uint8Array(items.length);
    for (let column = 0; time && column < items.length; column++) {
      barred[column] = Number(!isAvailable(view, items[column], time));
    }
    for (const click of clicks.items.slice(0, seen)) {
      if (columnOf[click] >= 0) barred[columnOf[click]] = 1;
    }
    barred[columnOf[item]] = 0;
    return barred;
  }
  return { items, columnOf, logWeights, barredIn };
}
