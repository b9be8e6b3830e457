// <dares-list>: which list it asks for, when it may change, and what counts as shown and clicked.

import { isSeen } from "./article.js";
import { labelsOf, look, make, placeOf } from "./look.js";
import {
  DaresElement,
  announce,
  client,
  contextOfPage,
  lists,
  recordClicks,
  update,
  warn,
} from "./reader.js";
import { defer } from "./tabs.js";

/** @import {Result} from "./look.js" */

const OWN = "count by where context heading heading-level reasons labels link".split(" ");
const KINDS = ["related", "personal", "most_read", "newest"];
const USUAL_COUNT = 5;
/** Of a place, that must be on screen for it to count. */
const SHOWN_SHARE = 0.5;

export class DaresList extends DaresElement {
  static observedAttributes = ["consent", "item", ...OWN];

  /**
   * The items that it lists.
   * @type {Result[]}
   */
  results = [];
  /**
   * The places that have not been counted as shown.
   * @type {Map<Element, Result>}
   */
  #unshown = new Map();
  #observer = new IntersectionObserver((entries) => this.#noticed(entries), {
    threshold: [0, SHOWN_SHARE],
  });
  #occasion = "";
  #glimpsed = false;
  #root = this.attachShadow({ mode: "open" });

  constructor() {
    super();
    this.#root.adoptedStyleSheets = [look];
    this.#root.append(make("slot"));
  }

  connectedCallback() {
    // Its height is settled before there is a list.
    this.#reserve();
    super.connectedCallback();
  }

  /** Draw it again, for the page as it is now. */
  refresh() {
    this.#occasion = "";
    return update();
  }

  /** @param {import("./reader.js").Drawing} drawing */
  async draw({ article, occasion, tried }) {
    occasion += JSON.stringify(OWN.map((name) => this.getAttribute(name)));
    const stays = () => this.results.length && occasion === this.#occasion && this.#isInSight();
    this.#reserve();
    try {
      if (stays() && (await this.#listsWithheld())) this.#occasion = "";
      if (stays()) return;
      const results = await this.#recommended(article);
      if (stays()) return;
      this.#render(results);
      this.#occasion = occasion;
    } finally {
      this.setAttribute("state", this.results.length ? "ready" : tried ? "empty" : "loading");
    }
  }

  /** Observing anew reports a place that was in view while its tab was not. */
  watch() {
    this.#observer.disconnect();
    for (const place of this.#unshown.keys()) this.#observer.observe(place);
  }

  get #count() {
    return this.getAttribute("count") || `${USUAL_COUNT}`;
  }

  #reserve() {
    this.style.setProperty("--dares-count", this.#count);
  }

  /** Whether the reader has seen any of it. */
  #isInSight() {
    const { top, bottom } = this.getBoundingClientRect();
    return (this.#glimpsed ||= isSeen() && bottom > 0 && top < innerHeight);
  }

  /** Whether the catalogue now withholds one of its items, as when an editor has blocked it. */
  async #listsWithheld() {
    const candidates = this.results;
    const how = { candidates, includeSeen: true, varied: false, shown: false };
    const available = await client.recommend(candidates.length, { ...how, by: "newest" });
    const missing = candidates.filter(({ item }) => !available.some((own) => own.item === item));
    // A stored catalogue that is older than the list does not know them all.
    return (await Promise.all(missing.map((result) => client.item(result)))).some(Boolean);
  }

  /** @param {import("./article.js").Article | undefined} article */
  async #recommended(article) {
    const kind = this.getAttribute("by") || "related";
    if (!KINDS.includes(kind)) throw new Error(`by is ${KINDS.join(", ")}, not ${kind}`);
    if (/\D/.test(this.#count)) throw new Error(`count is a whole number, not ${this.#count}`);
    const others = lists().filter((list) => list !== this);
    const elsewhere = [...others.flatMap((list) => list.results), ...(article ? [article] : [])];
    const results = await client.recommend(+this.#count, {
      relatedTo: kind === "related" ? article : undefined,
      by: kind === "most_read" || kind === "newest" ? kind : undefined,
      where: this.json("where"),
      context: contextOfPage(),
      exclude: elsewhere.map(({ item }) => item),
      shown: "later",
    });
    if (results.fallback?.reason.startsWith("no item has")) warn(results.fallback.reason);
    return results;
  }

  /** @param {Result[]} results */
  #render(results) {
    const labels = labelsOf(this.json("labels"));
    const template = this.querySelector("template");
    const unshown = new Map(results.map((own) => [placeOf(own, this, template, labels), own]));
    for (const [place, result] of unshown) {
      const clicked = (/** @type {MouseEvent} */ event) => this.#clicked(event, place, result);
      place.addEventListener("click", clicked);
      place.addEventListener("auxclick", clicked);
    }
    // The last ones may have come with a copy of the element.
    this.querySelector(":scope>[slot=list]")?.remove();
    const places = make("ol", "list", ...unshown.keys());
    // Safari announces no list whose markers are off.
    places.role = "list";
    const title =
      this.getAttribute("heading") ?? labels[`${this.getAttribute("by")}`] ?? labels.heading;
    const heading = make("div", "heading", title);
    heading.role = "heading";
    heading.ariaLevel = this.getAttribute("heading-level") ?? "2";
    // A template's places lie in the page, where its styles reach them.
    const slot = Object.assign(make("slot"), { name: (places.slot = "list") });
    const box = make("nav", "box", title && heading, template ? slot : places);
    box.ariaLabel = title || labels.heading;
    if (template) this.append(places);
    this.#root.replaceChildren(results.length ? box : make("slot"));
    [this.results, this.#unshown, this.#glimpsed] = [results, unshown, false];
  }

  /** @param {IntersectionObserverEntry[]} entries */
  #noticed(entries) {
    if (!isSeen()) return;
    this.#glimpsed ||= entries.some((entry) => entry.isIntersecting);
    const seen = entries.filter((entry) => entry.intersectionRatio >= SHOWN_SHARE);
    this.#show(seen.map((entry) => entry.target));
  }

  /** @param {Element[]} places */
  #show(places) {
    const results = places.flatMap((place) => this.#unshown.get(place) ?? []);
    for (const place of places) this.#unshown.delete(place);
    if (results.length) client.show(results).catch(warn);
  }

  /**
   * Enter on a link is a click too. Nothing is awaited, since the page may be gone at once.
   * @type {(event: MouseEvent, place: Element, result: Result) => void}
   */
  #clicked(event, place, { item }) {
    const link = /** @type {Element} */ (event.target).closest("a[data-item][href]");
    if (!link || event.button > 1) return;
    this.#show([place]);
    if (event.button || event.ctrlKey || event.metaKey || event.shiftKey) return defer(item);
    recordClicks(item);
    const detail = { item, link: link.getAttribute("href") };
    if (!announce(this, "click", detail)) event.preventDefault();
  }
}
