// A model's header, with the bounds and defaults of each field.
import { ProtocolError, UpgradeError } from "../errors.js";
import { isListOf, isObject, own } from "./tokens.js";

/**
 * @typedef {object} Terms
 * @property {boolean} masked
 * @property {number} batch_size
 * @property {number} size
 * @property {number} cells
 * @property {number} proof_version
 * @property {number | null} clip
 * @property {string[]} arms
 * @property {Record<string, number>} shares
 * @property {number} counter_norm
 * @property {number} lifetime
 * @property {{epsilon: number, delta: number, contributions: number} | null} budget
 * @property {number} noise
 *
 * @typedef {Record<"discount" | "entropy" | "penalty" | "width" | "slots" | "units" | "memory"
 *   | "dropout" | "lookahead" | "policy_weight" | "softmax_items" | "row_noise" | "reward_click"
 *   | "reward_reading" | "reward_return" | "read_seconds" | "horizon" | "timed_share", number>
 *   & {news: boolean | null, bootstrap: boolean, calibrate: boolean}} Options Of the sequence
 *   agent.
 *
 * @typedef {object} Card As in the file, with defaults filled in.
 * @property {string} agent
 * @property {number} agent_version
 * @property {number} tokenizer_version
 * @property {Options} options Another agent's are not checked.
 * @property {{fields: Record<"item" | "user" | "context",
 *   Record<string, import("./tokens.js").Kind>>, scales: Record<string, number[]>,
 *   idf: Record<string, number[]>}} encoder
 * @property {Record<"episode_length" | "negatives" | "warmup" | "passes" | "visit_gap", number>}
 *   episodes
 * @property {Terms} terms
 *
 * @typedef {(value: any, path: string, unknown: string[]) => any} Reader
 *   It gives the value, checked and completed, and notes the paths of fields that it lacks.
 */

const MAX_PARAMETERS = 8e6;
const MAX_COUNTER_NORM = 595;
const ITEM_WIDTHS = { number: 1, category: 64, tags: 64, text: 128 };
const PERSONAL_WIDTHS = { number: 17, category: 32, tags: 32, text: 64 };

/** @type {(holds: unknown, what: string) => void} */
export function check(holds, what) {
  if (!holds) throw new ProtocolError(`the model is not valid: ${what.slice(0, 100)}`);
}

/** @type {(fits: (value: any) => unknown, usual?: unknown) => Reader} */
const field =
  (fits, usual) =>
  (value = usual, path) => {
    check(fits(value), path);
    return value;
  };
/** @type {(low: number, high: number, usual?: number) => Reader} */
const real = (low, high, usual) => field((x) => Number.isFinite(x) && low <= x && x <= high, usual);
/** @type {(low: number, high: number, usual?: number) => Reader} */
const whole = (low, high, usual) =>
  field((x) => Number.isSafeInteger(x) && low <= x && x <= high, usual);
/** @type {(read: Reader, usual?: number) => Reader} */
const optional = (read, usual) => (value, path, unknown) =>
  (value ?? null) === null ? (usual ?? null) : read(value, path, unknown);
/** @type {(fits: (value: any) => unknown) => Reader} */
const byName = (fits) => field((x) => isObject(x) && Object.values(x).every(fits), {});
/** @type {(readers: Record<string, Reader>) => Reader} */
const group = (readers) => (value, path, unknown) => {
  check(isObject(value), path);
  for (const name in value) if (!own(readers, name)) unknown.push(path + name);
  const read = Object.entries(readers).map(([name, reader]) => {
    const dot = isObject(value[name]) ? "." : "";
    return [name, reader(value[name], path + name + dot, unknown)];
  });
  return Object.fromEntries(read);
};

/** @param {boolean} [usual] */
const flag = (usual) => field((x) => typeof x === "boolean", usual);
const kinds = byName((kind) => typeof kind === "string" && own(ITEM_WIDTHS, kind));
/** @param {unknown} x */
const areNumbers = (x) => isListOf(x, Number.isFinite);
/** @param {unknown} x */
export const isArm = (x) => typeof x === "string" && /^[\w-]{1,32}$/.test(x);

const SEQUENCE_OPTIONS = group({
  discount: real(0, 1, 0.5),
  entropy: real(0, 10, 0.01),
  penalty: real(0, 1, 1),
  width: optional(whole(2, 512), 64),
  slots: optional(whole(1, 1e6), 2048),
  units: optional(whole(1, 1024), 64),
  news: optional(flag()),
  update_bytes: optional(whole(2e4, 32e6)),
  memory: whole(1, 1000, 64),
  dropout: real(0, 1 - 2 ** -53, 0),
  lookahead: real(0, 1, 0),
  policy_weight: real(0, 100, 0.1),
  softmax_items: whole(1, 1e6, 256),
  calibrate: flag(true),
  row_noise: real(0, 10, 1.1),
  reward_click: real(0.01, 1000, 1),
  reward_reading: real(0, 1000, 4),
  reward_return: real(0, 1000, 8),
  read_seconds: real(1, 3600, 30),
  horizon: real(0, 365, 7),
  bootstrap: flag(true),
  timed_share: real(0, 1, 0.2),
});

