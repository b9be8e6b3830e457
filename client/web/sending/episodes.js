// Cutting the person's visits into episodes, and putting one in terms of today's catalogue.

import { LATE_SECONDS, byTime, countedArm, isConsented, isUnplanned } from "../history.js";
import { positionOf } from "../model/view.js";
import { clicksOf } from "../storage/records.js";
import { inArm } from "../training/terms.js";
import { accountOf, countsOf, readyEvents } from "./rules.js";

/**
 * @import {Click, Event} from "../history.js"
 * @import {View} from "../model/view.js"
 * @import {Records} from "../storage/device.js"
 * @import {Card} from "../training/terms.js"
 *
 * @typedef {object} Cut A step is an event's id, or its complement for a negative just before it.
 * @property {number[]} steps
 * @property {number} [following] The step after the last, unless the visit ended.
 *
 * @typedef {object} Progress
 * @property {number} id
 * @property {number} page The first of the archive that its events can be on.
 * @property {boolean} needsNoise It is never sent without differential privacy.
 * @property {boolean} live
 * @property {number} passes Already sent.
 * @property {number} [expires] Of the first attempt at this pass.
 *
 * @typedef {Cut & Progress} Episode
 *
 * @typedef {object} Outgoing
 * @property {string} id
 * @property {number} episode
 * @property {number} passes
 * @property {boolean} budgeted
 * @property {Episode} [again] What is put back if the update is worth repeating.
 * @property {boolean} [unsent] Its bytes are the record `upload`, until the server accepts them.
 * @property {boolean} [tried] They may have arrived.
 * @property {number} [since] When the try that is under way began, in milliseconds.
 *
 * @typedef {object} Outbox
 * @property {Episode[]} episodes
 * @property {Outgoing[]} outgoing Oldest first.
 * @property {string[]} [discarded] Why each update was, since the last report.
 * @property {string[]} skipped Held items of earlier episodes. None may be drawn as a negative.
 */

/** Beyond that the oldest are dropped. */
const MAX_EPISODES = 5000;

/** @type {(records: Records) => Outbox} */
export const outboxOf = (records) =>
  (records.outbox ??= { episodes: [], outgoing: [], skipped: [] });

/**
 * Cut what is ready into episodes. An event is a step of only one, or of none if not `asked`.
 *
 * With `lazy`, the `open` visit is left uncut, and the result is how many episodes it would make.
 * With `reading`, its latest click waits for its reading time.
 * @param {Records} records
 * @param {Event[]} events All that may be unplanned, oldest first.
 * @param {View} view
 * @param {Card} card
 * @param {{open: number, lazy: boolean, reading: boolean, needsNoise: boolean,
 *   asked(visit: number): boolean}} how
 */
export function plan(records, events, view, card, { open, lazy, reading, needsNoise, asked }) {
  const { facts } = records;
  const outbox = outboxOf(records);
  const skipped = new Set(outbox.skipped);
  const page = facts.unplanned ?? facts.pages;
  let uncut = 0;
  for (const [visit, all] of byVisit(events.filter((event) => isUnplanned(facts, event)))) {
    const [live, ended] = [visit > 0, visit !== open];
    const clicked = all.map((event) => event.clicked);
    const budgeted = !!card.terms.budget;
    const ready = all.slice(0, readyEvents(clicked, card.episodes, { ended, budgeted, reading }));
    const parts = !live ? splitVisits(ready, card.episodes.visit_gap) : asked(visit) ? [ready] : [];
    const cuts = parts.flatMap((part) => cutEpisodes(part, card.episodes));
    if (cuts.length && lazy && !ended) {
      uncut = cuts.length;
      continue;
    }
    for (const event of ready) {
      event.planned = true;
      if (!event.clicked) skipped.add(event.item);
    }
    for (const cut of cuts) {
      const id = ++accountOf(facts).episodes;
      outbox.episodes.push({ ...cut, id, page, needsNoise, live, passes: 0 });
    }
  }
  // Only visits that have ended are archived, and all of those have now been cut.
  delete facts.unplanned;
  outbox.episodes = outbox.episodes.slice(-MAX_EPISODES);
  outbox.skipped = [...skipped].filter((item) => positionOf(view, item) >= 0);
  return uncut;
}

/**
 * Imports by time, then visits by number, even if the clock has been set back.
 * @param {Event[]} events
 */
function byVisit(events) {
  /** @type {Map<number, Event[]>} */
  const visits = new Map();
  for (const event of events) {
    if (!visits.get(event.visit)?.push(event)) visits.set(event.visit, [event]);
  }
  return [...visits].sort(([a], [b]) => Math.max(0, a) - Math.max(0, b));
}

