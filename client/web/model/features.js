// Field values as vectors of a fixed width, and ids as keys.
import { DataError } from "../errors.js";
import { asNumber, asText, excerpt, isMissing, own, quoted, tokens } from "./tokens.js";

/**
 * @typedef {Record<string, any>} Fields
 *
 * @typedef {object} Block The columns of one declared field.
 * @property {string} name
 * @property {import("./tokens.js").Kind} kind
 * @property {number} start
 * @property {number} width
 * @property {number[]} [scales] Of an item's field: a number's mean and spread, or a text's idf.
 *
 * @typedef {object} Encoder
 * @property {number} version Of the tokeniser.
 * @property {Block[]} item
 * @property {Block[]} user
 * @property {Block[]} context
 */

// Raise it when a model or a catalogue takes another form in memory, since stores keep that.
export const FORM = 1;
export const WORD_COLUMNS = 2 ** 20;
const MAX_DEVIATIONS = 5;
const MAX_ID_LENGTH = 1000;
const utf8 = new TextEncoder();

/** @type {(x: number, low: number, high: number) => number} */
export const clip = (x, low, high) => Math.min(Math.max(x, low), high);

/** @param {Block[]} blocks */
export const widthOf = (blocks) => blocks.reduce((sum, block) => sum + block.width, 0);

/** @param {string} token */
function crc32(token) {
  // Python writes half a character as a question mark.
  const bytes = /[^ -~]/.test(token) && utf8.encode(token.replace(/[\ud800-\udfff]/gu, "?"));
  let crc = -1;
  for (let at = 0; at < (bytes || token).length; at++) {
    crc ^= bytes ? bytes[at] : token.charCodeAt(at);
    for (let bit = 0; bit < 8; bit++) crc = (crc >>> 1) ^ (0xedb88320 & -(crc & 1));
  }
  return ~crc >>> 0;
}

/**
 * The cells of a record's vector that are not zero, and its distinct words.
 * @param {Encoder} encoder
 * @param {"item" | "user" | "context"} role
 * @param {Fields} record
 */
export function encode(encoder, role, record) {
  /** @type {Map<number, number>} */
  const cells = new Map();
  /** @type {Set<number>} */
  const words = new Set();
  for (const { name, kind, start, width, scales } of encoder[role]) {
    const value = own(record, name);
    if (isMissing(value)) continue;
    if (kind === "number") {
      const number = asNumber(name, value);
      const scaled = scales ? (number - scales[0]) / scales[1] : Math.asinh(number) / 4;
      cells.set(start, clip(scaled, -MAX_DEVIATIONS, MAX_DEVIATIONS));
      if (!scales) cells.set(start + 1 + (Math.floor(3 * Math.asinh(number)) & 15), 1);
      continue;
    }
    const read = role === "item" && encoder.version > 1 ? excerpt(value) : value;
    const block = new Map();
    for (const hash of tokens(kind, read, encoder.version).map(crc32)) {
      const column = hash % width;
      block.set(column, (block.get(column) ?? 0) + (scales ? scales[column] : 1));
      words.add(hash % WORD_COLUMNS);
    }
    const length = Math.max(Math.hypot(...block.values()), 1e-12);
    // Finite word weights can still overflow.
    block.forEach((weight, column) => cells.set(start + column, weight / length || 0));
  }
  return { cells, words };
}

/**
 * 196 and "196" are the same item.
 * @param {unknown} value
 */
export function itemId(value) {
  if (isMissing(value) || !["string", "number", "bigint"].includes(typeof value)) {
    throw new DataError(`an item's id is text or a number, not ${quoted(value)}`);
  }
  const id = asText(value);
  if (
    (id.length > MAX_ID_LENGTH && [...id].length > MAX_ID_LENGTH) ||
    /[\ud800-\udfff]/u.test(id)
  ) {
    throw new DataError(`an item's id is valid text of up to ${MAX_ID_LENGTH} characters`);
  }
  return id;
}

// SHA-256 takes its constants from the roots of the first 64 primes.
/** @type {number[]} */
const PRIMES = [];
for (let n = 2; PRIMES.length < 64; n++) {
  if (PRIMES.every((prime) => n % prime)) PRIMES.push(n);
}
const INITIAL = PRIMES.slice(0, 8).map((prime) => (Math.sqrt(prime) * 2 ** 32) | 0);
const ROUNDS = PRIMES.map((prime) => (Math.cbrt(prime) * 2 ** 32) | 0);
const schedule = new Int32Array(64);

/** @type {(x: number, bits: number) => number} */
const turned = (x, bits) => (x >>> bits) | (x << -bits);

/**
 * WebCrypto's is asynchronous, slow for many short texts, and absent from a plain HTTP page.
 * @param {Uint8Array} bytes
 * @returns {number[]} eight words
 */
export function sha256(bytes) {
  const end = (bytes.length + 72) & -64;
  let hash = INITIAL;
  for (let at = 0; at < end;) {
    schedule.fill(0);
    for (let byte = 0; byte < 64; byte++, at++) {
      const padded = at < bytes.length ? bytes[at] : at === bytes.length ? 128 : 0;
      schedule[byte >> 2] |= padded << (24 - 8 * byte);
    }
    if (at === end) schedule[15] = 8 * bytes.length;
    let [a, b, c, d, e, f, g, h] = hash;
    for (let round = 0; round < 64; round++) {
      if (round >= 16) {
        const x = schedule[round - 15];
        const y = schedule[round - 2];
        schedule[round] = schedule[round - 16] + schedule[round - 7];
        schedule[round] += turned(x, 7) ^ turned(x, 18) ^ (x >>> 3);
        schedule[round] += turned(y, 17) ^ turned(y, 19) ^ (y >>> 10);
      }
      const choice = (turned(e, 6) ^ turned(e, 11) ^ turned(e, 25)) + ((e & f) ^ (~e & g));
      const majority = (turned(a, 2) ^ turned(a, 13) ^ turned(a, 22)) + ((a & b) | (c & (a | b)));
      const sum = h + choice + ROUNDS[round] + schedule[round];
      h = g;
      g = f;
      f = e;
      e = (d + sum) | 0;
      d = c;
      c = b;
      b = a;
      a = (sum + majority) | 0;
    }
    hash = [a, b, c, d, e, f, g, h].map((word, place) => (word + hash[place]) | 0);
  }
  return hash;
}

const keyBytes = new DataView(new ArrayBuffer(8));

/**
 * The first eight bytes of the id's SHA-256. A model names items by it.
 * @param {string} id
 */
export function itemKey(id) {
  const hash = sha256(utf8.encode(id));
  keyBytes.setInt32(0, hash[0]);
  keyBytes.setInt32(4, hash[1]);
  return keyBytes.getBigUint64(0, true);
}
