// The gradient of the sequence agent's loss: next click, actor-critic term, chance and worth.
import { logitsOf } from "../model/scores.js";
import { addRow, stateOf, windowOf } from "../model/state.js";
import { contextOf, placed, profileOf } from "../model/view.js";
import { overlapsOf } from "../model/words.js";
import { Backward } from "./backward.js";
import { joined } from "./bytes.js";
import { addChanceGradient } from "./chance.js";
import { addWorthGradient } from "./critic.js";
import { blurClickedRows } from "./noise.js";
import { judge } from "./policy.js";
import { rivalsOf, stepsOf } from "./steps.js";

/** @typedef {import("../model/view.js").View} View */
/** @typedef {import("../model/view.js").Model} Model */
/** @typedef {import("./bytes.js").Draws} Draws */
/** @typedef {import("./steps.js").Step} Step */
/** @typedef {ReturnType<typeof forward>} Pass */

/** The logit of an item that cannot be next. */
const HIDDEN = -1e4;
/** For each state further ahead. */
const LOOKAHEAD_DECAY = 0.8;

/**
 * The flat gradient, with `row_noise` and that of the worth, and the counts of the drawn actions.
 * @param {View} view
 * @param {import("./steps.js").Episode} episode
 * @param {Draws} draws
 */
export function gradientOf(view, episode, draws) {
  const { card, layout, training } = /** @type {Model} */ (view.model);
  const pass = forward(view, episode, draws);
  const { steps, rivals, states } = pass;
  const taken = steps.slice(0, episode.steps.length);
  const counts = addPolicyLoss(view, pass, taken.length, draws);

  const backward = new Backward(view, training, pass.window, rivals.items);
  states.forEach(({ state, trace, logP, dLogP, dHead }, turn) => {
    addClickLoss(pass, taken, turn, card.options.lookahead);
    const total = dLogP.reduce((sum, slope) => sum + slope, 0);
    const dZ = dLogP.map((slope, column) => slope - total * Math.exp(logP[column]));
    backward.addState(state, trace, dZ, dHead, pass.keptUnits?.(turn));
  });
  backward.addClicks(pass.keptClicks);

  const { d } = backward;
  const slots = taken.filter((step) => step.clicked).map((step) => placed(view).slots[step.item]);
  blurClickedRows(d.rows, slots, card.options, draws);
  addChanceGradient(d, view, episode, pass);
  addWorthGradient(d, view, episode, pass, draws);
  return { gradient: new Float64Array(joined(...layout.map(([name]) => d[name])).buffer), counts };
}

/**
 * Each state, with every rival's logarithm of the probability of being the next click.
 * @param {View} view
 * @param {import("./steps.js").Episode} episode
 * @param {Draws} draws
 */
function forward(view, episode, draws) {
  const { card, training } = /** @type {Model} */ (view.model);
  const { width, units, memory, dropout, softmax_items: sample } = card.options;
  const drawn = stepsOf(view, episode, draws);
  const { steps, turns, clicks } = drawn;
  const rivals = rivalsOf(view, drawn, sample);

  const counts = turns.map((turn) => turn.clicks);
  const [first, last] = [Math.min(...counts), Math.max(...counts)];
  const seen = Math.min(first, memory) + last - first;
  const keptClicks = masks(draws, "clicks kept", seen, width, dropout);
  const keptUnits = masks(draws, "units kept", turns.length, units, dropout);
  const known = { items: clicks.items.slice(0, last), times: clicks.times.slice(0, last) };
  const window = windowOf(view, training, known, first, keptClicks);
  const profile = profileOf(view, episode.profile, true);

  const states = turns.map((turn, place) => {
    const moment = { time: turn.time, profile, context: contextOf(view, turn.context, true) };
    const end = turn.clicks - window.forgotten;
    const state = stateOf(view, training, window, end, moment, keptUnits?.(place));
    const columns = () => new Float64Array(rivals.items.length);
    const trace = {
      bands: new Uint8Array(rivals.items.length),
      fresh: columns(),
      rates: columns(),
    };
    const earlier = window.items.slice(0, state.echoes.length);
    const overlaps = overlapsOf(view.catalog, earlier, state.echoes);
    const z = logitsOf(view, training, window, state, overlaps, rivals.items, trace);
    const barred = rivals.barredIn(turn);
    const logP = logSoftmax(z, rivals.logWeights, barred);
    return { state, trace, barred, logP, dLogP: columns(), dHead: new Float64Array(3) };
  });
  return { steps, turns, clicks, rivals, window, states, keptClicks, keptUnits };
}

