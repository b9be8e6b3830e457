// From a gradient, clicks and counters to the bounded numbers that a device sends.
import { lengthOf } from "../model/state.js";

/** @typedef {import("./terms.js").Terms} Terms */

/** Of a masked update: the most that its proof can soundly bound. */
export const LONGEST = 1883;
/** Of that length's square. */
const COUNTER_SHARE = 0.1;
/** The most that an update's cells may have, beside `clip` for its gradient. */
const COUNTS_LENGTH = 0.5;
const TABLES = 4;
/** As many as a model for news has. */
const FEW_CELLS = 1536;

/**
 * Whole numbers if the terms are masked.
 * @param {Terms} terms
 * @param {{gradient: ArrayLike<number>, clicks: bigint[], counters: ArrayLike<number>}} found
 * @param {import("./bytes.js").Draws} draws
 */
export function payloadOf(terms, { gradient, clicks, counters }, draws) {
  const { size, clip, cells = 0, masked } = terms;
  const scale = masked ? scaleFor(terms) : 1;
  const numbers = new Float32Array(size);
  const length = lengthOf(gradient);
  // Python's gradients have single precision, where a square overflows much sooner.
  if (Number.isFinite(Math.fround(length ** 2))) {
    const factor = scale * (clip && length > clip ? clip / length : 1);
    for (let at = 0; at < gradient.length; at++) numbers[at] = gradient[at] * factor;
  }
  if (cells) numbers.set(sketch(clicks, cells, COUNTS_LENGTH * (clip ?? 1) * scale), size - cells);
  return {
    gradient: masked ? rounded(numbers, draws) : numbers,
    counters: boundedCounters(counters, terms),
  };
}

/**
 * What one unit of gradient is sent as. The bound must hold after rounding. That adds at most
 * size / 4 to the expected square, and exceeds it by `spread` with a chance of e^-72.
 * @param {Terms} terms
 */
function scaleFor({ size, clip, cells }) {
  const room = LONGEST * Math.sqrt(1 - COUNTER_SHARE);
  const spread = 6 * (2 * room + Math.sqrt(size));
  const bound = (clip ?? 1) * Math.hypot(1, cells ? COUNTS_LENGTH : 0);
  return Math.sqrt(room ** 2 - size / 4 - spread) / bound;
}

/**
 * Each click adds the same amount to one cell in each table. Of too many, some count and the others
 * do not: counting each as a fraction would mark the clicks of one episode in a batch's sum.
 * @param {bigint[]} clicks the items' keys
 * @param {number} cells
 * @param {number} longest the most that the result's length may be
 */
function sketch(clicks, cells, longest) {
  const keys = [...new Set(clicks)];
  const most = cells <= FEW_CELLS ? 3 : 40;
  const counted = Math.min(most, keys.length);
  const each = cells / TABLES;
  const counts = new Float64Array(cells);
  for (let n = 0; n < counted; n++) {
    const key = BigUint64Array.of(keys[Math.floor((n * keys.length) / counted)]);
    new Uint16Array(key.buffer).forEach((part, table) => counts[table * each + (part % each)]++);
  }
  const click = longest / Math.max(Math.sqrt((TABLES + 1) * most), lengthOf(counts));
  return counts.map((count) => count * click);
}

/**
 * Adding a uniform number and rounding down is unbiased.
 * @param {Float32Array} numbers
 * @param {import("./bytes.js").Draws} draws
 */
function rounded(numbers, draws) {
  const uniform = draws.uniform("rounding", numbers.length);
  const whole = new Int32Array(numbers.length);
  for (let at = 0; at < whole.length; at++) whole[at] = Math.floor(numbers[at] + uniform[at]);
  return whole;
}

/**
 * @param {ArrayLike<number>} counters
 * @param {Terms} terms
 */
function boundedCounters(counters, { masked, counter_norm: norm }) {
  const unit = masked ? Math.floor(Math.floor(LONGEST * Math.sqrt(COUNTER_SHARE)) / norm) : 1;
  const factor = norm / Math.max(lengthOf(counters), norm);
  return Int32Array.from(counters, (count) => Math.trunc(count * factor) * unit);
}
