// The whole history, in and out. No list needs this, so it is loaded when first asked for.

import { asFields, asFlag, asOptional, asSeconds } from "../checks.js";
import { DataError } from "../errors.js";
import { add, armOf, byTime, countedArm } from "../history.js";
import { asNumber, isMissing } from "../model/tokens.js";
import { itemId } from "../model/view.js";
import { HISTORY } from "./device.js";
import { pageKeys } from "./records.js";

/**
 * @import {Event, Facts, Happening} from "../history.js"
 * @import {Device, Records} from "./device.js"
 */

const ISO_TIME = /^(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d(?::\d\d(?:\.\d+)?)?)(Z|[+-]\d\d:\d\d)?)?$/;

/**
 * Like `Device.update`, with the recent events and the archive from the page `first(facts)` on.
 * `change` also gets all those events, oldest first.
 * @template T
 * @param {Device} device
 * @param {(facts: Facts) => number | undefined} first
 * @param {string[]} others More keys.
 * @param {(records: Records, events: Event[]) => T} change
 * @returns {Promise<T>}
 */
export async function withArchive(device, first, others, change) {
  const pagesOf = (/** @type {Facts} */ facts) => pageKeys(facts, first(facts) ?? facts.pages);
  for (;;) {
    const pages = pagesOf(device.facts);
    const done = await device.update([...HISTORY, ...others, ...pages], (records) => {
      // Another tab has archived more, or erased it.
      if (`${pagesOf(records.facts)}` !== `${pages}`) return null;
      return { result: change(records, eventsOf(records, pages)) };
    });
    if (done) return done.result;
  }
}

/** @type {(records: Records, pages: string[]) => Event[]} */
const eventsOf = (records, pages) =>
  [...pages.flatMap((key) => records[key] ?? []), ...records.recent].sort(byTime);

/**
 * Only reads, so that a full store can be exported too.
 * @param {Device} device
 */
async function everything(device) {
  for (;;) {
    const records = await device.load();
    const pages = pageKeys(records.facts);
    if (!pages.length) return { facts: records.facts, events: eventsOf(records, []) };
    const archive = await device.read(pages);
    if (archive.facts.pages !== pages.length) continue;
    return {
      facts: records.facts,
      events: eventsOf({ ...archive, recent: records.recent }, pages),
    };
  }
}

/** @param {Device} device */
export async function exported(device) {
  const { facts, events } = await everything(device);
  return structuredClone({
    profile: facts.profile ?? {},
    contribute: device.contributes(facts),
    arm: armOf(facts),
    hidden: facts.hidden,
    events: events.map((event) => ({
      item: event.item,
      time: event.time,
      clicked: event.clicked,
      rating: event.rating ?? null,
      context: event.context ?? {},
      source: event.source,
      probability: event.probability ?? null,
      arm: countedArm(facts, event) ?? null,
      seconds: event.seconds ?? null,
      place: event.place ?? null,
    })),
  });
}

/**
 * Import events as one finished visit, leaving out those already here. Gives how many.
 * @type {(device: Device, entries: Iterable<unknown>) => Promise<number>}
 */
export async function importHistory(device, entries) {
  if (typeof entries !== "object" || !entries?.[Symbol.iterator] || entries instanceof Map) {
    throw new DataError("importHistory takes a list of item ids, or of objects with `item`");
  }
  const events = Array.from(entries, importedEvent);
  /** @type {(records: Records, present: Event[]) => number} */
  const addEarlier = (records, present) => {
    const fresh = notAmong(events, present);
    // Imports count downwards, so that none is ever the visit under way.
    const lowest = present.reduce((least, { visit }) => Math.min(least, visit), 0);
    add(records, fresh, lowest - 1, device.consent === "contribute");
    return fresh.length;
  };
  if (device.stored) return withArchive(device, () => 0, [], addEarlier);
  const count = notAmong(events, (await device.load()).recent).length;
  await device.save((records) => addEarlier(records, records.recent));
  return count;
}

/** @type {(events: Happening[], present: Happening[]) => Happening[]} */
function notAmong(events, present) {
  const counts = new Map();
  /** @type {(event: Happening, step: number) => number} */
  const counted = ({ item, time, clicked }, step) => {
    const key = `${time} ${clicked} ${item}`;
    return counts.set(key, (counts.get(key) ?? 0) + step).get(key);
  };
  for (const event of present) counted(event, 1);
  return events.filter((event) => counted(event, -1) < 0);
}

/**
 * From an item's id, or an object with `item` and any of the other keys of an export.
 * @param {unknown} entry
 * @returns {Happening}
 */
function importedEvent(entry) {
  const fields = entry && typeof entry === "object" ? entry : { item: entry };
  const given = Object.fromEntries(Object.entries(fields).filter(([, v]) => !isMissing(v)));
  return {
    item: itemId(given.item),
    time: asTime(given.time ?? given.timestamp ?? 0),
    clicked: asFlag("clicked", given.clicked ?? true),
    rating: asOptional("rating", given.rating),
    context: asFields("a context", given.context),
    source: "imported",
    seconds: asSeconds(given.seconds),
  };
}

/**
 * Unix seconds, from those, milliseconds, a Date or ISO 8601 text. A time without a zone is in UTC.
 * @param {unknown} value
 */
function asTime(value) {
  let seconds = value instanceof Date ? +value / 1000 : value;
  if (typeof value === "string" && value.includes("-", 1)) {
    const [, day, clock = "00:00", zone = "Z"] = ISO_TIME.exec(value) ?? [];
    seconds = day ? Date.parse(`${day}T${clock}${zone}`) / 1000 : NaN;
    if (Number.isNaN(seconds)) throw new DataError("time takes Unix seconds or ISO 8601");
  }
  let time = asNumber("time", seconds);
  // From 1973 on, milliseconds cannot be mistaken for seconds, nor can finer units.
  while (Math.abs(time) >= 1e11) time /= 1000;
  return time;
}
