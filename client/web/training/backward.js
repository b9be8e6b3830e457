// The backward pass of model/scores.js and model/state.js. `dX` is the loss's gradient in `x`, and
// `d` has that of each weight.
import { embeddingOf, shareWeights, unseenShare } from "../model/scores.js";
import { addRow, BANDS, CONTENT_SCALE, dot, POOLS, SLOW } from "../model/state.js";
import { placed } from "../model/view.js";
import { overlapsOf } from "../model/words.js";

/** @typedef {import("../model/state.js").State} State */
/** @typedef {import("../model/state.js").Numbers} Numbers */

/** One episode's gradient, summed state by state. */
export class Backward {
  /**
   * @param {import("../model/view.js").View} view
   * @param {import("../model/file.js").Weights} weights
   * @param {import("../model/state.js").Window} window
   * @param {Int32Array} items the item in each column of the logits
   */
  constructor(view, weights, window, items) {
    this.view = view;
    this.weights = weights;
    this.window = window;
    this.items = items;
    this.d = Object.fromEntries(
      Object.entries(weights).map(([name, { length }]) => [name, new Float64Array(length)]),
    );
    this.dInputs = window.inputs.map(({ length }) => new Float64Array(length));
    const { catalog } = view;
    this.echoed = window.items.slice(window.echoed).map((item) => {
      const all = overlapsOf(catalog, [item]);
      return {
        overlaps: new Float64Array(items).map((other) => all[other]),
        embedding: embeddingOf(catalog, item),
      };
    });
  }

  /**
   * @param {State} state
   * @param {import("../model/scores.js").Trace} trace
   * @param {Float64Array} dZ
   * @param {Float64Array} dHead
   * @param {Numbers} [mask] dropout's factors for the units
   */
  addState(state, trace, dZ, dHead, mask) {
    const dVector = this.#products(state, dZ);
    const dX = this.#layers(state, dVector, this.#rates(state, trace, dZ), dHead, mask);
    // Without a click, the pools and the echoes are zeros whatever the weights.
    if (!state.echoes.length) return;
    for (let head = 0; head < POOLS; head++) this.#pool(state, head, dVector, dX);
    this.#echoes(state, dZ);
  }

  /**
   * After all states. The vectors of clicks from before the episode are constants: otherwise each
   * click would mark its item's row in several later updates as well.
   * @param {(place: number) => Numbers} [mask] dropout's factors for each click of the window
   */
  addClicks(mask) {
    const { d, view, window } = this;
    const { offsets, columns, values } = view.catalog.content;
    this.dInputs.forEach((dInput, place) => {
      d.signature[0] += dot(dInput, window.signs[place]);
      if (place < window.earlier) return;
      const [item, kept] = [window.items[place], mask?.(place)];
      const dV = dInput.map((slope, k) => slope * (kept ? kept[k] : 1));
      const slot = placed(view).slots[item];
      if (slot >= 0) addToRow(d.rows, slot, 1, dV);
      for (let cell = offsets[item]; cell < offsets[item + 1]; cell++) {
        addToRow(d.content, columns[cell], CONTENT_SCALE * values[cell], dV);
      }
    });
  }

