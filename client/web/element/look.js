// A list's default look, and its places. What comes from the catalogue is only ever text.

import { safeLink } from "../ranking/recommend.js";

/** @typedef {import("../ranking/recommend.js").Recommendation} Result */

/** @type {Record<string, string>} */
const LABELS = {
  heading: "Read next",
  most_read: "Most read",
  newest: "Latest",
  pinned: "Editors’ choice",
  exploring: "Something different",
  read: "Because you read {title}",
  boosted: "Editors’ choice",
  trending: "Widely read",
  new: "New",
  general: "",
};

/** @type {(own?: Record<string, string>) => Record<string, string>} */
export const labelsOf = (own) => ({ ...LABELS, ...own });

/**
 * A policy against inline styles allows such a sheet.
 * @param {string[]} rules
 */
export function sheetOf(...rules) {
  const sheet = new CSSStyleSheet();
  sheet.replaceSync(rules.join(""));
  return sheet;
}

// Every place has one height, so the list's is known before its titles are.
export const look = sheetOf(
  ":host{display:block;--row:var(--dares-row,3.5em);--head:2.5em;",
  "min-height:calc(min(var(--dares-count),1) * var(--head) + var(--dares-count) * var(--row))}",
  ":host([reasons]){--row:var(--dares-row,4.75em)}",
  ":host([heading='']){--head:0em}",
  ":host([hidden]){display:none}",
  "[part=heading]{font-weight:bold;line-height:2.5}",
  "ol{list-style:none;margin:0;padding:0}",
  "li{box-sizing:border-box;min-height:var(--row);display:grid;align-content:center;",
  "border-top:1px solid var(--dares-rule,#8885);line-height:1.3}",
  "a,small{display:-webkit-box;-webkit-box-orient:vertical;overflow:hidden;overflow-wrap:anywhere}",
  "a{color:var(--dares-link,inherit);text-decoration:none;-webkit-line-clamp:var(--dares-lines,2)}",
  "a[href]:hover,a:focus-visible{text-decoration:underline}",
  "small{font-size:.8em;opacity:.75;margin-top:.2em;-webkit-line-clamp:1}",
);

/** @type {(tag: string, part?: string, ...children: (Node | string)[]) => HTMLElement} */
export function make(tag, part, ...children) {
  const element = document.createElement(tag);
  if (part) element.part.add(part);
  element.append(...children);
  return element;
}

/** @type {(tag: string, part: string, field: string) => HTMLElement} */
function holder(tag, part, field) {
  const element = make(tag, part);
  element.dataset.field = field;
  element.dir = "auto";
  return element;
}

/**
 * @param {Result} result
 * @param {Element} list
 * @param {HTMLTemplateElement | null} template
 * @param {Record<string, string>} labels
 */
export function placeOf(result, list, template, labels) {
  const { item, fields, title } = result;
  const place = make("li", "place");
  if (template) place.append(document.importNode(template.content, true));
  else {
    place.append(holder("a", "link", "title"));
    if (list.hasAttribute("reasons")) place.append(holder("small", "reason", "reason"));
  }
  // A reason costs more than the list, so it is worked out only if it is shown.
  const reason = () =>
    labels[result.reason.kind]?.replace("{title}", () => `${result.reason.title}`);
  for (const element of /** @type {NodeListOf<HTMLElement>} */ (
    place.querySelectorAll("[data-field]")
  )) {
    const name = `${element.dataset.field}`;
    const value = name === "reason" ? reason() : name === "title" ? title : fields[name];
    const picture = safeLink(value);
    if (!(element instanceof HTMLImageElement)) element.textContent = [value].flat().join(", ");
    else if (picture) element.src = picture;
    else element.remove();
    if (name === "title" && fields.language) element.lang = `${fields.language}`;
  }
  const own = list.getAttribute("link")?.replaceAll("{item}", encodeURIComponent(item));
  const link = safeLink(own ?? result.link);
  for (const anchor of place.querySelectorAll("a:not([href])")) {
    anchor.setAttribute("data-item", item);
    if (link) anchor.setAttribute("href", link);
  }
  return place;
}
