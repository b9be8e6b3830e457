// The catalogue as a device holds it: a position for each item, and an array for each property.
// Work that grows with it is a generator, which yields wherever it may be paused.
import { DataError } from "../errors.js";
import { clip, encode, FORM, WORD_COLUMNS } from "./features.js";
import { itemId, itemKey } from "./keys.js";
import { asNumber, isMissing, quoted } from "./tokens.js";

/**
 * @typedef {import("./features.js").Encoder} Encoder
 * @typedef {import("./features.js").Fields} Fields
 *
 * @typedef {object} Rows Row `r` has the cells from `offsets[r]` up to `offsets[r + 1]`.
 * @property {Int32Array} offsets
 * @property {Int32Array | Uint8Array} columns
 *
 * @typedef {object} Table
 * @property {string[]} ids
 * @property {string[]} records Each item's fields, as JSON.
 * @property {BigUint64Array} keys
 * @property {Rows & {values: Float32Array}} content The features.
 * @property {Rows} words
 * @property {Rows} signs An embedding's 32 bytes, or none.
 * @property {Float64Array} published -Infinity where the catalogue gives no time.
 * @property {Float64Array} expires Infinity where it gives none; -Infinity for a retired item.
 * @property {Float64Array} priorities
 * @property {Uint8Array} pinned
 *
 * @typedef {object} Index What depends on all items, and is too slow to work out at each start.
 * @property {number} form
 * @property {Int32Array} byKey A hash table of each item's position plus 1.
 * @property {number[]} boosted The items that have a priority.
 * @property {Int32Array} vocabulary The distinct words, ascending.
 * @property {Rows} holders The items that hold each of them.
 * @property {Float32Array} lengths Of each item's word weights.
 * @property {Float64Array} typical The mean embedding; empty if no item has one.
 *
 * @typedef {Table & Index & {encoder: Encoder}} Catalog
 */

const MAX_FIELDS = 1000;
const OLDEST_HOURS = 2 ** 14;
const COMPACT = /^[A-Za-z0-9+/]{43}=$/;
const MARKED = /^\s*(true|t|yes|y|x|on|1|1\.0|\u2713|\u2714)\s*$/i;
const UNMARKED = /^\s*(|false|f|no|n|off|0|0\.0|-|none|null|na|n\/a|nan)\s*$/i;

/**
 * `make`, worked out once for each object, which must never change.
 * @template {object} Owner
 * @template Made
 * @param {(owner: Owner) => Made} make
 * @returns {(owner: Owner) => Made}
 */
export function derived(make) {
  const made = new WeakMap();
  return (owner) => made.get(owner) ?? made.set(owner, make(owner)).get(owner);
}

/**
 * A loop from 0 that pauses only now and then, since its steps are short.
 * @param {number} length
 * @param {(at: number) => void} step
 */
export function* inStretches(length, step) {
  for (let at = 0; at < length;) {
    for (const end = Math.min(length, at + 1024); at < end; at++) step(at);
    yield;
  }
}

export const positionsOf = derived((/** @type {Catalog} */ { ids }) => {
  /** @type {Map<string, number>} */
  const positions = new Map();
  for (let at = 0; at < ids.length; at++) positions.set(ids[at], at);
  return positions;
});

/**
 * Each key as two numbers, which are read many times faster than a BigInt.
 * @param {BigUint64Array} keys
 */
const halvesOf = (keys) => new Int32Array(keys.buffer, keys.byteOffset, 2 * keys.length);

/**
 * Where each item's key stands among these, or -1.
 * @param {Catalog} catalog
 * @param {BigUint64Array} keys
 */
export function placesIn({ keys: held, byKey }, keys) {
  const [own, wanted] = [held, keys].map(halvesOf);
  const places = new Int32Array(held.length).fill(-1);
  const mask = byKey.length - 1;
  for (let place = 0; place < keys.length; place++) {
    for (let at = wanted[2 * place]; byKey[at & mask]; at++) {
      const item = byKey[at & mask] - 1;
      if (own[2 * item] === wanted[2 * place] && own[2 * item + 1] === wanted[2 * place + 1]) {
        places[item] = place;
      }
    }
  }
  return places;
}

