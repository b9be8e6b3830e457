// What reading an item is worth, now and later. The names are those of "Worth" in docs/protocol.md,
// and a test holds the constants to those of depth.py and worth.py in shared/agents/sequence.
import { derived } from "./catalog.js";
import { clip, WORD_CELLS } from "./features.js";
import { dot } from "./state.js";

/**
 * @import {Weights} from "./file.js"
 * @import {Clicks, Moment} from "./state.js"
 * @import {Catalog, Model, View} from "./view.js"
 */

export const DAY = 86400;
/** Scales a weight, and so its steps. */
export const GAIN = 3;
/** The half-life of a click in the critic's input. */
const FADE_DAYS = 14;
const MAX_LOG_VALUE = 4;
// Times the usual worth. A depth is a rough guess, so only an item well below the usual one loses.
const LEAST = 0.35;
const MOST = 0.85;

/** @param {import("./card.js").Card} card */
export const looksAhead = ({ agent_version, options }) =>
  agent_version > 2 && options.reward_reading + options.horizon > 0;

/**
 * Until a device reports a reading time, every item is worth the same, and nothing is sent.
 * @param {Weights} weights
 */
export const hasLearned = ({ reading }) => reading.some(Boolean);

/**
 * How much of a full read an item is expected to get, from its words alone.
 * @type {(catalog: Catalog, weights: Weights, item: number) => number}
 */
export function depthOf({ words: { offsets, columns } }, { depths, reading }, item) {
  const end = offsets[item + 1];
  let sum = 0;
  for (let cell = offsets[item]; cell < end; cell++) sum += depths[columns[cell] % WORD_CELLS];
  return 1 / (1 + Math.exp(-GAIN * (reading[0] + sum / Math.sqrt(end - offsets[item] || 1))));
}

/** @param {Weights} weights */
export const usualDepth = ({ reading }) => clip(0.5 + reading[1], 0, 1);

/** @type {(options: import("./card.js").Options, depth: number, returns: number) => number} */
export const rewardOf = (options, depth, returns) =>
  options.reward_click + options.reward_reading * depth + options.reward_return * returns;

/**
 * The critic's input after a click of the usual depth, which follows the first `end` of `clicks`.
 * @param {View} view
 * @param {Weights} weights
 * @param {Clicks} clicks
 * @param {number} end
 * @param {{time: number, skips?: number[]}} moment
 */
export function criticInput(view, weights, clicks, end, { time, skips = [] }) {
  const { memory } = /** @type {Model} */ (view.model).card.options;
  const input = [0, GAIN, 0, Math.log1p(skips.length / 5) / 10];
  for (let at = Math.max(0, end - memory); at < end; at++) {
    const left = 2 ** (Math.min(0, clicks.times[at] - time) / (FADE_DAYS * DAY));
    const gain = depthOf(view.catalog, weights, clicks.items[at]) - usualDepth(weights);
    input[0] += left * gain;
    input[2] += left / 5;
  }
  return input;
}

/**
 * The reward to come, where that of a full read which opens a visit is 1.
 * @type {(weights: Weights, input: number[]) => number}
 */
export const valueAfter = ({ critic }, input) =>
  Math.exp(Math.min(dot(input, critic), MAX_LOG_VALUE));

/** The parts of each item's worth that are the same for every reader. */
const worthsOf = derived((/** @type {View} */ { model, catalog }) => {
  const { card, ranking: weights } = /** @type {Model} */ (model);
  const { options } = card;
  const usual = usualDepth(weights);
  const unit = rewardOf(options, usual, 0);
  const slope = clip(weights.critic[0], -MAX_LOG_VALUE, MAX_LOG_VALUE);
  const scale = options.horizon && rewardOf(options, 1, 1) / unit;
  const now = new Float64Array(catalog.ids.length);
  const later = new Float64Array(catalog.ids.length);
  for (let item = 0; item < now.length; item++) {
    const depth = depthOf(catalog, weights, item);
    now[item] = rewardOf(options, depth, 0) / unit;
    later[item] = scale * Math.expm1(slope * (depth - usual));
  }
  return { now, later };
});

/**
 * Add the logarithm of each item's worth, relative to that of an item of the usual depth.
 * None is above 0.
 * @type {(z: Float64Array, view: View, clicks: Clicks, moment: Moment) => void}
 */
export function addWorths(z, view, clicks, moment) {
  const { card, ranking: weights } = /** @type {Model} */ (view.model);
  if (!looksAhead(card) || !hasLearned(weights)) return;
  const { now, later } = worthsOf(view);
  const input = criticInput(view, weights, clicks, clicks.items.length, moment);
  const value = valueAfter(weights, input);
  for (let item = 0; item < z.length; item++) {
    const worth = now[item] + value * later[item];
    if (worth < MOST) z[item] += Math.log(Math.max(worth, LEAST) / MOST);
  }
}
