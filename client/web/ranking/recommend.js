// Making one list on the device: pinned items, then the best that are varied, with exploration.
import { DataError } from "../errors.js";
import { checkedItem, derived } from "../model/catalog.js";
import { clip } from "../model/features.js";
import { itemId } from "../model/keys.js";
import { isObject, own, quoted, tokens } from "../model/tokens.js";
import { fieldsOf, placed, positionOf } from "../model/view.js";
import { fellBack, newnessOf, reasonOf, reasonsFor, scored, titleOf } from "./scoring.js";
import { bestFirst, explore, gistOf, repeats, top, varied } from "./variety.js";

export { Page } from "./variety.js";

/**
 * @import {Catalog, Fields, View} from "../model/view.js"
 * @import {Query} from "./scoring.js"
 * @import {Gist, Place} from "./variety.js"
 *
 * @typedef {string | number | boolean} Value
 * @typedef {Record<string, Value | Value[] | Set<Value> | ((value: any) => unknown)>} Where
 * @typedef {Map<string, {value: any, tags: string[], holders: number[]}>} Values
 *
 * @typedef {object} Request
 * @property {number} n
 * @property {number} time
 * @property {{item: string, time: number}[]} clicks Oldest first.
 * @property {Fields | null} [profile]
 * @property {Fields | null} [context]
 * @property {string[] | null} [candidates]
 * @property {string[]} [exclude]
 * @property {boolean} [includeSeen]
 * @property {Map<string, number>} [skips] How often each item was skipped, the latest last.
 * @property {Where | null} [where]
 * @property {unknown} [relatedTo] An id, a result, or the fields of an item that may not be held.
 * @property {string | null} [by] One of `ORDERS`.
 * @property {boolean} [pins] True by default.
 * @property {boolean} [varied] True by default.
 * @property {Map<string, Gist>} [onPage] The items of the page's other lists.
 *
 * @typedef {object} Fallback
 * @property {string} reason
 * @property {string} ranking What was used instead.
 *
 * @typedef {object} Reason Why an item is on a list.
 * @property {"pinned" | "exploring" | "read" | "boosted" | "trending" | "new" | "general"} kind
 * @property {string | null} item For "read": the one that counted most.
 * @property {string | null} title Of that item.
 *
 * @typedef {object} Recommendation
 * @property {string} item
 * @property {number} score The logit of *recommend*, with boosts and skips; 0 without a model.
 * @property {number} probability That this call would show this item.
 * @property {boolean} explored Drawn at random, not for its score.
 * @property {Fields} fields They are text, not markup.
 * @property {string} title
 * @property {string | null} link Null unless it starts with `http://`, `https://` or `/`.
 * @property {Fallback | null} fallback
 * @property {Reason} reason Worked out when first read, since that costs more than the list.
 *
 * @typedef {Recommendation[] & {fallback: Fallback | null}} Recommendations Best first.
 */

/** The orders beside the agent's. Each is also an arm. */
export const ORDERS = ["most_read", "newest"];
// At this age an item has a quarter of a new one's promise.
const PROMISE_SECONDS = 6 * 3600;
// That of an item without a publication time.
const MAX_AGE = 1e9;

/**
 * Null unless it is HTTP or starts with `/`, since anything else could run a script.
 * @param {unknown} link
 */
export const safeLink = (link) => (/^(https?:\/\/|\/)/i.test(`${link}`) ? `${link}` : null);

/** What has been parsed of a catalogue's records, so that each is parsed once. */
const parsedOf = derived((/** @type {Catalog} */ { pinned }) => {
  const pins = [];
  for (let at = pinned.indexOf(1); at >= 0; at = pinned.indexOf(1, at + 1)) pins.push(at);
  return {
    pins,
    /** @type {Map<number, Gist>} */
    gists: new Map(),
    /** @type {Map<string, Values>} */
    fields: new Map(),
  };
});

/**
 * Each value that a field takes, by its JSON, with the items that have it.
 * @param {Catalog} catalog
 * @param {string} name
 */
function valuesOf(catalog, name) {
  const { fields } = parsedOf(catalog);
  const known = fields.get(name);
  if (known) return known;
  /** @type {Values} */
  const values = new Map();
  const hint = JSON.stringify(name) + ":";
  catalog.records.forEach((record, at) => {
    const value = record.includes(hint) ? own(JSON.parse(record), name) : undefined;
    if (value === undefined) return;
    const key = JSON.stringify(value);
    if (!values.has(key)) values.set(key, { value, tags: tokens("tags", value), holders: [] });
    values.get(key)?.holders.push(at);
  });
  fields.set(name, values);
  return values;
}

