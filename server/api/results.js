/** The panel that says whether recommendations work: the verdict, each arm's CTR, and its chart. */

import { colorClass, draw } from "./charts.js";
import { duration, element, fill, find, number, percent } from "./elements.js";

/**
 * @typedef {import("./dashboard.js").Status} Status
 * @typedef {import("./dashboard.js").ClickRate} ClickRate
 */

const START_TRIAL = `--set 'arms={"agent": 0.5, "most_read": 0.5}'`;

/** @param {Status} status */
export function showResults(status) {
  const { rates, trial } = status, noised = Boolean(status.privacy.budget);
  const used = (/** @type {ClickRate} */ rate) => Boolean(trial || rate.shown || rate.clicked);
  const arms = Object.entries(rates ?? {}).filter(([, rate]) => used(rate));
  find("#rates").hidden = !arms.length;
  fill("#lifts", ...(trial?.lifts ?? []).map((lift) =>
    element(lift.winner === lift.arm ? "p.verdict.good" : "p.verdict", lift.verdict)));
  if (!rates) {
    fill("#results-note", "Click-through rates need the admin key.");
  } else if (trial) {
    fill("#results-note", trial.lifts.some((lift) => lift.lift !== null)
      ? "The range in brackets is 95% sure to hold the true lift, however often you look." : "");
  } else {
    const lead = arms.length ? "" : "No update has counted a shown recommendation yet. ";
    fill("#results-note", lead, "To compare dares with a most-read list, start the server with ", element("code", START_TRIAL));
  }
  fill("#rates caption", trial ? "Since the trial began" : "Since the start");
  fill("#arms", ...arms.map(([arm, rate], place) => armRow(arm, rate, place, trial?.shares[arm], noised)));
  if (arms.length) drawRates(status, arms.map(([arm]) => arm), noised);
}

/**
 * @param {string} arm
 * @param {ClickRate} rate
 * @param {number} place
 * @param {number | undefined} share
 * @param {boolean} noised
 */
function armRow(arm, { shown, clicked, ctr, margin }, place, share, noised) {
  const name = element("td", element(`span.swatch.${colorClass(place)}`), arm);
  if (share) name.append(" ", element("small", `${number(100 * share, 1)}% of devices`));
  if (ctr === null && noised && (shown || clicked)) {
    return element("tr", name, element("td", "–"), element("td", "–"), element("td", "lost in noise"));
  }
  const count = (/** @type {number} */ value) => element("td", (noised && value ? "≈" : "") + number(value));
  const rate = ctr === null ? ["–"] : [percent(ctr), " ", element("small", `± ${percent(margin ?? 0)}`)];
  return element("tr", name, count(shown), count(clicked), element("td", ...rate));
}

/**
 * @param {Status} status
 * @param {string[]} arms
 * @param {boolean} noised
 */
function drawRates({ timeline }, arms, noised) {
  const series = arms.map((arm) => timeline.periods.map(({ rates }) => {
    const value = rates?.[arm].ctr ?? null, margin = rates?.[arm].margin ?? 0;
    return value === null ? null : { value, margin, label: `${arm} ${percent(value)} ± ${percent(margin)}` };
  }));
  const period = `period of ${duration(timeline.period)}`;
  if (!series.flat().some(Boolean)) {
    const why = noised ? `No ${period} has enough clicks to show through the privacy noise.` : "Nothing was shown in this span.";
    fill("#ctr-chart", element("figcaption", why));
    return;
  }
  const gaps = noised ? " Those that privacy noise swamps are left out." : "";
  draw("#ctr-chart", timeline, { caption: `CTR in each ${period}, with its margin.${gaps}`, series, height: 240, shares: true });
}
