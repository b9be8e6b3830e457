// From "what is read next" to "what is clicked if it is shown". The names are those of "Chance" in
// docs/protocol.md, and a test holds the constants to those of shared/agents/sequence/chance.py.
import { derived, hoursOf } from "./catalog.js";
import { placed } from "./view.js";
import { overlapsOf } from "./words.js";

/**
 * @import {Weights} from "./file.js"
 * @import {Moment} from "./state.js"
 * @import {Model, View} from "./view.js"
 */

// Of each weight: its scale, and its bound.
const CHANCE_GAIN = 2;
const LIMIT = 2.5;
/** The latest, whose words count. */
const SKIPS = 64;

/** @param {import("./card.js").Card} card */
export const calibrates = ({ agent_version, options }) => agent_version > 2 && options.calibrate;

/**
 * `factors` are the trust in the network's own logit, one for each input, and the place's.
 * @param {Weights} weights
 */
export function factorsOf({ chance }) {
  const bounded = Array.from(chance, (weight) => Math.tanh((weight * CHANCE_GAIN) / LIMIT));
  return { bounded, factors: bounded.map((x, k) => (k ? LIMIT * x : Math.exp(LIMIT * x))) };
}

/** Of each counted item, from its clicks so far. */
const knownOf = derived((/** @type {import("./file.js").Counts} */ { ranks, shares, totals }) =>
  Float64Array.from(ranks, (_, row) => Math.log1p(shares[6 * row + 5] * totals[5]) / 2),
);

/**
 * What gives an item's inputs: likeness to the latest clicks, and to the skips; age; and clicks so
 * far. It fills the same array each time.
 * @param {View} view
 * @param {Float64Array} read Each item's overlap with the latest clicks.
 * @param {{time: number, skips?: number[]}} moment
 */
export function chanceInputs(view, read, { time, skips = [] }) {
  const { catalog } = view;
  const { published } = catalog;
  const { counted, counts } = placed(view);
  const known = knownOf(counts);
  const skipped = overlapsOf(catalog, skips.slice(-SKIPS));
  const inputs = new Float64Array(4);
  let lastHours = 0;
  // Most items of a large catalogue match nothing and have no count, and many are of one age.
  return (/** @type {number} */ item) => {
    const hours = hoursOf(published[item], time);
    inputs[0] = read[item] && Math.log1p(4 * read[item]);
    inputs[1] = skipped[item] && Math.log1p(skipped[item]);
    if (hours !== lastHours) inputs[2] = Math.log(1 + (lastHours = hours) / 24);
    inputs[3] = counted[item] < 0 ? 0 : known[counted[item]];
    return inputs;
  };
}

/**
 * Correct every item's logit. Until a shown item has been clicked, this changes nothing.
 * @type {(z: Float64Array, view: View, read: Float64Array, moment: Moment) => void}
 */
export function calibrate(z, view, read, moment) {
  const { card, ranking: weights } = /** @type {Model} */ (view.model);
  if (!calibrates(card) || !weights.chance.some(Boolean)) return;
  const [trust, alike, skipped, age, known] = factorsOf(weights).factors;
  const inputsOf = chanceInputs(view, read, moment);
  for (let item = 0; item < z.length; item++) {
    const x = inputsOf(item);
    z[item] = trust * z[item] + alike * x[0] + skipped * x[1] + age * x[2] + known * x[3];
  }
}
