// The device's records, on any store or, without consent, on none.
//
// Every change to the history is a note. It waits in memory until the store has taken it, and each
// read applies those that wait, so a store that is full or forbidden changes no answer.

import { hear, mendTimes, systemTime, timeOf } from "../clock.js";
import { DaresError, ServiceError, UpgradeError } from "../errors.js";
import { apply, contributes } from "../history.js";
import { FORMAT, archive, choose, newFacts, recordOf, refit, writesOf } from "./records.js";

/**
 * @import {Click, History, Note} from "../history.js"
 * @import {Store} from "./stores.js"
 *
 * @typedef {History & {clicks: Click[]} & Record<string, any>} Records By key. A page view reads
 *   `facts`, `recent`, `notes` and `clicks`, which repeats the latest of the archived clicks.
 *   The archive is `page 0` and so on. `model`, `catalog` and `upload` are not JSON.
 * @typedef {(records: Records) => void} Edit
 * @typedef {"none" | "remember" | "contribute"} Consent
 */

export const HISTORY = ["recent", "clicks", "notes"];
const MAX_NOTES = 20;

const noConsent = () => new ServiceError("there is no consent to use the store");

export class Device {
  /** @type {Consent} */
  consent = "none";
  /** As they were last read. */
  facts = newFacts();
  /** @type {(Note | Edit)[]} */
  #pending = [];
  /** @type {Set<Promise<unknown>>} */
  #busy = new Set();
  /** @type {Promise<unknown> | undefined} */
  #opening;
  /**
   * The history as the store last gave it.
   * @type {unknown[]}
   */
  #last = [];
  /** Whether the store has been seen to hold this device. */
  #known = false;
  #store;
  #clock;

  /**
   * @param {Store} store
   * @param {() => number} clock
   */
  constructor(store, clock) {
    this.#store = store;
    this.#clock = clock;
  }

  get stored() {
    return this.consent !== "none";
  }

  /**
   * Whether this page allows updates to be sent, and the stored choices do too.
   * @param {History["facts"]} facts
   */
  contributes(facts) {
    return this.consent === "contribute" && contributes(facts);
  }

