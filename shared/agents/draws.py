"""Random numbers for many episodes at once, each from its own seed alone.

Making one NumPy generator takes longer than the rest of a small episode. This is SplitMix64,
whose n-th number needs none of those before it. It keeps no secrets.
"""

import numpy as np

from dares.shared.arrays import Array, Floats, Keys

STRIDE = np.uint64(0x9E3779B97F4A7C15)
FIRST, SECOND = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)
STREAM_LENGTH = 2**40


def random_bits(seeds: Keys, steps: int, each: int, stream: int) -> Keys:
    """[seeds, steps, each]. Asking for more steps leaves the earlier ones the same."""
    first = stream * STREAM_LENGTH + 1
    bits = seeds[:, None] + np.arange(first, first + steps * each, dtype=np.uint64) * STRIDE
    bits ^= bits >> 30
    bits *= FIRST
    bits ^= bits >> 27
    bits *= SECOND
    bits ^= bits >> 31
    return bits.reshape(len(seeds), steps, each)


def as_uniform(bits: Keys) -> Array:
    """In [0, 1)."""
    return (bits >> 11) * 2.0**-53


def dropout_mask(bits: Keys, width: int, rate: float) -> Floats:
    """[..., width], from 16 of `bits` [..., a quarter of width or more] for each number."""
    survives = bits.view(np.uint16)[..., :width] >= int(rate * 2**16)
    return np.multiply(survives, np.float32(1 / (1 - rate)))
