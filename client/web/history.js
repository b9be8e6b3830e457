// What one person was shown and what they did: the rules for visits and credit.

import { TOLERANCE, timeOf } from "./clock.js";

/**
 * @typedef {object} Happening
 * @property {string} item
 * @property {number} time
 * @property {boolean} clicked
 * @property {"shown" | "late" | "found" | "imported"} source "late" is a click on a
 *   recommendation whose episode had already been cut; "found" is one that was not recommended.
 * @property {number} [rating]
 * @property {number} [seconds] Of reading.
 * @property {Record<string, unknown>} [context]
 * @property {number} [probability] That it would be shown.
 * @property {string} [arm]
 * @property {number} [place] In the list that recommended it, from 1.
 *
 * @typedef {Omit<Happening, "time">} Untimed It gets the time of its note.
 * @typedef {Untimed & {includeSeen?: boolean}} Showing
 *
 * @typedef {object} Place
 * @property {number} id
 * @property {number} visit Negative for an import.
 * @property {boolean} consented
 * @property {boolean} [planned] An episode has been cut that includes it.
 *
 * @typedef {Happening & Place} Event
 * @typedef {Pick<Event, "id" | "item" | "time" | "context" | "consented">} Click
 * @typedef {{shares: string, arm: string, group: number}} Trial
 *
 * @typedef {object} Facts The small record that every transaction reads.
 * @property {number} format
 * @property {number} events How many ids have been given out.
 * @property {number} visit The latest one's number.
 * @property {number} [active] When it was last active by its own clock, unless it has been ended.
 * @property {number} pages Of archived events.
 * @property {number} [unplanned] The first page that has events for an episode yet to be cut.
 * @property {number} consentedAfter A refusal withdrew every event up to this id.
 * @property {number} armsAfter Events up to this id were before the trial, and are in no arm.
 * @property {string[]} hidden
 * @property {Record<string, unknown>} [profile]
 * @property {boolean} [granted] The page that spoke last allows contributing.
 * @property {true} [refused] The reader does not.
 * @property {string} [arm] The application's choice.
 * @property {Trial} [trial]
 * @property {string} [downloads] Changes whenever the stored model or catalogue does.
 * @property {string} [stamp] The catalogue's origin and version.
 * @property {number} [notBefore] When the server may be asked again, in milliseconds.
 * @property {[passed: number, offset: number]} [clock] A time that has certainly come, and the
 *   seconds from the device's clock to the server's.
 * @property {true} [lost] These replace damaged facts, and do not fit the history yet.
 * @property {import("./sending/rules.js").Account} [account]
 *
 * @typedef {object} History
 * @property {Facts} facts
 * @property {Event[]} recent By id. They are the past week's, which are all that can still change.
 *
 * @typedef {object} Note One thing that happened, as plain data, so that it can be stored unread.
 * @property {number} time By the device's own clock.
 * @property {number} idle The pause that ends a visit.
 * @property {boolean} allowed The page allowed contributing.
 * @property {Showing[]} [shown]
 * @property {Untimed} [reaction]
 * @property {[string, boolean]} [hidden]
 * @property {boolean} [ended]
 */

/** How long after an item was shown a click on it is still credited. */
export const LATE_SECONDS = 7 * 86400;

/** @param {Facts} facts */
export const contributes = (facts) => !!facts.granted && !facts.refused;

/** @param {Facts} facts */
export const armOf = (facts) => facts.arm ?? facts.trial?.arm ?? "agent";

/** @type {(facts: Facts, event: Click) => boolean} */
export const isConsented = (facts, event) => event.consented && event.id > facts.consentedAfter;

/** @type {(facts: Facts, event: Event) => string | undefined} */
export const countedArm = (facts, event) => (event.id > facts.armsAfter ? event.arm : undefined);

/** @type {(facts: Facts, event: Event) => boolean} */
export const isUnplanned = (facts, event) => isConsented(facts, event) && !event.planned;

/** @type {(a: Click, b: Click) => number} */
export const byTime = (a, b) => a.time - b.time || a.id - b.id;

/**
 * The latest visit, or 0 if it has been ended or has gone idle.
 * @type {(facts: Facts, now: number, idle: number) => number}
 */
export const openVisit = ({ visit, active = -Infinity }, now, idle) =>
  Math.abs(now - active) <= idle ? visit : 0;

