"""Items listed by group (a user, a session) in flat arrays of about five bytes a row."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dares.shared.arrays import Ints
from dares.shared.data.reading import engine
from dares.shared.data.reading.engine import Table


@dataclass(frozen=True)
class Groups:
    """Group g has the entries from `starts[g]` up to `starts[g + 1]`."""

    starts: Ints
    items: NDArray[np.int32]
    levels: NDArray[np.float64]  # the distinct values, of which ratings have few
    level_of: NDArray[Any]

    @classmethod
    def collect(cls, rows: Table, count: int, *, distinct: bool) -> "Groups":
        """`rows` has the columns `g`, `item` and `value`, sorted by `g`. With `distinct` it is
        sorted by item within each group, and the last of equal neighbours is kept."""
        (levels,) = engine.arrays(f"SELECT DISTINCT value FROM {rows} ORDER BY value")
        items = np.empty(rows.size, np.int32)
        level_of = np.zeros(rows.size, np.min_scalar_type(len(levels)))
        sizes = np.zeros(count, np.int64)
        end, previous = 0, (-1, -1)
        for group, item, value in rows.batches("g, item, value"):
            if distinct:
                if previous == (group[0], item[0]):
                    end -= 1
                    sizes[group[0]] -= 1
                previous = group[-1], item[-1]
                last = np.append((np.diff(group) != 0) | (np.diff(item) != 0), True)
                group, item, value = group[last], item[last], value[last]
            items[end : end + len(item)] = item
            if len(levels) > 1:  # zeros that are never written take no memory
                level_of[end : end + len(item)] = np.searchsorted(levels, value)
            sizes += np.bincount(group, minlength=count)
            end += len(item)
        return cls(np.append(0, np.cumsum(sizes)), items[:end], levels, level_of[:end])

    @property
    def sizes(self) -> Ints:
        return np.diff(self.starts)

    def values(self, entries: Ints) -> NDArray[np.float64]:
        return np.asarray(self.levels[self.level_of[entries]])

    def group_of(self, entries: Ints) -> Ints:
        return np.searchsorted(self.starts, entries, side="right") - 1

    def draw_absent(self, groups: Ints, n_items: int, rng: np.random.Generator) -> Ints:
        """For each of these distinct-item groups, a uniform draw from the items that it lacks.

        The r-th absent item is r plus the number of present ones before it, which a binary search
        finds for all groups at once. Nothing is rejected, so the time does not depend on luck.
        """
        start, stop = self.starts[groups], self.starts[groups + 1]
        ranks = rng.integers(n_items - (stop - start))
        low, high = start, stop
        while (searching := low < high).any():
            middle = (low + high) // 2
            before = self.items.take(middle, mode="clip") - (middle - start) <= ranks
            low = np.where(searching & before, middle + 1, low)
            high = np.where(searching & ~before, middle, high)
        return np.asarray(ranks + low - start)
