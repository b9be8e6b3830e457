// Which items share words: sequels, variants of a product, articles on one story.
import { idfOf } from "./catalog.js";

/** @import {Catalog} from "./view.js" */

// A word that more items have is left to the learned vectors.
const MAX_HOLDERS = 256;

/**
 * Add to each item's sum `scale` times the product of its word weights with these words' idf.
 * @param {Float64Array} sums
 * @param {Catalog} catalog
 * @param {Iterable<number>} words
 * @param {number} scale
 * @param {boolean} rare Whether only words of 2 to 256 holders count.
 * @returns {number} The length of the idf of those that count.
 */
export function addWords(sums, { vocabulary, holders, lengths }, words, scale, rare) {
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
      sums[columns[cell]] += (scale * weight) / lengths[columns[cell]];
    }
  }
  return Math.sqrt(square);
}

/** @type {(rows: import("./catalog.js").Rows, row: number) => Int32Array | Uint8Array} */
export const rowOf = ({ offsets, columns }, row) =>
  columns.subarray(offsets[row], offsets[row + 1]);

/**
 * Add `scale × overlap(item, i)` to `sums[i]`, for every position `i` in the catalogue.
 * @type {(sums: Float64Array, catalog: Catalog, item: number, scale: number) => void}
 */
export function addOverlaps(sums, catalog, item, scale) {
  addWords(sums, catalog, rowOf(catalog.words, item), scale / catalog.lengths[item], true);
}
