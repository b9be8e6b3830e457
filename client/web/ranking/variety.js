// From scores to places: the best that are varied, with exploration whose probabilities are exact.
import { tokens } from "../model/tokens.js";

/**
 * @typedef {import("../model/view.js").Fields} Fields
 * @typedef {{words: Set<string>, subject?: string}} Gist What tells whether items are repeats.
 * @typedef {{position: number, probability: number, explored: boolean}} Place
 */

// Of all the words in two titles, for them to be near-duplicates.
const SAME_WORDS = 0.7;
// Of a list, at most.
const ONE_SUBJECT = 0.6;
// The rules hold for so many places, and look so much further.
const VARIED_PLACES = 50;
const DEPTH = 1000;
const PAGE_SECONDS = 10;
const SUBJECT_FIELDS = [
  ...["section", "topic", "category", "subject", "genre"],
  ...["sections", "topics", "categories", "subjects", "genres"],
];

/**
 * @param {Fields} record
 * @returns {Gist}
 */
export function gistOf(record) {
  const named = new Map(Object.keys(record).map((name) => [name.toLowerCase(), record[name]]));
  const subjects = SUBJECT_FIELDS.filter((name) => named.has(name));
  const [subject] = subjects.flatMap((name) => tokens("tags", named.get(name)));
  return { words: new Set(tokens("text", named.get("title"))), subject };
}

/** @type {(gist: Gist, others: Gist[]) => boolean} */
export const repeats = ({ words }, others) =>
  words.size > 0 &&
  others.some((other) => {
    let shared = 0;
    for (const word of words) if (other.words.has(word)) shared++;
    return shared >= SAME_WORDS * (words.size + other.words.size - shared);
  });

/** The lists that were shown together: within ten seconds, and with no click between. */
export class Page {
  /** @type {Map<string, {time: number, gists: [string, Gist][]}>} */
  #lists = new Map();

  /**
   * The items of the other lists. A list takes the place of an earlier one of its kind.
   * @param {string} kind
   * @param {number} now
   */
  beside(kind, now) {
    for (const [name, { time }] of this.#lists) {
      if (Math.abs(now - time) > PAGE_SECONDS) this.#lists.delete(name);
    }
    return new Map([...this.#lists].flatMap(([name, { gists }]) => (name === kind ? [] : gists)));
  }

  /**
   * @param {string} kind
   * @param {number} time
   * @param {{item: string, fields: Fields}[]} results
   */
  add(kind, time, results) {
    const first = results.slice(0, VARIED_PLACES);
    this.#lists.set(kind, { time, gists: first.map(({ item, fields }) => [item, gistOf(fields)]) });
  }

  leave() {
    this.#lists.clear();
  }
}

/** @type {(scores: Float64Array) => (a: number, b: number) => number} */
export const bestFirst = (scores) => (a, b) => scores[b] - scores[a] || a - b;

/**
 * The positions of the n highest scores above -Infinity, best first. Ties go to the earlier.
 * @param {Float64Array} scores
 * @param {number} n
 */
export function top(scores, n) {
  // The n-th best of some groups' bests is at most the n-th best of all, and cheaper to find.
  const bests = new Float64Array(Math.min(4 * n, scores.length)).fill(-Number.MAX_VALUE);
  for (let at = 0, group = 0; n && at < scores.length; at++) {
    if (scores[at] > bests[group]) bests[group] = scores[at];
    if (++group === bests.length) group = 0;
  }
  const floor = bests.sort()[Math.max(0, bests.length - n)];
  const found = [];
  for (let at = 0; n && at < scores.length; at++) if (scores[at] >= floor) found.push(at);
  return found.sort(bestFirst(scores)).slice(0, n);
}

/**
 * The best n that keep the rules, and the repeats that were passed over. If too few are left, the
 * list is filled up with the crowded subject, and only then with repeats.
 * @param {Float64Array} scores
 * @param {number} n
 * @param {(position: number) => Gist} gistAt
 * @param {Gist[]} earlier What must not be repeated.
 * @param {number[]} elsewhere The eligible items that are on the page already.
 */
export function varied(scores, n, gistAt, earlier, elsewhere) {
  const shown = [...earlier];
  const repeated = new Set(elsewhere);
  const places = Math.min(n, VARIED_PLACES);
  /** @type {Set<number>} */
  const chosen = new Set();
  const subjects = new Map();
  /** @param {number} position */
  const isFresh = (position) => !chosen.has(position) && !repeated.has(position);

  /** @type {(candidates: number[], most: number) => void} */
  function take(candidates, most) {
    for (const position of candidates) {
      if (chosen.size === places) return;
      if (!isFresh(position)) continue;
      const gist = gistAt(position);
      const count = subjects.get(gist.subject) ?? 0;
      if (gist.subject && count >= most) continue;
      if (repeats(gist, shown)) {
        repeated.add(position);
        continue;
      }
      shown.push(gist);
      chosen.add(position);
      subjects.set(gist.subject, count + 1);
    }
  }

  const first = 2 * n + elsewhere.length;
  /** @type {number[]} */
  let best = [];
  // Most lists are full long before the last of these, which costs most to sort.
  for (const depth of [0, DEPTH / 10, DEPTH]) {
    if (chosen.size === n) break;
    best = top(scores, first + depth);
    take(best, Math.ceil(ONE_SUBJECT * places));
  }
  take(best, Infinity);
  const others = [...chosen, ...best.filter(isFresh)].slice(0, n).sort(bestFirst(scores));
  const listed = [...others, ...best.filter((position) => repeated.has(position))].slice(0, n);
  for (const position of listed) repeated.delete(position);
  return { listed, repeated };
}

/**
 * Shares in proportion to `weights`, but that none is above `most`.
 * @param {Float64Array} weights
 * @param {number} most
 */
function capped(weights, most) {
  const shares = new Float64Array(weights.length);
  const full = new Uint8Array(weights.length);
  for (let count = 0, before = -1; count > before;) {
    let rest = 0;
    for (let at = 0; at < weights.length; at++) if (!full[at]) rest += weights[at];
    const scale = (1 - most * count) / (rest || 1);
    before = count;
    for (let at = 0; at < weights.length; at++) {
      shares[at] = full[at] ? most : scale * weights[at];
      if (shares[at] > most * (1 + 1e-12)) count += full[at] = 1;
    }
  }
  return shares;
}

/**
 * Give each place of `best`, with probability `rate`, to another item, drawn in proportion to its
 * promise. If the others are fewer than the places, only as many of the last places take part.
 * @param {number[]} best
 * @param {number} others How many there are.
 * @param {number} rate
 * @param {() => number} random
 * @param {() => Float64Array} promises Of all items; 0 for any but the others.
 * @returns {Place[]}
 */
export function explore(best, others, rate, random, promises) {
  const most = Math.min(best.length, others);
  const places = best.map((position, at) => {
    const open = at >= best.length - most;
    return { position, probability: open ? 1 - rate : 1, explored: random() < rate && open };
  });
  const given = places.filter((place) => place.explored);
  if (!given.length) return places;
  const shares = capped(promises(), 1 / most);
  const last = shares.findLastIndex(Boolean);
  // Evenly spaced points take each item with `given.length` times its share, and none twice.
  const offset = random();
  const shuffled = given.map((place) => ({ place, key: random() })).sort((a, b) => a.key - b.key);
  let position = 0;
  let sum = shares[0];
  shuffled.forEach(({ place }, point) => {
    while (position < last && sum <= (offset + point) / given.length) sum += shares[++position];
    Object.assign(place, { position, probability: rate * most * shares[position] });
  });
  return places;
}
