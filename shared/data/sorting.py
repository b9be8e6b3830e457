"""Sorting rows by a whole number, such as their user."""

import numpy as np

from dares.shared.arrays import Array, Ints


def stable_order(keys: Array) -> Ints:
    """`np.argsort(keys, kind="stable")` for keys of 0 or more, several times as fast.

    NumPy's plain sort uses vector instructions, so each key is sorted with its place attached.
    """
    bits = len(keys).bit_length()
    if int(keys.max(initial=0)).bit_length() + bits > 63:
        return np.argsort(keys, kind="stable")
    packed: Ints = np.left_shift(keys, bits, dtype=np.int64)
    packed |= np.arange(len(keys))
    packed.sort()
    packed &= (1 << bits) - 1
    return packed
