// Every rule of sending: what to cut now, whether to send now, and whether a device is asked.
//
// An episode is *live* if it is of a visit on this device, and has not been sent before. Imported
// history and repeated passes are not.

import { LATE_SECONDS, isUnplanned } from "../history.js";
import { sha256, utf8 } from "../model/keys.js";

/**
 * @typedef {[time: number, bytes: number]} Upload
 * @typedef {{dailyUpdates?: number | null, dailyBytes?: number | null}} DailyLimit
 * @typedef {{number: number, asked: boolean}} Draw Of a visit, or of an hour.
 * @typedef {{state: "queued" | "applied" | "discarded", reason?: string | null}} Receipt
 * @typedef {Receipt["state"] | "empty" | "refused"} State
 *
 * @typedef {object} Account What outlasts a refusal, so that one cannot renew a limit or a tag.
 * @property {number[]} secret
 * @property {number} episodes How many ids have been given out.
 * @property {number} contributions Charged to a privacy budget.
 * @property {Upload[]} uploads
 * @property {{visit?: Draw, hour?: Draw}} draws
 */

export const HOUR = 3600;
const DAY = 86400;
const MAX_OUTSTANDING = 4;
/** Perhaps on its way. */
export const ALTERED = ["bad_proof", "unreadable"];
export const UNKNOWN_DEVICE = ["unsigned", "revoked"];
/** The episode is kept. Should the server lie, the keyholder knows the next attempt by its tag. */
const WORTH_REPEATING = ALTERED.concat(UNKNOWN_DEVICE, "other_terms", "rolled_back", "crowded_out");

/** @param {import("../history.js").Facts} facts */
export const accountOf = (facts) =>
  (facts.account ??= {
    secret: [...crypto.getRandomValues(new Uint8Array(32))],
    episodes: 0,
    contributions: 0,
    uploads: [],
    draws: {},
  });

export const savesData = () => !!(/** @type {any} */ (globalThis.navigator)?.connection?.saveData);

/**
 * How many of a visit's events that no episode has yet, oldest first, can be cut now.
 *
 * An open visit is cut up to its latest click: what was shown since may still be clicked. With
 * `reading`, that click waits too. A privacy budget has too few contributions to spend on single
 * clicks, so it takes whole episodes.
 * @param {boolean[]} clicked
 * @param {{episode_length: number, negatives: number}} rules
 * @param {{ended: boolean, budgeted: boolean, reading: boolean}} when
 */
export function readyEvents(clicked, rules, { ended, budgeted, reading }) {
  if (ended) return clicked.length;
  const clicks = clicked.flatMap((click, at) => (click ? at : []));
  let steps = 0;
  const ends = clicked
    .slice(0, (clicks.at(reading ? -2 : -1) ?? -1) + 1)
    .map((click) => (steps += 1 + (click ? rules.negatives : 0)));
  return ends.filter((end) => end <= steps - (budgeted ? steps % rules.episode_length : 0)).length;
}

/**
 * Whether one more update may join so many, of which one may not have been accepted yet.
 *
 * A reader may be gone before a batch fills, so live episodes do not wait for each other. The
 * others lose nothing by waiting, and their gradients are then taken at a newer model.
 * @param {number} outstanding
 * @param {{uploading: boolean, live: boolean, budgeted: boolean}} when
 */
export const hasRoom = (outstanding, { uploading, live, budgeted }) =>
  !uploading && outstanding < (live && !budgeted ? MAX_OUTSTANDING : 1);

/**
 * Those of the past day. A clock that was once far ahead must not stop a device for good.
 * @type {(uploads: Upload[], now: number) => Upload[]}
 */
export const recentUploads = (uploads, now) =>
  uploads.filter(([time]) => Math.abs(now - time) < DAY);

/**
 * Whether `size` more bytes may be uploaded. A day's first update always may.
 *
 * The last third of a day's allowance is for live episodes, so that an import cannot use it up.
 * @param {Upload[]} uploads
 * @param {number} now
 * @param {number} size
 * @param {DailyLimit} limit
 * @param {boolean} live
 */
