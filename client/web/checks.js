// Checks of what an application passes to a Client.

import { systemTime } from "./clock.js";
import { DataError, SettingsError } from "./errors.js";
import { LATE_SECONDS } from "./history.js";
import { isArm } from "./model/card.js";
import { utf8 } from "./model/keys.js";
import { asNumber, isMissing, isObject } from "./model/tokens.js";

/**
 * docs/client.md describes those that the Python client has too.
 * @typedef {object} Options
 * @property {import("./storage/device.js").Consent} [consent] By default "none".
 * @property {import("./storage/stores.js").Store} [store] By default IndexedDB. Node needs one.
 * @property {string} [key] The server's join key.
 * @property {string} [keyholder] The keyholder's public key. Never fetch it from the server.
 * @property {Record<string, unknown>} [profile]
 * @property {boolean} [contribute] The reader's own choice, as with `setContribute`.
 * @property {string} [arm]
 * @property {boolean} [wholeCatalog]
 * @property {number} [explore]
 * @property {number} [skipPenalty]
 * @property {number} [idleSeconds]
 * @property {number | null} [dailyUpdates]
 * @property {number | null} [dailyBytes]
 * @property {number} [seed] For exploration; never for masks or noise.
 * @property {boolean} [allowHttp]
 * @property {boolean} [plain]
 * @property {number} [minBatchSize]
 * @property {number} [maxPasses]
 * @property {boolean} [weakEpisodes]
 * @property {number} [maxEpsilon]
 * @property {string} [identity]
 * @property {string | URL} [worker] A script of the page's own origin that starts the trainer.
 * @property {typeof fetch} [fetch]
 * @property {() => number} [clock] For simulations: Unix seconds, which are never corrected.
 *
 * @typedef {Options & typeof USUAL} Settings
 * @typedef {(value: any) => unknown} Test
 */

const MAX_CONTEXT_BYTES = 16384;
const USUAL = { explore: 0.05, skipPenalty: 1, idleSeconds: 1800, clock: systemTime };

/** @type {(least: number, most?: number) => Test} */
const within =
  (least, most = Infinity) =>
  (value) =>
    typeof value === "number" && value >= least && value <= most;
/** @type {(least: number) => Test} */
const wholeFrom = (least) => (value) => Number.isInteger(value) && value >= least;
/** @type {(pattern: RegExp) => Test} */
const text = (pattern) => (value) => typeof value === "string" && pattern.test(value);

/** @type {[string, Test, string][]} */
const OPTIONS = [
  ["consent", text(/^(none|remember|contribute)$/), '"none", "remember" or "contribute"'],
  ["store", (store) => store.read && store.update && store.clear, "a Store"],
  ["key", text(/^[ -~]*$/), "printable ASCII"],
  ["keyholder", text(/^(?!0+$)[\da-f]{64}$/i), "64 hexadecimal digits, from `dares keyholder`"],
  ["identity", text(/^[\da-f]{160}$/i), "the token from `dares identity issue`"],
  ["profile worker", Boolean, "not empty"],
  ["arm", isArm, "up to 32 letters, digits, - and _"],
  ["contribute wholeCatalog allowHttp plain weakEpisodes", (v) => v === !!v, "true or false"],
  ["explore", within(0, 1), "from 0 to 1"],
  ["skipPenalty", within(0, 100), "from 0 to 100"],
  ["idleSeconds maxEpsilon", within(Number.MIN_VALUE), "a number above 0"],
  ["n seed limit", wholeFrom(0), "a whole number"],
  ["wait", within(0), "a number of seconds"],
  ["dailyUpdates dailyBytes maxPasses", wholeFrom(1), "a whole number, at least 1"],
  ["minBatchSize", wholeFrom(2), "a whole number, at least 2"],
  ["fetch clock", (value) => typeof value === "function", "a function"],
];

/**
 * Throw for an unknown or bad option. Null and undefined pass, and mean its default.
 * @param {object} options
 */
export function checkOptions(options) {
  for (const [name, value] of Object.entries(options)) {
    const [, fits, wanted] = OPTIONS.find(([names]) => names.split(" ").includes(name)) ?? [];
    if (!fits) throw new SettingsError(`there is no option ${name}`);
    if (isGiven(value) && !fits(value)) throw new SettingsError(`${name} must be ${wanted}`);
  }
}

/** @type {(options: Options) => Settings} */
export function settingsOf(options) {
  checkOptions(options);
  const isSet = (/** @type {[string, unknown]} */ [name, value]) =>
    isGiven(value) || name.startsWith("daily");
  return { ...USUAL, ...Object.fromEntries(Object.entries(options).filter(isSet)) };
}

/** @type {<T>(value: T) => value is NonNullable<T>} */
const isGiven = (value) => value !== undefined && value !== null;

/** @type {(name: string, value: unknown) => boolean} */
export function asFlag(name, value) {
  if (value === !!value || value === 0 || value === 1) return !!value;
  throw new DataError(`${name} is true or false`);
}

/** @type {(name: string, value: unknown) => number | undefined} */
export const asOptional = (name, value) => (isGiven(value) ? asNumber(name, value) : undefined);

/** @param {unknown} value */
export function asSeconds(value) {
  const seconds = asOptional("seconds", value);
  if (!seconds || within(0, LATE_SECONDS)(seconds)) return seconds;
  throw new DataError(`seconds is a time of reading, up to ${LATE_SECONDS}, not ${seconds}`);
}

/**
 * A copy of a profile or a context, as it is stored; undefined if it is empty.
 * @type {(what: string, fields: unknown) => Record<string, unknown> | undefined}
 */
export function asFields(what, fields) {
  if (!isGiven(fields)) return undefined;
  const kept = Object.entries(fields).filter(([, value]) => !isMissing(value));
  /** @type {Test} */
  const fits = (value) => typeof value === "string" || value === !!value || Number.isFinite(value);
  if (!isObject(fields) || !kept.every(([, value]) => [value].flat().every(fits))) {
    throw new DataError(`${what} maps field names to text or numbers`);
  }
  const json = JSON.stringify(Object.fromEntries(kept));
  if (utf8.encode(json).length > MAX_CONTEXT_BYTES) {
    throw new DataError(`${what} may take up to ${MAX_CONTEXT_BYTES} bytes`);
  }
  return kept.length ? JSON.parse(json) : undefined;
}
