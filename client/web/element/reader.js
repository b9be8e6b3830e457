// What all elements of a page share: one Client, the consent, the article, and when to sync.

import { Client } from "../client.js";
import { ServiceError } from "../errors.js";
import { articleOfPage, canonicalAddress, isSeen, timeReading } from "./article.js";
import { claim, takeUnclaimed } from "./tabs.js";

/**
 * @import {Article} from "./article.js"
 * @import {DaresList} from "./list.js"
 * @typedef {"none" | "remember" | "contribute"} Consent
 *
 * @typedef {object} Drawing
 * @property {Article} [article]
 * @property {string} occasion A list that is on screen is drawn again only when this changes.
 * @property {boolean} tried Whether a download has ended, well or not.
 */

export const LEVELS = ["none", "remember", "contribute"];
/** In localStorage: the reader's yes to a panel that asks. */
const CHOICE = "dares-consent";
// Seconds between tries, while a download fails or an update waits for its batch.
const FIRST_PAUSE = 2;
const LAST_PAUSE = 32;
const FRESH_SECONDS = 300;
/** A page that is still here so long after a click has not been left. */
const LEAVING_SECONDS = 1;

/** @type {Client} */
export let client;
/**
 * The latest `consent` that any element was given.
 * @type {string | undefined}
 */
export let granted;
/** @type {string | undefined} */
let applied;
/** @type {string | undefined} */
let key;
/**
 * The reader's answer, if it holds for this page only.
 * @type {string | undefined}
 */
let unstored;
/** @type {{item: string, stop: (saving: boolean) => void} | undefined} */
let reading;
let erasures = 0;
let downloadedAt = 0;
let askedAt = 0;
let tried = false;
let unsent = true;
let timer = 0;
let syncing = Promise.resolve();
const warned = new Set();

/** The clock may also have been set back. */
const isStale = (/** @type {number} */ time) => Math.abs(Date.now() - time) > 1000 * FRESH_SECONDS;

/** The page never sees an error: its console does, once. */
export function warn(/** @type {any} */ error) {
  const hint = `. If it is running, it needs --cors-origin ${origin}, and any CSP must allow it.`;
  const blocked = error?.cause instanceof TypeError;
  const message = `dares: ${error?.message ?? error}${blocked ? hint : ""}`;
  if (!warned.has(message)) console.warn(message);
  warned.add(message);
}

/** @type {(target: EventTarget, name: string, detail: unknown) => boolean} */
export const announce = (target, name, detail) =>
  target.dispatchEvent(
    new CustomEvent(`dares-${name}`, { detail, bubbles: true, composed: true, cancelable: true }),
  );

/**
 * Those that are in the page, in the order in which they came.
 * @type {Set<DaresElement>}
 */
const elements = new Set();

export const lists = () =>
  /** @type {DaresList[]} */ ([...elements].filter(({ localName }) => localName === "dares-list"));

export class DaresElement extends HTMLElement {
  /** It was copied from a drawn one, as in a router's snapshot, with the consent of that time. */
  #copied = this.hasAttribute("state") && this.hasAttribute("consent");

  /** @type {Consent | null} */
  get consent() {
    return /** @type {Consent | null} */ (this.getAttribute("consent"));
  }

  set consent(level) {
    this.reflect("consent", level);
  }

  /** The page's id in the catalogue, if it is not its canonical address. */
  get item() {
    return this.getAttribute("item");
  }

  set item(id) {
    this.reflect("item", id);
  }

  /**
   * The page's Client, once the elements have started.
   * @returns {Client | undefined}
   */
  get client() {
    return client;
  }

  connectedCallback() {
    // A property that was set before this script had loaded hides the accessor.
    for (const name of ["consent", "item"].filter((name) => Object.hasOwn(this, name))) {
      const value = /** @type {any} */ (this)[name];
      Reflect.deleteProperty(this, name);
      this.reflect(name, value);
    }
    elements.add(this);
    update();
  }

  disconnectedCallback() {
    elements.delete(this);
    update();
  }

