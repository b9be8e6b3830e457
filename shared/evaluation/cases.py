"""What every protocol starts from: test rows by user, and a model's scores for candidates."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol, Self, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dares.shared.arrays import Ints
from dares.shared.checks import at_least
from dares.shared.data.dataset import Dataset
from dares.shared.data.reading.ids import Ids
from dares.shared.errors import DataError, UnknownIdError
from dares.shared.evaluation.histories import Histories, Reals, rows_of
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


@dataclass(frozen=True, eq=False)
class Cases:
    """A split, by position in the training set's tables."""

    users: Ids
    items: Ids
    train: Histories
    test: Histories  # clicks
    passed: Histories  # test items that were shown and not clicked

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

        return cls(user_ids, item_ids, seen, group(hit), group(kept & ~_among(pairs, pairs[hit])))

    def touched(self, user: int) -> Ints:
        """The user's clicks on both sides of the split, sorted: never drawn as negatives."""
        return np.sort(np.concatenate([self.train[user], self.test[user]]))

    def scores(
        self, model: Predictor, users: Ints, candidates: Callable[[int], Ints]
    ) -> Iterator[tuple[int, Ints, Reals]]:
        """Yield each user with their candidates and the model's scores for them."""
        if isinstance(model, BatchPredictor) and model.scores_in_batches:
            scored = self._scores_in_batches(model, users, candidates)
        else:
            scored = self._scores_one_by_one(model, users, candidates)
        try:
            for user, items, scores in scored:
                if np.isnan(scores).any():
                    raise DataError(f"the model gave user {self.users[user]!r} a score that is NaN")
                yield user, items, scores
        except UnknownIdError as error:
            message = "the model lacks users or items of this split: fit it on the training set"
            raise UnknownIdError(message) from error

    def _scores_in_batches(
        self, model: BatchPredictor, users: Ints, candidates: Callable[[int], Ints]
    ) -> Iterator[tuple[int, Ints, Reals]]:
        rows = _translate(users, self.users, model.users)
        columns = _translate(np.arange(len(self.items)), self.items, model.items)
        size = max(1, TABLE_CELLS // len(model.items))
        for start in range(0, len(users), size):
            table = model.score_users(rows[start : start + size])
            for user, row in zip(users[start : start + size].tolist(), table, strict=True):
                items = candidates(user)
                yield user, items, row[columns[items]]

    def _scores_one_by_one(
        self, model: Predictor, users: Ints, candidates: Callable[[int], Ints]
    ) -> Iterator[tuple[int, Ints, Reals]]:
        for user in users.tolist():
            items = candidates(user)
            distinct, back = np.unique(items, return_inverse=True)
            scores = model.predict(self.users[user], self.items.at(distinct))
            yield user, items, one_score_each(scores, len(distinct))[back]


def one_score_each(scores: ArrayLike, count: int) -> Reals:
    """Check what someone's `predict` returned."""
    array = np.asarray(scores, np.float64)
    if array.shape != (count,):
        raise DataError(f"predict must give one score per item: got {array.shape} for {count}")
    return array


def choose_users(eligible: NDArray[np.bool_], max_users: int | None, seed: int) -> Ints:
    """The eligible users, or a seeded sample of them."""
    users = np.flatnonzero(eligible)
    if not len(users):
        raise DataError("no user can be tested: none has a relevant test item to tell from others")
    at_least("seed", seed, 0)
    if max_users is None:
        return users
    at_least("max_users", max_users)
    return np.sort(np.random.default_rng(seed).permutation(users)[:max_users])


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
