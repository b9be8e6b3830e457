"""The best few of many scores, without sorting them all."""

import numpy as np

from dares.shared.arrays import Array, Ints

GROUPS_PER_PLACE = 64


def top(scores: Array, n: int, ties: Array | None = None) -> Ints:
    """The places of the n highest scores, best first; ties go to lower `ties`, then to earlier."""
    if n < 1:
        return np.empty(0, np.int64)
    places = (scores >= _floor(scores, n)).nonzero()[0]
    keys = (-scores[places],) if ties is None else (ties[places], -scores[places])
    best: Ints = places[np.lexsort(keys)[:n]]
    return best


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
