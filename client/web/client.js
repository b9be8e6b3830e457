// `Client`: one person's device.

import { asFields, asFlag, asOptional, asSeconds, checkOptions, settingsOf } from "./checks.js";
import { timeOf } from "./clock.js";
import { Connection, addressOf } from "./connection.js";
import { DataError, ServiceError, SettingsError } from "./errors.js";
import { armOf, skipsOf } from "./history.js";
import { contextOf, fieldsOf, itemId, paced, withoutSurplus } from "./model/view.js";
import { ORDERS, Page, catalogOf, kindOf, recommend } from "./ranking/recommend.js";
import { Device } from "./storage/device.js";
import { Mirror } from "./storage/mirror.js";
import { choose, clicksOf, erase } from "./storage/records.js";
import { indexedDbStore } from "./storage/stores.js";

/**
 * @import {Note, Showing, Untimed} from "./history.js"
 * @import {Recommendation, Where} from "./ranking/recommend.js"
 * @import {Consent} from "./storage/device.js"
 *
 * @typedef {Record<string, unknown>} Fields
 * @typedef {string | number | {item: string}} Item An id, or a result of `recommend`.
 *
 * @typedef {object} ListOptions docs/lists.md has each kind of list.
 * @property {Item | Fields | null} [relatedTo]
 * @property {Where | null} [where]
 * @property {"most_read" | "newest" | null} [by]
 * @property {Iterable<Item> | null} [candidates]
 * @property {Iterable<Item>} [exclude]
 * @property {Fields | null} [context]
 * @property {boolean} [includeSeen]
 * @property {boolean} [varied]
 * @property {boolean | "later"} [shown] False for a list that the person will not see. With "later"
 *   it is part of the page, and a result counts as shown once it is passed to `show`.
 *
 * @typedef {object} Reaction
 * @property {boolean} [clicked] False for a skip.
 * @property {number | null} [rating]
 * @property {number | null} [seconds] Of reading, so far.
 * @property {Fields | null} [context]
 * @property {boolean} [shown] The application itself recommended it, as in a control arm.
 */

/** @param {any} item */
const idOf = (item) => itemId(item?.item ?? item);

/** @type {(name: string, items: Iterable<Item>) => string[]} */
function idsOf(name, items) {
  if (typeof items === "object" && items?.[Symbol.iterator]) return Array.from(items, idOf);
  throw new DataError(`${name} takes a list of item ids`);
}

/** @param {number} seed */
const seeded = (seed) => () => {
  let bits = Math.imul((seed = (seed + 0x9e3779b9) | 0) ^ (seed >>> 16), 0x85ebca6b);
  bits = Math.imul(bits ^ (bits >>> 13), 0xc2b2ae35);
  return ((bits ^ (bits >>> 16)) >>> 0) / 2 ** 32;
};

/**
 * A queue: each piece of work starts once the last has ended, well or not.
 * @returns {<T>(work: () => Promise<T>) => Promise<T>}
 */
function oneAtATime() {
  /** @type {Promise<unknown>} */
  let last = Promise.resolve();
  return (work) => {
    const turn = last.then(work);
    last = turn.catch(() => {});
    return turn;
  };
}

/** @type {(cause: unknown) => never} */
const notLoaded = (cause) => {
  throw new ServiceError(`cannot load a part of dares: ${cause}`, { cause });
};
const sender = () => import("./sending/sender.js").catch(notLoaded);
const transfer = () => import("./storage/transfer.js").catch(notLoaded);

/**
 * Keeps one person's history, ranks on the device, and sends only gradients.
 *
 * Only `refresh`, `sync` and `settle` use the network. Tabs may share a store.
 */
export class Client {
  #options;
  #device;
  #mirror;
  #server;
  #random;
  #page = new Page();
  /** @type {WeakMap<object, Showing>} */
  #showings = new WeakMap();
  #syncInTurn = oneAtATime();
  /** So that each list knows those before it. */
  #listInTurn = oneAtATime();

