"""Ways to cut a data set in two. Every row lands in exactly one part, and both parts keep all
users and items. Split a training part again to get a validation set.

Each split streams the rows once and keeps only a boolean per row and a few counters per user.
"""

from collections.abc import Iterable, Iterator
from fractions import Fraction
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dares.shared.arrays import Flags, Ints
from dares.shared.checks import at_least
from dares.shared.data.dataset import Dataset
from dares.shared.data.reading import engine
from dares.shared.data.rows import queries
from dares.shared.errors import DataError, SettingsError
from dares.shared.sorting import stable_order
from dares.shared.times import as_time


class Split(NamedTuple):
    train: Dataset
    test: Dataset


def temporal(data: Dataset, test_ratio: float = 0.2) -> Split:
    """Per user, the first floor((1 - test_ratio) n) rows train and the later ones test."""
    kept = _share(_rows_per_user(data), 1 - _ratio("test_ratio", test_ratio))
    return _split(data, (at >= kept[user] for user, at in _places(_stream(data), len(kept))))


def leave_k_out(
    data: Dataset,
    k: int | float = 1,
    last: bool = True,
    *,
    min_interactions: int = 0,
    min_rating: float | None = None,
    seed: int = 0,
) -> Split:
    """Hold out each user's last `k` rows, or `k` at random. A `k` below 1 is a share, rounded down.

    A user is tested only with `min_interactions` rows or more, and only if some row remains to
    train on. Non-clicks, and ratings below `min_rating`, are never held out.
    """
    sizes = _rows_per_user(data)
    eligible = queries.is_positive(data.contents, min_rating)
    candidates = sizes if eligible == "true" else _rows_per_user(data, eligible)
    if isinstance(k, Integral):
        held = np.full_like(sizes, min(at_least("k", k, 1), len(data)))
    else:
        held = _share(candidates, _ratio("k", k))
    held[(held > candidates) | (held >= sizes) | (sizes < min_interactions)] = 0
    # Rows that cannot be held out form one more group, which gives up nothing.
    groups = _stream(data, f"CASE WHEN {eligible} THEN c0 ELSE {len(sizes)} END")
    candidates, held = np.append(candidates, len(data) - candidates.sum()), np.append(held, 0)
    if last:
        kept = candidates - held
        return _split(data, (at >= kept[group] for group, at in _places(groups, len(kept))))
    return _split(data, _drawn(groups, candidates, held, _generator(seed)))


def global_temporal(data: Dataset, test_ratio: float = 0.2, *, at: object = None) -> Split:
    """Test everything from one moment on: `at`, or the moment that leaves about `test_ratio`.

    Rows with the same timestamp stay together. Without timestamps, the cut is by file order.
    """
    cut = int(len(data) * (1 - _ratio("test_ratio", test_ratio)))
    if at is None and ("timestamp" not in data.columns or cut == len(data)):
        return _split(data, (rows >= cut for rows in _stream(data, "rowid")))
    time = data.sql_name("timestamp")
    in_time = data.contents.order.startswith("time")
    at_cut = f"WHERE rowid = {cut}" if in_time else f"ORDER BY 1 LIMIT 1 OFFSET {cut}"
    query = f"SELECT {time} FROM {data.contents.table} {at_cut}"
    moment = engine.row(query)[0] if at is None else as_time("moment", at)
    return _split(data, (times >= moment for times in _stream(data, time)))


def random_split(data: Dataset, test_ratio: float = 0.2, *, seed: int = 0) -> Split:
    """floor((1 - test_ratio) n) rows train, drawn without regard to user or time."""
    held = len(data) - int(len(data) * (1 - _ratio("test_ratio", test_ratio)))
    sizes, wanted = np.array([len(data)]), np.array([held])
    return _split(data, _drawn(_stream(data, "0"), sizes, wanted, _generator(seed)))