  /**
   * Begin to use the store. A page that grants what the last one did writes nothing.
   * @param {Consent} consent
   */
  open(consent) {
    const granted = consent === "contribute";
    const pending = this.#pending;
    this.consent = consent;
    this.facts.granted = granted;
    for (const note of pending) if (typeof note === "object") note.allowed = granted;
    pending.unshift(choose({ granted }));
    const opened = async () => {
      const records = this.#applied(await this.read([]), []);
      const { facts } = records;
      const before = JSON.stringify(facts);
      while (this.#known && typeof pending[0] === "function") {
        pending[0](records);
        if (records.facts !== facts || JSON.stringify(facts) !== before) break;
        pending.shift();
      }
    };
    this.#opening = opened()
      .catch(() => {})
      .then(() => (this.#opening = undefined));
    return this.save();
  }

  /**
   * Take the server's time with the next change or load. A simulation's clock is not corrected.
   * @param {number} date
   */
  hear(date) {
    const own = this.#clock();
    if (date && this.#clock === systemTime) this.#pending.push((all) => hear(all.facts, date, own));
  }

  /** Stop using the store, and delete all that it holds. */
  withdraw() {
    const { arm, refused } = this.facts;
    if (this.stored) {
      this.#pending = [({ facts }) => Object.assign(facts, arm && { arm }, refused && { refused })];
    }
    this.consent = "none";
    this.#known = false;
    this.#last = [];
    return this.#using(() => this.#store.clear());
  }

  /**
   * Store a change, or else keep it for the next try.
   * @param {(Note | Edit)[]} notes
   */
  async save(...notes) {
    this.#pending.push(...notes);
    if (this.#opening) await this.#opening;
    const pending = this.#pending;
    const { append } = this.#store;
    if (this.stored && this.#known && append && pending.every((n) => typeof n === "object")) {
      const taken = pending.splice(0);
      const appended = () => append.call(this.#store, taken);
      const undo = () => pending.unshift(...taken);
      if (taken.length) await this.#using(appended, undo).catch(() => {});
    }
    if (this.stored && pending.length) await this.update([], () => {}).catch(() => {});
    await Promise.allSettled(this.#busy);
  }

  /**
   * Like `save`, but it throws unless the change is durable, or nothing is stored at all.
   * @param {Edit} edit
   */
  async commit(edit) {
    this.#pending.push(edit);
    if (this.stored) await this.update([], () => {});
  }

  /** The history, with all that has happened so far. It never throws. */
  async load() {
    do await this.save();
    while (this.#busy.size);
    const pending = [...this.#pending];
    const keys = ["facts", ...HISTORY];
    const records = await this.read(HISTORY).catch(() => this.#parsed(keys, this.#last));
    if (records.notes?.length > MAX_NOTES) this.update(HISTORY, () => {}).catch(() => {});
    return this.#applied(records, pending);
  }

  /**
   * These keys and the facts, as they are stored.
   * @param {string[]} wanted
   */
  async read(wanted) {
    const keys = ["facts", ...wanted];
    const check = this.#checker(keys);
    const values = this.stored ? await this.#using(() => this.#store.read(keys)) : [];
    const records = check(values);
    this.#known ||= !!values[0];
    if (wanted === HISTORY) this.#last = values;
    return records;
  }

  /**
   * Change these keys and the facts in one transaction, after any notes that wait.
   * @template T
   * @param {string[]} wanted
   * @param {(records: Records) => T} change It may set other keys too, without reading them.
   * @returns {Promise<T>}
   */
  async update(wanted, change) {
    if (this.#opening) await this.#opening;
    if (!this.stored) throw noConsent();
    const pending = this.#pending;
    const whole = pending.length > 0 || wanted.includes("recent");
    const keys = [...new Set(["facts", ...(whole ? HISTORY : []), ...wanted])];
    const check = this.#checker(keys);
    /** @type {(Note | Edit)[]} */
    let taken = [];
    let result;
    /** @type {import("./stores.js").Change} */
    const changed = (values) => {
      const records = check(values);
      if (whole) this.#applied(records, (taken = pending.splice(0)));
      result = change(records);
      if (whole) archive(records, timeOf(records.facts, this.#clock()));
      this.facts = records.facts;
      return writesOf(records, keys, values);
    };
    await this.#using(
      () => this.#store.update(keys, changed),
      () => pending.unshift(...taken),
    );
    this.#known ||= pending === this.#pending;
    return /** @type {T} */ (result);
  }

  async close() {
    await this.save();
    this.#store.close?.();
  }

  /** @type {<T>(use: () => Promise<T>, undo?: () => void) => Promise<T>} */
  async #using(use, undo) {
    const using = (async () => use())();
    this.#busy.add(using);
    try {
      return await using;
    } catch (error) {
      undo?.();
      if (error instanceof DaresError) throw error;
      throw new ServiceError(`the store cannot be used: ${error}`, { cause: error });
    } finally {
      this.#busy.delete(using);
    }
  }

  /**
   * A store that has vanished was deleted by another tab, or by the reader with the site's data.
   * Either way, nothing more may be stored until a page grants it again.
   * @type {(keys: string[]) => (values: unknown[]) => Records}
   */
  #checker(keys) {
    const [known, pending] = [this.#known, this.#pending];
    // A withdrawal begins a new list, so this also tells of one that was followed by a grant.
    const allowed = () => this.stored && pending === this.#pending;
    return (values) => {
      if (known && !values[0] && allowed()) this.withdraw().catch(() => {});
      if (!allowed()) throw noConsent();
      return this.#parsed(keys, values);
    };
  }

  /** @type {(keys: string[], values: unknown[]) => Records} */
  #parsed(keys, values) {
    /** @type {Record<string, any>} */
    const records = {};
    keys.forEach((key, n) => {
      const value = values[n];
      records[key] = typeof value === "string" ? recordOf(key, value) : value;
    });
    if ((records.facts ??= newFacts()).format !== FORMAT) {
      throw new UpgradeError("the store was written by a later release of dares");
    }
    return /** @type {Records} */ (records);
  }

  /** @type {(records: Records, pending: (Note | Edit)[]) => Records} */
  #applied(records, pending) {
    records.recent ??= [];
    records.clicks ??= [];
    if (records.facts.lost) refit(records);
    const unchecked = !records.facts.clock;
    for (const note of [...(records.notes ?? []), ...pending]) {
      if (typeof note === "function") note(records);
      else apply(records, note);
    }
    records.notes = undefined;
    const facts = (this.facts = records.facts);
    // The device's clock alone cannot show that a time is wrong.
    const horizon = this.#clock !== systemTime ? systemTime() : facts.clock ? 0 : Infinity;
    mendTimes(records.recent, timeOf(facts, this.#clock()), horizon, unchecked && !horizon);
    return records;
  }
}