/**
 * 1 for each item that is available now, and fits every field of `where`.
 * @param {Catalog} catalog
 * @param {number} now
 * @param {Where | null} [where]
 */
function matching(catalog, now, where) {
  const { published, expires } = catalog;
  let fit = new Uint8Array(published.length);
  for (let at = 0; at < fit.length; at++)
    if (published[at] <= now && now < expires[at]) fit[at] = 1;
  if (!isObject(where ?? {})) {
    throw new DataError(`where maps field names to values, not ${quoted(where)}`);
  }
  for (const [name, wanted] of Object.entries(where ?? {})) {
    const test = typeof wanted === "function" && wanted;
    const given = test ? [] : wanted instanceof Set ? [...wanted] : [wanted].flat();
    if (!given.every((value) => ["string", "number", "boolean"].includes(typeof value))) {
      throw new DataError(`where's ${quoted(name)} takes a value, a list of them or a function`);
    }
    const sought = new Set(given.flatMap((value) => tokens("tags", value)));
    const both = new Uint8Array(fit.length);
    for (const { value, tags, holders } of valuesOf(catalog, name).values()) {
      if (test ? test(value) : tags.some((tag) => sought.has(tag))) {
        for (const at of holders) both[at] = fit[at];
      }
    }
    fit = both;
  }
  return fit;
}

/**
 * The fields of the available items that the device holds, newest first.
 * @param {View} view
 * @param {number} now
 * @param {Where | null} [where]
 * @returns {Fields[]}
 */
export function catalogOf({ catalog }, now, where) {
  const fit = matching(catalog, now, where);
  const found = [...fit.keys()].filter((at) => fit[at]).sort(bestFirst(newnessOf(catalog)));
  return found.map((at) => JSON.parse(catalog.records[at]));
}

/**
 * A list that is asked for again is of the same kind, though its functions are made anew.
 * @type {(by: string | null | undefined, related: boolean, where?: Where | null) => string}
 */
export const kindOf = (by, related, where) =>
  JSON.stringify(
    [by, related, Object.entries(where ?? {}).sort(([a], [b]) => (a < b ? -1 : 1))],
    (_, value) =>
      value instanceof Set ? [...value] : /function|bigint/.test(typeof value) ? `${value}` : value,
  );

/**
 * Of those that the device holds.
 * @type {(view: View, ids: Iterable<string>) => number[]}
 */
const heldPositions = (view, ids) =>
  [...ids].map((id) => positionOf(view, id)).filter((at) => at >= 0);

/**
 * @param {View} view
 * @param {Request} request
 * @returns {Query}
 */
function queryOf(view, request) {
  /** @type {Query["clicks"]} */
  const clicks = { items: [], times: [] };
  for (const { item, time } of request.clicks) {
    const at = positionOf(view, item);
    if (at < 0) continue;
    clicks.items.push(at);
    clicks.times.push(time);
  }
  const { relatedTo = null } = request;
  const given = isObject(relatedTo) ? relatedTo : { item: relatedTo };
  const related =
    relatedTo === null
      ? null
      : (fieldsOf(view, itemId(given.item)) ?? checkedItem(given, view.catalog.encoder));
  const skipped = [...(request.skips ?? [])].flatMap(([id, count]) => Array(count).fill(id));
  return { view, request, clicks, skips: heldPositions(view, skipped), related };
}

/**
 * 1 for each item that may be on the list.
 * @param {Query} query
 */
function eligible({ view, request, clicks, related }) {
  const fit = matching(view.catalog, request.time, request.where);
  for (const at of heldPositions(view, request.exclude ?? [])) fit[at] = 0;
  for (const at of heldPositions(view, related ? [related.item] : [])) fit[at] = 0;
  for (const at of request.includeSeen ? [] : clicks.items) fit[at] = 0;
  if (!request.candidates) return fit;
  const pool = new Uint8Array(fit.length);
  for (const at of heldPositions(view, request.candidates)) pool[at] = fit[at];
  return pool;
}

/**
 * What showing each item may teach: most if it is new, and has had few clicks.
 * @param {View} view
 * @param {Float64Array} scores -Infinity for the items that may not be drawn.
 * @param {number} now
 */
