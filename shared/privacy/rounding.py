"""From a gradient to the bounded numbers that a device sends, and from their sum back."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from dares.shared.arrays import Array, Floats
from dares.shared.protocol.terms import NOISE_HEADROOM, Terms

MAX_UNCLIPPED_NORM = 1e9  # far above any honest gradient, and its square still fits a float32
BLOCK = 2**15  # numbers that are worked on together, within the cache


class Payload(NamedTuple):
    """An update's numbers. Masks, and sums of payloads, have the same form."""

    gradient: Array  # [terms.size], of terms.dtype
    counters: Array  # [terms.n_counters], int32


def to_payloads(
    gradients: Floats, counters: Array, terms: Terms, rngs: Sequence[np.random.Generator]
) -> list[Payload]:
    """Clip each device's row of `gradients` and `counters`, and round it if it will be masked."""
    return [
        Payload(_bound_gradient(gradient, terms, rng), counts)
        for gradient, counts, rng in zip(
            gradients, _bound_counters(counters, terms), rngs, strict=True
        )
    ]


def add(payloads: Iterable[Payload], terms: Terms) -> Payload:
    """Sum payloads. Integers wrap around, which is what lets masks cancel."""
    total = Payload(np.zeros(terms.size, terms.dtype), np.zeros(terms.n_counters, np.int32))
    for gradient, counters in payloads:
        if not terms.masked:  # the server can see a plain update, so it need not trust its size
            gradient = _bound_gradient(gradient, terms, None)
        np.add(total.gradient, gradient, out=total.gradient)
        np.add(total.counters, counters, out=total.counters)
    return total


def subtract(total: Payload, masks: Payload) -> Payload:
    return Payload(total.gradient - masks.gradient, total.counters - masks.counters)


def mean_gradient(total: Payload, terms: Terms) -> Floats | None:
    """A batch's mean gradient, or None if honest devices cannot have produced this sum."""
    summed = total.gradient.astype(np.float32, copy=False)
    slack = math.sqrt(terms.size)  # rounding moves each number by less than one
    one = terms.limit + slack if terms.masked else 1.001 * (terms.clip or MAX_UNCLIPPED_NORM)
    most = terms.batch_size * one + terms.gradient_noise * (slack + NOISE_HEADROOM)
    most_counters = terms.batch_size * terms.counter_norm + terms.counter_noise * (
        math.sqrt(terms.n_counters) + NOISE_HEADROOM
    )
    if not (norm(summed) <= most and math.hypot(*total.counters.tolist()) <= most_counters):
        return None
    return summed / np.float32(terms.batch_size * (_scale(terms) if terms.masked else 1))


def norm(vector: Floats) -> float:
    """Summed in blocks: one float32 sum of millions of squares can be off by over a thousandth."""
    squares = 0.0
    for start in range(0, len(vector), BLOCK):
        block = vector[start : start + BLOCK]
        squares += float(np.vdot(block, block))  # unlike `@`, it does not warn of an overflow
    return math.sqrt(squares)


def _scale(terms: Terms) -> float:
    """Integer steps per unit of gradient. With noise, the bound must hold after rounding."""
    reach = 0.999 * terms.limit - math.sqrt(terms.size) if terms.noise else terms.limit
    return reach / (terms.clip or 1.0)


def _bound_gradient(gradient: Floats, terms: Terms, rng: np.random.Generator | None) -> Array:
    length = norm(gradient)
    if not math.isfinite(length):
        return np.zeros(terms.size, terms.dtype)
    shrink = terms.clip / length if terms.clip and length > terms.clip else 1.0
    if rng is None or not terms.masked:
        return gradient if shrink == 1 else gradient * np.float32(shrink)
    rounded, scale = np.empty(terms.size, terms.dtype), np.float32(shrink * _scale(terms) * 2**16)
    for start in range(0, terms.size, BLOCK):
        scaled = gradient[start : start + BLOCK] * scale
        # Adding a uniform number and rounding down is unbiased. Sixteen random bits are plenty.
        scaled += rng.bit_generator.random_raw(-(-len(scaled) // 4)).view(np.uint16)[: len(scaled)]
        scaled *= np.float32(2**-16)
        rounded[start : start + BLOCK] = np.floor(scaled, out=scaled)
    if max(rounded.max(), -rounded.min()) > terms.limit:
        rounded.clip(-terms.limit, terms.limit, out=rounded)
    return rounded


def _bound_counters(counters: Array, terms: Terms) -> Array:
    """[devices, terms.n_counters]: each device's counters, flat and no longer than agreed."""
    flat = counters.reshape(len(counters), terms.n_counters).astype(np.float64)
    lengths = np.sqrt((flat * flat).sum(1, keepdims=True))
    bounded: Array = flat * (terms.counter_norm / np.maximum(lengths, terms.counter_norm))
    return bounded.astype(np.int32)