/**
 * The visits in a stretch of imported history. Without a `gap`, all of it is one.
 * @type {(events: Event[], gap: number) => Event[][]}
 */
function splitVisits(events, gap) {
  /** @type {Event[][]} */
  const visits = [];
  events.forEach((event, n) => {
    if (!n || (gap && event.time - events[n - 1].time > gap)) visits.push([]);
    visits[visits.length - 1].push(event);
  });
  return visits;
}

/** @type {(visit: Event[], rules: Card["episodes"]) => Cut[]} */
function cutEpisodes(visit, { episode_length: length, negatives }) {
  const steps = visit.flatMap(({ id, clicked }) => [
    ...Array(clicked ? negatives : 0).fill(~id),
    id,
  ]);
  return Array.from({ length: Math.ceil(steps.length / length) }, (_, n) => ({
    steps: steps.slice(n * length, (n + 1) * length),
    following: steps[(n + 1) * length],
  }));
}

/**
 * What the trainer needs of an episode; null if this pass of it cannot be sent.
 * @param {Records} records
 * @param {Event[]} events With the episode's own, oldest first.
 * @param {Episode} stored
 * @param {View} view
 * @param {Card["terms"]} terms
 * @param {number} open The visit that is under way, or 0.
 */
export function load(records, events, stored, view, terms, open) {
  if (stored.needsNoise && !terms.budget) return null;
  const { facts } = records;
  const episode = episodeOf(records, events, stored, view, open);
  const steps = new Set(stored.steps);
  const done = events.filter(({ id }) => steps.has(id));
  const clicks = done.filter((event) => event.clicked).map((event) => event.item);
  if (events.some(({ id, source }) => source === "imported" && (steps.has(id) || steps.has(~id)))) {
    const held = clicks.filter((item) => positionOf(view, item) >= 0);
    return episode && { episode, clicks: held, counters: null };
  }
  const counters = inArm(terms, [0, 0, 0, 0]);
  // What the person did counts once.
  for (const event of stored.passes ? [] : done) {
    const [counts, arm] = [countsOf(event.source, event.clicked), countedArm(facts, event)];
    inArm(terms, counts, arm ?? "", facts.trial?.group).forEach((n, at) => (counters[at] += n));
  }
  // Clicks on items that it does not hold are how an old article gets back onto the shortlist.
  return episode || done.length ? { episode, clicks, counters } : null;
}

/**
 * Whether `events` go back far enough: to the click before the episode, which it settles, and to
 * the skips of the week before that.
 * @type {(records: Records, events: Event[], cut: Cut, view: View) => boolean}
 */
export function reachBack(records, events, { steps }, view) {
  const first = events.find(({ id }) => steps.includes(id));
  if (!first) return true;
  const before = clicksOf(records).findLast(
    (click) =>
      byTime(click, first) < 0 &&
      isConsented(records.facts, click) &&
      positionOf(view, click.item) >= 0,
  );
  const since = (before ?? first).time - LATE_SECONDS;
  // An import's time says nothing of what the archive's earlier pages hold.
  return events.some(({ time, source }) => time < since && source !== "imported");
}

/**
 * The log has `events` and every click. Of earlier skips, only the items matter.
 * @param {Records} records
 * @param {Event[]} events
 * @param {Cut} cut
 * @param {View} view
 * @param {number} open
 */
function episodeOf(records, events, cut, view, open) {
  const { facts } = records;
  /** @type {Map<number, Click & {clicked: boolean, seconds?: number, visit?: number}>} */
  const needed = new Map(records.clicks.map((click) => [click.id, { ...click, clicked: true }]));
  for (const event of events) needed.set(event.id, event);
  const timed = [...needed.values()].filter((event) => isConsented(facts, event)).sort(byTime);
  const longAgo = { id: -1, time: -Infinity, clicked: false, consented: true };
  const skips = outboxOf(records).skipped.map((item) => ({ ...longAgo, item }));
  /** @type {typeof timed} */
  const log = [...skips, ...timed].filter(({ item }) => positionOf(view, item) >= 0);

  const places = new Map(log.map(({ id }, place) => [id, place]));
  const located = (/** @type {number[]} */ steps) =>
    steps.flatMap((step) => {
      const place = places.get(Math.max(step, ~step));
      return place === undefined ? [] : [step < 0 ? ~place : place];
    });
  const steps = located(cut.steps);
  if (!steps.length) return null;
  // The latest read may be going on.
  const latest = places.get(timed.findLast((event) => event.clicked)?.id ?? 0) ?? -1;
  if (latest >= 0 && log[latest].visit === open) {
    log[latest] = { ...log[latest], seconds: undefined };
  }
  return {
    events: log,
    profile: facts.profile ?? {},
    steps,
    following: located([cut.following ?? 0])[0] ?? null,
  };
}
