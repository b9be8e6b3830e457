// One update from start to end: an episode's gradient, bounded, proved and sealed.
import { itemKey } from "../model/view.js";
import { SECURE } from "./bytes.js";
import { gradientOf } from "./loss.js";
import { payloadOf } from "./payload.js";
import { inArm } from "./terms.js";
import { writerFor } from "./update.js";

/**
 * @typedef {object} Job
 * @property {import("../model/view.js").View} view with a model that has passed `checkTerms`
 * @property {import("./steps.js").Episode | null} episode null if the view holds none of its items
 * @property {string[]} clicks the ids of the items to count
 * @property {ArrayLike<number> | null} counters null for imported history, which nobody was shown
 * @property {import("./envelope.js").Attempt} attempt
 */

/** @param {Job} job */
export async function compute({ view, episode, clicks, counters, attempt }, draws = SECURE) {
  const model = /** @type {import("../model/view.js").Model} */ (view.model);
  const { terms } = model.card;
  const write = await writerFor(model, attempt, draws);
  const { gradient, counts } = episode
    ? gradientOf(view, episode, draws)
    : { gradient: [], counts: [0, 0, 0, 0] };
  const found = {
    gradient,
    clicks: clicks.map(itemKey),
    counters: counters ?? inArm(terms, counts),
  };
  return write(payloadOf(terms, found, draws));
}
