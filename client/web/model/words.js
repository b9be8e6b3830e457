// Which items share words: sequels, variants of a product, articles on one story.
import { idfOf } from "./catalog.js";

/** @import {Catalog} from "./view.js" */

// A word that more items have is left to the learned vectors.
const MAX_HOLDERS = 256;

/**
 * Add to each item's sum the product of its word weights with these words' idf.
 * @param {Float64Array} sums
 * @param {Catalog} catalog
 * @param {Iterable<number>} words
 * @param {{rare?: boolean, length?: number, scale?: number, unscaled?: Float64Array}} [how] With
 *   `rare`, only words of 2 to 256 holders count. A product is divided by `length`. `sums` gets it
 *   times `scale`, and `unscaled` as it is.
 * @returns {number} The length of the idf of those that count.
 */
export function addWords(sums, { vocabulary, holders, lengths }, words, how = {}) {
  const { rare, length = 1, scale = 1, unscaled } = how;
  const { offsets, columns } = holders;
  let square = 0;
  for (const word of words) {
    let place = 0;
    for (let step = 1 << (31 - Math.clz32(vocabulary.length)); step > 0; step >>= 1) {
      if (place + step < vocabulary.length && vocabulary[place + step] <= word) place += step;
    }
    const end = offsets[place + 1];
    const count = end - offsets[place];
    if (vocabulary[place] !== word || (rare && (count < 2 || count > MAX_HOLDERS))) continue;
    const weight = idfOf(count, lengths.length) ** 2;
    square += weight;
    for (let cell = offsets[place]; cell < end; cell++) {
      const product = weight / (length * lengths[columns[cell]]);
      sums[columns[cell]] += scale * product;
      if (unscaled) unscaled[columns[cell]] += product;
    }
  }
  return Math.sqrt(square);
}

/** @type {(rows: import("./catalog.js").Rows, row: number) => Int32Array | Uint8Array} */
export const rowOf = ({ offsets, columns }, row) =>
  columns.subarray(offsets[row], offsets[row + 1]);

/**
 * `Σ scale × overlap(item, i)` over `items`, for every position `i` in the catalogue.
 * @param {Catalog} catalog
 * @param {number[]} items
 * @param {Float64Array} [scales] Of the last items; any before those have 0. By default, all 1.
 * @param {Float64Array} [unscaled] It gains the sums without `scales`, in the same pass.
 */
export function overlapsOf(catalog, items, scales, unscaled) {
  const sums = new Float64Array(catalog.lengths.length);
  items.forEach((item, at) => {
    const scale = scales ? (scales.at(at - items.length) ?? 0) : 1;
    const how = { rare: true, length: catalog.lengths[item], scale, unscaled };
    if (scale || unscaled) addWords(sums, catalog, rowOf(catalog.words, item), how);
  });
  return sums;
}
