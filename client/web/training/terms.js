// The terms of a federation: what a device agrees to when it sends an update.
import { PrivacyError, UpgradeError } from "../errors.js";
import { quoted } from "../model/tokens.js";

/** @typedef {import("../model/card.js").Card} Card */
/** @typedef {import("../model/card.js").Terms} Terms */

/**
 * The least privacy that the application accepts. Nothing that a server says can weaken it.
 * @typedef {object} Consent
 * @property {string | null} [keyholder]
 * @property {boolean} [plain]
 * @property {number} [minBatchSize]
 * @property {number | null} [maxEpsilon]
 * @property {boolean} [weakEpisodes]
 */

/** Counts the policy's choices on imported history, which nobody saw. */
const REPLAY_ARM = "replay";
const COUNTERS = 4;
const GROUPS = 16;
const PROOF_VERSION = 1;
const DEFAULT_BATCH_SIZE = 32;
const MAX_DELTA = 1e-5;
const TIME_STEPS = 24;
const HEADER_ROOM = 4096;
const MOST_POINTS = 128;

/**
 * Throw unless this device may train this model. True if only noise excuses its episodes.
 * @param {{card: Card, unknown: readonly string[]}} model
 * @param {Consent} consent
 */
export function checkTerms({ card, unknown }, consent) {
  if (card.agent !== "sequence") {
    throw upgrade(`the server trains the agent ${quoted(card.agent)}, which this client lacks`);
  }
  const [first] = unknown.filter((path) => /^(terms|episodes|options)\./.test(path)).sort();
  if (first) throw upgrade(`the server sets ${quoted(first)}, which this client does not know`);
  checkBudget(card.terms, consent);
  checkMasks(card.terms, consent);
  const weak = !consent.plain && !consent.weakEpisodes && weakness(card);
  // Only a budget that this client chose excuses them: a server could offer an idle one.
  if (weak && !consent.maxEpsilon) {
    throw new PrivacyError(
      `the server sets ${weak}, so a batch's sum is easier to sort into episodes: ` +
        "nothing is sent unless the client sets weakEpisodes: true",
    );
  }
  return Boolean(weak);
}

/**
 * @param {Terms} terms
 * @param {Consent} consent
 */
function checkBudget({ budget }, { maxEpsilon }) {
  if (maxEpsilon && !(budget && budget.epsilon <= maxEpsilon && budget.delta <= MAX_DELTA)) {
    const offered = budget ? `epsilon=${budget.epsilon} delta=${budget.delta}` : "none";
    throw new PrivacyError(
      `the server's privacy budget is ${offered}, and this client asks for ` +
        `maxEpsilon: ${maxEpsilon} at a delta of ${MAX_DELTA} or less`,
    );
  }
}

/**
 * @param {Terms} terms
 * @param {Consent} consent
 */
function checkMasks(terms, { plain, keyholder, minBatchSize = DEFAULT_BATCH_SIZE }) {
  if (!terms.masked) {
    if (plain) return;
    throw new PrivacyError(
      "the server asks for plain updates, which give clicks away: " +
        "nothing is sent unless the client sets plain: true",
    );
  }
  if (terms.batch_size < minBatchSize && !plain) {
    throw new PrivacyError(
      `the server sums batches of ${terms.batch_size}, and this client agreed to ` +
        `minBatchSize: ${minBatchSize}`,
    );
  }
  if (!keyholder) {
    throw new PrivacyError(
      "masked updates need the keyholder's public key: set keyholder, " +
        'or the consent "remember" to send nothing',
    );
  }
  const version = terms.proof_version ?? 0;
  if (version !== PROOF_VERSION) {
    throw upgrade(
      `the server takes proofs of version ${version}, ` +
        `and this client makes version ${PROOF_VERSION}`,
      version > PROOF_VERSION ? "dares" : "the server",
    );
  }
}

/**
 * The first setting that hides an episode in its batch less well than the agent's default does.
 * @param {Card} card
 */
function weakness({ episodes, options }) {
  // Sampled negatives take the place of clicks, and a short gap cuts imported history up.
  /** @type {[string, number, number][]} */
  const floors = [
    ["episode_length", episodes.episode_length, 80],
    ["clicks per episode", episodes.episode_length / (1 + episodes.negatives), 40],
    ["visit_gap", episodes.visit_gap || Infinity, 1800],
    ["row_noise", options.row_noise, 1.1],
  ];
  const [name, value, floor] = floors.find(([, value, floor]) => !(value >= floor)) ?? [];
  return name && `${name} to ${value}, below the ${floor} of the sequence agent`;
}

/** @param {string} reason */
const upgrade = (reason, what = "dares") =>
  new UpgradeError(`${reason}: it goes on ranking, and sends nothing until ${what} is upgraded`);

/**
 * In the order of `arms`: a JSON object need not keep its own.
 * @param {Terms} terms
 */
export const trialArms = ({ arms, shares = {} }) =>
  arms.filter((arm) => Object.hasOwn(shares, arm));

/** @param {Terms} terms */
export const countersIn = (terms) =>
  COUNTERS * terms.arms.length + 2 * GROUPS * trialArms(terms).length;

/**
 * Place an arm's steps, reward, shown and clicked among all the counters.
 * @param {Terms} terms
 * @param {ArrayLike<number>} counts
 * @returns {number[]}
 */
export function inArm(terms, counts, arm = REPLAY_ARM, group = 0) {
  const all = new Int32Array(countersIn(terms));
  const row = terms.arms.indexOf(arm);
  const trial = trialArms(terms).indexOf(arm);
  if (row >= 0) all.set(counts, COUNTERS * row);
  if (trial >= 0) {
    all.set([counts[2], counts[3]], COUNTERS * terms.arms.length + 2 * (GROUPS * trial + group));
  }
  return [...all];
}

/**
 * The table that proves the length of so many numbers has `points` rows of `chunk`.
 * @param {number} numbers
 */
export function lengthTable(numbers) {
  let points = 2;
  while (4 * points ** 2 <= numbers + 4 && points < MOST_POINTS) points *= 2;
  return { points, chunk: Math.ceil(numbers / (points - 1)) };
}

/** @param {Terms} terms */
export function maxUpdateBytes(terms) {
  const numbers = terms.size + countersIn(terms);
  const { points, chunk } = lengthTable(numbers);
  const proof = terms.masked ? 9600 + 8 * (chunk + 2 * points - 1) : 0;
  return 4 * numbers + proof + HEADER_ROOM;
}

/**
 * Coarse, so that it does not say when the device was active.
 * @param {number} now
 * @param {Terms} terms
 */
export function expiry(now, { lifetime }) {
  const grain = Math.max(1, Math.floor(lifetime / TIME_STEPS));
  return (Math.floor((now + lifetime) / grain) + 1) * grain;
}
