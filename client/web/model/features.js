// Field values as vectors of a fixed width.
import { utf8 } from "./keys.js";
import { asNumber, excerpt, isMissing, own, tokens } from "./tokens.js";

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
/** Words share so many weights of `depths`. */
export const WORD_CELLS = 512;
const MAX_DEVIATIONS = 5;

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
