// One `sync`: it cuts, computes and uploads for as long as the rules allow.
//
// All of its state is in the store, which other tabs may change between any two steps.

import { BusyError, ServiceError, SettingsError } from "../errors.js";
import { openVisit } from "../history.js";
import { digestOf } from "../model/keys.js";
import { looksAhead } from "../model/worth.js";
import { withArchive } from "../storage/transfer.js";
import { checkTerms, expiry, maxUpdateBytes } from "../training/terms.js";
import { computeUpdate } from "../training/trainer.js";
import { load, outboxOf, plan, reachBack } from "./episodes.js";
import { advance, atPass, deliver, noteDiscard, outgoingOf } from "./outbox.js";
import {
  ALTERED,
  HOUR,
  accountOf,
  askedShare,
  draw,
  hasRoom,
  openRead,
  savesData,
  waitsForRead,
  withinLimit,
} from "./rules.js";

/**
 * @import {Event} from "../history.js"
 * @import {Records} from "../storage/device.js"
 * @import {Episode} from "./episodes.js"
 * @import {Parts} from "./outbox.js"
 *
 * @typedef {"daily limit" | "not asked" | "reading" | "save data"} Hold
 *
 * @typedef {object} SyncReport
 * @property {number} version Of the model on the device.
 * @property {number} sent Updates that the server accepted in this call.
 * @property {number} waiting Updates yet to be made, but for those that are `held`.
 * @property {boolean} outstanding Whether an update is still on its way into the model.
 * @property {Hold | null} held Why there is something that syncing again will not send now.
 * @property {string[]} discarded Why each update was, since the last report.
 */

/** In one sync; a device that is always too slow must not spin. */
const MAX_REFUSALS = 3;

/** @param {number} seconds */
function countdown(seconds) {
  const deadline = performance.now() + 1000 * seconds;
  return () => Math.max(0, deadline - performance.now()) / 1000;
}

/** @param {unknown} error */
function unlessBusy(error) {
  if (!(error instanceof BusyError)) throw error;
}

/**
 * Once the model has been refreshed.
 * @type {(parts: Parts, wait: number, limit: number) => Promise<SyncReport>}
 */
export async function sync(parts, wait, limit) {
  const left = countdown(wait);
  let [sent, refusals] = [0, 0];
  // It waits for a batch only once nothing else can be sent.
  let [patient, stale] = [false, false];
  checkTerms(modelOf(parts), parts.options);
  await checkKey(parts);
  while (refusals < MAX_REFUSALS) {
    const delivered = await deliver(parts, patient ? left() : 0).catch(unlessBusy);
    if (!delivered) break;
    const [state, accepted, reason = ""] = delivered;
    sent += accepted;
    if (state === "refused") refusals++;
    if (refusals === MAX_REFUSALS && ALTERED.includes(reason)) {
      throw new ServiceError(`updates keep being discarded as ${reason}: check the keyholder key`);
    }
    stale ||= state !== "empty" && state !== "queued";
    if (state !== "queued" && (await outgoingOf(parts.device)).length) continue;
    if (sent < limit) {
      if (stale) await parts.mirror.refresh();
      stale = false;
      /** @type {Episode | null} */
      const posted = refusals < MAX_REFUSALS ? await fillOutbox(parts) : null;
      if (posted) {
        patient = !posted.live;
        continue;
      }
    }
    if (state !== "queued" || !left()) break;
    patient = true;
  }
  return planning(parts, (schedule, events) => schedule.report(events, sent));
}

/** @type {(parts: Parts, wait: number) => Promise<boolean>} */
export async function settle(parts, wait) {
  const left = countdown(wait);
  while ((await outgoingOf(parts.device)).length) {
    const delivered = await deliver(parts, left()).catch(unlessBusy);
    if (!delivered || delivered[0] === "queued") return false;
  }
  return true;
}

/** @param {Parts} parts */
const modelOf = ({ mirror: { view } }) =>
  /** @type {NonNullable<typeof view.model>} */ (view.model);

/**
 * Throw if the server says that the keyholder lacks the key that updates would be sealed to.
 * @param {Parts} parts
 */
