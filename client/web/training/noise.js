// Noise that keeps a batch's sum from being sorted back into its devices.
//
// A clicked item's row moves along the state of whoever clicked it, and a state shows the clicks
// before. One episode's states are nearly alike, so its rows would form a tight cluster in the sum.
// This is no formal guarantee: docs/privacy.md has what an audit can still read.
import { addRow } from "../model/state.js";

/**
 * Add zero-mean noise to the gradient of each clicked row, in proportion to it.
 * @param {Float64Array} rows [slots, width]
 * @param {number[]} slots of the episode's clicks; -1 for an item that has none
 * @param {{width: number, row_noise: number}} options
 * @param {import("./bytes.js").Draws} draws
 */
export function blurClickedRows(rows, slots, { width, row_noise: strength }, draws) {
  const clicked = [...new Set(slots)].filter((slot) => slot >= 0).sort((a, b) => a - b);
  // 1 for one click. More rows average noise away, until an episode drifts by itself.
  const variance = Math.max(1 / 3, ((clicked.length + 3) * (41 - clicked.length)) / 160);
  const noise = gaussians(draws, "row noise", clicked.length, width);
  clicked.forEach((slot, n) => {
    const row = rows.subarray(slot * width, (slot + 1) * width);
    addRow(row, strength * Math.hypot(...row) * Math.sqrt(variance / width), noise, n);
  });
}

/**
 * [rows, width] standard normal numbers, after Box and Muller.
 * @param {import("./bytes.js").Draws} draws
 * @param {string} purpose
 * @param {number} rows
 * @param {number} width
 */
export function gaussians(draws, purpose, rows, width) {
  const uniform = draws.uniform(purpose, 2 * width * rows);
  return new Float64Array(rows * width).map((_, place) => {
    const at = 2 * place - (place % width);
    return Math.sqrt(-2 * Math.log(1 - uniform[at])) * Math.cos(2 * Math.PI * uniform[at + width]);
  });
}
