// A device's part in PINE: it splits a vector between two parties, and proves its length to them.
//
// This is the prover of Pine32HmacSha256Aes128, in draft-chen-cfrg-vdaf-pine-01, as the section
// "Proof" of docs/protocol.md spells it out. It is not written to run in constant time.
import { hmac, joined } from "./bytes.js";
import { MODULUS, Roots, powers, reduced, times } from "./field.js";

/**
 * @typedef {object} Pine
 * @property {number} bound on the length, in whole numbers
 * @property {number} chunk pairs in a row of the table of bits
 * @property {number} normChunk numbers in a row of the table of the length
 * @property {number} proofs of the bits
 * @property {number} normProofs of the length
 * @property {number} checks random projections, which show that the square did not wrap around
 * @property {number} successes how many of those must pass
 */

/**
 * The inputs of a gadget, row by row. It sums the squares of a row, or the products of its pairs.
 * @typedef {{cells: Uint32Array, columns: number, pairs: boolean}} Table
 */

/** @typedef {import("./bytes.js").Bytes} Bytes */
/** @typedef {import("./bytes.js").Part} Part */

const SEED = 32;
export const RAND_BYTES = 7 * SEED;
const DOMAIN = [7, 1, 255, 255, 16, 5, 0];
const [MEAS_SHARE, PROOF_SHARE, VF_RAND, PROVE_RAND] = [1, 2, 3, 4];
const [VF_SEED, VF_PART, WR_RAND, WR_SEED, WR_PART] = [6, 7, 8, 9, 10];
const [LEADER, HELPER] = [0, 1];
/** A wraparound check admits a projection of so many times the bound. */
const ALPHA = 8.7;
const BLOCK = 16;
/** Bytes of signs that are drawn together. */
const SIGNS_AT_ONCE = 2 ** 20;

/**
 * The public share, the leader's and the helper's. `rand` is secret, and used once.
 * @param {Pine} pine
 * @param {Int32Array} numbers
 * @param {Uint8Array} nonce
 * @param {Bytes} rand
 */
export async function shard(pine, numbers, nonce, rand) {
  const seed = (/** @type {number} */ n) => rand.subarray(n * SEED, (n + 1) * SEED);
  const count = numbers.length;
  const normBits = bitLength(pine.bound ** 2);
  const wrBits = bitLength(Math.ceil(ALPHA * pine.bound)) + 1;
  const withNorm = count + 2 * normBits;
  const measurement = new Uint32Array(withNorm + pine.checks * (wrBits + 1));
  const mask = await elements(seed(0), MEAS_SHARE, [HELPER], measurement.length);

  let square = 0;
  for (let at = 0; at < count; at++) {
    measurement[at] = reduced(numbers[at]);
    square += numbers[at] * numbers[at];
  }
  measurement.set([...bits(square, normBits), ...bits(pine.bound ** 2 - square, normBits)], count);
  const first = less(measurement.subarray(0, withNorm), mask);
  const wrParts = await parts(WR_PART, [seed(4), seed(2)], nonce, first, mask);

  // Within the bound, fewer than one projection in 10^32 falls outside its bits.
  const results = await projections(numbers, await jointSeed(WR_SEED, wrParts), pine.checks);
  const checks = results.flatMap((result, check) => [
    ...bits(result + 2 ** (wrBits - 1) - 1, wrBits),
    Number(check < pine.successes),
  ]);
  measurement.set(checks, withNorm);
  const share = less(measurement, mask);
  const vfParts = await parts(VF_PART, [seed(5), seed(3)], nonce, share, mask);

  const vfSeed = await jointSeed(VF_SEED, vfParts);
  const joint = await elements(vfSeed, VF_RAND, [pine.proofs], 3 * pine.proofs);
  const squares = { cells: measurement.subarray(0, count), columns: pine.normChunk, pairs: false };
  const tables = Array(pine.normProofs).fill(squares);
  for (let proof = 0; proof < pine.proofs; proof++) {
    tables.push(bitsTable(pine, measurement.subarray(count), joint[3 * proof]));
  }
  const counts = [pine.normProofs, pine.proofs];
  const proofs = await proofsOf(tables, seed(6), counts);
  const proofsMask = await elements(seed(1), PROOF_SHARE, [...counts, HELPER], proofs.length);
  return {
    public: joined(wrParts, vfParts),
    leader: joined(share, less(proofs, proofsMask), seed(4), seed(5)),
    helper: rand.subarray(0, 4 * SEED),
  };
}

