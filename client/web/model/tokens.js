// A field's value as text, as a number, or as tokens. docs/protocol.md has the sets of characters.
import { DataError } from "../errors.js";

/** @typedef {"number" | "category" | "tags" | "text"} Kind */

const MAX_TOKENS = 128;
const MAX_WHOLE = 300;
const EXCERPT = 50;

/**
 * "41-5a 5f" as the inside of a character class.
 * @param {string[]} lines
 */
const ranges = (...lines) => lines.join(" ").replace(/(\w+) ?/g, "\\u{$1}");

const FOLDED = ranges(
  "0-b3 b5-86f 900-1aaf 1b00-1c7f 1c90-211f 2121 2123-a7bf a800-d7ff f900-ffef 1d400-1d7ff",
  "1e900-1e94b 2f800-2fa1d",
);
const DROPPED = ranges(
  "ad 34f 591-5bd 5bf 5c1-5c2 5c4-5c5 5c7 610-61a 61c 640 64b-65f 670 180b-180f 200c-200f",
  "202a-202e 2060-2069 d800-dfff fe00-fe0f feff e0100-e01ef",
);
const SPACES = ranges("0-20 85 1680 2028-2029");
const HAN = ranges("3005-3007 3400-4dbf 4e00-9fff f900-faff 20000-3ffff");
const SYLLABLES = HAN + ranges("3041-309f 30a1-30fa 30fc-312f 31f0-31ff a000-a48f ac00-d7a3");
const LETTERS = ranges(
  "e01-e3a e40-e4e e81-ecf edc-edf 1000-103f 104c-109f 1780-17d3 1950-19cf 1a20-1a7f 1b00-1b4c",
  "a980-a9c0",
);
const SEPARATORS = ranges(
  "0-2f 3a-40 5b-5e 60 7b-bf d7 f7 55a-55f 589-58a 5be 5c0 5c3 5c6 5f3-5f4 600-60f 61b-61f",
  "66a-66d 6d4 700-70d 964-965 970 df4 e3f e4f e5a-e5b f01-f17 f3a-f3d 104a-104b 10fb 1360-1368",
  "166e 1680 17d4-17db 1800-180a 1b5a-1b60 2000-2bff 2e00-3004 3008-3020 3030 303d-303f 30a0 30fb",
  "3200-33ff a9c1-a9cf e000-f8ff fd3e-fd3f fe10-fe6f fff0-ffff 1f000-1fbff e0000-10ffff",
);
const PYTHON_SPACES = ranges("9-d 1c-20 85 a0 1680 2000-200a 2028-2029 202f 205f 3000");
/** @type {Record<string, string>} */
const RESPELLED = {
  "i\u0307": "i",
  "\u0131": "i",
  "\u00df": "ss",
  "\u03c2": "\u03c3",
  "\u06a9": "\u0643",
  "\u06cc": "\u064a",
  "\u0622": "\u0627",
  "\u0623": "\u0627",
  "\u0625": "\u0627",
};

/**
 * It finds a text without the spaces around it, in linear time.
 * @param {string} spaces
 */
const inside = (spaces) => RegExp(`[^${spaces}](.*[^${spaces}])?`, "su");

const TRIMMED = [inside(PYTHON_SPACES), inside(SPACES)];
const FOLDED_RUN = RegExp(`[${FOLDED}]+`, "gu");
const REWRITTEN = RegExp([`[${DROPPED}]`, ...Object.keys(RESPELLED)].join("|"), "gu");
const IS_HAN = RegExp(`[${HAN}]`, "u");
const RUN = RegExp(
  `([${SYLLABLES}]+)|([${LETTERS}]+)|[^${SYLLABLES}${LETTERS}${SEPARATORS}]+`,
  "gu",
);
const LAST_WORD = RegExp(`[${PYTHON_SPACES}|]+[^${PYTHON_SPACES}|]{0,30}$`, "u");
const LAST_SPACES = RegExp(`[${PYTHON_SPACES}]+$`, "u");

/** @param {unknown} value */
export const isMissing = (value) => (value ?? "") === "" || Number.isNaN(value);

/**
 * @param {unknown} value
 * @returns {value is Record<string, any>}
 */
