// The scores that order a list, and why each of its items is there.
import { derived } from "../model/catalog.js";
import { clip } from "../model/features.js";
import { highest, likenessTo, scoresOf } from "../model/scores.js";
import { contextOf, fieldsOf, placed, positionOf, profileOf } from "../model/view.js";

/**
 * @import {Clicks} from "../model/state.js"
 * @import {Catalog, Fields, View} from "../model/view.js"
 * @import {Fallback, Reason, Request} from "./recommend.js"
 *
 * @typedef {object} Query A request, with its ids looked up.
 * @property {View} view
 * @property {Request} request
 * @property {Clicks} clicks
 * @property {number[]} skips The held items that were skipped, each as often as it was.
 * @property {Fields | null} related
 */

// A related list keeps POPULAR of the gap between an item and everyone's favourite, and less the
// closer its cosine is to CLOSE: in news that gap is so wide that nothing old could be related.
const POPULAR = 0.5;
const CLOSE = 0.3;
// Added for a cosine of 1.
const ALIKE = 8;
// A cause must make an item's odds so much higher.
const NOTABLE = Math.log(1.2);
const CLICKS_TRIED = 20;
const LEAST_LIKENESS = 0.1;
const TRENDING = 50;
const NEW_SECONDS = 86400;
const NO_CLICKS = { items: [], times: [] };

/** @type {(reason: string, ranking: string) => Fallback} */
export const fellBack = (reason, ranking) => ({ reason, ranking });

/**
 * A priority of 1 doubles an item's odds, 9 makes them tenfold, and -1 halves them.
 * @param {number} priority
 */
const boostOf = (priority) => Math.sign(priority) * Math.log1p(Math.abs(priority));

/**
 * Each item's place, from 0 to 1, by `first` and then by its time. Of equals, the later is higher.
 * @param {Catalog} catalog
 * @param {Float64Array} first
 */
function standingBy({ ids, published }, first) {
  const standing = new Float64Array(ids.length);
  const order = [...ids.keys()].sort(
    (a, b) => first[a] - first[b] || published[a] - published[b] || 0,
  );
  order.forEach((item, place) => (standing[item] = place / ids.length));
  return standing;
}

export const newnessOf = derived((/** @type {Catalog} */ all) => standingBy(all, all.published));
const prominenceOf = derived((/** @type {Catalog} */ all) => standingBy(all, all.priorities));

/**
 * An item's place among the most read, from 0; -1 if it has no count.
 * @type {(view: View, item: number) => number}
 */
const rankOf = (view, item) => placed(view).counts.ranks[placed(view).counted[item]] ?? -1;

/**
 * What scores all items after some clicks; null until the model has been trained at all.
 * @param {Query} query
 */
function scorerOf({ view, request, skips }) {
  const { model } = view;
  if (!model?.step || model.card.agent !== "sequence") return null;
  const profile = profileOf(view, request.profile, true);
  const context = contextOf(view, request.context, true);
  const moment = { time: request.time, profile, context, skips };
  return (/** @type {Clicks} */ clicks) => scoresOf(view, model.ranking, clicks, moment);
}

/**
 * The person's, with one just now on the item that the list is related to.
 * @param {Query} query
 * @returns {Clicks}
 */
function clicksFor({ view, request, clicks, related }) {
  const read = related ? positionOf(view, related.item) : -1;
  if (read < 0) return clicks;
  return {
    items: [...clicks.items.filter((item) => item !== read), read],
    times: [...clicks.times.filter((_, at) => clicks.items[at] !== read), request.time],
  };
}

/**
 * @param {View} view
 * @param {string} by
 */
function ordered(view, by) {
  const scores = newnessOf(view.catalog).slice();
  if (by === "newest") return { scores };
  const { counted, counts } = placed(view);
  let fallback = /** @type {Fallback | null} */ (
    fellBack("no clicks counted yet", "the newest items")
  );
  for (let item = 0; item < scores.length; item++) {
    if (counted[item] < 0) continue;
    scores[item] = 2 + counts.ranks.length - counts.ranks[counted[item]];
    fallback = null;
  }
  return { scores, fallback };
}

/**
 * @param {Query} query
 * @param {number} skipPenalty
 * @returns {Generator<void, {scores: Float64Array, fallback?: Fallback | null, learned?: boolean}>}
 */