function promisesOf(view, scores, now) {
  const { counted, counts } = placed(view);
  const promises = new Float64Array(scores.length);
  for (let at = 0; at < scores.length; at++) {
    if (scores[at] === -Infinity) continue;
    const age = 1 + clip(now - view.catalog.published[at], 0, MAX_AGE) / PROMISE_SECONDS;
    const clicks = counted[at] < 0 ? 0 : counts.shares[6 * counted[at] + 5] * counts.totals[5];
    promises[at] = 1 / (age * age * Math.sqrt(1 + clicks));
  }
  return promises;
}

/**
 * The pinned items, and the rest of the list.
 * @param {Query} query
 * @param {Float64Array} scores Each is set to -Infinity once its item is barred or has a place.
 * @param {Uint8Array} fit
 * @param {number} rate
 * @param {() => number} random
 * @returns {{pins: number[], places: Place[]}}
 */
function arranged({ view, request, related }, scores, fit, rate, random) {
  const { gists, pins: pinned } = parsedOf(view.catalog);
  /** @param {number} at */
  function gistAt(at) {
    const gist = gists.get(at) ?? gistOf(JSON.parse(view.catalog.records[at]));
    gists.set(at, gist);
    return gist;
  }
  const varies = request.varied ?? true;
  const onPage = (varies && request.onPage) || new Map();
  const elsewhere = heldPositions(view, onPage.keys()).filter((at) => fit[at]);
  const pins = ((request.pins ?? true) ? pinned : [])
    .filter((at) => fit[at] && !elsewhere.includes(at))
    .sort(bestFirst(scores))
    .slice(0, request.n);
  for (const at of pins) fit[at] = 0;
  let count = 0;
  for (let at = 0; at < fit.length; at++) {
    if (fit[at]) count++;
    else scores[at] = -Infinity;
  }

  const n = Math.min(request.n - pins.length, count);
  const earlier = [...onPage.values(), ...pins.map(gistAt), ...(related ? [gistOf(related)] : [])];
  const { listed, repeated } = varies
    ? varied(scores, n, gistAt, earlier, elsewhere)
    : { listed: top(scores, n), repeated: [] };
  const taken = [...listed, ...repeated];
  for (const at of taken) scores[at] = -Infinity;
  const promises = () => promisesOf(view, scores, request.time);
  const places = explore(listed, count - taken.length, rate, random, promises);
  // A near-duplicate that was drawn gives its place back. To rule all out would be slow.
  places.forEach(({ position, explored }, at) => {
    if (!varies || !explored) return;
    const rivals = [...listed, ...places.map((place) => place.position)];
    if (
      repeats(gistAt(position), [
        ...earlier,
        ...rivals.filter((other) => other !== position).map(gistAt),
      ])
    ) {
      places[at] = { position: listed[at], probability: 1 - rate, explored: false };
    }
  });
  return { pins, places };
}

/**
 * It yields between its steps, which in a page's first list are still slow.
 * @param {View} view
 * @param {Request} request
 * @param {{explore: number, skipPenalty: number}} options
 * @param {() => number} random Uniform in [0, 1).
 * @returns {Generator<void, Recommendations>}
 */
export function* recommend(view, request, options, random) {
  const { catalog } = view;
  const query = queryOf(view, request);
  const fit = eligible(query);
  /** @param {string | false} reason */
  const nothing = (reason) =>
    Object.assign([], { fallback: reason ? fellBack(reason, "nothing") : null });
  if (!fit.length) return nothing("no catalogue yet");
  for (const name of Object.keys(request.where ?? {})) {
    if (!valuesOf(catalog, name).size) return nothing(`no item has the field ${quoted(name)}`);
  }
  if (request.candidates && !fit.includes(1)) return nothing(false);

  const { scores, fallback = null, learned } = yield* scored(query, options.skipPenalty);
  const rate = request.by ? 0 : options.explore;
  const { pins, places } = arranged(query, scores.slice(), fit, rate, random);
  const all = [
    ...pins.map((position) => ({ position, probability: 1, explored: false })),
    ...places,
  ];
  const explain = reasonsFor(
    query,
    all.map((place) => place.position),
  );
  const results = all.map(({ position, probability, explored }, at) => {
    const fields = JSON.parse(catalog.records[position]);
    return {
      item: catalog.ids[position],
      score: learned ? scores[position] : 0,
      probability,
      explored,
      fields,
      title: titleOf(fields),
      link: safeLink(fields.link),
      fallback,
      get reason() {
        return at < pins.length
          ? reasonOf("pinned")
          : explored
            ? reasonOf("exploring")
            : explain(at);
      },
    };
  });
  return Object.assign(results, { fallback });
}