/**
 * An item's age. One that is unknown counts as the greatest, of nearly two years.
 * @type {(published: number, time: number) => number}
 */
export const hoursOf = (published, time) =>
  Math.fround(clip(((time || Infinity) - published) / 3600, 0, OLDEST_HOURS));

/**
 * Unix seconds, from those or ISO 8601 text. A time without a zone is in UTC.
 * @type {(name: string, value: unknown) => number}
 */
function asTime(name, value) {
  const iso = typeof value === "string" && /^\d{4}-\d\d-\d\d([T ][\d:.]+)?(.*)/.exec(value);
  const seconds = iso
    ? Date.parse(value + (iso[1] && !iso[2] ? "Z" : "")) / 1000
    : asNumber(name, value);
  if (Math.abs(seconds) <= 1e11) return seconds;
  throw new DataError(`${name} takes Unix seconds or ISO 8601, not ${quoted(value)}`);
}

/**
 * An item's fields in their canonical form. Those that are not declared are kept for display.
 * @param {Fields} record
 * @param {Encoder} encoder
 * @returns {Fields}
 */
export function checkedItem(record, encoder) {
  /** @type {(name: string, value: any) => unknown} */
  function read(name, value) {
    const kind = encoder.item.find((block) => block.name === name)?.kind;
    if (name === "published" || name === "expires") return asTime(name, value);
    if (name === "priority" || kind === "number") return asNumber(name, value);
    // A model of release 0.1.0 may have features of these names.
    if (!kind && (name === "pinned" || name === "blocked") && Object(value) !== value) {
      return MARKED.test(value) || (!UNMARKED.test(value) && value);
    }
    if (!kind && name === "embedding" && !signsOf(value).length) {
      throw new DataError(`embedding takes 32 bytes as base64, not ${quoted(value)}`);
    }
    return typeof value === "number" && !Number.isFinite(value) ? asNumber(name, value) : value;
  }
  const item = itemId(record.item);
  const given = Object.entries(record);
  if (given.length > MAX_FIELDS) throw new DataError(`an item has over ${MAX_FIELDS} fields`);
  const present = given.filter(([, value]) => !isMissing(value));
  return { ...Object.fromEntries(present.map(([name, value]) => [name, read(name, value)])), item };
}

/**
 * @param {unknown} embedding
 * @returns {number[]}
 */
export function signsOf(embedding) {
  const compact = typeof embedding === "string" && COMPACT.test(embedding);
  return compact ? [...atob(embedding)].map((byte) => byte.charCodeAt(0)) : [];
}

/**
 * @param {string[]} records
 * @param {Encoder} encoder
 * @returns {Generator<void, Table>}
 */
export function* encoded(records, encoder) {
  const size = records.length;
  const keys = new BigUint64Array(size);
  const pinned = new Uint8Array(size);
  const [published, expires, priorities] = [0, 0, 0].map(() => new Float64Array(size));
  const [content, words, signs] = [0, 0, 0].map(() => ({
    offsets: new Int32Array(size + 1),
    columns: /** @type {number[]} */ ([]),
  }));
  const ids = [];
  const values = [];
  for (let at = 0; at < size; at++) {
    const record = JSON.parse(records[at]);
    const found = encode(encoder, "item", record);
    ids.push(record.item);
    keys[at] = itemKey(record.item);
    published[at] = record.published ?? -Infinity;
    expires[at] = record.expires ?? Infinity;
    priorities[at] = record.priority ?? 0;
    pinned[at] = Number(record.pinned === true);
    values.push(...found.cells.values());
    content.offsets[at + 1] = content.columns.push(...found.cells.keys());
    words.offsets[at + 1] = words.columns.push(...found.words);
    signs.offsets[at + 1] = signs.columns.push(...signsOf(record.embedding));
    yield;
  }
  return {
    ...{ ids, records, keys, published, expires, priorities, pinned },
    content: {
      ...content,
      columns: new Int32Array(content.columns),
      values: new Float32Array(values),
    },
    words: { ...words, columns: new Int32Array(words.columns) },
    signs: { ...signs, columns: new Uint8Array(signs.columns) },
  };
}