export const isObject = (value) => Object.prototype.toString.call(value) === "[object Object]";

/** @type {(value: unknown, fits: (part: any) => unknown) => boolean} */
export const isListOf = (value, fits) => Array.isArray(value) && value.every(fits);

/**
 * A field may have any name, also `constructor` or `__proto__`.
 * @param {Record<string, any>} record
 * @param {string} name
 */
export const own = (record, name) => (Object.hasOwn(record, name) ? record[name] : undefined);

/**
 * For an error's message.
 * @param {unknown} value
 */
export const quoted = (value) =>
  Object(value) === value ? `this ${typeof value}` : `'${String(value).slice(0, 60)}'`;

/**
 * The text of an id, or of a value under tokeniser 1. A number is written as Python writes it.
 * @param {any} value
 */
export function asText(value) {
  if (Number.isInteger(value)) return String(BigInt(value));
  const small = typeof value === "number" && Math.abs(value) < 1e-4;
  return small ? value.toExponential().replace(/-(\d)$/, "-0$1") : String(value);
}

/**
 * @param {string} name
 * @param {any} value
 */
export function asNumber(name, value) {
  const number = Object(value) === value ? NaN : Number(value);
  // `Number` alone would take blanks and hexadecimal.
  if (Math.abs(number) < 1e100 && (typeof value !== "string" || number === parseFloat(value))) {
    return number;
  }
  throw new DataError(`the field ${quoted(name)} takes a finite number, not ${quoted(value)}`);
}

/**
 * Where no space parts the words, overlapping pieces stand in for them.
 * @param {RegExpMatchArray} found
 */
function pieces([run, syllables, letters]) {
  const all = syllables || letters ? [...run] : [];
  if (letters && all.length > 3) {
    return all.slice(2).map((last, at) => all[at] + all[at + 1] + last);
  }
  if (!syllables || all.length === 1) return [run];
  return all.flatMap((one, at) => [IS_HAN.test(one) && one, all[at + 1] && one + all[at + 1]]);
}

/**
 * @param {Kind} kind
 * @param {unknown} value
 * @param {number} version of the tokeniser
 * @returns {string[]}
 */
export function tokens(kind, value, version = 2) {
  const first = version === 1;
  const parts = Array.isArray(value) ? value : isMissing(value) ? [] : [value];
  let text = parts.map(first ? asText : String).join("|");
  const ascii = !/[^ -~]/.test(text);
  text =
    first || ascii
      ? text.toLowerCase()
      : text
          .replace(FOLDED_RUN, (run) => run.normalize("NFKC").toLowerCase())
          .replace(REWRITTEN, (found) => RESPELLED[found] ?? "");
  let found;
  if (kind !== "text") {
    const tags = kind === "tags" ? text.split("|") : [text];
    found = tags.map((tag) => (ascii ? tag.trim() : TRIMMED[version - 1].exec(tag)?.[0]));
  } else if (first || ascii) {
    found = text.match(ascii ? /\w+/g : /[\p{L}\p{N}_]+/gu) ?? [];
  } else {
    found = [...text.matchAll(RUN)].flatMap(pieces);
  }
  return /** @type {string[]} */ (found.filter(Boolean).slice(0, MAX_TOKENS));
}

/** @param {string} text */
function startOf(text) {
  const cut = [...text].slice(0, EXCERPT + 1).join("");
  const start = [...cut.replace(LAST_WORD, "")].slice(0, EXCERPT).join("");
  return start.replace(LAST_SPACES, "") + (start.includes("|") ? "" : "\u2026");
}

/**
 * A long text or list as a server cuts it, which is all that an item's features are made from.
 * @param {unknown} value
 */
export function excerpt(value) {
  const listed = Array.isArray(value);
  const text = listed ? value.join("|") : value;
  if (typeof text !== "string" || text.length <= MAX_WHOLE) return value;
  if ([...text].length <= MAX_WHOLE) return value;
  if (!listed) return /^(https?:\/\/|\/)[!-~]{1,2000}$/.test(text) ? text : startOf(text);
  let end = -1;
  const fitting = value.filter((part) => (end += [...String(part)].length + 1) <= EXCERPT);
  return fitting.length ? fitting : startOf(String(value[0]));
}