  /**
   * @param {string} server
   * @param {import("./checks.js").Options} [options]
   */
  constructor(server, options = {}) {
    const settings = (this.#options = settingsOf(options));
    const { store, arm, contribute, seed, consent = "none" } = settings;
    const profile = asFields("a profile", settings.profile);
    if (!store && !globalThis.document && !globalThis.indexedDB) {
      throw new SettingsError("outside a browser a Client needs a store, such as memoryStore()");
    }
    const url = addressOf(server, settings.allowHttp);
    this.#device = new Device(store ?? indexedDbStore(`dares ${url}`), settings.clock);
    this.#server = new Connection(url, settings, this.#device);
    this.#mirror = new Mirror(this.#device, this.#server, settings.wholeCatalog);
    this.#random = seed === undefined ? Math.random : seeded(seed);
    const given = { ...(settings.profile && { profile }), ...(arm && { arm }) };
    this.#device.save(({ facts }) => Object.assign(facts, given));
    if (contribute !== undefined) this.#device.save(choose({ refused: !contribute || undefined }));
    if (consent !== "none") this.setConsent(consent);
  }

  /**
   * The level in force. Another tab may have lowered it.
   * @returns {Consent}
   */
  get consent() {
    const { consent, facts } = this.#device;
    return consent === "contribute" && !facts.granted ? "remember" : consent;
  }

  /**
   * "none" deletes all that is stored. It throws if the store cannot take a lower level.
   * @param {Consent} consent
   */
  async setConsent(consent) {
    checkOptions({ consent: consent ?? "" });
    const device = this.#device;
    if (consent === "none") return void (await device.withdraw());
    const objects = /** @type {any} */ (globalThis.navigator)?.globalPrivacyControl;
    const granted = consent === "contribute" && !objects;
    const level = granted ? consent : "remember";
    if (!device.stored) return void (await Promise.all([device.open(level), this.#mirror.read()]));
    const lowered = device.consent === "contribute" && !granted;
    device.consent = level;
    await (lowered ? device.commit(choose({ granted })) : device.save(choose({ granted })));
  }

  /** Whether the page allows the person to help train the model, and they have not refused. */
  async contributes() {
    const { facts } = await this.#device.load();
    return this.#device.contributes(facts);
  }

  /**
   * The reader's own choice, which lasts whatever later pages grant. Refusing drops what is unsent.
   * @param {boolean} contribute
   */
  async setContribute(contribute) {
    checkOptions({ contribute: contribute ?? "" });
    await this.#device.commit(choose({ refused: !contribute || undefined }));
  }

  /** The one that was chosen, or else drawn for the server's trial. */
  async arm() {
    return armOf((await this.#mirror.load()).facts);
  }

  /**
   * The n best items that are available now, or all of them if there are fewer.
   * @param {number} [n]
   * @param {ListOptions} [options]
   */
  async recommend(n = 10, options = {}) {
    const { relatedTo = null, where, by, candidates, exclude = [], shown = true } = options;
    checkOptions({ n: n ?? "" });
    if (by && (!ORDERS.includes(by) || relatedTo !== null)) {
      throw new SettingsError(`by is one of ${ORDERS}, and does not go with relatedTo`);
    }
    const records = await this.#mirror.load();
    const { facts } = records;
    const { view } = this.#mirror;
    const own = this.#options.clock();
    const [time, arm] = [timeOf(facts, own), armOf(facts)];
    const context = this.#checkedContext(options.context);
    const request = {
      n,
      time,
      clicks: clicksOf(records),
      profile: facts.profile,
      context,
      candidates: candidates && idsOf("candidates", candidates),
      exclude: [...idsOf("exclude", exclude), ...facts.hidden],
      includeSeen: options.includeSeen,
      skips: skipsOf(records, own, this.#options.idleSeconds),
      where,
      relatedTo,
      by: by ?? ORDERS.find((order) => order === arm),
      pins: !by,
      varied: options.varied ?? true,
    };
    const kind = kindOf(by, relatedTo !== null, where);
    const results = await this.#listInTurn(async () => {
      const onPage = this.#page.beside(kind, time);
      const made = await paced(recommend(view, { ...request, onPage }, this.#options, this.#random));
      if (shown && made.length) this.#page.add(kind, time, made);
      return made;
    });
    const { includeSeen } = request;
    // A list that is the same in every arm would only blur their difference.
    const how = { clicked: false, context, arm: by ? undefined : arm, includeSeen };
    for (const [at, result] of results.entries()) {
      const { item, probability } = result;
      this.#showings.set(result, { ...how, item, probability, place: at + 1, source: "shown" });
    }
    if (shown && shown !== "later") await this.show(results);
    return results;
  }

  /**
   * Note that these results were on screen. Each is a skip until `record` says otherwise.
   * @param {Iterable<Recommendation>} results
   */
  async show(results) {
    const shown = Array.from(results, (result) => {
      const showing = this.#showings.get(result);
      if (showing) return showing;
      throw new DataError("show takes results of this client's recommend");
    });
    if (shown.length) await this.#note({ shown });
  }

  /**
   * Note a click, a skip or a rating, on any item, recommended or not.
   * @param {Item} item
   * @param {Reaction} [reaction]
   */
  async record(item, reaction = {}) {
    await this.#note({ reaction: this.#happening(item, reaction) });
  }

  /**
   * Never recommend this item again, and count a skip. With `hidden` false it may return.
   * @param {Item} item
   */
  async hide(item, hidden = true) {
    const skip = asFlag("hidden", hidden) ? this.#happening(item, { clicked: false }) : undefined;
    await this.#note({ hidden: [idOf(item), !!skip], reaction: skip });
  }

  /** Let the next sync send the rest of the visit. It also ends after `idleSeconds`. */
  async endVisit() {
    this.#page.leave();
    await this.#note({ ended: true });
  }

  /**
   * An item's fields, if the device holds it. It may have expired or been retired.
   * @param {Item} item
   */
  async item(item) {
    return fieldsOf(await this.#mirror.latest(), idOf(item));
  }

  /**
   * The fields of the available items that the device holds, newest first.
   * @param {Where} [where]
   */
  async catalog(where) {
    const { facts } = await this.#mirror.load();
    return catalogOf(this.#mirror.view, timeOf(facts, this.#options.clock()), where);
  }

  /** Fetch the model and the catalogue's changes. Gives the model's version. */
  async refresh() {
    return (await this.#mirror.refresh()).model?.version ?? 0;
  }

  /**
   * Refresh, and send what has been clicked since. If it throws, nothing is lost.
   * @param {{wait?: number, limit?: number | null}} [options] `wait` is how many seconds in all to
   *   spend waiting for batches. After `limit` updates it stops.
   * @returns {Promise<import("./sending/sender.js").SyncReport>}
   */
  async sync({ wait = 0, limit } = {}) {
    checkOptions({ wait, limit });
    return this.#sending(async (parts) => {
      const version = await this.refresh();
      if (await this.contributes()) return (await sender()).sync(parts, wait, limit ?? Infinity);
      return { version, sent: 0, waiting: 0, outstanding: false, held: null, discarded: [] };
    });
  }

  /** Wait for the outstanding updates, and fetch nothing. True once there is none. */
  async settle(wait = 0) {
    checkOptions({ wait });
    return this.#sending(
      async (parts) => !(await this.contributes()) || (await sender()).settle(parts, wait),
    );
  }

  /**
   * Add earlier history: item ids, oldest first, or events as `export` gives them. Those that are
   * already here are left out. Gives the number added.
   * @param {Iterable<string | number | Fields>} events
   */
  async importHistory(events) {
    return (await transfer()).importHistory(this.#device, events);
  }

  /** All that the device holds about the person, as JSON values. */
  async export() {
    return (await transfer()).exported(this.#device);
  }

  /** Delete the history, the profile, unsent episodes and the device's pseudonym. */
  async erase() {
    const mirror = this.#mirror;
    this.#page.leave();
    await this.#device.commit(erase);
    // Old items that were kept only for the history would give it away.
    do await mirror.load();
    while (!(await mirror.keep(mirror.view, withoutSurplus(mirror.view))));
  }

  close() {
    return this.#device.close();
  }

  /** @type {<T>(work: (parts: import("./sending/outbox.js").Parts) => Promise<T>) => Promise<T>} */
  #sending(work) {
    const [device, server, mirror] = [this.#device, this.#server, this.#mirror];
    return this.#syncInTurn(() => work({ device, server, mirror, options: this.#options }));
  }

  /** @param {Partial<Note>} what */
  #note(what) {
    const { clock, idleSeconds: idle } = this.#options;
    const allowed = this.#device.consent === "contribute";
    if (what.reaction?.clicked) this.#page.leave();
    return this.#device.save({ time: clock(), idle, allowed, ...what });
  }

  /** @type {(item: Item, reaction: Reaction) => Untimed} */
  #happening(item, reaction) {
    // Python's `record(item, False)` would otherwise pass for a click.
    if (typeof reaction !== "object")
      throw new DataError("a skip is record(item, {clicked: false})");
    return {
      item: idOf(item),
      clicked: asFlag("clicked", reaction.clicked ?? true),
      rating: asOptional("rating", reaction.rating),
      seconds: asSeconds(reaction.seconds),
      context: this.#checkedContext(reaction.context),
      source: reaction.shown ? "shown" : "found",
    };
  }

  /** @param {unknown} fields */
  #checkedContext(fields) {
    const context = asFields("a context", fields);
    if (context) contextOf(this.#mirror.view, context);
    return context;
  }
}
