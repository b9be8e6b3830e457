// Each item's logit in a state, its score for a person, and how alike two items are.
import { derived, hoursOf, signOf, signsOf } from "./catalog.js";
import { calibrate } from "./chance.js";
import { clip, encode } from "./features.js";
import { HALF_LIVES } from "./file.js";
import { addRow, CONTENT_SCALE, dot, ECHOED, lengthOf, stateOf, windowOf } from "./state.js";
import { placed } from "./view.js";
import { addWords, overlapsOf, rowOf } from "./words.js";
import { addWorths } from "./worth.js";

/**
 * @typedef {import("./view.js").View} View
 * @typedef {import("./view.js").Catalog} Catalog
 * @typedef {import("./file.js").Weights} Weights
 * @typedef {import("./state.js").State} State
 * @typedef {import("./state.js").Numbers} Numbers
 *
 * @typedef {object} Trace Arrays to be filled for a backward pass, a number for each column.
 * @property {Uint8Array} bands Of the item's age: `b`.
 * @property {Float64Array} fresh The part of its rate that it has for its age: `new`.
 * @property {Float64Array} rates
 */

const DOUBT = 200;
const CROWD_SECONDS = 8 * 3600;
// Taken off the logit of an item that has expired.
const EXPIRED = 30;

/** @param {Float64Array} numbers */
export const highest = (numbers) => numbers.reduce((a, b) => (a > b ? a : b), -Infinity);

/** @param {number} x */
const bounded = (x) => Math.exp(clip(x, -30, 15));

/** About how many items were new at the latest batch: they share what newness attracts. */
const crowdOf = derived((/** @type {View} */ view) => {
  const { published } = view.catalog;
  const latest = placed(view).counts.time || highest(published);
  let crowd = 10;
  for (let item = 0; item < published.length; item++) {
    const age = (latest - published[item]) / CROWD_SECONDS;
    if (age >= 0 && age < 8) crowd += Math.exp(-Math.LN2 * age);
  }
  return crowd;
});

/**
 * What each half-life's share of the clicks is multiplied by in an item's rate.
 * @param {View} view
 * @param {State} state
 */
export function shareWeights(view, { tau, time }) {
  const { counts } = placed(view);
  const seconds = counts.time && Math.max(0, time - counts.time);
  return counts.totals.map((total, k) => {
    const left = total * 2 ** (-seconds / HALF_LIVES[k]);
    return (bounded(tau[k]) * left) / (left + DOUBT);
  });
}

/**
 * The last half-life's share that an item without a publication time has before any click.
 * @param {View} view
 */
export const unseenShare = (view) => 0.5 / Math.max(placed(view).counts.totals[5], 1);

/**
 * An embedding, or zeros for no bytes, less the catalogue's mean. Empty if no item has one.
 * @type {(catalog: Catalog, bytes: Numbers) => Float64Array}
 */
const centred = ({ typical }, bytes) =>
  typical.map((mean, k) => (bytes.length && signOf(bytes[k >> 3], k)) - mean);

/** @type {(catalog: Catalog, item: number) => Float64Array} */
export const embeddingOf = (catalog, item) => centred(catalog, rowOf(catalog.signs, item));

/**
 * Add the product of `vector` with each column's embedding.
 * @param {Float64Array} sums
 * @param {Catalog} catalog
 * @param {Float64Array} vector [256]
 * @param {Numbers} [positions] The item in each column; by default, all in order.
 */
function addEmbeddings(sums, { signs: { offsets, columns } }, vector, positions) {
  // The product with each value of each of the 32 bytes, so that an item takes 32 additions.
  const table = new Float64Array(32 * 256);
  for (let k = 255; k >= 0; k--) {
    const start = 256 * (k >> 3);
    const bit = 128 >> (k & 7);
    const part = vector[k] / 16;
    for (let at = start; at < start + bit; at++) {
      table[at + bit] = table[at] + part;
      table[at] -= part;
    }
  }
  for (let column = 0; column < sums.length; column++) {
    const item = positions ? positions[column] : column;
    let sum = 0;
    for (let cell = offsets[item], end = offsets[item + 1]; cell < end; cell++) {
      sum += table[256 * (cell & 31) + columns[cell]];
    }
    sums[column] += sum;
  }
}

/**
 * Add `state · v`. The state is projected on to the features, so that no item needs its vector.
 * @type {(z: Float64Array, view: View, weights: Weights, state: State, of?: Numbers) => void}
 */
function addProducts(z, view, { content, rows }, { vector }, positions) {
  const { offsets, columns, values } = view.catalog.content;
  const { slots } = placed(view);
  const taste = new Float64Array(content.length / vector.length);
  for (let row = 0; row < taste.length; row++)
    taste[row] = CONTENT_SCALE * dot(vector, content, row);
  for (let column = 0; column < z.length; column++) {
    const item = positions ? positions[column] : column;
    let sum = slots[item] < 0 ? 0 : dot(vector, rows, slots[item]);
    for (let cell = offsets[item], end = offsets[item + 1]; cell < end; cell++) {
      sum += values[cell] * taste[columns[cell]];
    }
    z[column] += sum;
  }
}

/**
 * Add `age[b] + tau[6] ln rate`.
 * @param {Float64Array} z
 * @param {View} view
 * @param {Weights} weights
 * @param {State} state
 * @param {Numbers} [positions]
 * @param {Trace} [trace]
 */
