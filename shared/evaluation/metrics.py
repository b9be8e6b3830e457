"""Accuracy metrics. Each gives a value for every user: nobody is dropped for scoring zero."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dares.shared.arrays import Ints
from dares.shared.checks import at_least
from dares.shared.errors import DataError
from dares.shared.evaluation.histories import Histories, Reals
from dares.shared.evaluation.results import PerUser


@dataclass(frozen=True, eq=False)
class Rankings:
    """Every user's list, best first, cut at `k`. Arrays are [users, at most k] unless noted."""

    k: int
    items: Ints  # -1 past the end of a short list
    grades: Reals  # above 0 where the listed item is relevant
    ideal: Reals  # the user's relevant grades, highest first, then zeros
    n_relevant: Ints  # [users]
    users: Ints  # [users], rows of `train`
    train: Histories | None = None

    @classmethod
    def empty(cls, users: Ints, k: int, width: int, train: Histories | None = None) -> Self:
        """Rankings to be filled with `put`; no list is longer than `width`."""
        at_least("k", k)
        shape = (len(users), max(1, min(k, width)))
        counts = np.zeros(len(users), np.int64)
        return cls(k, np.full(shape, -1), np.zeros(shape), np.zeros(shape), counts, users, train)

    @classmethod
    def from_lists(
        cls,
        lists: Sequence[Iterable[Hashable]],
        relevant: Sequence[Iterable[Hashable] | Mapping[Hashable, float]],
        k: int,
    ) -> Self:
        """From plain lists, and for each the relevant items or a mapping of item to grade.

        An item listed twice earns nothing the second time.
        """
        if len(lists) != len(relevant):
            raise DataError(f"got {len(lists)} lists but {len(relevant)} sets of relevant items")
        listed = [list(items) for items in lists]
        graded = [dict(r) if isinstance(r, Mapping) else dict.fromkeys(r, 1.0) for r in relevant]
        width = max([*map(len, listed), *map(len, graded), 0])
        rankings = cls.empty(np.arange(len(lists)), k, width)
        codes: dict[Hashable, int] = {}
        for row, (items, grades) in enumerate(zip(listed, graded, strict=True)):
            truth = np.array(list(grades.values()), float)
            positions = np.array([codes.setdefault(item, len(codes)) for item in items], np.int64)
            rankings.put(row, positions, np.array([grades.pop(item, 0) for item in items]), truth)
        return rankings

    def put(self, row: int, items: Ints, grades: Reals, truth: Reals) -> None:
        """Record one user's list, its grades, and the grades of all their test items."""
        width = self.items.shape[1]
        best = np.sort(truth[truth > 0])[::-1]
        self.items[row, : len(items)] = items[:width]
        self.grades[row, : len(items)] = np.maximum(grades[:width], 0)
        self.ideal[row, : len(best)] = best[:width]
        self.n_relevant[row] = len(best)

    def at(self, k: int) -> Self:
        """The same lists cut shorter."""
        cut = np.s_[:, :k]
        return replace(
            self, k=k, items=self.items[cut], grades=self.grades[cut], ideal=self.ideal[cut]
        )

    @property
    def hits(self) -> NDArray[np.bool_]:
        return self.grades > 0

    @property
    def ranks(self) -> Ints:
        """[at most k]: 1, 2, 3, ..."""
        return np.arange(1, self.items.shape[1] + 1)


# A value per user, or one number for the whole population.
RankingMetric = Callable[[Rankings], Reals | PerUser | float]


def share(part: ArrayLike, whole: ArrayLike) -> Reals:
    """`part / whole`, and 0 where `whole` is 0."""
    part, whole = np.broadcast_arrays(part, whole)
    shares = np.zeros(part.shape)
    np.divide(part, whole, out=shares, where=whole != 0)
    return shares


def precision(lists: Rankings) -> Reals:
    """Hits / k. A list shorter than k still divides by k."""
    return share(lists.hits.sum(axis=1), lists.k)


def recall(lists: Rankings) -> Reals:
    """Hits / relevant items."""
    return share(lists.hits.sum(axis=1), lists.n_relevant)


def f_score(lists: Rankings, beta: float = 1.0) -> Reals:
    """(1 + b²) P R / (b² P + R); 0 without a hit."""
    p, r = precision(lists), recall(lists)
    return share((1 + beta**2) * p * r, beta**2 * p + r)


def hit_ratio(lists: Rankings) -> Reals:
    """1 if any listed item is relevant."""
    return np.asarray(lists.hits.any(axis=1), float)


def reciprocal_rank(lists: Rankings) -> Reals:
    """1 / the rank of the first hit; 0 without one."""
    return np.asarray((lists.hits / lists.ranks).max(axis=1))


def average_precision(lists: Rankings) -> Reals:
    """The sum of the precision at each hit, over min(k, relevant items)."""
    total = (lists.hits * lists.hits.cumsum(axis=1) / lists.ranks).sum(axis=1)
    return share(total, np.minimum(lists.k, lists.n_relevant))


def dcg(lists: Rankings, exponential: bool = False) -> Reals:
    """The sum of gain / log2(rank + 1); the gain is the grade, or 2^grade - 1."""
    gains = np.exp2(lists.grades) - 1 if exponential else lists.grades
    return np.asarray(gains @ (1 / np.log2(lists.ranks + 1)))


def ndcg(lists: Rankings, exponential: bool = False) -> Reals:
    """DCG over the DCG of the user's relevant items in their best order, listed or not."""
    return share(dcg(lists, exponential), dcg(replace(lists, grades=lists.ideal), exponential))


def auc(positives: ArrayLike, negatives: ArrayLike, tie_credit: float = 0.0) -> float:
    """The share of (positive, negative) pairs in the right order.

    Ties count against the model; a `tie_credit` of 0.5 gives the area under the ROC curve.
    """
    wanted, others = np.asarray(positives), np.sort(negatives)
    if not wanted.size or not others.size:
        raise DataError("AUC needs at least one positive and one negative score")
    below = others.searchsorted(wanted, "left").sum()
    tied = others.searchsorted(wanted, "right").sum() - below if tie_credit else 0
    return float((below + tie_credit * tied) / (wanted.size * others.size))


@dataclass(frozen=True, eq=False)
class Predictions:
    """Predicted and true ratings, grouped by user."""

    predicted: Reals
    actual: Reals
    counts: Ints  # [users]: how many consecutive entries each user owns

    def mean_by_user(self, values: Reals) -> PerUser:
        """Pooled so that every rating, not every user, weighs the same."""
        owners = np.repeat(np.arange(len(self.counts)), self.counts)
        totals = np.bincount(owners, values, len(self.counts))
        return PerUser(share(totals, self.counts), self.counts)


PredictionMetric = Callable[[Predictions], Reals | PerUser | float]


def mae(ratings: Predictions) -> PerUser:
    """Mean absolute error."""
    return ratings.mean_by_user(np.abs(ratings.predicted - ratings.actual))


def mse(ratings: Predictions) -> PerUser:
    """Mean squared error."""
    return ratings.mean_by_user((ratings.predicted - ratings.actual) ** 2)


def rmse(ratings: Predictions) -> PerUser:
    """Root mean squared error."""
    return PerUser(np.sqrt(mse(ratings).values), ratings.counts, root=True)
