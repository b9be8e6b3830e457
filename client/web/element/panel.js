// <dares-panel>: what is remembered, and the reader's say over it.

import { make, sheetOf } from "./look.js";
import {
  LEVELS,
  announce,
  choose,
  client,
  erase,
  granted,
  syncSoon,
  update,
  warn,
} from "./reader.js";

/** @import {Consent, DaresElement} from "./reader.js" */

const LABELS = {
  heading: "Your recommendations",
  about:
    "This browser can remember what you read here and for how long, and choose articles " +
    "for you. If you help, it also sends masked updates made from that, " +
    "which are summed with other readers’.",
  none: "Don’t remember",
  remember: "Remember",
  contribute: "Remember and help",
  objects: "Your browser asks not to share data, so it sends no updates.",
  history: "What is remembered",
  nothing: "Nothing is stored in this browser.",
  counts: "Articles read: {read}. Recommendations shown: {shown}.",
  export: "Export",
  erase: "Erase",
  erased: "Erased.",
  failed: "That did not work. You can clear this site’s data in your browser’s settings.",
};
const LATEST = 20;
const look = sheetOf(
  ":host{display:block}:host([hidden]),[hidden]{display:none}",
  "[part=heading]{font-weight:bold}",
  "p,ol{margin:.3em 0}p:empty{margin:0}",
  "button{font:inherit;color:inherit;background:none;cursor:pointer;margin:.2em .5em .2em 0;",
  "padding:.3em .8em;border:1px solid var(--dares-rule,#888);border-radius:.3em}",
  "button[aria-pressed=true]{background:#8883;border-color:currentColor;outline-offset:1px;",
  "box-shadow:inset 0 0 0 1px;text-decoration:underline}",
  "button:disabled{opacity:.5;cursor:default}",
  "details{margin-top:.3em}summary{cursor:pointer}",
);

/** @type {WeakMap<DaresElement, Panel>} */
const panels = new WeakMap();

/** @param {DaresElement} element */
export function drawPanel(element) {
  const panel = panels.get(element) ?? new Panel(element);
  panels.set(element, panel);
  return panel.draw();
}

/** Its nodes are made once, so that a button keeps the focus when it is drawn again. */
class Panel {
  #element;
  /** @type {Map<keyof LABELS, HTMLElement>} */
  #labelled = new Map();
  #details;
  #counts = make("p", "counts");
  #titles = make("ol", "titles");
  #status = Object.assign(make("p", "status"), { role: "status" });

  /** @param {DaresElement} element */
  constructor(element) {
    this.#element = element;
    const heading = Object.assign(this.#text("div", "heading"), { id: "heading" });
    const choices = /** @type {Consent[]} */ (LEVELS).map((level) =>
      this.#button(level, () => this.#choose(level)),
    );
    const actions = [
      this.#button("export", download),
      this.#button("erase", () => erase().then(() => this.#say("erased"))),
    ];
    const inside = [this.#text("summary", "history"), this.#counts, this.#titles, ...actions];
    this.#details = /** @type {HTMLDetailsElement} */ (make("details", "details", ...inside));
    this.#details.ontoggle = () => this.draw().catch(warn);
    const [about, objects] = [this.#text("p", "about"), this.#text("p", "objects")];
    const box = make("section", "box", heading, about, ...choices, objects, this.#details);
    box.append(this.#status);
    box.setAttribute("aria-labelledby", heading.id);
    const root = element.attachShadow({ mode: "open" });
    root.adoptedStyleSheets = [look];
    root.append(box);
  }

  get #labels() {
    return { ...LABELS, ...this.#element.json("labels") };
  }

  /** Otherwise the page decides, and the reader can only refuse to contribute. */
  get #readerDecides() {
    return !granted && (this.#element.hasAttribute("ask") || client.consent !== "none");
  }

  async draw() {
    const labels = this.#labels;
    const objects = !!(/** @type {any} */ (navigator).globalPrivacyControl);
    const stored = client.consent !== "none";
    const level = (await client.contributes()) ? "contribute" : stored ? "remember" : "none";
    const decides = this.#readerDecides;
    /** @type {Record<string, boolean>} */
    const offered = {
      none: decides,
      remember: decides || stored,
      contribute: (decides || (stored && granted === "contribute")) && !objects,
    };
    for (const [name, node] of this.#labelled) {
      node.textContent = labels[name];
      if (name === "objects") node.hidden = !objects;
      if (!(name in offered)) continue;
      node.ariaPressed = `${name === level}`;
      node.toggleAttribute("disabled", !offered[name] && name !== level);
    }
    this.#element.setAttribute("state", level);
    if (this.#details.open) await this.#drawHistory(stored);
  }

  /** @param {boolean} stored */
  async #drawHistory(stored) {
    const events = stored ? (await client.export()).events : [];
    const read = [...new Set(events.flatMap((own) => (own.clicked ? own.item : [])).reverse())];
    const shown = events.filter(({ source }) => source === "shown").length;
    const titleOf = async (/** @type {string} */ item) => (await client.item(item))?.title ?? item;
    const titles = await Promise.all(read.slice(0, LATEST).map(titleOf));
    const { counts, nothing } = this.#labels;
    this.#counts.textContent = stored
      ? counts.replace("{read}", read.length).replace("{shown}", shown)
      : nothing;
    this.#titles.replaceChildren(...titles.map((title) => make("li", "title", `${title}`)));
  }

  /** @param {Consent} level */
  async #choose(level) {
    if (this.#readerDecides) await choose(level);
    else if (granted !== "contribute") return;
    if (level !== "none") await client.setContribute(level === "contribute");
    syncSoon();
    await update();
    announce(this.#element, "consent", { consent: level });
  }

  /** @param {keyof LABELS} name */
  #say(name) {
    this.#status.textContent = this.#labels[name];
  }

  /** @type {(tag: string, name: keyof LABELS) => HTMLElement} */
  #text(tag, name) {
    const node = make(tag, name);
    this.#labelled.set(name, node);
    return node;
  }

  /** @type {(name: keyof LABELS, act: () => Promise<unknown>) => HTMLElement} */
  #button(name, act) {
    const button = this.#text("button", name);
    button.part.add("button");
    button.onclick = () => {
      this.#status.textContent = "";
      act().catch((error) => {
        warn(error);
        this.#say("failed");
      });
    };
    return button;
  }
}

async function download() {
  const text = JSON.stringify(await client.export(), null, 2);
  const href = URL.createObjectURL(new Blob([text], { type: "application/json" }));
  Object.assign(make("a"), { href, download: "reading-history.json" }).click();
  // Safari reads it only after the click has been handled.
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
