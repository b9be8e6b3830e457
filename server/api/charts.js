/** Charts of a timeline, drawn at the width that they have, so that their labels stay legible. */

import { CLOCK, DATE, element, fill, find, moment } from "./elements.js";

/**
 * @typedef {import("./dashboard.js").Timeline} Timeline
 * @typedef {{ value: number, margin?: number, label: string }} Point
 * @typedef {(Point | null)[]} Series One for each period; null leaves a gap.
 * @typedef {object} Chart
 * @property {string} caption
 * @property {Series[]} series
 * @property {number} height
 * @property {boolean} [bars]
 * @property {boolean} [shares] The values are from 0 to 1, and not counts.
 */

const COLORS = 6;
const LEFT = 42, TOP = 8, BOTTOM = 22;
const TICK_PIXELS = 70;
const DAY = 86400;
const TICK_SECONDS = [15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200];

/** @param {number} place Of a series in its chart. */
export function colorClass(place) {
  return `series-${place % COLORS}`;
}

/**
 * @param {string} selector Of a figure.
 * @param {Timeline} timeline
 * @param {Chart} chart
 */
export function draw(selector, timeline, chart) {
  const width = Math.max(find(selector).clientWidth, 2 * LEFT), floor = chart.height - BOTTOM;
  // A wide margin is cut off, or one period with few clicks would flatten all the others.
  const reaches = chart.series.flat().map((p) => (p ? p.value + Math.min(p.margin ?? 0, p.value / 2) : 0));
  const levels = valueTicks(Math.max(...reaches, 0), chart.shares ?? false);
  const top = levels[levels.length - 1];
  const start = Math.min(timeline.start, timeline.end - 4 * timeline.period), end = timeline.end;
  const x = (/** @type {number} */ time) => Math.round(LEFT + ((time - start) / (end - start)) * (width - LEFT));
  const y = (/** @type {number} */ value) => floor - Math.min(Math.max(value / top, 0), 1) * (floor - TOP);

  const svg = shape("svg", { width, height: chart.height, role: "img", "aria-label": chart.caption });
  for (const level of levels) {
    const short = (chart.shares ? 100 * level : level).toLocaleString("en", { notation: "compact" });
    svg.append(
      shape("line", { class: "rule", x1: LEFT, x2: width, y1: y(level), y2: y(level) }),
      shape("text", { class: "value", x: LEFT - 6, y: y(level) + 4, "text-anchor": "end" }, short + (chart.shares ? "%" : "")),
    );
  }
  for (const [time, label] of timeTicks(start, end, (width - LEFT) / TICK_PIXELS)) {
    svg.append(
      shape("line", { class: "rule", x1: x(time), x2: x(time), y1: floor, y2: floor + 4 }),
      shape("text", { class: "time", x: Math.min(x(time), width - 16), y: floor + 16, "text-anchor": "middle" }, label),
    );
  }
  chart.series.forEach((series, place) => {
    const group = shape("g", { class: colorClass(place) });
    let path = "";
    series.forEach((point, at) => {
      if (!point) return;
      const period = timeline.periods[at], left = x(period.start), right = x(period.end);
      const tip = shape("title", {}, `${moment(period.start)} to ${moment(period.end)}: ${point.label}`);
      const middle = (left + right) / 2, height = y(point.value);
      if (chart.bars) {
        group.append(shape("rect", { x: left, y: height, width: Math.max(1, right - left - 1), height: floor - height }, tip));
        return;
      }
      if (point.margin) {
        const y1 = y(point.value - point.margin), y2 = y(point.value + point.margin);
        group.append(shape("line", { class: "margin", x1: middle, x2: middle, y1, y2 }));
      }
      group.append(shape("circle", { cx: middle, cy: height, r: point.margin ? 3 : 1.5 }, tip));
      path += `${series[at - 1] ? "L" : "M"}${middle},${height}`;
    });
    group.prepend(shape("path", { class: "line", d: path }));
    svg.append(group);
  });
  fill(selector, svg, element("figcaption", chart.caption));
}

/**
 * Round numbers from zero up to `most` or beyond.
 * @param {number} most
 * @param {boolean} shares
 */
function valueTicks(most, shares) {
  const reach = shares ? Math.min(most || 0.1, 1) : Math.max(most, 2);
  const power = 10 ** Math.floor(Math.log10(reach / 4));
  const step = [1, 2, 5, 10].map((times) => times * power).find((own) => own >= reach / 4) ?? reach;
  const whole = shares ? step : Math.max(step, 1);
  return Array.from({ length: Math.ceil(reach / whole - 1e-9) + 1 }, (_, at) => at * whole);
}

/**
 * Round local times, and their labels.
 * @param {number} start
 * @param {number} end
 * @param {number} most How many fit.
 * @returns {[number, string][]}
 */
function timeTicks(start, end, most) {
  const least = (end - start) / most;
  const step = TICK_SECONDS.find((own) => own >= least) ?? DAY * Math.ceil(least / DAY);
  const offset = (/** @type {number} */ time) => 60 * new Date(1000 * time).getTimezoneOffset();
  /** @type {[number, string][]} */
  const ticks = [];
  for (let local = Math.ceil((start - offset(start)) / step) * step; local + offset(end) <= end; local += step) {
    const time = local + offset(local + offset(end));
    /** @type {Intl.DateTimeFormatOptions} */
    const clock = step < 60 ? { ...CLOCK, second: "2-digit" } : CLOCK;
    /** @type {Intl.DateTimeFormatOptions} */
    const date = step > 60 * DAY ? { month: "short", year: "numeric" } : DATE;
    ticks.push([time, moment(time, local % DAY ? clock : date)]);
  }
  return ticks;
}

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {(Node | string)[]} children
 */
function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, String(value));
  made.append(...children);
  return made;
}