function addRates(z, view, { age, fresh }, state, positions, trace) {
  const { published } = view.catalog;
  const { counted, counts } = placed(view);
  const byShare = shareWeights(view, state);
  const byAge = Float64Array.from(fresh, (weight) => (bounded(weight) * 2) / crowdOf(view));
  const unseen = byShare[5] * unseenShare(view);
  const power = state.tau[6];
  // Most items of a large catalogue have one and the same rate.
  let lastRate = 1;
  let logarithm = 0;
  for (let column = 0; column < z.length; column++) {
    const item = positions ? positions[column] : column;
    const hours = hoursOf(published[item], state.time);
    const band = 32 - Math.clz32(hours);
    const newness = byAge[band] / (hours + 2);
    let rate = newness + (published[item] === -Infinity ? unseen : 0);
    if (counted[item] >= 0) rate += dot(byShare, counts.shares, counted[item]);
    if (rate !== lastRate) logarithm = Math.log((lastRate = rate));
    z[column] += age[band] + power * logarithm;
    if (trace) {
      trace.bands[column] = band;
      trace.fresh[column] = newness;
      trace.rates[column] = rate;
    }
  }
}

/**
 * `z` of docs/protocol.md.
 * @param {View} view
 * @param {Weights} weights
 * @param {import("./state.js").Window} window
 * @param {State} state
 * @param {Float64Array} overlaps With the clicks, times their echoes. It may become `z`.
 * @param {Numbers} [positions] The item in each column; by default, all in order.
 * @param {Trace} [trace]
 */
export function logitsOf(view, weights, window, state, overlaps, positions, trace) {
  const { catalog } = view;
  const likes = new Float64Array(catalog.typical.length);
  state.echoes.forEach((echo, at) => {
    if (echo) addRow(likes, weights.similar[0] * echo, embeddingOf(catalog, window.items[at]));
  });
  const z = positions ? Float64Array.from(positions, (item) => overlaps[item]) : overlaps;
  if (likes.some(Boolean)) addEmbeddings(z, catalog, likes, positions);
  addProducts(z, view, weights, state, positions);
  addRates(z, view, weights, state, positions, trace);
  return z;
}

/**
 * Every item's logit of *recommend*, with its worth. Seen and unavailable items get one too.
 * @param {View} view
 * @param {Weights} weights
 * @param {import("./state.js").Clicks} clicks
 * @param {import("./state.js").Moment} moment
 */
export function scoresOf(view, weights, clicks, moment) {
  const window = windowOf(view, weights, clicks);
  const state = stateOf(view, weights, window, window.items.length, moment);
  const read = new Float64Array(view.catalog.ids.length);
  const overlaps = overlapsOf(view.catalog, clicks.items.slice(-ECHOED), state.echoes, read);
  const z = logitsOf(view, weights, window, state, overlaps);
  calibrate(z, view, read, moment);
  const { published, expires } = view.catalog;
  const { time } = moment;
  const barred = new Uint8Array(z.length);
  for (const item of clicks.items) barred[item] = 1;
  let top = -Infinity;
  for (let item = 0; item < z.length; item++) {
    if (time && !(published[item] <= time && time < expires[item])) {
      barred[item] = 1;
      // One that is about to be published may yet be the next click; one that has expired cannot.
      z[item] -= expires[item] <= time ? EXPIRED : Math.log1p((published[item] - time) / 3600);
    } else if (z[item] > top && !barred[item]) top = z[item];
  }
  if (top === -Infinity) {
    barred.fill(0);
    top = highest(z);
  }
  let sum = 0;
  for (let item = 0; item < z.length; item++) if (!barred[item]) sum += Math.exp(z[item] - top);
  const shift = Math.log(z.length / sum) + state.head[0] - top;
  for (let item = 0; item < z.length; item++) z[item] += shift;
  addWorths(z, view, clicks, moment);
  return z;
}

/** The length of each item's embedding, less the mean. */
const spreadsOf = derived((/** @type {Catalog} */ catalog) => {
  const products = new Float64Array(catalog.ids.length);
  const square = 1 + dot(catalog.typical, catalog.typical);
  addEmbeddings(products, catalog, catalog.typical);
  return products.map((product) => Math.sqrt(Math.max(square - 2 * product, 1e-12)));
});

/**
 * Each item's cosine with this one: of their words, or of their embeddings if that is higher.
 * @param {Catalog} catalog
 * @param {import("./features.js").Fields} record
 */
export function likenessTo(catalog, record) {
  const cosines = new Float64Array(catalog.ids.length);
  const length = addWords(cosines, catalog, encode(catalog.encoder, "item", record).words);
  for (let item = 0; length && item < cosines.length; item++) cosines[item] /= length;
  const bytes = signsOf(record.embedding);
  if (!bytes.length || !catalog.typical.length) return cosines;

  const own = centred(catalog, bytes);
  const ownLength = Math.max(lengthOf(own), 1e-6);
  const products = new Float64Array(cosines.length).fill(-dot(own, catalog.typical));
  addEmbeddings(products, catalog, own);
  const spreads = spreadsOf(catalog);
  const { offsets } = catalog.signs;
  for (let item = 0; item < cosines.length; item++) {
    if (offsets[item] === offsets[item + 1]) continue;
    cosines[item] = Math.max(cosines[item], products[item] / ownLength / spreads[item]);
  }
  return cosines;
}
