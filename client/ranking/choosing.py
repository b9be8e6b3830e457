"""From scores to the list that is shown, with exploration whose probabilities are exact."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dares.shared.arrays import Array, Flags, Ints
from dares.shared.catalog.items import ItemTable
from dares.shared.sorting import top

NEW_SECONDS = 6 * 3600  # at this age an item has a quarter of a new one's promise
MAX_AGE = 1e9  # that of an item without a publication time


class Choice(NamedTuple):
    places: Ints
    probabilities: Array
    explored: Array


def explore(
    best: Ints,
    eligible: Flags,
    rate: float,
    rng: np.random.Generator,
    promise: Callable[[Ints], Array] | None = None,
) -> Choice:
    """Give each place of `best`, with probability `rate`, to another of the `eligible` items.

    They are drawn in proportion to their `promise`, or evenly. If they are fewer than the places,
    only as many of the last places take part.
    """
    n, places = len(best), best.copy()
    open_places = np.arange(n) >= n - (np.count_nonzero(eligible) - n)
    explored = open_places & (rng.random(n) < rate)
    probabilities = np.where(open_places, 1 - rate, 1.0)
    if count := int(explored.sum()):
        rest = eligible.copy()
        rest[best] = False
        others, most = np.flatnonzero(rest), int(open_places.sum())
        shares = _capped(promise(others) if promise else np.ones(len(others)), 1 / most)
        # Evenly spaced points take each item with `count` times its share, and none twice.
        points = (rng.random() + rng.permutation(count)) / count
        drawn = shares.cumsum()[:-1].searchsorted(points, side="right")
        places[explored], probabilities[explored] = others[drawn], rate * most * shares[drawn]
    return Choice(places, probabilities, explored)


def choose(scores: Array, eligible: int, n: int, rate: float, rng: np.random.Generator) -> Choice:
    """The best n of the `eligible` scores that are above minus infinity, with exploration."""
    return explore(top(scores, min(n, eligible)), scores > -np.inf, rate, rng)


def promise_of(items: ItemTable, positions: Ints, now: float) -> Array:
    """What showing these items may teach: most if they are new, and have had few clicks."""
    age = (now - items.published[positions]).clip(0, MAX_AGE)
    clicks = items.shares(positions)[:, -1] * items.counts.totals[-1]
    promise: Array = (1 + age / NEW_SECONDS) ** -2.0 / np.sqrt(1 + clicks)
    return promise


def _capped(weights: Array, most: float) -> Array:
    """Shares in proportion to `weights`, but that none is above `most`."""
    shares: Array = weights / weights.sum()
    full = np.zeros(len(weights), bool)
    while (over := shares > most * (1 + 1e-12)).any():
        full |= over
        rest = weights * ~full
        shares = np.where(full, most, rest * (1 - most * full.sum()) / (rest.sum() or 1))
    return shares
