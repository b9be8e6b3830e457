// The gradient of the items' depths, from reading times.
import { WORD_CELLS } from "../model/features.js";
import { addRow, lengthOf } from "../model/state.js";
import { positionOf } from "../model/view.js";
import { rowOf } from "../model/words.js";
import { depthOf, hasLearned, usualDepth } from "../model/worth.js";
import { gaussians } from "./noise.js";

/** @import {Model, View} from "../model/view.js" */

/** Noise on a depth's error, of which only the sign is told. */
const BLUR = 0.1;
/** Of an untimed click towards the usual depth, or chance would carry the weights off. */
const PULL = 0.02;
/** On a sign's size, or the clicks of one clipped update would share theirs in a sum. */
const JITTER = 0.25;
/** The gradients of depth, critic and chance take little of an update's length. */
export const SMALL = 0.1;

/**
 * Its own clicks, each with its reading time or NaN.
 *
 * An earlier click's time is never told: its item's words would link two updates.
 * @param {import("./steps.js").Episode} episode
 */
export const readsOf = ({ events, steps }) =>
  steps.flatMap((step) => {
    const { item, clicked, seconds } = events[step] ?? {};
    return clicked ? { item, seconds: seconds ?? NaN } : [];
  });

/**
 * Every click tells a sign on its words: whether its read was briefer than expected.
 *
 * Without a time, that is all but the toss of a coin. Otherwise a sum would show which items were
 * timed, and a server can tell which uploads are. For the same reason, the first devices to tell a
 * time leave its words out.
 * @param {Record<string, Float64Array>} d the gradient of each weight
 * @param {View} view
 * @param {ReturnType<typeof readsOf>} reads
 * @param {import("./bytes.js").Draws} draws
 */
export function addDepthGradient(d, view, reads, draws) {
  const { card, training: weights } = /** @type {Model} */ (view.model);
  const [normal, usual] = [gaussians(draws, "reads", reads.length, 2), usualDepth(weights)];
  for (const [n, { item: id, seconds }] of reads.entries()) {
    const item = positionOf(view, id);
    const expected = depthOf(view.catalog, weights, item);
    const depth = seconds ** 2 / (seconds ** 2 + card.options.read_seconds ** 2);
    const error = seconds >= 0 ? expected - depth : PULL * (expected - usual);
    const sign = Math.sign(error + BLUR * normal[2 * n]);
    if (seconds >= 0) addRow(d.reading, SMALL, [sign, usual - depth]);
    if (!hasLearned(weights)) continue;
    const cells = new Float64Array(d.depths.length);
    for (const word of rowOf(view.catalog.words, item)) cells[word % WORD_CELLS]++;
    const size = (SMALL * (1 + JITTER * normal[2 * n + 1])) / (lengthOf(cells) || 1);
    addRow(d.depths, sign * size, cells);
  }
}
