// The records of a store, and the changes that concern several of them.

import { LATE_SECONDS, byTime, contributes, isUnplanned } from "../history.js";

/**
 * @import {Facts, History} from "../history.js"
 * @import {Edit, Records} from "./device.js"
 */

/** Raise it with any change to the records or to a View, and migrate older ones in `Device`. */
export const FORMAT = 1;
const BINARY = ["model", "catalog", "upload"];
const MAX_CLICKS = 10000;
const PAGE_EVENTS = 200;

/** @returns {Facts} */
export const newFacts = () => ({
  format: FORMAT,
  events: 0,
  visit: 0,
  pages: 0,
  consentedAfter: 0,
  armsAfter: 0,
  hidden: [],
});

/** @type {(facts: Facts, first?: number) => string[]} */
export const pageKeys = ({ pages }, first = 0) =>
  Array.from({ length: pages - first }, (_, n) => `page ${first + n}`);

/** @param {Records} records */
export const clicksOf = ({ clicks, recent }) =>
  [...clicks, ...recent.filter((event) => event.clicked)].sort(byTime);

/**
 * What happened before or during a refusal never enters an update.
 * @type {(choice: Pick<Facts, "granted" | "refused">) => Edit}
 */
export const choose = (choice) => (records) => {
  const { facts } = records;
  const before = contributes(facts);
  if (contributes(Object.assign(facts, choice)) || !before) return;
  facts.consentedAfter = facts.events;
  facts.unplanned = records.outbox = records.upload = undefined;
};

/**
 * A refusal and an arm must outlive the data.
 * @type {Edit}
 */
export function erase(records) {
  const { granted, refused, arm, trial, downloads, stamp, clock } = records.facts;
  for (const key of [...pageKeys(records.facts), "outbox", "upload"]) records[key] = undefined;
  records.facts = { ...newFacts(), granted, refused, arm, trial, downloads, stamp, clock };
  records.recent = [];
  records.clicks = [];
}

/**
 * A damaged record costs only itself. Damaged facts may have held a refusal.
 * @type {(key: string, text: string) => unknown}
 */
export function recordOf(key, text) {
  try {
    const record = JSON.parse(text);
    if (record[key === "facts" ? "format" : key === "outbox" ? "outgoing" : "map"]) return record;
  } catch {
    // It is not JSON.
  }
  console.warn(`dares: the stored ${key} was damaged, and is dropped`);
  return key === "facts" ? { ...newFacts(), refused: true, lost: true } : undefined;
}

/**
 * Under a new secret an episode has a new tag, so nothing earlier may ever be sent.
 * @type {Edit}
 */
export function refit(records) {
  const { facts } = records;
  const latest = [...records.recent, ...records.clicks].reduce((n, { id }) => Math.max(n, id), 0);
  facts.events = facts.visit = facts.consentedAfter = latest;
  facts.pages = Math.floor(latest / PAGE_EVENTS);
  facts.lost = records.outbox = records.upload = undefined;
}

/**
 * Move events that can no longer change out of what every page view reads.
 * @type {(records: Records, now: number) => void}
 */
export function archive(records, now) {
  const { facts, recent } = records;
  const isOld = (/** @type {History["recent"][0]} */ { time, visit }) =>
    time <= now - LATE_SECONDS && visit !== facts.visit;
  const old = recent.filter(isOld);
  if (old.length < PAGE_EVENTS) return;
  if (old.some((event) => isUnplanned(facts, event))) facts.unplanned ??= facts.pages;
  records[`page ${facts.pages++}`] = old;
  records.clicks = clicksOf({ ...records, recent: old })
    .slice(-MAX_CLICKS)
    .map(({ id, item, time, context, consented }) => ({ id, item, time, context, consented }));
  records.recent = recent.filter((event) => !isOld(event));
}

/** @type {(records: Records, keys: string[], values: unknown[]) => Record<string, unknown>} */
export function writesOf(records, keys, values) {
  /** @type {Record<string, unknown>} */
  const writes = {};
  for (const [key, record] of Object.entries(records)) {
    const value = BINARY.includes(key) ? record : JSON.stringify(record);
    if (!keys.includes(key) || value !== values[keys.indexOf(key)]) writes[key] = value;
  }
  return writes;
}
