// Exact arithmetic in PINE's field, and on polynomials at its roots of unity.

export const MODULUS = 4293918721;
const GENERATOR = 3925978153;
const GENERATOR_ORDER = 2 ** 20;

/**
 * Of any whole number that a double holds. `%` would take several times as long.
 * @param {number} number
 */
export const reduced = (number) => number - Math.floor(number / MODULUS) * MODULUS;

/**
 * A product of 64 bits would be rounded, so one factor is taken in halves.
 * @param {number} left
 * @param {number} right
 */
export const times = (left, right) =>
  reduced(reduced(left * (right >>> 16)) * 65536 + left * (right & 65535));

/**
 * @param {number} base
 * @param {number} exponent
 * @returns {number}
 */
function power(base, exponent) {
  if (!exponent) return 1;
  return times(power(times(base, base), Math.floor(exponent / 2)), exponent % 2 ? base : 1);
}

/**
 * `first`, and then each number times `base`.
 * @param {number} base
 * @param {number} count
 */
export function powers(base, count, first = 1) {
  const result = new Float64Array(count).fill(first);
  for (let at = 1; at < count; at++) result[at] = times(result[at - 1], base);
  return result;
}

/** Polynomials of `size` coefficients, a power of two, and their values at as many roots. */
export class Roots {
  /** @param {number} size */
  constructor(size) {
    this.root = power(GENERATOR, GENERATOR_ORDER / size);
    this.inverseSize = power(size, MODULUS - 2);
    this.forwards = powers(this.root, size / 2);
    this.backwards = powers(power(this.root, size - 1), size / 2);
    this.reversed = new Int32Array(size);
    for (let at = 1; at < size; at++) {
      this.reversed[at] = (this.reversed[at >> 1] >> 1) + (at & 1) * (size / 2);
    }
  }

  /**
   * The fast Fourier transform: with `forwards`, from coefficients to values, and with
   * `backwards`, from values to the coefficients times their number.
   * @param {Float64Array} numbers
   * @param {Float64Array} roots
   * @param {Float64Array} result
   */
  transform(numbers, roots, result) {
    const size = numbers.length;
    for (let at = 0; at < size; at++) result[at] = numbers[this.reversed[at]];
    for (let half = 1, stride = size >> 1; half < size; half *= 2, stride >>= 1) {
      for (let k = 0; k < half; k++) {
        const root = roots[k * stride];
        for (let at = k; at < size; at += 2 * half) {
          // Each round adds at most one modulus to a sum, and `times` has room for sixteen.
          const turned = times(result[at + half], root);
          result[at + half] = result[at] - turned;
          result[at] += turned;
        }
      }
    }
    for (let at = 0; at < size; at++) result[at] = reduced(result[at]);
  }
}
