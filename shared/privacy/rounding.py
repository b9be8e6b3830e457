"""From a gradient and counters to the bounded numbers that a device sends."""

import math

import numpy as np

from dares.shared.arrays import Array, Floats
from dares.shared.protocol.terms import Terms

BLOCK = 2**16  # numbers that are worked on together, within the cache


def norm(vector: Floats) -> float:
    """Summed in blocks: one float32 sum of millions of squares can be off by over a thousandth."""
    squares = 0.0
    for start in range(0, len(vector), BLOCK):
        block = vector[start : start + BLOCK]
        squares += float(np.vdot(block, block))  # unlike `@`, it does not warn of an overflow
    return math.sqrt(squares)


def clip_factor(gradient: Floats, clip: float | None) -> float:
    """What brings a gradient within `clip`; 0 for one that is not finite."""
    length = norm(gradient)
    return 0.0 if not math.isfinite(length) else clip / length if clip and length > clip else 1.0


def rounded(numbers: Floats, rng: np.random.Generator) -> Array:
    """As whole numbers. It overwrites `numbers`, which are contiguous."""
    result = np.empty(numbers.shape, np.int16)
    flat, whole = numbers.reshape(-1), result.reshape(-1)
    for start in range(0, len(flat), BLOCK):
        block = flat[start : start + BLOCK]
        # Adding a uniform number and rounding down is unbiased. Sixteen random bits are plenty.
        bits = rng.bit_generator.random_raw(-(-len(block) // 4)).view(np.uint16)[: len(block)]
        block += np.multiply(bits, np.float32(2**-16))
        whole[start : start + BLOCK] = np.floor(block, out=block)
    return result


def bounded_counters(counters: Array, terms: Terms) -> Array:
    """Each device's row of counters, no longer than agreed, as it is sent."""
    lengths = np.sqrt(np.square(counters, dtype=np.float64).sum(1, keepdims=True))
    bounded: Array = counters * (terms.counter_norm / np.maximum(lengths, terms.counter_norm))
    return bounded.astype(np.int32) * np.int32(terms.counter_unit)
