// The catalogue as a device holds it: a position for each item, and an array for each property.
// Work that grows with it is a generator, which yields wherever it may be paused.
import { DataError, ProtocolError } from "../errors.js";
import { encode, itemId, itemKey, WORD_COLUMNS } from "./features.js";
import { asNumber, asText, isMissing, isObject, quoted } from "./tokens.js";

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
 * @property {Int32Array} vocabulary The distinct words, ascending.
 * @property {Rows} holders The items that hold each of them.
 * @property {Float32Array} lengths Of each item's word weights.
 * @property {Float64Array} typical The mean embedding; empty if no item has one.
 *
 * @typedef {Table & Index & {encoder: Encoder}} Catalog
 */

const MAX_ITEMS = 1e6;
const MAX_FIELDS = 1000;
// Or as many as there are live items: a history may yet name them.
const MIN_RETIRED_KEPT = 5000;
const COMPACT = /^[A-Za-z0-9+/]{43}=$/;
const UNMARKED = /^\s*(|0|false|f|no|n|off|none|null|-)\s*$/i;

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

export const positionsOf = derived((/** @type {Catalog} */ { ids }) => {
  /** @type {Map<string, number>} */
  const positions = new Map();
  for (let at = 0; at < ids.length; at++) positions.set(ids[at], at);
  return positions;
});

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
    if (!kind && (name === "pinned" || name === "blocked")) return !UNMARKED.test(asText(value));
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

/** @param {unknown} x */
const areTexts = (x) => Array.isArray(x) && x.every((part) => typeof part === "string");

/**
 * The records of a download by id, as JSON.
 * @param {any} change
 * @param {Encoder} encoder
 */
function* listedIn(change, encoder) {
  const { origin, version, full, items, retired = [] } = change ?? {};
  const stamped = typeof origin === "string" && origin.length <= 64 && Number.isInteger(version);
  const lists = Array.isArray(items) && areTexts(retired);
  /** @type {Map<string, string>} */
  const listed = new Map();
  try {
    if (!(stamped && version >= 1 && typeof full === "boolean" && lists)) {
      throw new DataError("it does not have the form that the protocol sets");
    }
    if (Math.max(items.length, retired.length) > MAX_ITEMS) throw new DataError("too many items");
    for (const given of items) {
      if (!isObject(given) || !Object.values(given).every((x) => Object(x) !== x || areTexts(x))) {
        throw new DataError("an item's values are text, numbers, marks or lists of text");
      }
      const record = checkedItem(given, encoder);
      if (listed.has(record.item)) throw new DataError(`${quoted(record.item)} is listed twice`);
      listed.set(record.item, JSON.stringify(record));
      yield;
    }
  } catch (error) {
    throw new ProtocolError(`the catalogue: ${/** @type {Error} */ (error).message}`);
  }
  return listed;
}

/**
 * @param {string[]} records
 * @param {Encoder} encoder
 * @returns {Generator<void, Table>}
 */
