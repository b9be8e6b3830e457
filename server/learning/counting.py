"""From the sum of a batch's sketches to each item's clicks, kept at several half-lives."""

import math
from collections.abc import Mapping

import numpy as np

from dares.shared.arrays import Array, Floats, Ints, Keys, Times
from dares.shared.catalog.counts import DOUBT, HALF_LIVES, ClickCounts, remaining
from dares.shared.catalog.items import find
from dares.shared.privacy.sketch import TABLES, cells_of

USE = np.array([0.0, 0.3, 1.0, 1.0, 0.1, 0.01])  # what a share at each half-life is worth
KEPT = 4  # times as many items as are published, so that one can rise from nothing
ROUNDS, MOST_WORK = 100, 2_000_000  # rounds times items; a hostile update can fill many cells
OVERSHOOT = 1.5  # fewer rounds than with 1; from 2 on, they would oscillate
FAINT = 0.05  # of a click


class ClickCounter:
    """Everything that a checkpoint must store is in `state`."""

    def __init__(self, cells: int, published: int) -> None:
        self._cells, self._published = cells, published
        self.keys: Keys = np.empty(0, np.uint64)  # most used first
        self._clicks: Times = np.empty((0, len(HALF_LIVES)))
        self._totals, self._time = np.zeros(len(HALF_LIVES)), 0.0
        self.follow(self.keys)

    def follow(self, catalog: Keys) -> None:
        """Only these items' clicks are looked for. Others keep the counts that they have."""
        self._catalog = catalog if self._cells else catalog[:0]
        self._places = cells_of(self._catalog, self._cells or TABLES).T.copy()

    def add(self, summed: Floats, noise: float, now: float) -> None:
        """Take in a batch, whose cells have noise of this deviation. `now` is 0 without a clock."""
        found, clicks = decode(summed, self._places, max(FAINT, noise))
        elapsed = self.elapsed(now)
        # On a small site a batch takes hours to gather, so its clicks are spread over that time.
        fading = np.maximum(elapsed * math.log(2) / HALF_LIVES, 1e-9)
        left, added = remaining(elapsed), clicks[:, None] * (-np.expm1(-fading) / fading)
        places = find(self.keys, self._catalog[found])
        self._clicks *= left
        self._clicks[places[places >= 0]] += added[places >= 0]
        self._totals, self._time = self._totals * left + added.sum(0), now or self._time
        self.keys = np.concatenate([self.keys, self._catalog[found[places < 0]]])
        self._clicks = np.concatenate([self._clicks, added[places < 0]])
        order = np.argsort(-self.use, kind="stable")[: KEPT * self._published]
        self.keys, self._clicks = self.keys[order], self._clicks.take(order, axis=0)

    def elapsed(self, now: float) -> float:
        """Seconds since the latest batch."""
        return max(0.0, now - self._time) if now and self._time else 0.0

    @property
    def use(self) -> Times:
        """Of each of `keys`: mostly its share of the last hours' clicks."""
        use: Times = self._clicks @ (USE / (self._totals + DOUBT))
        return use

    def published(self) -> ClickCounts:
        top = slice(self._published)
        return ClickCounts.of(self.keys[top], self._clicks[top], self._totals, self._time)

    def start_from(self, counts: ClickCounts) -> None:
        self.keys, self._clicks = counts.keys, counts.shares[:-1] * counts.totals
        self._totals, self._time = counts.totals, counts.time

    @property
    def state(self) -> dict[str, Array]:
        time = np.array([self._time])
        return {"keys": self.keys, "clicks": self._clicks, "totals": self._totals, "time": time}

    @state.setter
    def state(self, state: Mapping[str, Array]) -> None:
        self.keys, self._clicks = np.array(state["keys"]), np.array(state["clicks"])
        self._totals, self._time = np.array(state["totals"]), float(state["time"][0])


def decode(summed: Floats, places: Ints, least: float) -> tuple[Ints, Array]:
    """The items that were clicked, and how often. `places` [tables, items] are their cells.

    An item with under half a click in a cell had none. Among the rest, each round shares every cell
    out in proportion to the last estimates, which starves an item whose cells others explain.
    """
    filled = summed > max(least, 0.5)
    found = np.flatnonzero(filled[places[0]])
    found = found[filled[places[1:, found]].all(0)]
    own = places[:, found]
    observed = summed[own].astype(np.float64)
    clicks = observed.min(0, initial=np.inf)
    for _ in range(min(ROUNDS, 1 + MOST_WORK // max(1, len(found)))):
        expected = np.bincount(own.ravel(), np.tile(clicks, TABLES))[own]
        change = (observed / expected).prod(0) ** (OVERSHOOT / TABLES)
        clicks = np.maximum(clicks * change, 1e-9)
        if (np.abs(change - 1) * clicks < FAINT / 10).all():
            break
    return found[clicks > least], clicks[clicks > least]
