"""What every protocol starts from: test rows in cases, and a model's scores for candidates."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Protocol, Self, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dares.shared.arrays import Flags, Ints, Times
from dares.shared.catalog.features import Record
from dares.shared.checks import at_least
from dares.shared.data.dataset import Dataset
from dares.shared.data.reading.ids import Ids
from dares.shared.errors import DataError, UnknownIdError
from dares.shared.evaluation.histories import Histories, Reals, rows_of
from dares.shared.evaluation.moments import Moments
from dares.shared.evaluation.results import PerUser, Result
from dares.shared.sorting import stable_order

TABLE_CELLS = 2**22  # scores asked of a model at once


class Predictor(Protocol):
    """All that a protocol needs of a model."""

    def predict(self, user: str, items: list[str], /) -> ArrayLike:
        """One score per item; higher is better."""


@runtime_checkable
class BatchPredictor(Protocol):
    """A model that can also score many users against its whole catalogue in one call."""

    @property
    def users(self) -> Ids: ...

    @property
    def items(self) -> Ids: ...

    @property
    def scores_in_batches(self) -> bool: ...

    def score_users(self, users: Ints) -> Reals:
        """[users, catalogue] scores, by position in `users` and `items`."""


@runtime_checkable
class TimedPredictor(BatchPredictor, Protocol):
    """One whose scores also depend on when, and in what context, it is asked."""

    def score_moments(self, users: Ints, times: Times, contexts: list[Record]) -> Reals:
        """As `score_users`, with a time and a context for each row."""


@dataclass(frozen=True, eq=False)
class Cases:
    """A split, by position in the training set's tables.

    A case is what a model is asked once: a user with all their test clicks or, where items come
    and go, with those of one moment. A user's cases are adjacent.
    """

    users: Ids
    items: Ids
    train: Histories
    clicks: Histories  # of the test set, by user
    skips: Histories  # test items that were shown and not clicked, by user
    test: Histories  # `clicks`, by case
    owners: Ints  # each case's user
    moments: Moments | None

    @classmethod
    def from_split(
        cls, train: Dataset, test: Dataset, *, skip_unknown: bool = False, repeats: bool = False
    ) -> Self:
        """Unless `repeats`, drop test rows whose item the user already clicked in training."""
        user_ids, item_ids = Ids("user", train.users["user"]), Ids("item", train.items["item"])
        seen = Histories.from_dataset(train)
        users, items, ratings, clicked = rows_of(test)
        users = _translate(users, Ids("user", test.users["user"]), user_ids, skip_unknown)
        items = _translate(items, Ids("item", test.items["item"]), item_ids, skip_unknown)
        kept = (users >= 0) & (items >= 0)
        pairs = np.where(kept, users * len(item_ids) + items, 0)
        if not repeats:
            kept &= ~_among(pairs, seen.users * len(item_ids) + seen.items)
        hit = kept & clicked
        if not hit.any():
            raise DataError("the test set has no click that is not already in the training set")

        def group(rows: NDArray[np.bool_]) -> Histories:
            shape = (len(user_ids), len(item_ids))
            return Histories.from_rows(users[rows], items[rows], ratings[rows], shape)

        clicks, skips = group(hit), group(kept & ~_among(pairs, pairs[hit]))
        by_case, owners = clicks, np.arange(len(user_ids))
        if moments := Moments.of(train, test):
            distinct, first = np.unique(pairs[hit], return_index=True)
            places = distinct.searchsorted(clicks.users * len(item_ids) + clicks.items)
            moments = moments.take(np.flatnonzero(hit)[first[places]])
            starts = np.flatnonzero(moments.changes() | (np.diff(clicks.users, prepend=-1) != 0))
            by_case = replace(clicks, starts=np.append(starts, len(clicks.items)))
            owners, moments = clicks.users[starts], moments.take(starts)
        return cls(user_ids, item_ids, seen, clicks, skips, by_case, owners, moments)

    def ruled_out(self, case: int) -> Ints:
        """Never negatives, sorted: the user's clicks in either set, and items unavailable then."""
        user = self.owners[case]
        touched = np.concatenate([self.train[user], self.clicks[user]])
        if self.moments is None:
            return np.sort(touched)
        barred = self.moments.absent(case)
        barred[touched] = True
        return np.flatnonzero(barred)

    def passed(self, case: int) -> Ints:
        """The user's test items that were shown and not clicked, if they were available then."""
        items = self.skips[self.owners[case]]
        return items if self.moments is None else items[~self.moments.absent(case)[items]]

    def have_negatives(self) -> Flags:
        touched = (self.train.lengths + self.clicks.lengths)[self.owners]
        if self.moments is None:
            return touched < len(self.items)
        some: Flags = touched < self.moments.count_available()
        for case in np.flatnonzero(~some).tolist():
            some[case] = len(self.ruled_out(case)) < len(self.items)
        return some

    def choose(self, eligible: Flags, max_users: int | None, seed: int) -> Ints:
        """The eligible cases of every user, or of a seeded sample of those who have any."""
        chosen = np.flatnonzero(eligible)
        if not len(chosen):
            raise DataError(
                "no user can be tested: none has a relevant test item to tell from others"
                + " that were available at its time" * (self.moments is not None)
            )
        at_least("seed", seed, 0)
        if max_users is None:
            return chosen
        at_least("max_users", max_users)
        owners = self.owners[chosen]
        users = np.random.default_rng(seed).permutation(np.unique(owners))[:max_users]
        return chosen[np.isin(owners, users)]

    def result(self, cases: Ints, values: Mapping[str, Reals | PerUser | float]) -> Result:
        """From a value for each of `cases`, or one for all. Only users are independent."""
        users, groups = np.unique(self.owners[cases], return_inverse=True)

        def column(value: Reals | PerUser | float) -> PerUser | float:
            if not isinstance(value, PerUser):
                if not np.ndim(value):
                    return float(value)
                value = PerUser(np.asarray(value, float))
            return value if len(users) == len(cases) else value.grouped(groups)

        return Result(self.users.at(users), {name: column(v) for name, v in values.items()})

    def scores(
        self, model: Predictor, cases: Ints, candidates: Callable[[int], Ints]
    ) -> Iterator[tuple[int, Ints, Reals]]:
        """Yield each case with its candidates and the model's scores for them."""
        if isinstance(model, BatchPredictor) and model.scores_in_batches:
            scored = self._scores_in_batches(model, cases, candidates)
        else:
            scored = self._scores_one_by_one(model, cases, candidates)
        try:
            for case, items, scores in scored:
                if np.isnan(scores).any():
                    user = self.users[self.owners[case]]
                    raise DataError(f"the model gave user {user!r} a score that is NaN")
                yield case, items, scores
        except UnknownIdError as error:
            message = "the model lacks users or items of this split: fit it on the training set"
            raise UnknownIdError(message) from error

    def _scores_in_batches(
        self, model: BatchPredictor, cases: Ints, candidates: Callable[[int], Ints]
    ) -> Iterator[tuple[int, Ints, Reals]]:
        users = _translate(self.owners[cases], self.users, model.users)
        columns = _translate(np.arange(len(self.items)), self.items, model.items)
        size = max(1, TABLE_CELLS // len(model.items))
        for start in range(0, len(cases), size):
            batch, rows = cases[start : start + size], users[start : start + size]
            if self.moments and isinstance(model, TimedPredictor):
                times, contexts = self.moments.times[batch], self.moments.records(batch)
                table, places = model.score_moments(rows, times, contexts), np.arange(len(rows))
            else:
                first = np.diff(rows, prepend=-1) != 0
                table, places = model.score_users(rows[first]), first.cumsum() - 1
            for case, place in zip(batch.tolist(), places.tolist(), strict=True):
                items = candidates(case)
                yield case, items, table[place][columns[items]]

    def _scores_one_by_one(
        self, model: Predictor, cases: Ints, candidates: Callable[[int], Ints]
    ) -> Iterator[tuple[int, Ints, Reals]]:
        for case, user in zip(cases.tolist(), self.owners[cases].tolist(), strict=True):
            items = candidates(case)
            distinct, back = np.unique(items, return_inverse=True)
            scores = model.predict(self.users[user], self.items.at(distinct))
            yield case, items, one_score_each(scores, len(distinct))[back]


def one_score_each(scores: ArrayLike, count: int) -> Reals:
    """Check what someone's `predict` returned."""
    array = np.asarray(scores, np.float64)
    if array.shape != (count,):
        raise DataError(f"predict must give one score per item: got {array.shape} for {count}")
    return array


def _translate(codes: Ints, source: Ids, target: Ids, skip_unknown: bool = False) -> Ints:
    if source.ids == target.ids:
        return codes
    used, back = np.unique(codes, return_inverse=True)
    return target.positions(source.at(used), skip_unknown=skip_unknown)[back]


def _among(values: Ints, pool: Ints) -> NDArray[np.bool_]:
    """`np.isin` without its costly passes for distinct values. Sorted searches stay in cache."""
    pool, order, found = np.sort(pool), stable_order(values), np.zeros(len(values), bool)
    if len(pool):
        wanted = values[order]
        found[order] = pool.take(pool.searchsorted(wanted), mode="clip") == wanted
    return found
