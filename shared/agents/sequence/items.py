"""Some items as a model sees them, and the logit that each has in a state. This is all NumPy."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from dares.shared.agents.sequence.state import CONTENT_SCALE
from dares.shared.agents.sequence.window import OLDEST, age_bands, ages
from dares.shared.arrays import Floats, Ints, Times
from dares.shared.catalog.items import ItemTable

UNSEEN = 0.5  # clicks that an item without a publication time is given before it has any
FRESH_HOURS = 2.0  # at this age, an item is expected to get half of a new one's clicks
CROWD_SECONDS, FEW = 8 * 3600, 10
MAX_LOG_WEIGHT = 15.0


class Taste(NamedTuple):
    """Some states, as all that an item's logit needs of them."""

    vectors: Floats  # [states, width]
    likes: Floats  # [states, embedding width] the latest clicks' embeddings, weighted
    trend: Floats  # [states, half-lives + 1]
    times: Times  # [states]


class Logits(NamedTuple):
    """With what a backward pass needs of the way to them."""

    values: Floats  # [states, items]
    bands: Ints | None  # [states, items] of age, if the catalogue has times
    weights: Floats  # [states, half-lives]
    fresh: Floats  # [states, items] the part of `rates` that an item has for its age
    rates: Floats  # [states, items] the expected share of clicks
    log_rates: Floats


def item_vectors(weights: Mapping[str, Floats], items: ItemTable, positions: Ints) -> Floats:
    """[positions, width]: the item's row, if it has a slot, plus a projection of its content."""
    slots = items.slots[positions]
    vectors: Floats = weights["rows"].take(slots, axis=0)
    vectors[slots < 0] = 0
    if items.content.width:
        vectors += items.content.take(positions).times(
            np.float32(CONTENT_SCALE) * weights["content"]
        )
    return vectors


class Selection:
    """Made once for a model, and then asked about many states."""

    def __init__(self, weights: Mapping[str, Floats], items: ItemTable, positions: Ints) -> None:
        self.positions, self._items, self._age = positions, items, weights["age"]
        self.vectors: Floats = np.ascontiguousarray(item_vectors(weights, items, positions).T)
        self.embeddings = items.embeddings.take(positions, axis=0)
        self._published = items.published[positions]
        self.shares: Floats = np.ascontiguousarray(items.shares(positions).T)
        self.shares[-1, self._published == -np.inf] += UNSEEN / max(items.counts.totals[-1], 1)
        self._fresh = _exp(weights["fresh"]) * (FRESH_HOURS / _crowd(items))

    def logits(self, taste: Taste) -> Logits:
        """All but the words that an item shares with the latest clicks."""
        values = taste.vectors @ self.vectors
        if self.embeddings.size:
            values += taste.likes @ self.embeddings.T
        weights = _exp(taste.trend[:, :-1]) * self._items.counts.trust(taste.times)
        rates, hours, bands = weights @ self.shares, np.full((1, 1), OLDEST, np.float32), None
        if self._items.timed:
            bands = age_bands(hours := ages(taste.times, self._published))
            values += self._age.take(bands, mode="wrap")
        fresh = self._fresh.take(-1 if bands is None else bands, mode="wrap") / (
            hours + FRESH_HOURS
        )
        rates += fresh
        log_rates = np.log(rates)
        values += taste.trend[:, -1:] * log_rates
        return Logits(values, bands, weights, fresh, rates, log_rates)


def _crowd(items: ItemTable) -> float:
    """About how many items were new at the latest batch: they share what newness attracts."""
    if not items.timed or (latest := items.counts.time or items.published.max()) == -np.inf:
        return FEW
    age = latest - items.published
    return FEW + float(np.exp2(age[(age >= 0) & (age < 8 * CROWD_SECONDS)] / -CROWD_SECONDS).sum())


def _exp(logarithms: Floats) -> Floats:
    weights: Floats = np.exp(logarithms.clip(-2 * MAX_LOG_WEIGHT, MAX_LOG_WEIGHT))
    return weights