/** @type {(history: History, note: Note) => void} */
export function apply(history, note) {
  const { facts } = history;
  if (note.hidden) {
    const [item, hidden] = note.hidden;
    if (!hidden) facts.hidden = facts.hidden.filter((other) => other !== item);
    else if (!facts.hidden.includes(item)) facts.hidden.push(item);
  }
  if (note.ended) delete facts.active;
  if (!note.shown && !note.reaction) return;
  facts.visit = openVisit(facts, note.time, note.idle) || facts.visit + 1;
  facts.active = note.time;
  const [now, last = 0] = [timeOf(facts, note.time), history.recent.at(-1)?.time];
  // A small correction of the clock must not put it before the last event.
  const time = last > now && last <= now + TOLERANCE ? last : now;
  const events = note.reaction
    ? credit(history, { ...note.reaction, time, arm: armOf(facts) }, note.idle)
    : notYetShown(history, note.shown ?? [], time);
  add(history, events, facts.visit, note.allowed);
}

/** @type {(history: History, events: Happening[], visit: number, allowed: boolean) => void} */
export function add({ facts, recent }, events, visit, allowed) {
  const consented = allowed && contributes(facts);
  for (const event of events) recent.push({ ...event, id: ++facts.events, visit, consented });
}

/**
 * Showing an item again in one visit adds nothing. Nor does one that its list would have left out
 * as read, had it not been made before consent or before the read.
 * @type {(history: History, showings: Showing[], time: number) => Happening[]}
 */
function notYetShown({ facts, recent }, showings, time) {
  const read = new Set(recent.filter((event) => event.clicked).map((event) => event.item));
  const events = showings.flatMap(({ includeSeen, ...event }) =>
    includeSeen || !read.has(event.item) ? { ...event, time } : [],
  );
  const shown = recent.filter((event) => event.visit === facts.visit && event.source === "shown");
  const items = new Set(shown.map((event) => event.item));
  return events.filter(({ item }) => !items.has(item) && items.add(item));
}

/**
 * Whether a reading time or a rating belongs to the item's latest click, in whatever visit. A first
 * one does. So does a time that has grown, if its read began in that click's visit.
 * @type {(event: Happening, click: Happening, idle: number) => boolean}
 */
function completes({ time, rating, seconds }, click, idle) {
  if (seconds === undefined) return rating !== undefined && click.rating === undefined;
  if (seconds && click.seconds === undefined) return true;
  return seconds >= (click.seconds ?? 0) && time - seconds <= click.time + idle;
}

/**
 * Apply a click, skip or rating to the item's latest event, and give what is left to add.
 * @type {(history: History, event: Happening, idle: number) => Happening[]}
 */
function credit({ facts, recent }, event, idle) {
  const own = recent.filter(
    ({ item, source, time }) =>
      item === event.item && source !== "imported" && time > event.time - LATE_SECONDS,
  );
  const click = event.clicked ? own.findLast(({ clicked }) => clicked) : undefined;
  const completed = click && completes(event, click, idle) ? click : undefined;
  const last = completed ?? own.at(-1);
  if (!last) return [event];
  const sameVisit = last.visit === facts.visit;
  if (completed || (sameVisit && last.clicked >= event.clicked)) {
    // Nothing else is new: a double click, or a skip already implied.
    last.rating = event.rating ?? last.rating;
    if (event.seconds !== undefined) last.seconds = Math.max(event.seconds, last.seconds ?? 0);
    return [];
  }
  if (last.clicked || !event.clicked || last.source !== "shown") return [event];
  // The application says that it showed the item again.
  if (event.source === "shown" && !sameVisit) return [event];
  const replaces = isUnplanned(facts, last);
  if (replaces) recent.splice(recent.indexOf(last), 1);
  // Otherwise the showing stays a skip, and the click is credited apart.
  const source = replaces ? "shown" : isConsented(facts, last) ? "late" : "found";
  const context = event.context ?? last.context;
  const arm = countedArm(facts, last);
  const place = replaces ? last.place : undefined;
  return [{ ...event, source, context, probability: last.probability, arm, place }];
}

/**
 * Each item's recent skips, the latest last. A showing is no skip until its visit ends.
 * @type {(history: History, own: number, idle: number) => Map<string, number>}
 */
export function skipsOf({ facts, recent }, own, idle) {
  const [open, now] = [openVisit(facts, own, idle), timeOf(facts, own)];
  const skips = new Map();
  for (const { item, time, clicked, source, visit } of recent) {
    if (!clicked && time > now - LATE_SECONDS && (source !== "shown" || visit !== open)) {
      const count = skips.get(item) ?? 0;
      skips.delete(item);
      skips.set(item, count + 1);
    }
  }
  return skips;
}

/**
 * Draw an arm in proportion to `shares`, and one of 16 groups.
 * @type {(shares: [string, number][]) => Omit<Trial, "shares">}
 */
export function drawArm(shares) {
  const [drawn, group] = crypto.getRandomValues(new Uint32Array(2));
  let point = (drawn / 2 ** 32) * shares.reduce((sum, [, share]) => sum + share, 0);
  const arm = shares.find(([, share]) => (point -= share) < 0)?.[0] ?? "agent";
  return { arm, group: group % 16 };
}
