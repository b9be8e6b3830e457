// Reading the safetensors file of a model.
import { check, encoderOf, readHeader, sorted } from "./card.js";
import { FORM, widthOf, WORD_CELLS } from "./features.js";
import { isListOf, isObject } from "./tokens.js";

/**
 * @typedef {Record<string, Float32Array>} Weights Each tensor by name, in row-major order.
 *
 * @typedef {object} Counts
 * @property {BigUint64Array} keys Of the most read items.
 * @property {Float32Array} shares [keys, 6] of each total.
 * @property {Int32Array} ranks Each one's place among the most read, from 0.
 * @property {Float64Array} totals [6]
 * @property {number} time
 *
 * @typedef {object} Model
 * @property {number} form
 * @property {import("./card.js").Card} card
 * @property {number} version
 * @property {number} step
 * @property {string} digest The file's SHA-256, in hexadecimal.
 * @property {string[]} unknown A later release's fields, such as `terms.proof`.
 * @property {import("./features.js").Encoder} encoder
 * @property {[string, number[]][]} layout The names and shapes of an update's tensors, in order.
 * @property {Weights} ranking Empty under any agent but `sequence`. A model of agent version 1
 *   also has the four tensors that it lacks, as constants that are not in `layout`.
 * @property {Weights} training Likewise: the weights that gradients are taken at.
 * @property {BigUint64Array} slots The key of the item that owns each row.
 * @property {Counts} counts
 *
 * @typedef {{dtype: string, shape: number[], data_offsets: number[]}} Entry
 * @typedef {(name: string, dtype: RegExp, shape?: number[]) => any} Take
 */

export const HALF_LIVES = [300, 1200, 4800, 8 * 3600, 4 * 86400, Infinity];
// Clicks in a total, for its order to say what is most read.
const ENOUGH = 500;
const FLOAT = /^F(16|32|64)$/;
/** @type {Record<string, any>} */
const ARRAYS = {
  F16: Uint16Array,
  F32: Float32Array,
  F64: Float64Array,
  I8: Int8Array,
  U8: Uint8Array,
  U64: BigUint64Array,
};

/** @param {number[]} shape */
const sizeOf = (shape) => shape.reduce((size, length) => size * length, 1);

/** @param {unknown} x */
const areSizes = (x) => isListOf(x, (n) => Number.isSafeInteger(n) && n >= 0);

/** @param {Uint16Array} halves */
function fromHalves(halves) {
  const bits = new Uint32Array(halves.length);
  const floats = new Float32Array(bits.buffer);
  for (let at = 0; at < halves.length; at++) {
    // In a float's place, the same bits stand for 2^-112 times as much.
    bits[at] = ((halves[at] & 0x8000) << 16) | ((halves[at] & 0x7fff) << 13);
    floats[at] *= (halves[at] & 0x7c00) === 0x7c00 ? NaN : 2 ** 112;
  }
  return floats;
}

/**
 * @param {Uint8Array} bytes
 * @returns {{header: any, entries: Record<string, Entry>, data: Uint8Array} | undefined}
 */
function unpack(bytes) {
  try {
    const end = 8 + Number(new DataView(bytes.buffer, bytes.byteOffset).getBigUint64(0, true));
    const text = new TextDecoder("utf-8", { fatal: true }).decode(bytes.subarray(8, end));
    const { __metadata__: metadata, ...entries } = JSON.parse(text);
    return { header: JSON.parse(metadata.dares), entries, data: bytes.subarray(end) };
  } catch {
    check(false, "it is not a safetensors file with a header");
  }
}

/**
 * The tensors that have not been taken yet, and a function that takes one.
 * @param {Record<string, Entry>} entries
 * @param {Uint8Array} data
 */
function tensorsOf(entries, data) {
  const all = Object.values(entries);
  check(
    all.every((entry) => isObject(entry) && areSizes(entry.shape) && areSizes(entry.data_offsets)),
    "a tensor's entry",
  );
  // They must fill the file without overlapping, so no declared size can exceed it.
  const spans = all.map((entry) => entry.data_offsets).sort((a, b) => a[0] - b[0] || a[1] - b[1]);
  const end = spans.reduce((at, [from, to]) => (at === from && from <= to ? to : NaN), 0);
  check(end === data.length, "its tensors do not fill it");

  const left = new Map(Object.entries(entries).filter(([name]) => !name.startsWith("extra/")));
  /** @type {Take} */
  function take(name, dtypes, wanted) {
    const { dtype = "", shape = [], data_offsets: [from, to] = [] } = left.get(name) ?? {};
    const Type = typeof dtype === "string" && dtypes.test(dtype) && ARRAYS[dtype];
    const size = (to - from) / Type.BYTES_PER_ELEMENT;
    check(size === sizeOf(shape) && `${shape}` === `${wanted ?? size}`, `the tensor ${name}`);
    left.delete(name);
    const array = new Type(new Uint8Array(data.subarray(from, to)).buffer);
    return dtype === "F16" ? fromHalves(array) : array;
  }
  return { left, take };
}