async function checkKey({ mirror, options }) {
  const ids = mirror.headers?.get("X-Dares-Keyholder");
  const key = Uint8Array.from(options.keyholder?.match(/../g) ?? [], (pair) => parseInt(pair, 16));
  if (ids && !ids.includes((await digestOf(key)).slice(0, 16))) {
    throw new SettingsError("the server's keyholder does not have the key that `keyholder` names");
  }
}

/** @type {<T>(parts: Parts, change: (schedule: Schedule, events: Event[]) => T) => Promise<T>} */
const planning = (parts, change) =>
  withArchive(
    parts.device,
    (facts) => facts.unplanned,
    ["outbox"],
    (records, events) => change(new Schedule(parts, records), events),
  );

/**
 * With the next episode, if there is one that may be sent now.
 * @param {Parts} parts
 */
async function fillOutbox(parts) {
  const { device, options } = parts;
  for (;;) {
    const next = await planning(parts, (schedule, events) => schedule.next(events));
    if (!next) return null;
    const job = await jobOf(parts, next);
    if (!job) continue;
    const { id, body } = await computeUpdate(job, { worker: options.worker });
    await device.update(["outbox"], (records) => {
      const schedule = new Schedule(parts, records);
      const { secret, expires } = job.attempt;
      const stored = atPass(schedule.outbox, next.id, next.passes);
      // After an erasure, the same numbers name another episode.
      const same = stored && `${schedule.account.secret}` === `${secret}`;
      if (!same || (stored.expires ?? expires) !== expires || !schedule.maySend(next.live)) return;
      stored.expires = expires;
      records.upload = body;
      const budgeted = !!job.view.model?.card.terms.budget;
      const pass = { episode: next.id, passes: next.passes };
      schedule.outbox.outgoing.push({ id, ...pass, budgeted, again: stored, unsent: true });
    });
    return next;
  }
}

/**
 * It reads only as much of the archive as the episode needs.
 * @param {Parts} parts
 * @param {Episode} episode
 */
async function jobOf(parts, episode) {
  for (let back = 0; ; back = 2 * back + 1) {
    /** @param {Records["facts"]} facts */
    const first = ({ pages }) => Math.max(0, Math.min(episode.page, pages) - back);
    const job = await withArchive(parts.device, first, ["outbox"], (records, events) =>
      !first(records.facts) || reachBack(records, events, episode, parts.mirror.view)
        ? new Schedule(parts, records).jobFor(episode, events)
        : undefined,
    );
    if (job !== undefined) return job;
  }
}

/** What may be sent and when, as the records of one transaction have it. */
class Schedule {
  /**
   * @param {Parts} parts
   * @param {Records} records
   */
  constructor(parts, records) {
    this.records = records;
    this.date = parts.server.date;
    this.options = parts.options;
    this.view = parts.mirror.view;
    this.model = modelOf(parts);
    this.terms = this.model.card.terms;
    this.share = askedShare(parts.mirror.headers?.get("X-Dares-Share") ?? "");
    this.now = parts.options.clock();
    this.open = openVisit(records.facts, this.now, parts.options.idleSeconds);
    this.account = accountOf(records.facts);
    this.outbox = outboxOf(records);
    this.allowed = parts.device.contributes(records.facts);
    this.passes = Math.min(this.model.card.episodes.passes, this.options.maxPasses ?? 1);
  }

  /**
   * Cut what is ready, and give the episode whose turn it is, if it may be sent now.
   * @param {Event[]} events
   */
  next(events) {
    // Clicks that cannot go at once are left to gather into a larger episode.
    this.plan(events, this.left(true) > 0 || !this.maySend(true));
    const [first] = this.due().sort((a, b) => +b.live - +a.live || a.passes - b.passes);
    return first && this.maySend(first.live) ? first : null;
  }