  /** @type {(name: string, before: string | null, value: string | null) => void} */
  attributeChangedCallback(name, before, value) {
    if (name === "consent" && this.#copied) {
      this.#copied = false;
      this.reflect(name, granted ?? value);
    } else if (name === "consent") {
      if (value && !LEVELS.includes(value)) warn(`consent is ${LEVELS.join(", ")}, not ${value}`);
      // A page that does not know yet must not erase what the reader once agreed to.
      if (LEVELS.includes(`${value}`)) granted = `${value}`;
      else if (LEVELS.includes(`${before}`)) granted = "none";
    }
    if (value !== before) update();
  }

  /** @type {(name: string, value: string | null) => void} */
  reflect(name, value) {
    if (value === null || value === undefined) this.removeAttribute(name);
    else this.setAttribute(name, value);
  }

  /** @type {(name: string) => any} */
  json(name) {
    try {
      return JSON.parse(this.getAttribute(name) || "null") ?? undefined;
    } catch {
      throw new Error(`the attribute ${name} is not JSON`);
    }
  }

  /** @type {(drawing: Drawing) => Promise<void>} */
  async draw() {}
}

/** @param {string} name */
const withAttribute = (name) => [...elements].find((element) => element.hasAttribute(name));

/** @param {string} name */
const setting = (name) => withAttribute(name)?.getAttribute(name) ?? undefined;

/** The page's word comes first. */
function consentOfPage() {
  const stored = () => LEVELS.find((level) => level === localStorage[CHOICE]);
  return granted ?? inStorage(stored) ?? unstored ?? (applied && "none");
}

/**
 * The reader's answer to a panel. A no leaves nothing behind, not even itself.
 * @param {Consent} level
 */
export function choose(level) {
  const stored = level !== "none" && inStorage(() => (localStorage[CHOICE] = level));
  // Other tabs take even a moment without the key for a no, and erase the history.
  if (!stored) inStorage(() => delete localStorage[CHOICE]);
  unstored = stored ? undefined : level;
  return update();
}

/** @type {<T>(use: () => T) => T | undefined} */
function inStorage(use) {
  try {
    return use();
  } catch {
    // It is full or forbidden.
  }
}

/** A panel needs no key, so the first list of a single-page app may bring it later. */
function connect() {
  if (client && (key || !setting("join-key"))) return;
  const server = setting("server") ?? import.meta.url.match(/(.*)\/web\/\w{12}\/element\.js/)?.[1];
  if (!server) throw new Error("an element needs the attribute server");
  client?.close();
  client = new Client(new URL(server, document.baseURI).href, {
    key: setting("join-key"),
    keyholder: setting("keyholder") || undefined,
    ...withAttribute("options")?.json("options"),
    fetch: fetchAndAnnounce,
  });
  [key, applied] = [setting("join-key"), undefined];
}

const resume = () => update().then(() => unsent && isSeen() && syncSoon());
document.addEventListener("visibilitychange", resume);
document.addEventListener("visibilitychange", () => document.hidden && recordClicks());
document.addEventListener("prerenderingchange", resume);
addEventListener("online", resume);
// The reader has chosen in another tab.
addEventListener("storage", (event) => (event.key ?? CHOICE) === CHOICE && update());

/** @type {typeof fetch} */
async function fetchAndAnnounce(address, request) {
  const response = await fetch(address, request);
  if (response.ok && `${address}`.includes("/v1/updates")) {
    const receipt = response.clone().json();
    receipt.then((detail) => announce(document, "update", detail), warn);
  }
  return response;
}

/** A script that is `async` may run before the page's links and templates are there. */
let updating = new Promise((resolve) => {
  if (document.readyState !== "loading") resolve(null);
  document.addEventListener("readystatechange", resolve);
});
let outdated = false;

/** Bring the consent, the lists and the read up to date. Changes that come together cost one. */
export function update() {
  if (!outdated) updating = updating.then(updateNow).catch(warn);
  outdated = true;
  return updating;
}

