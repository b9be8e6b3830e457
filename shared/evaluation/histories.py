"""Each user's items in time order: the form in which models and protocols read a data set."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self
from weakref import WeakKeyDictionary

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike, NDArray

from dares.shared.arrays import Ints
from dares.shared.catalog.negatives import sample_negatives
from dares.shared.data.dataset import Dataset
from dares.shared.errors import DataError
from dares.shared.sorting import stable_order

Reals = NDArray[np.floating]

_OF_DATASET: WeakKeyDictionary[Dataset, "Histories"] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class Histories:
    """User `u` owns `items[starts[u]:starts[u + 1]]`, oldest first, with no item twice."""

    starts: Ints
    items: Ints
    ratings: Reals  # aligned with `items`; NaN where a row has none
    n_items: int

    @classmethod
    def from_rows(cls, users: Ints, items: Ints, ratings: Reals, shape: tuple[int, int]) -> Self:
        """Group rows given in time order. A repeated pair keeps its first place and last rating."""
        rows = stable_order(users)
        users, items, ratings = users[rows], items[rows].astype(np.int64), ratings[rows]
        pairs = users.astype(np.int64) * shape[1] + items
        order = stable_order(pairs)
        new = np.diff(pairs[order], prepend=-1) != 0
        if not new.all():
            first, kept = order[new], np.zeros(len(pairs), bool)
            ratings[first], kept[first] = ratings[order[np.append(new[1:], True)]], True
            users, items, ratings = users[kept], items[kept], ratings[kept]
        starts = np.append(0, np.bincount(users, minlength=shape[0]).cumsum())
        return cls(starts, items, ratings, shape[1])

    @staticmethod
    def from_dataset(data: Dataset) -> "Histories":
        """The clicks of a data set: every row but those whose `clicked` is false.

        Every model and protocol that reads this data set shares them, so they are read-only.
        """
        if data not in _OF_DATASET:
            users, items, ratings, clicked = rows_of(data)
            shape = (len(data.users), len(data.items))
            made = Histories.from_rows(users[clicked], items[clicked], ratings[clicked], shape)
            for array in (made.starts, made.items, made.ratings):
                array.flags.writeable = False
            _OF_DATASET[data] = made
        return _OF_DATASET[data]

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, user: int) -> Ints:
        return self.items[self.starts[user] : self.starts[user + 1]]

    def ratings_of(self, user: int) -> Reals:
        return self.ratings[self.starts[user] : self.starts[user + 1]]

    @cached_property
    def lengths(self) -> Ints:
        return np.diff(self.starts)

    @property
    def users(self) -> Ints:
        """The owner of each entry of `items`."""
        return np.repeat(np.arange(len(self)), self.lengths)

    @property
    def item_counts(self) -> Ints:
        """How many users have each item."""
        return np.bincount(self.items, minlength=self.n_items)

    def matrix(self, values: Reals | None = None) -> scipy.sparse.csr_array:
        """Users by items, holding 1 or the given value for each entry of `items`."""
        cells = np.ones(len(self.items), np.float32) if values is None else values
        shape = (len(self), self.n_items)
        # Copied, because SciPy sorts indices in place and would lose the time order.
        return scipy.sparse.csr_array((cells, self.items, self.starts), shape=shape, copy=True)

    def windows(self, users: Ints, length: int, ends: Ints | None = None) -> Ints:
        """[users, length]: the items just before entry `ends` (default: the latest ones).

        Short histories are padded on the left with `n_items`.
        """
        ends = self.starts[users + 1] if ends is None else ends
        entries = ends[:, None] + np.arange(-length, 0)
        present = entries >= self.starts[users, None]
        windows = np.full(entries.shape, self.n_items)
        windows[present] = self.items[entries[present]]
        return windows

    def negatives(self, user: int, each: int, rng: np.random.Generator) -> Ints:
        """[the user's clicks, each]: items they never clicked, or -1 if there are none."""
        shape = (len(self[user]), each)
        drawn = sample_negatives(self.n_items, self[user], shape[0] * each, rng)
        return drawn.reshape(shape) if len(drawn) else np.full(shape, -1)

    def points(
        self, users: Ints, negatives: int, rng: np.random.Generator
    ) -> tuple[Ints, Ints, Ints]:
        """These users' clicks and so many negatives for each.

        Gives each point's place in `users`, its item, and its entry here (-1 for a negative).
        """
        entries = np.concatenate([np.arange(*self.starts[user : user + 2]) for user in users])
        drawn = np.concatenate([self.negatives(user, negatives, rng) for user in users])
        items = np.column_stack([self.items[entries], drawn])
        rows = np.repeat(np.arange(len(users)), self.lengths[users])
        click, column = np.nonzero(items >= 0)
        return rows[click], items[click, column], np.where(column == 0, entries[click], -1)


def rows_of(data: Dataset) -> tuple[Ints, Ints, Reals, NDArray[np.bool_]]:
    """Users, items, ratings and clicks in time order, with absent columns filled in."""
    codes = data.codes()
    size = len(codes.user)
    return (
        np.asarray(codes.user, np.int64),
        np.asarray(codes.item, np.int64),
        np.full(size, np.nan) if codes.rating is None else np.asarray(codes.rating, np.float64),
        np.ones(size, bool) if codes.clicked is None else np.asarray(codes.clicked) > 0,
    )


@dataclass(frozen=True)
class RatingScale:
    """A linear map that takes `low` to 0 and `high` to 1."""

    low: float
    high: float

    def __post_init__(self) -> None:
        if not self.low < self.high:
            raise DataError(f"a rating scale must rise, not run from {self.low} to {self.high}")

    @classmethod
    def of(cls, histories: Histories) -> Self:
        """From 0, which stands for no click, or from a rating below that, to the top rating."""
        ratings = histories.ratings[~np.isnan(histories.ratings)]
        if not len(ratings):
            raise DataError("the training data has no ratings to rescale")
        return cls(min(0.0, float(ratings.min())), float(ratings.max()))

    def to_unit(self, ratings: ArrayLike) -> Reals:
        return (np.asarray(ratings, np.float64) - self.low) / (self.high - self.low)

    def from_unit(self, scores: ArrayLike) -> Reals:
        """Scores outside 0 to 1 stop at the ends of the scale."""
        return np.interp(np.asarray(scores, np.float64), (0, 1), (self.low, self.high))
