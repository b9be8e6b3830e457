// Rewards, m-step returns, and the gradient of equations 3 and 4 of the DARES paper.
//
// There are two actions, so the policy is one logit: that of *recommend*.

/**
 * @typedef {object} Choice one step, as the network sees it
 * @property {boolean} valid false for a negative if no item is left to draw
 * @property {boolean} clicked
 * @property {number} logit
 * @property {number} value
 */

/**
 * Take each step's action, and work out the gradient of its loss. The counts are the steps, their
 * reward, and how many items were recommended and then clicked.
 *
 * Actions are drawn from the policy even where the device logged its own. A click or a skip tells
 * the reward of both actions, so this stays on-policy and needs no importance weights.
 * @param {Choice[]} choices
 * @param {number} bootstrap the value of the state after the last step; 0 if the visit ended
 * @param {ArrayLike<number>} uniform
 * @param {{discount: number, entropy: number, penalty: number}} options
 */
export function judge(choices, bootstrap, uniform, { discount, entropy, penalty }) {
  const steps = choices.filter((choice) => choice.valid).length;
  const slopes = choices.map(() => ({ logit: 0, value: 0 }));
  let [later, total, shown, taken] = [0, 0, 0, 0];
  for (let step = choices.length - 1; step >= 0; step--) {
    const { valid, clicked, logit, value } = choices[step];
    later *= discount;
    if (!valid) continue;
    const yes = 1 / (1 + Math.exp(-logit));
    const recommended = uniform[step] < yes;
    const reward = recommended === clicked ? 1 : -penalty;
    later += reward;
    const advantage = later + discount ** Math.max(steps - step, 0) * bootstrap - value;
    slopes[step] = {
      logit: (yes - Number(recommended)) * advantage + entropy * logit * yes * (1 - yes),
      value: -2 * advantage,
    };
    total += reward;
    shown += Number(recommended);
    taken += Number(recommended && clicked);
  }
  return { slopes, counts: [steps, roundedToEven(total), shown, taken] };
}

/** @param {number} number */
const roundedToEven = (number) =>
  Math.abs(number % 1) === 0.5 ? 2 * Math.round(number / 2) : Math.round(number);