/**
 * @param {Take} [take]
 * @returns {Counts}
 */
export function readCounts(take) {
  const keys = take?.("counts/keys", /^U64$/) ?? new BigUint64Array();
  /** @type {Uint8Array} */
  const levels = take?.("counts/levels", /^U8$/, [keys.length, 6]) ?? [];
  /** @type {Float64Array} */
  const totals = take?.("counts/totals", /^F64$/, [6]) ?? new Float64Array(6);
  const [time] = take?.("counts/time", /^F64$/, [1]) ?? [0];
  check(
    [...totals, time].every((x) => 0 <= x && x < 1e30),
    "counts that are negative or not finite",
  );
  const span = totals.findIndex((total, k) => total >= ENOUGH || k === 4);
  const ranks = new Int32Array(keys.length);
  const standing = Float64Array.from(ranks, (_, row) =>
    levels.subarray(6 * row + span, 6 * row + 6).reduce((sum, level) => 256 * sum + level, 0),
  );
  ranks
    .map((_, row) => row)
    .sort((a, b) => standing[b] - standing[a] || a - b)
    .forEach((row, rank) => (ranks[row] = rank));
  const shares = Float32Array.from(levels, (level) => level && 2 ** ((level - 255) / 12));
  return { keys, shares, ranks, totals, time };
}

/**
 * The sequence agent's tensors, in order of name.
 * @param {import("./card.js").Card} card
 * @param {import("./features.js").Encoder} encoder
 */
function sequenceLayout({ options: { width, units, slots, news }, agent_version }, encoder) {
  const inputs = 4 * width + widthOf(encoder.user) + widthOf(encoder.context) + (news ? 2 : 1);
  const cells = encoder.item.some(({ kind }) => kind !== "number") ? WORD_CELLS : 0;
  /** @type {Record<string, number[]>} */
  const shapes = {
    age: [16],
    content: [widthOf(encoder.item), width],
    elapsed: [5, 16],
    gains: [4, width],
    gates: [48, 5],
    heads: [units + 1, 3],
    hidden: [inputs, units],
    linear: [inputs, width],
    output: [units, width],
    recency: [5, 16],
    rows: [slots, width],
    ...(agent_version > 1 && { fresh: [16], signature: [1], similar: [1], trend: [units + 1, 7] }),
    ...(agent_version > 2 && { chance: [6], critic: [4], depths: [cells], reading: [2] }),
  };
  return sorted(Object.keys(shapes)).map((name) => [name, shapes[name]]);
}

/**
 * What a model of agent version 1 needs, to be run as one of today's: no rate and no signature.
 * @param {number} units
 * @returns {Weights}
 */
const lacking = (units) => ({
  fresh: new Float32Array(16),
  signature: new Float32Array(1),
  similar: Float32Array.of(1),
  trend: new Float32Array(7 * (units + 1)),
});

/**
 * @param {Uint8Array} bytes
 * @param {string} digest
 * @returns {Generator<void, Model>}
 */
export function* readModel(bytes, digest) {
  const file = /** @type {NonNullable<ReturnType<unpack>>} */ (unpack(bytes));
  const header = readHeader(file.header);
  const { card } = header;
  const encoder = encoderOf(card);
  yield;
  const { left, take } = tensorsOf(file.entries, file.data);
  const sequence = card.agent === "sequence";
  const counts = readCounts(card.terms.cells ? take : undefined);
  const slots = take("slots", /^U64$/, sequence ? [card.options.slots] : undefined);
  const scales = left.has("offset_scales") && take("offset_scales", FLOAT);
  const prefix = scales ? "offset/" : "training/";
  const names = sorted([...left.keys()].filter((name) => !name.startsWith(prefix)));
  const apart = scales || left.size > names.length;
  /** @type {Model["layout"]} */
  const layout = names.map((name) => [name, file.entries[name].shape]);
  const size = layout.reduce((sum, [, shape]) => sum + sizeOf(shape), card.terms.cells);
  const fits =
    !sequence || JSON.stringify(layout) === JSON.stringify(sequenceLayout(card, encoder));
  check(fits && size === card.terms.size, "its tensors do not match its header");

  const ranking = sequence ? lacking(card.options.units) : {};
  const training = { ...ranking };
  for (const [place, [name, shape]] of layout.entries()) {
    yield;
    const named = new Float32Array(take(name, FLOAT, shape));
    const other = apart
      ? new Float32Array(take(prefix + name, scales ? /^I8$/ : FLOAT, shape))
      : named;
    for (let at = 0; at < named.length; at++) {
      if (scales) other[at] = named[at] + Math.fround(other[at] * scales[place]);
      if (!Number.isFinite(named[at] + other[at])) check(false, "weights that are not finite");
    }
    if (sequence) [ranking[name], training[name]] = scales ? [other, named] : [named, other];
  }
  check(!left.size && (!scales || scales.length === names.length), "tensors without a use");
  return { ...header, form: FORM, digest, encoder, layout, ranking, training, slots, counts };
}