  /**
   * Of `state · v`. Gives the gradient in the state's vector.
   * @param {State} state
   * @param {Float64Array} dZ
   */
  #products({ vector }, dZ) {
    const { d, items, view, weights } = this;
    const { offsets, columns, values } = view.catalog.content;
    const { slots } = placed(view);
    const dVector = new Float64Array(vector.length);
    const dTaste = new Float64Array(weights.content.length / vector.length);
    for (let column = 0; column < items.length; column++) {
      const item = items[column];
      if (slots[item] >= 0) {
        addRow(dVector, dZ[column], weights.rows, slots[item]);
        addToRow(d.rows, slots[item], dZ[column], vector);
      }
      for (let cell = offsets[item]; cell < offsets[item + 1]; cell++) {
        dTaste[columns[cell]] += dZ[column] * values[cell];
      }
    }
    dTaste.forEach((slope, row) => {
      addRow(dVector, CONTENT_SCALE * slope, weights.content, row);
      addToRow(d.content, row, CONTENT_SCALE * slope, vector);
    });
    return dVector;
  }

  /**
   * Of `age[b] + tau[6] ln rate`. Gives the gradient in `tau`.
   * @param {State} state
   * @param {import("../model/scores.js").Trace} trace
   * @param {Float64Array} dZ
   */
  #rates(state, { bands, fresh, rates }, dZ) {
    const { d, items, view } = this;
    const { counted, counts } = placed(view);
    const unseen = unseenShare(view);
    const dWeights = new Float64Array(6);
    let dPower = 0;
    for (let column = 0; column < items.length; column++) {
      const item = items[column];
      const dRate = (dZ[column] * state.tau[6]) / rates[column];
      dPower += dZ[column] * Math.log(rates[column]);
      d.age[bands[column]] += dZ[column];
      d.fresh[bands[column]] += dRate * fresh[column];
      if (counted[item] >= 0) addRow(dWeights, dRate, counts.shares, counted[item]);
      if (view.catalog.published[item] === -Infinity) dWeights[5] += dRate * unseen;
    }
    const weights = shareWeights(view, state);
    return Float64Array.of(...dWeights.map((slope, k) => slope * weights[k]), dPower);
  }

  /**
   * Of the dense layers. Gives the gradient in `x`. `head` passes none to the units.
   * @param {State} state
   * @param {Float64Array} dVector
   * @param {Float64Array} dTau
   * @param {Float64Array} dHead
   * @param {Numbers} [mask]
   */
  #layers({ mix, x, units }, dVector, dTau, dHead, mask) {
    const { d, weights } = this;
    addToRow(d.heads, units.length, 1, dHead);
    addToRow(d.trend, units.length, 1, dTau);
    const dHidden = units.map((unit, k) => {
      addToRow(d.heads, k, unit / units.length, dHead);
      addToRow(d.trend, k, mix * unit, dTau);
      addToRow(d.output, k, mix * unit, dVector);
      const slope = mix * (dot(dVector, weights.output, k) + dot(dTau, weights.trend, k));
      return unit > 0 ? slope * (mask ? mask[k] : 1) : 0;
    });
    return x.map((input, k) => {
      addToRow(d.linear, k, input, dVector);
      addToRow(d.hidden, k, input, dHidden);
      return dot(dVector, weights.linear, k) + dot(dHidden, weights.hidden, k);
    });
  }

  /**
   * Of `pool[head] = gate × m / norm`.
   * @param {State} state
   * @param {number} head
   * @param {Float64Array} dVector
   * @param {Float64Array} dX
   */
  #pool(state, head, dVector, dX) {
    const [mean, norm, gate] = [state.means[head], state.norms[head], state.gates[head]];
    const dPool = dVector.map((slope, k) => {
      const at = head * mean.length + k;
      this.d.gains[at] += (SLOW * slope * gate * mean[k]) / norm;
      return SLOW * this.weights.gains[at] * slope + state.mix * dX[at];
    });
    const dGate = dot(dPool, mean) / norm;
    const dMean = dPool.map(
      (slope, k) => (gate / norm) * (slope - (mean[k] * dGate) / (mean.length * norm)),
    );
    const dShares = state.attention[head].map((share, at) => {
      addRow(this.dInputs[state.start + at], share, dMean);
      return dot(dMean, this.window.inputs[state.start + at]);
    });
    this.#attention(state, head, dShares, dGate);
  }

  /**
   * Of `Σ echo × alike(click, i)`.
   * @param {State} state
   * @param {Float64Array} dZ
   */
  #echoes(state, dZ) {
    const shares = state.attention[POOLS];
    const dLikes = this.#embeddings(dZ);
    const dEchoes = shares.map((_, at) => {
      const place = state.start + at;
      if (place < this.window.echoed) return 0;
      const { overlaps, embedding } = this.echoed[place - this.window.echoed];
      const liked = dot(embedding, dLikes);
      this.d.similar[0] += state.echoes[place] * liked;
      return dot(dZ, overlaps) + this.weights.similar[0] * liked;
    });
    const dShares = dEchoes.map((slope) => 3 * state.gates[POOLS] * slope);
    this.#attention(state, POOLS, dShares, 3 * dot(dEchoes, shares));
  }

  /**
   * `Σ dZ × embedding`, by way of the sum for each value of each of the 32 bytes.
   * @param {Float64Array} dZ
   */
  #embeddings(dZ) {
    const { items } = this;
    const { signs, typical } = this.view.catalog;
    const sums = new Float64Array(32 * typical.length);
    for (let column = 0; column < items.length; column++) {
      const item = items[column];
      for (let cell = signs.offsets[item]; cell < signs.offsets[item + 1]; cell++) {
        sums[256 * (cell & 31) + signs.columns[cell]] += dZ[column];
      }
    }
    // From a byte's highest bit down: each is read off the sums, and then summed out of them.
    return typical.map((_, k) => {
      const [start, bit] = [256 * (k >> 3), 128 >> (k & 7)];
      let sum = 0;
      for (let at = start; at < start + bit; at++) {
        sum += sums[at + bit] - sums[at];
        sums[at] += sums[at + bit];
      }
      return sum / 16;
    });
  }

  /**
   * Of one head's softmax over the clicks, and of its gate.
   * @param {State} state
   * @param {number} head
   * @param {Float64Array} dShares
   * @param {number} dGate
   */
  #attention({ attention, agoBands, elapsedBands, gateRows }, head, dShares, dGate) {
    const { d } = this;
    const mean = dot(attention[head], dShares);
    attention[head].forEach((share, at) => {
      const slope = share * (dShares[at] - mean);
      d.recency[head * BANDS + agoBands[at]] += slope;
      d.elapsed[head * BANDS + elapsedBands[at]] += slope;
    });
    for (const row of gateRows) d.gates[(POOLS + 1) * row + head] += SLOW * dGate;
  }
}

/**
 * Add `scale` times a vector to one row of a matrix that is as wide.
 * @type {(matrix: Float64Array, row: number, scale: number, vector: Float64Array) => void}
 */
function addToRow(matrix, row, scale, vector) {
  const start = row * vector.length;
  for (let k = 0; k < vector.length; k++) matrix[start + k] += scale * vector[k];
}
