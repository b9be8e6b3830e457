// Checking a download of the catalogue, and what it makes of the items that a device holds.
import { DataError, ProtocolError } from "../errors.js";
import { checkedItem, encoded, indexed, inStretches } from "./catalog.js";
import { isListOf, isObject, quoted } from "./tokens.js";

/** @import {Catalog, Encoder} from "./catalog.js" */

const MAX_ITEMS = 1e6;
// Or as many as there are live items: a history may yet name them.
const MIN_RETIRED_KEPT = 5000;

/** @param {unknown} x */
const areTexts = (x) => isListOf(x, (part) => typeof part === "string");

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
    const { message } = /** @type {Error} */ (error);
    throw new ProtocolError(`the catalogue: ${message}`);
  }
  return listed;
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
    const offsets = spliced(old.offsets, runs, added.offsets);
    let [row, cell] = [0, 0];
    // Each stretch of offsets moves to where its cells now start.
    for (const [from, to] of runs) {
      for (let at = from; at < to; at++) offsets[row++] += cell - old.offsets[from];
      cell += old.offsets[to] - old.offsets[from];
    }
    while (row < offsets.length) offsets[row++] += cell;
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
  yield* inStretches(old.ids.length, (at) => {
    const id = old.ids[at];
    const gone = old.expires[at] === -Infinity;
    if (!listed.has(id)) {
      if (gone) retired.push(at);
      (!gone && (change.full || named.has(id)) ? leaving : staying).push(at);
    } else if (!gone && listed.get(id) === old.records[at]) {
      listed.delete(id);
      staying.push(at);
    }
  });
  const room = Math.max(MIN_RETIRED_KEPT, staying.length - retired.length + listed.size);
  const surplus = retired.concat(leaving).slice(0, -room);
  const forgotten = new Set(surplus.filter((at) => !clicked.has(old.ids[at])));
  if (!listed.size && !leaving.length && !forgotten.size) return old;

  /** @type {number[][]} */
  const runs = [];
  const order = staying.concat(leaving);
  yield* inStretches(order.length, (place) => {
    const at = order[place];
    const last = runs[runs.length - 1];
    if (forgotten.has(at)) return;
    if (last?.[1] === at) last[1]++;
    else runs.push([at, at + 1]);
  });
  /** @type {Record<string, any>} */
  const before = { ...old, expires: old.expires.slice() };
  for (const at of leaving) before.expires[at] = -Infinity;
  /** @type {any} */
  const table = yield* encoded([...listed.values()], old.encoder);
  for (const name in table) {
    table[name] = spliced(before[name], runs, table[name]);
    yield;
  }
  return yield* indexed(table, old.encoder);
}