export function withinLimit(uploads, now, size, { dailyUpdates = 30, dailyBytes = 1e7 }, live) {
  const recent = recentUploads(uploads, now);
  /** @type {(used: number, most: number | null) => boolean} */
  const fits = (used, most) => most === null || 3 * used <= (live ? 3 : 2) * most;
  const bytes = recent.reduce((sum, [, each]) => sum + each, size);
  return !recent.length || (fits(recent.length + 1, dailyUpdates) && fits(bytes, dailyBytes));
}

/**
 * The share of devices that a server asks for. Anything but a number from 0 to 1 means all.
 * @param {string | null} header
 */
export function askedShare(header) {
  const share = /^[\d.e+-]+$/i.test(header ?? "") ? Number(header) : NaN;
  return share >= 0 && share <= 1 ? share : 1;
}

/**
 * Whether the device is asked in this "visit" or, for what is not live, in this "hour".
 *
 * `last` is its latest draw of that kind, and stands whatever the share has become. Otherwise a
 * server could vary the share until it had read the drawn number, and know the device by that.
 * @type {(secret: number[], kind: string, number: number, share: number, last?: Draw) => Draw}
 */
export function draw(secret, kind, number, share, last) {
  if (last?.number === number) return last;
  const drawn = hmac(secret, utf8.encode(`asked ${kind} ${number}`));
  return { number, asked: new DataView(drawn.buffer).getUint32(0, true) < share * 2 ** 32 };
}

/**
 * The id of the `open` visit's latest click, if it is yet to be cut and likely to be timed.
 *
 * That is so if the click before it was. A reader's first may be the only one that they make.
 * @param {import("../history.js").Facts} facts
 * @param {import("../history.js").Event[]} events With the past week's, oldest first.
 * @param {number} open
 */
export function openRead(facts, events, open) {
  const [before, latest] = events.filter((e) => e.clicked && e.source !== "imported").slice(-2);
  if (latest?.visit !== open || !isUnplanned(facts, latest)) return 0;
  return before.seconds !== undefined && before.time > latest.time - LATE_SECONDS ? latest.id : 0;
}

/**
 * Whether the event with this id is sent only once its reading time is known.
 *
 * Most clicks go at once, for the sake of fresh counts, and their times are never sent. The draw is
 * secret, or the pattern of those that wait would mark the device.
 * @type {(secret: number[], click: number, share: number) => boolean}
 */
export const waitsForRead = (secret, click, share) => draw(secret, "click", click, share).asked;

/**
 * HMAC-SHA256. WebCrypto's is asynchronous, and a draw is made inside a transaction.
 * @type {(key: number[], message: Uint8Array) => Uint8Array}
 */
function hmac(key, message) {
  /** @type {(pad: number, rest: Uint8Array) => Uint8Array} */
  function hashed(pad, rest) {
    const padded = Array.from({ length: 64 }, (_, n) => (key[n] ?? 0) ^ pad);
    const words = sha256(Uint8Array.of(...padded, ...rest));
    return Uint8Array.from(words.flatMap((word) => [word >> 24, word >> 16, word >> 8, word]));
  }
  return hashed(0x5c, hashed(0x36, message));
}

/**
 * A recommendation earns 1 if clicked and -1 if skipped; a click that was missed earns -1.
 * @type {(source: string, clicked: boolean) => number[]}
 */
export function countsOf(source, clicked) {
  // This turns a skip that was already counted into a click.
  if (source === "late") return [0, 2, 0, 1];
  const reward = clicked ? 1 : -1;
  return source === "shown" ? [1, reward, 1, +clicked] : [1, -reward, 0, 0];
}

/**
 * What became of an update, and whether the keyholder may have charged it to the budget.
 * @type {(receipt: Receipt | null, uploading: boolean) => [State, boolean]}
 */
export function outcome(receipt, uploading) {
  // An upload is computed again; a forgotten update may have been unmasked.
  if (!receipt) return uploading ? ["refused", false] : ["empty", true];
  const reason = receipt.reason ?? "";
  if (WORTH_REPEATING.includes(reason)) return ["refused", false];
  const unmasked = receipt.state === "applied" || ["damaged", "budget_spent"].includes(reason);
  return [receipt.state, unmasked];
}
