// The gradient of the items' depths, from reading times.
import { clip, WORD_CELLS } from "../model/features.js";
import { addRow, lengthOf } from "../model/state.js";
import { positionOf } from "../model/view.js";
import { rowOf } from "../model/words.js";
import { depthOf, usualDepth } from "../model/worth.js";
import { gaussians } from "./noise.js";

/** @import {Model, View} from "../model/view.js" */

/** A depth that is wrong by more counts as no worse. */
const SURPRISE = 0.3;
/** On a read's size, or the reads of one clipped update would share theirs in a sum. */
const JITTER = 0.25;
/** The gradients of depth, critic and chance take little of an update's length. */
export const SMALL = 0.1;

/**
 * Those of its clicks whose reading time is known.
 *
 * An earlier click's time is never told: its item's words would link two updates.
 * @param {import("./steps.js").Episode} episode
 */
export const readsOf = ({ events, steps }) =>
  steps.flatMap((step) => {
    const { item, clicked, seconds } = events[step] ?? {};
    return clicked && typeof seconds === "number" ? { item, seconds } : [];
  });

/**
 * @param {Record<string, Float64Array>} d the gradient of each weight
 * @param {View} view
 * @param {ReturnType<typeof readsOf>} reads
 * @param {import("./bytes.js").Draws} draws
 */
export function addDepthGradient(d, view, reads, draws) {
  const { card, training: weights } = /** @type {Model} */ (view.model);
  const sizes = gaussians(draws, "read sizes", 1, reads.length).map((x) => 1 + JITTER * x);
  for (const [n, { item: id, seconds }] of reads.entries()) {
    const item = positionOf(view, id);
    const depth = seconds ** 2 / (seconds ** 2 + card.options.read_seconds ** 2);
    const error = clip((depthOf(view.catalog, weights, item) - depth) / SURPRISE, -1, 1);
    addRow(d.reading, SMALL, [error, usualDepth(weights) - depth]);
    const cells = new Float64Array(d.depths.length);
    for (const word of rowOf(view.catalog.words, item)) cells[word % WORD_CELLS]++;
    addRow(d.depths, (SMALL * error * sizes[n]) / (lengthOf(cells) || 1), cells);
  }
}
