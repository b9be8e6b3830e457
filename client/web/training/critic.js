// The gradient of what model/worth.js ranks by: the depths of items, and the critic.
import { addRow, VISIT_GAP } from "../model/state.js";
import {
  criticInput,
  DAY,
  depthOf,
  hasLearned,
  looksAhead,
  rewardOf,
  usualDepth,
  valueAfter,
} from "../model/worth.js";
import { addDepthGradient, readsOf, SMALL } from "./depths.js";
import { skipsAt } from "./steps.js";

/** So that a burst of clicks has a finite worth. */
const CLICK_DISCOUNT = 0.98;

/**
 * Each of the episode's clicks is charged its value, and settles the click before it.
 * @param {Record<string, Float64Array>} d the gradient of each weight
 * @param {import("../model/view.js").View} view
 * @param {import("./steps.js").Episode} episode
 * @param {import("./loss.js").Pass} pass
 * @param {import("./bytes.js").Draws} draws
 */
export function addWorthGradient(d, view, episode, { steps, turns, clicks }, draws) {
  const { card, training: weights } = /** @type {import("../model/view.js").Model} */ (view.model);
  const { options } = card;
  const reads = readsOf(episode);
  const timed = reads.some(({ seconds }) => seconds >= 0);
  if (!looksAhead(card) || !(hasLearned(weights) || timed)) return;
  addDepthGradient(d, view, reads, draws);
  if (!options.horizon) return;

  const depthAt = (/** @type {number} */ click) =>
    depthOf(view.catalog, weights, clicks.items[click]);
  /** @param {number} click */
  function inputAt(click) {
    const time = clicks.times[click];
    const moment = { time, skips: skipsAt(view, episode, time) };
    const input = criticInput(view, weights, clicks, click, moment);
    input[0] += depthAt(click) - usualDepth(weights);
    return input;
  }

  for (const { turn } of steps.slice(0, episode.steps.length).filter((step) => step.clicked)) {
    const click = turns[turn].clicks;
    const input = inputAt(click);
    const value = valueAfter(weights, input);
    addRow(d.critic, SMALL * value, input);
    if (!click) continue;
    const pause = Math.max(0, clicks.times[click] - clicks.times[click - 1]);
    const reward = rewardOf(options, depthAt(click), +(pause > VISIT_GAP));
    const discount = CLICK_DISCOUNT * 2 ** (-pause / (options.horizon * DAY));
    const target = discount * (reward / rewardOf(options, 1, 1) + +options.bootstrap * value);
    addRow(d.critic, -SMALL * target, inputAt(click - 1));
  }
}
