"""Training batches: independent points, or windows of a group's history.

A row is positive unless it is a non-click or its rating is below `threshold`. A negative is an
item for which the user (or group) has no positive row. Samplers see only the data that they are
given, so held-out items can be drawn as negatives: leaving them out would leak the test set.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dares.shared import checks
from dares.shared.arrays import Ints
from dares.shared.checks import at_least
from dares.shared.data.dataset import Dataset
from dares.shared.data.reading.engine import Table
from dares.shared.data.reading.headers import column_name
from dares.shared.data.rows import queries
from dares.shared.data.rows.groups import Groups
from dares.shared.errors import DataError, SettingsError

PADDING = -1


@dataclass(frozen=True)
class Points:
    """(n,) each. `user` and `item` are row positions; `value` is 0 for a pair never seen."""

    user: Ints
    item: Ints
    value: NDArray[np.float64]
    positive: NDArray[np.bool_]


@dataclass(frozen=True)
class Lists:
    """Item positions, with `PADDING` before a short history and in place of absent negatives."""

    group: Ints  # (n,) rows of `ListSampler.groups`
    history: Ints  # (n, length)
    targets: Ints  # (n, targets)
    negatives: Ints  # (n, targets * negative_ratio)


class PointSampler:
    """Draws user-item pairs with replacement, `negative_ratio` negatives for each positive.

    Positives are uniform over the distinct positive pairs. With `negatives="any"`, a negative takes
    its user from such a pair and its item uniformly from the catalogue; with `"observed"`, it is a
    recorded non-click or low rating. If no negative exists, a batch is all positive.
    """

    def __init__(
        self,
        data: Dataset,
        *,
        negative_ratio: float = 1,
        threshold: float | None = None,
        negatives: Literal["any", "observed"] = "any",
        seed: int = 0,
    ) -> None:
        if negatives not in ("any", "observed"):
            raise SettingsError(f"negatives must be 'any' or 'observed', not {negatives!r}")
        self._contents, self.negative_ratio = data.contents, negative_ratio
        checks.number(self, "negative_ratio", "[0, inf)")
        self._rng = np.random.default_rng(at_least("seed", seed, 0))
        table, positive = data.contents.table, queries.is_positive(data.contents, threshold)
        self._positives = self._pairs(positive)
        if len(self._positives.items) == 0:
            raise DataError("there is no positive interaction to sample; check the threshold")
        self._observed = None
        sizes = self._positives.sizes
        self._weights = np.cumsum(np.where(sizes < len(data.items), sizes, 0))
        if negatives == "observed":
            liked = f"SELECT 1 FROM {table} AS other WHERE {positive} AND other.c0 = {table}.c0"
            self._observed = self._pairs(
                f"NOT ({positive}) AND NOT EXISTS ({liked} AND other.c1 = {table}.c1)"
            )
            self._weights = np.cumsum(self._observed.sizes)

    def _pairs(self, where: str) -> Groups:
        contents = self._contents
        rows = Table(
            f"""SELECT c0 AS g, c1 AS item, {queries.value_of(contents)} AS value
            FROM {contents.table} WHERE {where} ORDER BY c0, c1, rowid"""
        )
        return Groups.collect(rows, len(contents.users), distinct=True)

    def sample(self, n: int) -> pd.DataFrame:
        """`n` rows of `user`, `item`, `value` and `positive`, with the data's own ids."""
        return self._frame(self.sample_codes(n))

    def sample_positives(self, n: int) -> pd.DataFrame:
        return self._frame(self._draw_from(self._positives, at_least("n", n, 0)))

    def sample_negatives(self, n: int) -> pd.DataFrame:
        """Empty if no negative exists."""
        return self._frame(self._draw_negatives(at_least("n", n, 0) if self._weights[-1] else 0))

    def sample_codes(self, n: int) -> Points:
        # Rounding at random keeps the ratio right on average, even in batches of one.
        expected = at_least("n", n, 0) * self.negative_ratio / (1 + self.negative_ratio)
        count = int(expected + self._rng.random()) if self._weights[-1] else 0
        parts = vars(self._draw_from(self._positives, n - count)), vars(self._draw_negatives(count))
        order = self._rng.permutation(n)
        return Points(**{key: np.concatenate([p[key] for p in parts])[order] for key in parts[0]})

    def _draw_from(self, pairs: Groups, n: int) -> Points:
        entries = self._rng.integers(len(pairs.items), size=n)
        items, positive = pairs.items[entries].astype(np.int64), pairs is self._positives
        return Points(pairs.group_of(entries), items, pairs.values(entries), np.full(n, positive))

    def _draw_negatives(self, n: int) -> Points:
        if self._observed is not None:
            return self._draw_from(self._observed, n)
        points = self._rng.integers(self._weights[-1], size=n)
        users = np.searchsorted(self._weights, points, side="right")
        items = self._positives.draw_absent(users, len(self._contents.items), self._rng)
        return Points(users, items, np.zeros(n), np.zeros(n, bool))

    def _frame(self, points: Points) -> pd.DataFrame:
        return queries.frame(self._contents, list(vars(points)), list(vars(points).values()))


