// From a person's latest clicks to the state that items are scored against. The names are those of
// "Scores" in docs/protocol.md. A state keeps all that a backward pass needs.
import { placed } from "./view.js";

/**
 * @typedef {import("./view.js").View} View
 * @typedef {import("./view.js").Model} Model
 * @typedef {import("./file.js").Weights} Weights
 * @typedef {ArrayLike<number>} Numbers
 * @typedef {{items: number[], times: number[]}} Clicks Positions in the catalogue, oldest first.
 *
 * @typedef {object} Window The clicks before a first state that it can see, and then those since.
 * @property {number[]} items
 * @property {number[]} times
 * @property {number} earlier How many of them came before the first state.
 * @property {number} forgotten How many clicks came before the window.
 * @property {number} echoed The first whose words and embedding count.
 * @property {Float64Array[]} signs [clicks][width]
 * @property {Float64Array[]} inputs [clicks][width]: `v × mask + signature × sign`.
 *
 * @typedef {{time: number, profile: Numbers, context: Numbers, skips?: number[]}} Moment `skips`
 *   are the items skipped in the past week's earlier visits, the latest last.
 *
 * @typedef {object} Attention
 * @property {number} start The place in the window of the first click that the state sees.
 * @property {number[]} agoBands [seen clicks] columns of `recency`.
 * @property {number[]} elapsedBands [seen clicks] columns of `elapsed`.
 * @property {Float64Array[]} attention [5][seen clicks]
 * @property {number[]} gateRows [3] rows of `gates`.
 * @property {number[]} gates [5]; zeros if there is no click.
 *
 * @typedef {object} Outputs
 * @property {number} time
 * @property {Float64Array[]} means [4][width]: `m`.
 * @property {number[]} norms [4]: `sqrt(mean(m²) + 0.001)`.
 * @property {number} mix `c`.
 * @property {Float64Array} x Its first `4 × width` numbers are `c × pool`.
 * @property {Float64Array} units After dropout.
 * @property {Float64Array} vector [width]: `state`.
 * @property {Float64Array} head [3]
 * @property {Float64Array} tau [7]
 * @property {Float64Array} echoes [window's clicks before the state]: `3 gate[4] attn[4]`, or 0
 *   for a click that is not echoed.
 *
 * @typedef {Attention & Outputs} State
 */

export const SLOW = 0.3;
export const CONTENT_SCALE = 0.3;
export const POOLS = 4;
export const BANDS = 16;
const DECAYS = [2, 0.35, 0.07, 0.005, 0.2];
const BIAS = 3.5;
export const ECHOED = 16;
const BURST_SECONDS = 600;
export const VISIT_GAP = 1800;

/** @type {(amount: number, perDoubling: number) => number} */
const band = (amount, perDoubling) =>
  Math.min(BANDS - 1, Math.floor(perDoubling * Math.log2(1 + Math.max(amount, 0)) + 1e-12));

/**
 * Add `scale` times one row of a matrix that is as wide as `sum`.
 * @type {(sum: Float64Array, scale: number, matrix: Numbers, row?: number) => void}
 */
export function addRow(sum, scale, matrix, row = 0) {
  if (!scale) return;
  const start = row * sum.length;
  for (let k = 0; k < sum.length; k++) sum[k] += scale * matrix[start + k];
}

/**
 * The product of a vector and one row of a matrix that is as wide.
 * @type {(vector: Numbers, matrix: Numbers, row?: number) => number}
 */
export function dot(vector, matrix, row = 0) {
  const start = row * vector.length;
  let sum = 0;
  for (let k = 0; k < vector.length; k++) sum += vector[k] * matrix[start + k];
  return sum;
}

/** @param {Numbers} vector */
export const lengthOf = (vector) => Math.sqrt(dot(vector, vector));

/**
 * `scale × vector @ matrix`, plus the matrix's further row if it has one.
 * @type {(scale: number, vector: Numbers, matrix: Numbers, width: number) => Float64Array}
 */
function layer(scale, vector, matrix, width) {
  const sum = new Float64Array(width);
  for (let row = 0; row * width < matrix.length; row++) {
    addRow(sum, row < vector.length ? scale * vector[row] : 1, matrix, row);
  }
  return sum;
}

/** @param {View} view */
const optionsOf = (view) => /** @type {Model} */ (view.model).card.options;

/**
 * `v`: the item's row, if it has a slot, plus a projection of its content.
 * @param {View} view
 * @param {Weights} weights
 * @param {number} item Its position.
 */
function itemVector(view, weights, item) {
  const { offsets, columns, values } = view.catalog.content;
  const vector = new Float64Array(optionsOf(view).width);
  const slot = placed(view).slots[item];
  if (slot >= 0) addRow(vector, 1, weights.rows, slot);
  for (let cell = offsets[item]; cell < offsets[item + 1]; cell++) {
    addRow(vector, CONTENT_SCALE * values[cell], weights.content, columns[cell]);
  }
  return vector;
}

/**
 * @param {View} view
 * @param {Weights} weights
 * @param {Clicks} clicks All of the person's, up to the last state.
 * @param {number} first How many of them came before the first state.
 * @param {(place: number) => Numbers} [mask] Dropout's factors, by place in the window.
 * @returns {Window}
 */
