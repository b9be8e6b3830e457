"""From scores to the list that is shown, with exploration whose probabilities are exact."""

from typing import NamedTuple

import numpy as np

from dares.shared.arrays import Array, Ints
from dares.shared.sorting import top


class Choice(NamedTuple):
    places: Ints
    probabilities: Array
    explored: Array


def choose(scores: Array, eligible: int, n: int, rate: float, rng: np.random.Generator) -> Choice:
    """The places of the best n of the `eligible` scores that are above minus infinity.

    Each place is given, with probability `rate`, to an item drawn evenly from the other eligible
    ones. If those are fewer than n, only as many of the last places take part.
    """
    n = min(n, eligible)
    best = top(scores, n)
    others = eligible - n
    open_places = np.arange(n) >= n - others
    explored = open_places & (rng.random(n) < rate)
    probabilities = np.where(open_places, 1 - rate, 1.0)
    if explored.any():
        rest = scores > -np.inf
        rest[best] = False
        best[explored] = rng.choice(np.flatnonzero(rest), explored.sum(), replace=False)
        probabilities[explored] = rate * open_places.sum() / others
    return Choice(best, probabilities, explored)
