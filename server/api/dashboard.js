/** The dashboard's key, its polling of the status, and what it says when no answer comes. */

import { duration, fill, find, moment, number } from "./elements.js";
import { show } from "./panels.js";

/**
 * These follow shared/protocol/status.py.
 * @typedef {{ shown: number, clicked: number, ctr: number | null, margin: number | null }} ClickRate
 * @typedef {{ arm: string, lift: number | null, winner: string | null, verdict: string }} Lift
 * @typedef {{ start: number, end: number, applied: number, discarded: number, queued: number,
 *   rates: Record<string, ClickRate> | null }} TimelinePeriod
 * @typedef {{ start: number, end: number, period: number, periods: TimelinePeriod[],
 *   updates_per_second: number }} Timeline
 * @typedef {{ source: string, checked_at: number | null, read_at: number | null,
 *   changed_at: number | null, items: number, error: string | null }} FeedStatus
 * @typedef {object} Status
 * @property {number} version
 * @property {number} accepted
 * @property {number} applied
 * @property {number} discarded
 * @property {number} queued
 * @property {number} staleness
 * @property {boolean} ready
 * @property {string | null} waiting
 * @property {Record<string, number>} discard_reasons
 * @property {Record<string, string>} alerts
 * @property {string[]} notices
 * @property {{ masked: boolean, batch_size: number, epsilon_spent: number | null,
 *   budget: { epsilon: number, delta: number } | null }} privacy
 * @property {Record<string, ClickRate> | null} rates
 * @property {{ shares: Record<string, number>, lifts: Lift[] } | null} trial
 * @property {FeedStatus[]} feeds
 * @property {Timeline} timeline
 * @property {{ items: { title: string, link: string | null, share: number }[],
 *   counted_at: number | null }} trending
 */

const POLL_MS = 2000;
const LATE_MS = 4000; // a frozen server takes the connection, and never answers
const GIVE_UP_MS = 20000;
const SPANS = ["minutes", "hour", "day", "week", "all"];
const SILENT = "The server does not answer";
const main = find("main");

/** @type {{ status: Status, time: number } | null} The last answer, and when it came. */
let latest = null;
let polling = new AbortController();

/** It is kept in the address, so that a reload and a bookmark keep it. */
function chosenSpan() {
  const span = new URLSearchParams(location.search).get("span") ?? "";
  return SPANS.includes(span) ? span : "all";
}

/** @param {string} text */
function say(text, mood = "") {
  fill("#state", text);
  find("#state").className = mood;
}

/** @param {Status} status */
function showAnswer(status) {
  if (!latest) main.append(/** @type {HTMLTemplateElement} */ (find("template")).content.cloneNode(true));
  latest = { status, time: Date.now() / 1000 };
  main.hidden = false;
  main.classList.remove("outdated");
  find("#outdated").hidden = true;
  for (const span of SPANS) find(`[value=${span}]`).setAttribute("aria-pressed", String(span === chosenSpan()));
  show(status);
  const rate = status.timeline.updates_per_second;
  fill("#rate", number(rate, rate < 1 ? 2 : 1));
  // A busy federation always lacks a few devices for its next batch. That is not waiting.
  if (!status.ready) say(`Waiting: ${status.waiting}`, "bad");
  else if (!status.accepted) say("Waiting for the first device");
  else if (!status.waiting || rate) say("Training", "good");
  else say(`Waiting: ${status.waiting}`);
}

/** @param {string} why There is no new answer. */
function showOutdated(why) {
  say(why, "bad");
  if (!latest) return;
  const age = duration(Date.now() / 1000 - latest.time);
  fill("#outdated", `Not live: no new figures since ${moment(latest.time)}, ${age} ago.`);
  find("#outdated").hidden = false;
  main.classList.add("outdated");
  fill("#rate", "–");
}

/**
 * @param {string} key
 * @param {AbortSignal} stopped
 */
async function poll(key, stopped) {
  const late = setInterval(() => stopped.aborted || showOutdated(SILENT), LATE_MS);
  const headers = { Authorization: `Bearer ${key.replace(/[^ -~]/g, "?")}` };
  const signal = AbortSignal.timeout(GIVE_UP_MS);
  const reply = await fetch(`v1/status?span=${chosenSpan()}`, { headers, cache: "no-store", signal }).catch(() => null);
  const body = await reply?.json().catch(() => null); // a proxy's own error page is not JSON
  clearInterval(late);
  if (stopped.aborted) return;
  if (reply?.status === 401) {
    open("");
    say("That key is wrong", "bad");
    return;
  }
  setTimeout(() => stopped.aborted || poll(key, stopped), POLL_MS);
  if (reply?.ok && body?.timeline) showAnswer(body);
  else showOutdated(body?.detail ? `The server says: ${body.detail}` : SILENT);
}

/** Answers that are still on their way are ignored. */
function pollAnew() {
  polling.abort();
  polling = new AbortController();
  const key = sessionStorage.getItem("key");
  if (key) poll(key, polling.signal);
}

/**
 * Nothing that an earlier key was shown stays in the page.
 * @param {string} key An empty one signs out.
 */
function open(key) {
  if (key) sessionStorage.setItem("key", key);
  else sessionStorage.removeItem("key");
  latest = null;
  main.replaceChildren();
  main.hidden = find("#outdated").hidden = true;
  find("form").hidden = Boolean(key);
  find("#sign-out").hidden = !key;
  say(key && "Connecting");
  pollAnew();
}

/** A link may carry the key after #key=, a part that browsers never send. */
function takeLinkedKey() {
  if (!location.hash.startsWith("#key=")) return null;
  const written = location.hash.slice("#key=".length);
  history.replaceState(null, "", location.pathname + location.search);
  try {
    return decodeURIComponent(written);
  } catch {
    return written; // a bare % is part of the key
  }
}

find("form").addEventListener("submit", (event) => {
  const input = /** @type {HTMLInputElement} */ (find("input"));
  event.preventDefault();
  open(input.value.trim());
  input.value = "";
});
find("#sign-out").addEventListener("click", () => open(""));
main.addEventListener("click", ({ target }) => {
  if (!(target instanceof HTMLButtonElement)) return;
  history.replaceState(null, "", `?span=${target.value}`);
  pollAnew();
});
addEventListener("hashchange", () => {
  const key = takeLinkedKey();
  if (key !== null) open(key);
});
addEventListener("resize", () => {
  if (latest) show(latest.status);
});
open(takeLinkedKey() ?? sessionStorage.getItem("key") ?? "");