async function updateNow() {
  outdated = false;
  if (!client && !elements.size) return;
  connect();
  const consent = consentOfPage();
  const changed = consent !== applied;
  if (changed) {
    if (consent === "none" && applied) erasures++;
    if (consent === "none") inStorage(() => delete localStorage[CHOICE]);
    // The store has not had what was downloaded before consent, and its older copy takes over.
    else downloadedAt = 0;
    applied = consent;
    await client.setConsent(/** @type {Consent} */ (consent)).catch(warn);
  }
  const named = setting("item");
  const hasList = lists().length > 0;
  const article = hasList ? await articleOfPage(client, named) : undefined;
  if (article && article.item !== reading?.item) claim(article.item);
  const occasion = `${erasures} ${named ?? canonicalAddress()}`;
  for (const element of elements) await element.draw({ article, occasion, tried }).catch(warn);
  if (isSeen() && article?.item !== reading?.item) read(article?.item);
  // Places that were shown before the read would be sent with it, as skips.
  for (const list of lists()) list.watch();
  if (!hasList) askedAt = 0;
  else if (changed || !askedAt || (isSeen() && isStale(askedAt))) syncSoon();
}

/** @param {string | undefined} item */
function read(item) {
  reading?.stop(true);
  reading = undefined;
  if (!item) return;
  reading = { item, stop: timeReading((seconds) => record(item, seconds).catch(warn)) };
  // With no time at all, a page that is left at once would say nothing of its article.
  record(item, 0).catch(warn);
  syncSoon();
}

export const contextOfPage = () => withAttribute("context")?.json("context");

/** @type {(item: string, seconds?: number) => Promise<void>} */
const record = async (item, seconds) =>
  client.record(item, { seconds, context: contextOfPage() });

/**
 * After those that waited for this read to end.
 * @param {string[]} items
 */
export function recordClicks(...items) {
  for (const item of [...takeUnclaimed(), ...items]) {
    record(item).catch(warn);
    syncSoon(LEAVING_SECONDS);
  }
}

/** The open article is forgotten too: its seconds would bring it back. */
export async function erase() {
  takeUnclaimed();
  reading?.stop(false);
  if (reading) reading.stop = () => {};
  await client.erase();
  erasures++;
  await update();
}

/** Soon after a read or a click, since a page that is left can send nothing more. */
export function syncSoon(seconds = 0) {
  unsent = true;
  askedAt = Date.now();
  syncIn(seconds, FIRST_PAUSE);
}

/** @type {(seconds: number, pause: number) => void} */
function syncIn(seconds, pause) {
  const attempt = async () => {
    const again = await sync().catch((error) => {
      warn(error);
      return error instanceof ServiceError;
    });
    if (again && !timer && pause <= LAST_PAUSE) syncIn(pause, 2 * pause);
  };
  clearTimeout(timer);
  timer = setTimeout(() => {
    timer = 0;
    syncing = syncing.then(attempt);
  }, 1000 * seconds);
}

/** Gives whether an update is still to be sent, or waits for its batch. */
async function sync() {
  if (!lists().length) return false;
  const sends = () => client.consent === "contribute" && isSeen();
  // Sending downloads too, but an empty list should not wait for an update to be trained.
  const blank = lists().some((list) => list.getAttribute("state") !== "ready");
  if (isStale(downloadedAt) && (blank || !sends())) await downloading(client.refresh());
  if (!sends()) return false;
  if (!unsent) return !(await client.settle());
  unsent = false;
  try {
    const { waiting, outstanding, discarded } = await downloading(client.sync());
    for (const reason of discarded) warn(`an update was discarded as ${reason}`);
    return (unsent ||= waiting > 0) || outstanding;
  } catch (error) {
    unsent = true;
    throw error;
  }
}

/** @type {<T>(request: Promise<T>) => Promise<T>} */
async function downloading(request) {
  downloadedAt = Date.now();
  try {
    return await request;
  } catch (error) {
    downloadedAt = 0;
    throw error;
  } finally {
    tried = true;
    await update();
  }
}