def matrix_split(
    data: Dataset, user_ratio: float = 0.2, item_ratio: float = 0.2, *, seed: int = 0
) -> Split:
    """Draw a share of the active users and items; a row is test if both were drawn."""
    rng = _generator(seed)
    chosen = []
    for column, entities, share in (
        ("c0", data.users, _ratio("user_ratio", user_ratio)),
        ("c1", data.items, _ratio("item_ratio", item_ratio)),
    ):
        (active,) = engine.arrays(f"SELECT DISTINCT {column} FROM {data.contents.table} ORDER BY 1")
        drawn = np.zeros(len(entities), bool)
        drawn[rng.choice(active, int(len(active) * share), replace=False)] = True
        chosen.append(drawn)
    rows = data.contents.table.batches("c0, c1")
    return _split(data, (chosen[0][users] & chosen[1][items] for users, items in rows))


def k_fold(data: Dataset, k: int = 5, *, seed: int = 0) -> Iterator[Split]:
    """`k` splits, made one at a time, in which each row is tested exactly once."""
    if at_least("k", k, 2) > len(data):
        raise DataError(f"{len(data)} interactions cannot fill {k} folds")
    folds = np.resize(np.arange(k, dtype=np.min_scalar_type(k)), len(data))
    _generator(seed).shuffle(folds)
    return (_split(data, [folds == fold]) for fold in range(k))


def movielens_split(data: Dataset, name: str = "ua") -> Split:
    """As published: "ua" tests each user's first ten rows in the file, and "ub" the next ten."""
    if name not in (names := ("ua", "ub")):
        raise SettingsError(f"name must be 'ua' or 'ub', not {name!r}")
    if not data.contents.order.startswith("file"):
        raise DataError(
            f"{name} goes by the file's order: load the data with order='file' (--read order=file)"
        )
    rows = _places(_stream(data), len(data.users))
    return _split(data, (places // 10 == names.index(name) for _, places in rows))


def _ratio(name: str, value: object) -> Fraction:
    """The decimal that was typed, since floor((1 - 0.9) * 10) is 0 in floating point."""
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise SettingsError(f"{name} must be between 0 and 1, not {value!r}")
    return Fraction(float(value)).limit_denominator(10**6)


def _generator(seed: int) -> np.random.Generator:
    return np.random.default_rng(at_least("seed", seed, 0))


def _share(sizes: Ints, ratio: Fraction) -> Ints:
    return sizes * ratio.numerator // ratio.denominator


def _rows_per_user(data: Dataset, where: str = "true") -> Ints:
    table = data.contents.table
    users, counts = engine.arrays(f"SELECT c0, count(*) FROM {table} WHERE {where} GROUP BY c0")
    sizes = np.zeros(len(data.users), np.int64)
    sizes[users] = counts
    return sizes


def _stream(data: Dataset, expression: str = "c0") -> Iterator[NDArray[Any]]:
    return (values for (values,) in data.contents.table.batches(expression))


def _ranks(groups: NDArray[Any], order: NDArray[np.intp], counts: Ints) -> Ints:
    """Each row's place within its group, given an order that sorts the rows by group."""
    ranks = np.empty(len(groups), np.int64)
    ranks[order] = np.arange(len(groups)) - (np.cumsum(counts) - counts)[groups[order]]
    return ranks


def _places(batches: Iterable[NDArray[Any]], size: int) -> Iterator[tuple[NDArray[Any], Ints]]:
    """Each row's group, of `size`, and how many rows of that group came before it."""
    before = np.zeros(size, np.int64)
    for groups in batches:
        counts = np.bincount(groups, minlength=size)
        yield groups, before[groups] + _ranks(groups, stable_order(groups), counts)
        before += counts


def _drawn(
    batches: Iterable[NDArray[Any]], sizes: Ints, held: Ints, rng: np.random.Generator
) -> Iterator[Flags]:
    """Mark `held` rows of each group, uniformly: a batch's part of them is hypergeometric."""
    for groups in batches:
        counts = np.bincount(groups, minlength=len(sizes))
        here = rng.hypergeometric(held, sizes - held, counts)
        shuffled = rng.permutation(len(groups))
        order = shuffled[stable_order(groups[shuffled])]
        yield _ranks(groups, order, counts) < here[groups]
        sizes, held = sizes - counts, held - here


def _split(data: Dataset, masks: Iterable[Flags]) -> Split:
    mask, start = np.empty(len(data), bool), 0
    for part in masks:
        mask[start : start + len(part)] = part
        start += len(part)
    test = data.take(mask)
    return Split(data.take(np.logical_not(mask, out=mask)), test)