/**
 * Dropout's factors for each of some rows.
 * @param {Draws} draws
 * @param {string} purpose
 * @param {number} rows
 * @param {number} width
 * @param {number} rate
 * @returns {((row: number) => Float64Array) | undefined}
 */
function masks(draws, purpose, rows, width, rate) {
  if (!rate) return;
  const uniform = new Float64Array(draws.uniform(purpose, rows * width));
  const factors = uniform.map((draw) => (draw < rate ? 0 : 1 / (1 - rate)));
  return (row) => factors.subarray(row * width, (row + 1) * width);
}

/**
 * It overwrites `z`.
 * @param {Float64Array} z
 * @param {Float64Array} logWeights of how many items each column stands for
 * @param {Uint8Array} barred
 */
function logSoftmax(z, logWeights, barred) {
  let [top, sum] = [-Infinity, 0];
  for (let column = 0; column < z.length; column++) {
    z[column] = barred[column] ? HIDDEN : z[column] + logWeights[column];
    top = Math.max(top, z[column]);
  }
  for (let column = 0; column < z.length; column++) sum += Math.exp(z[column] - top);
  const logSum = top + Math.log(sum);
  for (let column = 0; column < z.length; column++) z[column] -= logSum;
  return z;
}

/**
 * The targets are mostly a state's own click, and a little of the later ones. A state whose event
 * is not a click has none.
 * @param {Pass} pass
 * @param {Step[]} taken
 * @param {number} turn
 * @param {number} lookahead
 */
function addClickLoss({ rivals, states }, taken, turn, lookahead) {
  const { barred, dLogP } = states[turn];
  const clicks = taken.filter(
    (step) => step.clicked && step.turn >= turn && !barred[rivals.columnOf[step.item]],
  );
  if (clicks[0]?.turn !== turn) return;
  const worth = clicks.map((step) =>
    step.turn === turn ? 1 : lookahead * LOOKAHEAD_DECAY ** (step.turn - turn - 1),
  );
  const total = worth.reduce((sum, each) => sum + each);
  clicks.forEach((step, n) => (dLogP[rivals.columnOf[step.item]] -= worth[n] / total));
}

/**
 * Gives the counts of the actions that it draws.
 * @param {View} view
 * @param {Pass} pass
 * @param {number} count of the steps that are the episode's own
 * @param {Draws} draws
 */
function addPolicyLoss(view, { steps, rivals, states }, count, draws) {
  const { options } = /** @type {Model} */ (view.model).card;
  const choices = steps.map(({ item, clicked, turn }) => {
    const { state, logP } = states[turn];
    const [offset, base, slope] = state.head;
    // How many times likelier than a random item this one is to be next, plus a learned offset.
    const logit = logP[rivals.columnOf[item]] + Math.log(view.catalog.ids.length) + offset;
    const sureness = Math.tanh(Math.abs(logit));
    return { valid: item >= 0, clicked, logit, sureness, value: base + slope * sureness };
  });
  const bootstrap = choices[count]?.valid ? choices[count].value : 0;
  const uniform = draws.uniform("actions", count);
  const { slopes, counts } = judge(choices.slice(0, count), bootstrap, uniform, options);
  slopes.forEach(({ logit, value }, step) => {
    if (!choices[step].valid) return;
    const { dLogP, dHead } = states[steps[step].turn];
    dLogP[rivals.columnOf[steps[step].item]] += options.policy_weight * logit;
    addRow(dHead, options.policy_weight, [logit, value, value * choices[step].sureness]);
  });
  return counts;
}
