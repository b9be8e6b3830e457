/** From one status to the dashboard's panels. */

import { draw } from "./charts.js";
import { duration, element, fill, find, moment, number, percent } from "./elements.js";
import { showResults } from "./results.js";

/** @typedef {import("./dashboard.js").Status} Status */

const USUAL_BATCH_SIZE = 32; // a client agrees to no smaller one unless it is told to

/** @param {Status} status */
export function show(status) {
  fill("#alerts", ...Object.values(status.alerts).map((line) => element("li", line[0].toUpperCase() + line.slice(1))));
  fill("#notices", ...status.notices.map((line) => element("li", line)));
  showConnecting(status);
  showResults(status);
  showTrending(status);
  showFeeds(status);
  showUpdates(status);
  showModel(status);
}

/** @param {Status} status */
function showConnecting(status) {
  const { masked, batch_size } = status.privacy;
  const server = new URL(".", location.href).href.replace(/\/$/, "");
  const options = [`"${server}"`, 'store="history.db"', "key=join_key", masked ? "keyholder=public_key" : "plain=True"];
  if (masked && batch_size < USUAL_BATCH_SIZE) options.push(`min_batch_size=${batch_size}`);
  find("#connect").hidden = status.accepted > 0;
  fill("#connect pre", [
    "import dares",
    "client = dares.Client(",
    ...options.map((option) => `    ${option},`),
    ")",
    "client.sync()",
    "client.record(client.recommend(10)[0].item)",
    "client.sync()",
  ].join("\n"));
  const code = (/** @type {string} */ text) => element("code", text);
  fill(
    "#connect .note",
    "The join key is in ", code("join.key"), " in the server's state folder. ",
    ...(masked ? [code("dares public-key"), " prints the keyholder's. "] : []),
    `The first step takes ${number(batch_size)} device${batch_size === 1 ? "" : "s"}; `,
    code("dares devices"), " runs simulated ones.",
  );
}

/** @param {Status} status */
function showTrending({ trending: { items, counted_at }, privacy }) {
  fill("#trending", ...items.map(({ title, link, share }) => {
    const name = link ? Object.assign(element("a", title), { href: link, target: "_blank" }) : element("span", title);
    return element("li", element("div", name, element("span.note", percent(share))));
  }));
  let note = `Share of recent clicks${counted_at ? `, as of ${moment(counted_at)}` : ""}.`;
  if (!items.length) {
    note = privacy.budget && counted_at
      ? "No article has enough clicks to show through the privacy noise."
      : "No click on a current article has been counted yet.";
  }
  fill("#trending-note", note);
}

/** @param {Status} status */
function showFeeds({ feeds, rates, timeline }) {
  const ago = (/** @type {number} */ time) => `${duration(timeline.end - time)} ago`;
  const lines = feeds.flatMap(({ source, checked_at, read_at, changed_at, items, error }) => [
    element("p", element("code", source)),
    element("p", read_at ? `Read ${ago(read_at)}, with ${number(items)} item${items === 1 ? "" : "s"}.` : "Not read yet.",
      changed_at ? ` It last changed the catalogue ${ago(changed_at)}.` : ""),
    element("p.bad", error ? `The latest attempt${checked_at ? `, ${ago(checked_at)},` : ""} failed: ${error}` : ""),
  ]);
  const none = rates
    ? ["None is polled. To follow one, start the server with ", element("code", "--catalog URL")]
    : ["The feed's state needs the admin key."];
  fill("#feeds", ...(lines.length ? lines : [element("p.note", ...none)]));
}

/** @param {Status} status */
function showUpdates({ timeline, queued }) {
  const { periods } = timeline, period = duration(timeline.period);
  fill("#queued", number(queued));
  draw("#applied-chart", timeline, {
    caption: `Applied in each period of ${period}.`,
    series: [periods.map((own) => ({ value: own.applied, label: `${number(own.applied)} applied, ${number(own.discarded)} discarded` }))],
    height: 110,
    bars: true,
  });
  draw("#queued-chart", timeline, {
    caption: `At the end of each period of ${period}.`,
    series: [periods.map((own) => ({ value: own.queued, label: `${number(own.queued)} queued` }))],
    height: 110,
  });
}

/** @param {Status} status */
function showModel(status) {
  const { masked, batch_size, budget, epsilon_spent } = status.privacy;
  const reasons = Object.entries(status.discard_reasons).map(([why, count]) => `${why} ${number(count)}`);
  fill("#version", number(status.version));
  fill("#applied", number(status.applied));
  fill("#discards", number(status.discarded) + (reasons.length ? ` (${reasons.join(", ")})` : ""));
  fill("#staleness", number(status.staleness, 2));
  fill("#privacy", masked ? `Masked, in sums of ${batch_size}` : "Plain: clicks are readable");
  fill("#budget", budget ? `ε ${number(epsilon_spent ?? 0, 2)} of ${budget.epsilon} spent, at δ ${budget.delta}` : "Off");
}