const CARD = group({
  agent: field((x) => typeof x === "string"),
  agent_version: whole(1, Infinity, 1),
  tokenizer_version: whole(1, 2, 1),
  options: field(isObject),
  encoder: group({
    fields: group({ item: kinds, user: kinds, context: kinds }),
    scales: byName((x) => areNumbers(x) && x.length === 2 && x[1] > 0),
    idf: byName(areNumbers),
  }),
  episodes: group({
    episode_length: whole(1, 1000, 20),
    negatives: whole(0, 100, 0),
    warmup: whole(0, 100, 0),
    passes: whole(1, 1000, 1),
    visit_gap: whole(0, Infinity, 0),
  }),
  terms: group({
    masked: flag(),
    batch_size: whole(1, 4096),
    size: whole(1, MAX_PARAMETERS),
    cells: whole(0, 2 ** 18, 0),
    proof_version: whole(0, Infinity, 0),
    clip: field((x) => x === null || (Number.isFinite(x) && 1e-6 <= x && x <= 1e6)),
    arms: field((x) => isListOf(x, isArm) && x.length && x.length <= 16),
    shares: byName((x) => Number.isFinite(x) && 0 < x && x <= 1e6),
    counter_norm: whole(1, 8000),
    lifetime: whole(1, 7 * 86400),
    budget: optional(
      group({
        epsilon: real(0.01, 1000),
        delta: real(1e-15, 0.1, 1e-6),
        contributions: whole(1, 1000, 5),
      }),
    ),
    noise: real(0, 5000, 0),
  }),
});

/** @param {Terms} terms */
function isConsistent(terms) {
  const shared = Object.keys(terms.shares);
  return (
    (terms.masked ? terms.clip && terms.batch_size >= 2 : !terms.budget) &&
    !terms.budget === !terms.noise &&
    shared.length <= 4 &&
    shared.every((arm) => terms.arms.includes(arm, 1)) &&
    terms.cells % 4 === 0 &&
    terms.cells < terms.size &&
    !(terms.masked && terms.proof_version === 1 && terms.counter_norm > MAX_COUNTER_NORM)
  );
}

/** @type {(what: string, version: unknown, latest: number) => void} */
function upTo(what, version, latest) {
  if (typeof version === "number" && version > latest) {
    throw new UpgradeError(`the model has ${what} ${version}, after ${latest}: upgrade dares`);
  }
}

/** @param {any} header The JSON of a file's metadata entry `dares`. */
export function readHeader(header) {
  // A later release may have changed anything else, so these come first.
  const sequence = header?.card?.agent === "sequence";
  upTo("format", header?.format, 3);
  upTo("tokeniser", header?.card?.tokenizer_version, 2);
  if (sequence) upTo("agent version", header.card.agent_version, 3);

  const readers = { format: whole(1, 3, 1), version: whole(0, Infinity), step: whole(0, Infinity) };
  /** @type {{version: number, step: number}} */
  const { version, step } = group(readers)(header, "header.", []);
  /** @type {string[]} */
  const passed = [];
  /** @type {Card} */
  const card = CARD(header.card, "", passed);
  if (sequence) card.options = SEQUENCE_OPTIONS(card.options, "options.", passed);
  check(isConsistent(card.terms), "terms that cannot work together");
  const unknown = passed.filter((path) => /^(terms|episodes|options)\./.test(path));
  return { card, version, step, unknown };
}

/**
 * In order of code point, which `sort` alone does not give beyond the first 65,536.
 * @param {string[]} names
 */
export function sorted(names) {
  /** @param {string} name */
  const key = (name) => name.replace(/[\u{10000}-\u{10ffff}]/gu, "\uffff$&");
  return names.sort((a, b) => (key(a) < key(b) ? -1 : 1));
}

/**
 * @param {Card} card
 * @returns {import("./features.js").Encoder}
 */
export function encoderOf({ encoder, tokenizer_version: version }) {
  /** @param {"item" | "user" | "context"} role */
  function blocks(role) {
    let end = 0;
    return sorted(Object.keys(encoder.fields[role])).map((name) => {
      const kind = encoder.fields[role][name];
      const width = (role === "item" ? ITEM_WIDTHS : PERSONAL_WIDTHS)[kind];
      const block = { name, kind, start: end, width };
      end += width;
      if (role !== "item") return block;
      const scales = own(kind === "number" ? encoder.scales : encoder.idf, name);
      const needed = kind === "number" ? 2 : (kind === "text" || scales) && width;
      check(!needed || scales?.length === needed, `no scales for the field ${name}`);
      return { ...block, scales };
    });
  }
  return { version, item: blocks("item"), user: blocks("user"), context: blocks("context") };
}
