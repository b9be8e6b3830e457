// An item's id, its key, and the SHA-256 that makes keys and names a model's file.
import { DataError } from "../errors.js";
import { asText, isMissing, quoted } from "./tokens.js";

const MAX_ID_LENGTH = 1000;
export const utf8 = new TextEncoder();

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

/** @param {Uint8Array} bytes */
export async function digestOf(bytes) {
  const made = await crypto.subtle?.digest("SHA-256", /** @type {BufferSource} */ (bytes));
  const words = made
    ? Array.from({ length: 8 }, (_, at) => new DataView(made).getInt32(4 * at))
    : sha256(bytes);
  return words.map((word) => (word >>> 0).toString(16).padStart(8, "0")).join("");
}
