"""From a gradient and counters to the bounded numbers that a device sends."""

import math

import numpy as np

from dares.shared.arrays import Array, Floats
from dares.shared.protocol.terms import Terms

BLOCK = 2**15  # numbers that are worked on together, within the cache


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


def rounded(gradient: Floats, factor: float, terms: Terms, rng: np.random.Generator) -> Array:
    """`gradient * factor` as whole numbers within `terms.limit`."""
    result, scale = np.empty(terms.size, terms.dtype), np.float32(factor * 2**16)
    for start in range(0, terms.size, BLOCK):
        scaled = gradient[start : start + BLOCK] * scale
        # Adding a uniform number and rounding down is unbiased. Sixteen random bits are plenty.
        scaled += rng.bit_generator.random_raw(-(-len(scaled) // 4)).view(np.uint16)[: len(scaled)]
        scaled *= np.float32(2**-16)
        result[start : start + BLOCK] = np.floor(scaled, out=scaled)
    if max(result.max(), -result.min()) > terms.limit:
        result.clip(-terms.limit, terms.limit, out=result)
    return result


def bounded_counters(counters: Array, terms: Terms) -> Array:
    """One device's counters, no longer than agreed."""
    length = max(math.hypot(*counters.tolist()), terms.counter_norm)
    return (counters * (terms.counter_norm / length)).astype(np.int32)