function* encoded(records, encoder) {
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
 * Some rows of one property of a table, and then all of another table's.
 * @param {any} old An array, a typed array or `Rows`.
 * @param {number[][]} runs Where each stretch of rows starts and ends.
 * @param {any} added
 * @returns {any}
 */
function spliced(old, runs, added) {
  if (old.offsets) {
    const cells = runs.map((run) => run.map((row) => old.offsets[row]));
    const offsets = spliced(
      sizesOf(old.offsets),
      [[0, 1], ...runs.map((run) => run.map((row) => row + 1))],
      sizesOf(added.offsets).subarray(1),
    );
    for (let row = 1; row < offsets.length; row++) offsets[row] += offsets[row - 1];
    const values = old.values && spliced(old.values, cells, added.values);
    return { offsets, columns: spliced(old.columns, cells, added.columns), values };
  }
  const all = new old.constructor(runs.reduce((sum, [from, to]) => sum + to - from, added.length));
  let at = 0;
  for (const part of [...runs.map(([from, to]) => old.slice(from, to)), added]) {
    if (all.set) all.set(part, at);
    else for (let row = 0; row < part.length; row++) all[at + row] = part[row];
    at += part.length;
  }
  return all;
}

/** @param {Int32Array} offsets */
const sizesOf = (offsets) => offsets.map((end, row) => row && end - offsets[row - 1]);

/**
 * The weight of a word that so many of all items hold.
 * @type {(holders: number, size: number) => number}
 */
export const idfOf = (holders, size) => Math.log((1 + size) / holders);

/**
 * @param {Table} table
 * @returns {Generator<void, Index>}
 */
function* indexed({ ids, words, signs }) {
  const places = new Int32Array(words.columns.length && WORD_COLUMNS);
  const distinct = [];
  for (let cell = 0; cell < words.columns.length; cell++) {
    if (!places[words.columns[cell]]++) distinct.push(words.columns[cell]);
  }
  yield;
  const vocabulary = new Int32Array(distinct).sort();
  const offsets = new Int32Array(vocabulary.length + 1);
  const squares = new Float64Array(vocabulary.length);
  vocabulary.forEach((word, place) => {
    offsets[place + 1] = offsets[place] + places[word];
    squares[place] = idfOf(places[word], ids.length) ** 2;
    places[word] = place;
  });
  const next = offsets.slice();
  const columns = new Int32Array(words.columns.length);
  const lengths = new Float32Array(ids.length);
  // How often each of an embedding's 32 bytes has each value.
  const tally = new Int32Array(32 * 256);
  for (let item = 0; item < ids.length; item++) {
    let sum = 0;
    for (let cell = words.offsets[item]; cell < words.offsets[item + 1]; cell++) {
      const place = places[words.columns[cell]];
      columns[next[place]++] = item;
      sum += squares[place];
    }
    lengths[item] = Math.sqrt(sum);
    for (let cell = signs.offsets[item]; cell < signs.offsets[item + 1]; cell++) {
      tally[256 * (cell & 31) + signs.columns[cell]]++;
    }
    if (item % 256 === 0) yield;
  }
  const typical = new Float64Array(signs.columns.length && 256).map((_, k) => {
    const counts = tally.subarray(256 * (k >> 3), 256 * (k >> 3) + 256);
    const sum = counts.reduce((sum, count, byte) => sum + count * signOf(byte, k), 0);
    return sum / (signs.columns.length / 32);
  });
  return { vocabulary, holders: { offsets, columns }, lengths, typical };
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
  const table = yield* encoded(records, encoder);
  return { ...table, ...(yield* indexed(table)), expires, encoder };
}

/**
 * Only items that differ are encoded, and they move to the end. One that leaves the shortlist is
 * kept like a retired one. The oldest of those are forgotten, unless they were `clicked`.
 * @param {Catalog} old
 * @param {any} change
 * @param {{has(id: string): boolean}} clicked
 * @returns {Generator<void, Catalog>}
 */
export function* changed(old, change, clicked) {
  const listed = yield* listedIn(change, old.encoder);
  const named = new Set(change.retired);
  /** @type {number[][]} */
  const [staying, retired, leaving] = [[], [], []];
  for (let at = 0; at < old.ids.length; at++) {
    const id = old.ids[at];
    const gone = old.expires[at] === -Infinity;
    if (!listed.has(id)) {
      if (gone) retired.push(at);
      (!gone && (change.full || named.has(id)) ? leaving : staying).push(at);
    } else if (!gone && listed.get(id) === old.records[at]) {
      listed.delete(id);
      staying.push(at);
    }
    if (at % 256 === 0) yield;
  }
  const room = Math.max(MIN_RETIRED_KEPT, staying.length - retired.length + listed.size);
  const surplus = retired.concat(leaving).slice(0, -room);
  const forgotten = new Set(surplus.filter((at) => !clicked.has(old.ids[at])));
  if (!listed.size && !leaving.length && !forgotten.size) return old;

  /** @type {number[][]} */
  const runs = [];
  for (const at of staying.concat(leaving)) {
    if (forgotten.has(at)) continue;
    const last = runs[runs.length - 1];
    if (last?.[1] === at) last[1]++;
    else runs.push([at, at + 1]);
  }
  /** @type {Record<string, any>} */
  const before = { ...old, expires: old.expires.slice() };
  for (const at of leaving) before.expires[at] = -Infinity;
  /** @type {any} */
  const table = yield* encoded([...listed.values()], old.encoder);
  for (const name in table) {
    table[name] = spliced(before[name], runs, table[name]);
    yield;
  }
  return { ...table, ...(yield* indexed(table)), encoder: old.encoder };
}
