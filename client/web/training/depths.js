// The gradient of the items' depths, from reading times.
import { clip, WORD_CELLS } from "../model/features.js";
import { addRow, lengthOf } from "../model/state.js";
import { positionOf } from "../model/view.js";
import { rowOf } from "../model/words.js";
import { depthOf, lateShare, usualDepth } from "../model/worth.js";
import { gaussians } from "./noise.js";

/**
 * @import {Model, View} from "../model/view.js"
 * @typedef {{item: string, seconds: number, own: boolean}} Read `seconds` is NaN if not known.
 */

/** A depth that is wrong by more counts as no worse. */
const SURPRISE = 0.3;
/** On each number of `depths`, beside a gradient of length 1 at most. */
const READ_NOISE = 0.45;
// Of `depths`, which the noise would otherwise carry away.
const DECAY = 0.001;
const LATE_DECAY = 0.003;
/** On a read's size, or the reads of one clipped update would share theirs in a sum. */
const JITTER = 0.25;
/** The gradients of depth, critic and chance take little of an update's length. */
export const SMALL = 0.1;

/**
 * The episode's own clicks, and one just before it.
 * @type {(episode: import("./steps.js").Episode) => Read[]}
 */
export function readsOf({ events, steps }) {
  const own = steps.filter((step) => step >= 0);
  return [own[0] - 1, ...own]
    .filter((at) => events[at]?.clicked)
    .map((at) => ({ ...events[at], seconds: events[at].seconds ?? NaN, own: at >= own[0] }));
}

/**
 * A click is often sent before its time is known, and then the next episode tells that.
 *
 * Such a late word of an item could link two updates, so every update has noise to hide it in.
 * Both are scaled by the share of clicks that need it.
 * @param {Record<string, Float64Array>} d the gradient of each weight
 * @param {View} view
 * @param {Read[]} reads
 * @param {import("./bytes.js").Draws} draws
 */
export function addDepthGradient(d, view, reads, draws) {
  const { card, training: weights } = /** @type {Model} */ (view.model);
  const late = lateShare(weights);
  const noise = gaussians(draws, "read noise", 1, d.depths.length);
  addRow(d.depths, SMALL * late * READ_NOISE, noise);
  addRow(d.depths, SMALL * (DECAY + late * LATE_DECAY), weights.depths);
  for (const [n, { item: id, seconds, own }] of reads.entries()) {
    if (own) d.reading[2] += SMALL * (late - +isNaN(seconds));
    if (isNaN(seconds)) continue;
    const item = positionOf(view, id);
    const depth = seconds ** 2 / (seconds ** 2 + card.options.read_seconds ** 2);
    const error = clip((depthOf(view.catalog, weights, item) - depth) / SURPRISE, -1, 1);
    addRow(d.reading, SMALL, [error, usualDepth(weights) - depth, 0]);
    const cells = new Float64Array(d.depths.length);
    for (const word of rowOf(view.catalog.words, item)) cells[word % WORD_CELLS]++;
    const size = own ? 1 + JITTER * noise[n % noise.length] : late;
    addRow(d.depths, (SMALL * error * size) / (lengthOf(cells) || 1), cells);
  }
}
