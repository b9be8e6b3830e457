// The gradient of model/chance.js: which of the items that were shown together got the click.
import { calibrates, chanceInputs, factorsOf } from "../model/chance.js";
import { highest } from "../model/scores.js";
import { dot, ECHOED } from "../model/state.js";
import { overlapsOf } from "../model/words.js";
import { SMALL } from "./depths.js";
import { skipsAt } from "./steps.js";

/**
 * @import {Model, View} from "../model/view.js"
 * @import {Episode} from "./steps.js"
 */

/**
 * Items that were shown together are all judged in the state of the first.
 * @param {Record<string, Float64Array>} d the gradient of each weight
 * @param {View} view
 * @param {Episode} episode
 * @param {import("./loss.js").Pass} pass
 */
export function addChanceGradient(d, view, episode, { steps, turns, clicks, rivals, states }) {
  const { card, training: weights } = /** @type {Model} */ (view.model);
  if (!calibrates(card)) return;
  const { bounded, factors } = factorsOf(weights);
  for (const run of showingsOf(episode)) {
    const shown = run.map((at) => steps[at]);
    const { time, clicks: before } = turns[shown[0].turn];
    const { barred, logP } = states[shown[0].turn];
    // One of them had been read, or was not available.
    if (shown.some(({ item }) => barred[rivals.columnOf[item]])) continue;
    const moment = { time, skips: skipsAt(view, episode, time) };
    const read = overlapsOf(view.catalog, clicks.items.slice(0, before).slice(-ECHOED));
    const inputsOf = chanceInputs(view, read, moment);
    const inputs = shown.map(({ item }, n) => [
      logP[rivals.columnOf[item]],
      ...inputsOf(item),
      Math.log(episode.events[episode.steps[run[n]]].place ?? 1),
    ]);
    const logits = Float64Array.from(inputs, (x) => dot(x, factors));
    const top = highest(logits);
    const shares = logits.map((logit) => Math.exp(logit - top));
    const scale = shown.filter((step) => step.clicked).length / shares.reduce((a, b) => a + b);
    shown.forEach(({ clicked }, n) => {
      const error = SMALL * (scale * shares[n] - +clicked);
      inputs[n][0] *= factors[0];
      inputs[n].forEach((x, k) => (d.chance[k] += error * x * (1 - bounded[k] ** 2)));
    });
  }
}

/**
 * As positions in its steps: each run of recommendations that were skipped, with the clicks after.
 * @param {Episode} episode
 */
function showingsOf({ events, steps }) {
  /** @type {number[][]} */
  const runs = [[]];
  const isClick = (/** @type {number} */ at) => events[steps[at]].clicked;
  steps.forEach((step, at) => {
    if (step < 0) return;
    const { place } = events[step];
    if (!place || (!isClick(at) && runs[runs.length - 1].some(isClick))) runs.push([]);
    if (place) runs[runs.length - 1].push(at);
  });
  return runs.filter((run) => run.some(isClick) && !run.every(isClick));
}
