"""Orders that NumPy's own sorts find more slowly: the best few scores, and rows by a number."""

import numpy as np

from dares.shared.arrays import Array, Ints

GROUPS_PER_PLACE = 64


def top(scores: Array, n: int, ties: Array | None = None) -> Ints:
    """The places of the n highest scores, best first; ties go to lower `ties`, then to earlier."""
    if n < 1:
        return np.empty(0, np.int64)
    places = (scores >= _floor(scores, n)).nonzero()[0]
    keys = (-scores[places],) if ties is None else (ties[places], -scores[places])
    return places[np.lexsort(keys)[:n]]


def _floor(scores: Array, n: int) -> float:
    """A score that the best n all reach, and few others."""
    if n >= len(scores):
        return -np.inf
    groups = GROUPS_PER_PLACE * n
    if len(scores) >= 8 * groups:
        # The n-th best of some groups' bests is at most the n-th best of all, and cheaper to find.
        scores = scores[: len(scores) - len(scores) % groups].reshape(-1, groups).max(axis=0)
    floor: float = np.partition(scores, -n)[-n]
    return floor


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