/**
 * The weight of a word that so many of all items hold.
 * @type {(holders: number, size: number) => number}
 */
export const idfOf = (holders, size) => Math.log((1 + size) / holders);

/**
 * @param {Rows} words
 * @returns {Generator<void, Pick<Index, "vocabulary" | "holders" | "lengths">>}
 */
function* wordIndex({ offsets: starts, columns: words }) {
  const lengths = new Float32Array(starts.length - 1);
  // At first how many items hold each word, and then its place in the vocabulary.
  const places = new Int32Array(words.length && WORD_COLUMNS);
  /** @type {number[]} */
  const distinct = [];
  yield* inStretches(words.length, (cell) => places[words[cell]]++ || distinct.push(words[cell]));
  const vocabulary = new Int32Array(distinct).sort();
  const offsets = new Int32Array(vocabulary.length + 1);
  const squares = new Float64Array(vocabulary.length);
  yield* inStretches(vocabulary.length, (place) => {
    const count = places[vocabulary[place]];
    offsets[place + 1] = offsets[place] + count;
    squares[place] = idfOf(count, lengths.length) ** 2;
    places[vocabulary[place]] = place;
  });
  const next = offsets.slice();
  const columns = new Int32Array(words.length);
  yield* inStretches(lengths.length, (item) => {
    let sum = 0;
    for (let cell = starts[item]; cell < starts[item + 1]; cell++) {
      const place = places[words[cell]];
      columns[next[place]++] = item;
      sum += squares[place];
    }
    lengths[item] = Math.sqrt(sum);
  });
  return { vocabulary, holders: { offsets, columns }, lengths };
}

/**
 * @param {Table} table
 * @param {Encoder} encoder
 * @returns {Generator<void, Catalog>}
 */
export function* indexed(table, encoder) {
  const { offsets, columns } = table.signs;
  const halves = halvesOf(table.keys);
  const byKey = new Int32Array(2 ** (33 - Math.clz32(table.ids.length)));
  /** @type {number[]} */
  const boosted = [];
  // How often each of an embedding's 32 bytes has each value.
  const tally = new Int32Array(32 * 256);
  yield* inStretches(table.ids.length, (item) => {
    let at = halves[2 * item];
    while (byKey[at & (byKey.length - 1)]) at++;
    byKey[at & (byKey.length - 1)] = item + 1;
    if (table.priorities[item]) boosted.push(item);
    for (let cell = offsets[item]; cell < offsets[item + 1]; cell++) {
      tally[256 * (cell & 31) + columns[cell]]++;
    }
  });
  const typical = new Float64Array(columns.length && 256);
  for (let k = 0; k < typical.length; k++) {
    for (let byte = 0; byte < 256; byte++)
      typical[k] += tally[256 * (k >> 3) + byte] * signOf(byte, k);
    typical[k] /= columns.length / 32;
    yield;
  }
  const words = yield* wordIndex(table.words);
  return { ...table, ...words, form: FORM, encoder, byKey, boosted, typical };
}

/**
 * Number `k` of an embedding, from the byte that holds it.
 * @type {(byte: number, k: number) => number}
 */
export const signOf = (byte, k) => ((byte << (k & 7)) & 128 ? 1 / 16 : -1 / 16);

/**
 * @param {Pick<Table, "records" | "expires">} held
 * @param {Encoder} encoder
 * @returns {Generator<void, Catalog>}
 */
export function* built({ records, expires }, encoder) {
  return yield* indexed({ ...(yield* encoded(records, encoder)), expires }, encoder);
}
