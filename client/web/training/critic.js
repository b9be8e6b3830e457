// The gradient of what model/worth.js ranks by: the depths of items, and the critic.
import { LATE_SECONDS } from "../history.js";
import { clip } from "../model/features.js";
import { addRow, dot, VISIT_GAP } from "../model/state.js";
import {
  criticInput,
  DAY,
  depthOf,
  GAIN,
  hasLearned,
  looksAhead,
  rewardOf,
  usualDepth,
  valueAfter,
} from "../model/worth.js";
import { gaussians } from "./noise.js";

/** So that a burst of clicks has a finite worth. */
const CLICK_DISCOUNT = 0.98;
/** A depth that is wrong by more counts as no worse. */
const SURPRISE = 0.3;
/** On each number of `depths`, beside a gradient of length 1 at most. */
const READ_NOISE = 0.2;
/** Of `depths`, which the noise would otherwise carry away. */
const DECAY = 0.005;
/** All these gradients together take little of an update's length. */
const SMALL = 0.1;

/**
 * Each of the episode's clicks is charged its value, and settles the click before it.
 * @param {Record<string, Float64Array>} d the gradient of each weight
 * @param {import("../model/view.js").View} view
 * @param {import("./steps.js").Episode} episode
 * @param {import("../model/state.js").Clicks} clicks all those of its events
 * @param {import("./bytes.js").Draws} draws
 */
export function addWorthGradient(d, view, { events, steps }, clicks, draws) {
  const { card, training: weights } = /** @type {import("../model/view.js").Model} */ (view.model);
  const { options } = card;
  const reads = events.filter((event) => event.clicked);
  const own = steps.map((step) => reads.indexOf(events[step])).filter((click) => click >= 0);
  const secondsOf = (/** @type {number} */ click) => reads[click]?.seconds ?? NaN;
  if (!looksAhead(card)) return;
  if (!hasLearned(weights) && !own.some((click) => secondsOf(click - 1) >= 0)) return;
  addRow(d.depths, SMALL * READ_NOISE, gaussians(draws, "read noise", 1, d.depths.length));
  addRow(d.depths, SMALL * DECAY, weights.depths);

  const usual = usualDepth(weights);
  const depthAt = (/** @type {number} */ click) =>
    depthOf(view.catalog, weights, clicks.items[click]);
  /** @param {number} click */
  function inputAt(click) {
    const time = clicks.times[click];
    // What the same visit showed is no skip yet.
    const [from, until] = [time - LATE_SECONDS, time - VISIT_GAP];
    const skips = events.filter((e) => !e.clicked && from <= e.time && e.time < until).length;
    const input = criticInput(view, weights, clicks, click, { time, skips });
    input[0] += GAIN * (depthAt(click) - usual);
    return input;
  }

  for (const click of own) {
    const [input, last] = [inputAt(click), click - 1];
    const value = valueAfter(weights, input);
    if (options.horizon) addRow(d.critic, SMALL * value, input);
    if (!click) continue;
    if (options.horizon) {
      const pause = Math.max(0, clicks.times[click] - clicks.times[last]);
      const reward = rewardOf(options, depthAt(click), +(pause > VISIT_GAP));
      const discount = CLICK_DISCOUNT * 2 ** (-pause / (options.horizon * DAY));
      const target = discount * (reward / rewardOf(options, 1, 1) + +options.bootstrap * value);
      addRow(d.critic, -SMALL * target, inputAt(last));
    }
    // A reading time is known only after its click has been sent. One that is not is the usual.
    const squared = secondsOf(last) ** 2;
    const depth = squared >= 0 ? squared / (squared + options.read_seconds ** 2) : usual;
    const error = clip((depthAt(last) - depth) / SURPRISE, -1, 1);
    const { offsets, columns, values } = view.catalog.content;
    const start = offsets[clicks.items[last]];
    const content = values.subarray(start, offsets[clicks.items[last] + 1]);
    const scale = (SMALL * error) / Math.max(1, Math.sqrt(dot(content, content)));
    addRow(d.reading, SMALL, [error, usual - depth]);
    // Until then, the rest of the batch adds no noise to hide it in.
    if (!hasLearned(weights)) continue;
    content.forEach((x, cell) => (d.depths[columns[start + cell]] += scale * x));
  }
}