export function* scored(query, skipPenalty) {
  const { view, request, related } = query;
  const { catalog } = view;
  if (request.by) return ordered(view, request.by);

  const unknown =
    related && Object.keys(related).length === 1 && positionOf(view, related.item) < 0;
  const alike = related && !unknown && likenessTo(catalog, related);
  const score = scorerOf(query);
  if (!score) {
    const scores = prominenceOf(catalog).map(
      (place, item) => (alike ? alike[item] : 0) + 1e-3 * place,
    );
    const ranking = alike
      ? "the items that are most alike in content"
      : "the operator's priority, then the newest items";
    return { scores, fallback: fellBack("no model yet", ranking) };
  }

  const clicks = clicksFor(query);
  yield;
  const scores = score(clicks);
  yield;
  let fallback = unknown ? fellBack("the device does not hold that item", "the usual list") : null;
  if (alike) {
    const usual = score(NO_CLICKS);
    const best = highest(usual);
    for (let item = 0; item < scores.length; item++) {
      const kept = POPULAR * clip(1 - alike[item] / CLOSE, 0, 1);
      scores[item] += ALIKE * alike[item] + (1 - kept) * (best - usual[item]);
    }
  } else if (!clicks.items.length) {
    fallback ??= fellBack("no history yet", "what the model expects of a new person");
  }
  for (const item of catalog.boosted) scores[item] += boostOf(catalog.priorities[item]);
  // Or the agent might offer them again and again.
  for (const item of query.skips) scores[item] -= skipPenalty;
  return { scores, fallback, learned: true };
}

/**
 * For each listed item: what the history adds to its score, and the click that adds most by itself.
 * @param {Query} query
 * @param {number[]} listed
 */
function readingsOf(query, listed) {
  const clicks = clicksFor(query);
  const score = clicks.items.length > 0 && scorerOf(query);
  const readings = listed.map(() => ({ gain: score ? -Infinity : 0, cause: 0 }));
  if (!score) return readings;
  for (let at = Math.max(0, clicks.items.length - CLICKS_TRIED); at < clicks.items.length; at++) {
    const cause = clicks.items[at];
    const alone = score({ items: [cause], times: [clicks.times[at]] });
    listed.forEach((item, place) => {
      if (alone[item] > readings[place].gain) readings[place] = { gain: alone[item], cause };
    });
  }
  const [together, usual] = [clicks, NO_CLICKS].map(score);
  return readings.map(({ gain, cause }, place) => ({
    gain: Math.min(gain, together[listed[place]]) - usual[listed[place]],
    cause,
  }));
}

/** @param {Fields} fields */
export const titleOf = (fields) => String(fields.title ?? fields.item);

/** @type {(kind: Reason["kind"], read?: Fields | null) => Reason} */
export const reasonOf = (kind, read) => ({
  kind,
  item: read ? read.item : null,
  title: read ? titleOf(read) : null,
});

/**
 * What gives the reason for each place that an item has for its score. It asks the model what the
 * item would have scored otherwise, which costs more than the list, so it does nothing until asked.
 * @param {Query} query
 * @param {number[]} listed
 * @returns {(place: number) => Reason}
 */
export function reasonsFor(query, listed) {
  const { view, request, related } = query;
  const { catalog } = view;
  /** @type {Float64Array | undefined} */
  let alike;
  /** @type {ReturnType<readingsOf> | undefined} */
  let readings;
  return (place) => {
    const item = listed[place];
    const rank = rankOf(view, item);
    if (request.by) return reasonOf(request.by === "most_read" && rank >= 0 ? "trending" : "new");
    if (related && (alike ??= likenessTo(catalog, related))[item] >= LEAST_LIKENESS) {
      return reasonOf("read", related);
    }
    const boost = boostOf(catalog.priorities[item]);
    const { gain, cause } = (readings ??= readingsOf(query, listed))[place];
    if (boost >= NOTABLE && boost > gain) return reasonOf("boosted");
    if (gain >= NOTABLE) return reasonOf("read", fieldsOf(view, catalog.ids[cause]));
    if (rank >= 0 && rank < TRENDING) return reasonOf("trending");
    return reasonOf(request.time - catalog.published[item] < NEW_SECONDS ? "new" : "general");
  };
}