  /**
   * A pass that cannot be sent counts as done.
   * @param {Episode} episode
   * @param {Event[]} events
   */
  jobFor(episode, events) {
    const { view, terms, options } = this;
    const now = this.date || this.now;
    const stored = atPass(this.outbox, episode.id, episode.passes);
    if (!stored) return null;
    // They may have changed since the last transaction.
    checkTerms(this.model, options);
    // The keyholder remembers a tag until its envelope expires. So every attempt expires when the
    // first does, whatever any clock says, or a server that kept one could have both unmasked.
    const expired = (stored.expires ?? Infinity) <= now;
    if (expired) noteDiscard(this.outbox, "expired");
    const due = !expired && load(this.records, events, stored, view, terms, this.open);
    if (!due) {
      advance(this.outbox, { episode: stored.id, passes: stored.passes }, options.maxPasses);
      return null;
    }
    const attempt = {
      secret: Uint8Array.from(this.account.secret),
      name: `${stored.id} ${stored.passes}`,
      expires: stored.expires ?? expiry(now, terms),
      keyholder: options.keyholder,
      identity: options.identity,
    };
    return { view, ...due, attempt };
  }

  /** @type {(events: Event[], sent: number) => SyncReport} */
  report(events, sent) {
    const uncut = this.plan(events, true);
    let waiting = 0;
    /** @type {Hold | null} */
    let held = null;
    for (const live of [true, false]) {
      const count = this.left(live) + (live ? uncut : 0);
      const hold = count ? this.hold(live) : null;
      if (hold) held ??= hold;
      else waiting += count;
    }
    if (this.open && !this.asked("visit", this.open)) held ??= "not asked";
    if (this.reading(events)) held ??= "reading";
    waiting = Math.min(waiting, this.budgetLeft());
    const outstanding = this.outbox.outgoing.length > 0;
    const discarded = this.outbox.discarded?.splice(0) ?? [];
    return { version: this.model.version, sent, waiting, outstanding, held, discarded };
  }

  /** @type {(events: Event[], lazy: boolean) => number} */
  plan(events, lazy) {
    const needsNoise = checkTerms(this.model, this.options);
    const asked = (/** @type {number} */ visit) => this.asked("visit", visit);
    const how = { open: this.open, lazy, reading: this.reading(events), needsNoise, asked };
    return plan(this.records, events, this.view, this.model.card, how);
  }

  /**
   * Whether the latest click waits for the end of its read.
   * @param {Event[]} events
   */
  reading(events) {
    const { card, training } = this.model;
    // Without words, a reading time says nothing of any item.
    if (!looksAhead(card) || !training.depths.length) return false;
    const click = openRead(this.records.facts, events, this.open);
    return click > 0 && waitsForRead(this.account.secret, click, card.options.timed_share);
  }

  due() {
    return this.outbox.episodes.filter((episode) => episode.passes < this.passes);
  }

  /**
   * How many more live updates the stored episodes will make, or how many others.
   * @param {boolean} live
   */
  left(live) {
    const count = (/** @type {Episode} */ each) =>
      live ? +each.live : this.passes - each.passes - +each.live;
    return this.due().reduce((sum, episode) => sum + count(episode), 0);
  }

  budgetLeft() {
    return Math.max(0, (this.terms.budget?.contributions ?? Infinity) - this.account.contributions);
  }

  /** @param {boolean} live */
  maySend(live) {
    const { outgoing } = this.outbox;
    const uploading = outgoing.some((update) => update.unsent);
    const room = hasRoom(outgoing.length, { uploading, live, budgeted: !!this.terms.budget });
    return this.allowed && room && this.budgetLeft() > 0 && !this.hold(live);
  }

  /** @type {(live: boolean) => Hold | null} */
  hold(live) {
    if (savesData()) return "save data";
    const size = maxUpdateBytes(this.terms);
    if (!withinLimit(this.account.uploads, this.now, size, this.options, live))
      return "daily limit";
    // A live episode exists only if its visit was asked.
    return live || this.asked("hour", Math.floor(this.now / HOUR)) ? null : "not asked";
  }

  /** @type {(kind: "visit" | "hour", number: number) => boolean} */
  asked(kind, number) {
    const { secret, draws } = this.account;
    draws[kind] = draw(secret, kind, number, this.share, draws[kind]);
    return draws[kind].asked;
  }
}