class ListSampler:
    """Draws a group, then a window of its positive rows: a history, and the targets that follow.

    Rows are grouped by the columns in `group` and ordered by `sort` (default: the data's order).
    A history has `length` rows, or as few as `min_length` in a shorter group; groups too short for
    that are never drawn. Without `length`, the window is the whole group.
    """

    def __init__(
        self,
        data: Dataset,
        *,
        group: str | Sequence[str] = "user",
        sort: str | None = None,
        length: int | None = None,
        min_length: int | None = None,
        targets: int = 1,
        negative_ratio: float = 1,
        threshold: float | None = None,
        seed: int = 0,
    ) -> None:
        self._contents = contents = data.contents
        self._length = None if length is None else at_least("length", length, 1)
        shortest = (length or 1) if min_length is None else at_least("min_length", min_length, 1)
        if length is not None and shortest > length:
            raise SettingsError(f"min_length {shortest} is more than length {length}")
        self._targets = at_least("targets", targets, 0)
        self.negative_ratio = negative_ratio
        checks.number(self, "negative_ratio", "[0, inf)")
        self._negatives = round(targets * float(negative_ratio))
        self._rng = np.random.default_rng(at_least("seed", seed, 0))
        names = list(dict.fromkeys(map(column_name, [group] if isinstance(group, str) else group)))
        if not names:
            raise SettingsError("group must name at least one column")

        table, positive = contents.table, queries.is_positive(contents, threshold)
        keys = [data.sql_name(name) for name in names]
        found = Table(
            f"""SELECT {", ".join(f"{key} AS k{key}" for key in keys)} FROM {table} WHERE {positive}
            GROUP BY ALL HAVING count(*) >= {shortest + targets} ORDER BY ALL"""
        )
        if found.size == 0:
            raise DataError(
                f"no group has {shortest + targets} positive interactions; lower length or targets"
            )
        self.groups = queries.frame(contents, names, found.whole())

        def collect(order: str, *, distinct: bool) -> Groups:
            match = " AND ".join(f"{key} IS NOT DISTINCT FROM k{key}" for key in keys)
            rows = Table(
                f"""SELECT {found}.rowid::INTEGER AS g, c1 AS item, true AS value
                FROM {table} JOIN {found} ON {match} WHERE {positive} ORDER BY g, {order}"""
            )
            return Groups.collect(rows, found.size, distinct=distinct)

        first = "" if sort is None else f"{data.sql_name(sort)}, "
        self._ordered = collect(f"{first}{table}.rowid", distinct=False)
        self._present = collect("c1", distinct=True) if self._negatives else self._ordered

    def sample(self, n: int) -> pd.DataFrame:
        """`n` rows: the group's key, and `history`, `targets` and `negatives` as lists of ids."""
        lists, ids = self.sample_codes(n), self._contents.items["item"].to_numpy()
        frame = self.groups.iloc[lists.group].reset_index(drop=True)
        for name in ("history", "targets", "negatives"):
            cells: list[Any] = [ids[row[row != PADDING]].tolist() for row in getattr(lists, name)]
            frame[name] = pd.Series(cells, dtype=object)
        return frame

    def sample_codes(self, n: int) -> Lists:
        ordered, rng = self._ordered, self._rng
        groups = rng.integers(len(self.groups), size=at_least("n", n, 0))
        start = ordered.starts[groups]
        room = ordered.starts[groups + 1] - start - self._targets  # rows that can be history
        length = self._length or int(room.max(initial=0))
        cut = start + rng.integers(np.minimum(room, length), room, endpoint=True)
        entries = cut[:, None] + np.arange(-length, self._targets)
        window = np.where(entries < start[:, None], PADDING, ordered.items[entries.clip(0)])

        n_items, present = len(self._contents.items), self._present
        negatives = np.full((n, self._negatives), PADDING)
        lacking = present.starts[groups + 1] - present.starts[groups] < n_items
        owners = np.broadcast_to(groups[lacking, None], negatives[lacking].shape)
        negatives[lacking] = present.draw_absent(owners, n_items, rng)
        window = window.astype(np.int64)
        return Lists(groups, window[:, :length], window[:, length:], negatives)