/** @param {number} number */
const bitLength = (number) => 32 - Math.clz32(number);

/**
 * @param {number} number
 * @param {number} length
 */
const bits = (number, length) => Array.from({ length }, (_, at) => (number >> at) & 1);

/**
 * @param {Uint32Array} numbers
 * @param {Uint32Array} mask
 */
function less(numbers, mask) {
  const result = new Uint32Array(numbers.length);
  for (let at = 0; at < result.length; at++) result[at] = reduced(numbers[at] - mask[at]);
  return result;
}

/**
 * A stream of random bytes, as a function that reads any stretch of it.
 * @param {Uint8Array} seed
 * @param {number} usage
 * @param {Part[]} binder
 */
async function stream(seed, usage, ...binder) {
  const keyed = await hmac(seed, DOMAIN, [usage], ...binder);
  const key = await crypto.subtle.importKey("raw", keyed.slice(0, BLOCK), "AES-CTR", false, [
    "encrypt",
  ]);
  return async (/** @type {number} */ start, /** @type {number} */ size) => {
    const counter = keyed.slice(BLOCK);
    for (let at = BLOCK - 1, carry = Math.floor(start / BLOCK); at >= 0; at--) {
      carry += counter[at];
      counter[at] = carry % 256;
      carry = Math.floor(carry / 256);
    }
    const zeros = new Uint8Array((start % BLOCK) + size);
    const bytes = await crypto.subtle.encrypt(
      { name: "AES-CTR", counter, length: 128 },
      key,
      zeros,
    );
    return new Uint8Array(bytes, start % BLOCK);
  };
}

/**
 * @param {Uint8Array} seed
 * @param {number} usage
 * @param {number[]} binder
 * @param {number} count
 */
async function elements(seed, usage, binder, count) {
  const read = await stream(seed, usage, binder);
  const result = new Uint32Array(count);
  for (let kept = 0, start = 0; kept < count;) {
    const bytes = await read(start, 4 * (count - kept));
    const words = new Uint32Array(bytes.buffer, bytes.byteOffset);
    for (let at = 0; at < words.length; at++) if (words[at] < MODULUS) result[kept++] = words[at];
    start += bytes.length;
  }
  return result;
}

/** @type {(seed: Uint8Array, usage: number, ...binder: Part[]) => Promise<Bytes>} */
const derive = async (seed, usage, ...binder) => (await stream(seed, usage, ...binder))(0, SEED);

/** @type {(usage: number, parts: Bytes) => Promise<Bytes>} */
const jointSeed = (usage, parts) => derive(new Uint8Array(SEED), usage, parts);

/**
 * Both parties' parts of some joint randomness, each bound to that party's share.
 * @param {number} usage
 * @param {Uint8Array[]} blinds
 * @param {Uint8Array} nonce
 * @param {Uint32Array} share the leader's
 * @param {Uint32Array} mask the helper's, which may go on beyond it
 */
async function parts(usage, blinds, nonce, share, mask) {
  return joined(
    await derive(blinds[LEADER], usage, [LEADER], nonce, share),
    await derive(blinds[HELPER], usage, [HELPER], nonce, mask.subarray(0, share.length)),
  );
}

/**
 * The products of `numbers` with `count` random vectors of -1, 0 and 1.
 * @param {Int32Array} numbers
 * @param {Uint8Array} seed
 * @param {number} count
 */
async function projections(numbers, seed, count) {
  const read = await stream(seed, WR_RAND);
  const size = Math.ceil(numbers.length / 4);
  const padded = new Int32Array(4 * size);
  padded.set(numbers);
  /** @type {number[]} */
  const results = [];
  while (results.length < count) {
    const rows = Math.min(count - results.length, Math.ceil(SIGNS_AT_ONCE / size));
    const signs = await read(results.length * size, rows * size);
    for (let row = 0; row < rows; row++) results.push(project(padded, signs.subarray(row * size)));
  }
  return results;
}