export function windowOf(view, weights, clicks, first = clicks.items.length, mask) {
  const earlier = Math.min(first, optionsOf(view).memory);
  const forgotten = first - earlier;
  const items = clicks.items.slice(forgotten);
  const { buffer, byteOffset } = view.catalog.keys;
  const keyBytes = new Uint8Array(buffer, byteOffset);
  /** @type {Float64Array[]} */
  const signs = [];
  const inputs = items.map((item, place) => {
    const input = itemVector(view, weights, item);
    const sign = (signs[place] = new Float64Array(input.length));
    const kept = mask?.(place);
    for (let k = 0; k < input.length; k++) {
      sign[k] = (keyBytes[8 * item + ((k >> 3) & 7)] >> (k & 7)) & 1 ? 1 : -1;
      input[k] = input[k] * (kept ? kept[k] : 1) + weights.signature[0] * sign[k];
    }
    return input;
  });
  const echoed = Math.max(0, earlier - ECHOED);
  return { items, times: clicks.times.slice(forgotten), earlier, forgotten, echoed, signs, inputs };
}

/**
 * @param {Weights} weights
 * @param {Window} window
 * @param {number} end
 * @param {number} memory
 * @param {boolean} opening
 * @returns {Attention}
 */
function attend(weights, { times, earlier, forgotten }, end, memory, opening) {
  const start = Math.max(0, end - memory);
  const latest = times[end - 1] ?? 0;
  const seconds = times.slice(start, end).map((time) => latest - time);
  const agoBands = seconds.map((_, at) => band(seconds.length - 1 - at, 2));
  const elapsedBands = seconds.map((age) => band(age / 2, 0.7));
  const attention = DECAYS.map((decay, head) => {
    const shares = new Float64Array(seconds.length);
    let top = -Infinity;
    let sum = 0;
    for (let at = 0; at < shares.length; at++) {
      shares[at] = weights.recency[head * BANDS + agoBands[at]] - decay * (shares.length - 1 - at);
      shares[at] += weights.elapsed[head * BANDS + elapsedBands[at]];
      top = Math.max(top, shares[at]);
    }
    for (let at = 0; at < shares.length; at++) sum += shares[at] = Math.exp(shares[at] - top);
    for (let at = 0; at < shares.length; at++) shares[at] /= sum;
    return shares;
  });
  // With a memory of one click, the window has no room for the one before, and sees no pause.
  const before = times[end - 2] ?? (earlier === memory ? latest : 0);
  const gateRows = [
    band(forgotten + end, 1.5),
    BANDS + band(opening ? 0 : seconds.filter((age) => age < BURST_SECONDS).length, 2),
    2 * BANDS + band((latest - before) / 2, 0.7),
  ];
  const gates = DECAYS.map((_, head) =>
    end ? gateRows.reduce((gate, row) => gate + SLOW * weights.gates[5 * row + head], 1) : 0,
  );
  return { start, agoBands, elapsedBands, attention, gateRows, gates };
}

/**
 * @param {View} view
 * @param {Weights} weights
 * @param {Window} window
 * @param {number} end How many of the window's clicks came before this state.
 * @param {Moment} moment
 * @param {Numbers} [mask] Dropout's factors for the units.
 * @returns {State}
 */
export function stateOf(view, weights, window, end, { time, profile, context }, mask) {
  const { width, units: size, memory, news } = optionsOf(view);
  const opening = Boolean(news) && (!end || time - window.times[end - 1] > VISIT_GAP);
  const seen = attend(weights, window, end, memory, opening);
  const { start, attention, gates } = seen;
  const means = attention.slice(0, POOLS).map((shares) => {
    const mean = new Float64Array(width);
    for (let at = start; at < end; at++) addRow(mean, shares[at - start], window.inputs[at]);
    return mean;
  });
  const norms = means.map((mean) => Math.sqrt(dot(mean, mean) / width + 1e-3));

  const mix = (news ? 1 : 0.5) / Math.sqrt(POOLS * width);
  const x = new Float64Array(weights.hidden.length / size);
  const vector = new Float64Array(width);
  let at = 0;
  for (let head = 0; head < POOLS; head++) {
    for (let k = 0; k < width; k++, at++) {
      const pooled = (gates[head] * means[head][k]) / norms[head];
      vector[k] += SLOW * weights.gains[at] * pooled;
      x[at] = mix * pooled;
    }
  }
  for (let k = 0; k < profile.length; k++) x[at++] = mix * profile[k];
  for (let k = 0; k < context.length; k++) x[at++] = mix * (news ? 1.5 : 1) * context[k];
  if (news) x[at++] = opening ? 3 * mix : 0;
  x[at] = mix;

  const units = layer(1, x, weights.hidden, size).map(
    (unit, k) => Math.max(unit, 0) * (mask ? mask[k] : 1),
  );
  addRow(vector, 1, layer(1, x, weights.linear, width));
  addRow(vector, 1, layer(mix, units, weights.output, width));
  vector[0] += BIAS;
  const head = layer(1 / size, units, weights.heads, 3);
  const tau = layer(mix, units, weights.trend, 7);
  const echoes = new Float64Array(end);
  for (let at = Math.max(start, window.echoed); at < end; at++) {
    echoes[at] = 3 * gates[POOLS] * attention[POOLS][at - start];
  }
  return { ...seen, time, means, norms, mix, x, units, vector, head, tau, echoes };
}