const SIGNS = Int32Array.of(-1, 0, 0, 1);

/**
 * @param {Int32Array} numbers
 * @param {Uint8Array} signs four to a byte
 */
function project(numbers, signs) {
  let sum = 0;
  for (let at = 0; at < numbers.length; at += 4) {
    const byte = signs[at >> 2];
    // A plain product could be -0, and the engine would then do all this in floating point.
    sum +=
      Math.imul(numbers[at], SIGNS[byte & 3]) +
      Math.imul(numbers[at + 1], SIGNS[(byte >> 2) & 3]) +
      Math.imul(numbers[at + 2], SIGNS[(byte >> 4) & 3]) +
      Math.imul(numbers[at + 3], SIGNS[byte >> 6]);
  }
  return sum;
}

/**
 * Pairs whose products are zero if all are bits, and then each check's error, which is zero, with
 * whether it counts.
 * @param {Pine} pine
 * @param {Uint32Array} claimed
 * @param {number} base
 * @returns {Table}
 */
function bitsTable({ chunk, checks, successes }, claimed, base) {
  const start = Math.ceil(claimed.length / chunk) * chunk;
  const cells = new Uint32Array(2 * (start + checks));
  powers(base, claimed.length).forEach((weight, at) => {
    cells[2 * at] = weight * claimed[at];
    cells[2 * at + 1] = reduced(claimed[at] - 1);
  });
  for (let check = 0; check < successes; check++) cells[2 * (start + check) + 1] = 1;
  return { cells, columns: 2 * chunk, pairs: true };
}

/**
 * For each table in turn, its wires' seeds and its gadget's polynomial.
 * @param {Table[]} tables
 * @param {Uint8Array} seed
 * @param {number[]} counts
 */
async function proofsOf(tables, seed, counts) {
  const total = tables.reduce((sum, table) => sum + table.columns, 0);
  const wires = await elements(seed, PROVE_RAND, counts, total);
  let used = 0;
  const proofs = tables.flatMap((table) => {
    const seeds = wires.subarray(used, (used += table.columns));
    return [seeds, gadgetPolynomial(table, seeds)];
  });
  return new Uint32Array(joined(...proofs).buffer);
}

/**
 * Each column, under its seed, is a polynomial's values at some roots of unity. The sum of their
 * products has twice the degree, so it is worked out at the roots halfway between those as well.
 * @param {Table} table
 * @param {Uint32Array} seeds
 */
function gadgetPolynomial({ cells, columns, pairs }, seeds) {
  const points = 2 ** bitLength(Math.ceil(cells.length / columns));
  const [roots, twice] = [new Roots(points), new Roots(2 * points)];
  const halfway = powers(twice.root, points, roots.inverseSize);
  const coefficients = new Float64Array(points);
  const wire = () => ({ on: new Float64Array(points), between: new Float64Array(points) });

  /** @type {(column: number, into: ReturnType<typeof wire>) => void} */
  const evaluate = (column, { on, between }) => {
    on.fill(0)[0] = seeds[column];
    for (let at = column, row = 1; at < cells.length; at += columns) on[row++] = cells[at];
    roots.transform(on, roots.backwards, coefficients);
    for (let at = 0; at < points; at++) coefficients[at] = times(coefficients[at], halfway[at]);
    roots.transform(coefficients, roots.forwards, between);
  };

  const left = wire();
  const right = pairs ? wire() : left;
  const sums = new Float64Array(2 * points);
  for (let column = 0; column < columns;) {
    evaluate(column++, left);
    if (pairs) evaluate(column++, right);
    for (let at = 0; at < points; at++) {
      sums[2 * at] += times(left.on[at], right.on[at]);
      sums[2 * at + 1] += times(left.between[at], right.between[at]);
    }
  }
  const result = new Float64Array(2 * points);
  twice.transform(sums.map(reduced), twice.backwards, result);
  return Uint32Array.from(result.subarray(0, -1), (each) => times(each, twice.inverseSize));
}
