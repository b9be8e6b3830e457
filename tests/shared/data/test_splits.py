import numpy as np
import pandas as pd
import pytest

from dares.shared.data import splits
from dares.shared.data.dataset import Dataset
from dares.shared.errors import DataError, SettingsError

pytestmark = pytest.mark.usefixtures("small_batches")


def numbered(**columns):
    frame = pd.DataFrame(columns)
    return Dataset.from_pandas(frame.assign(row=np.arange(len(frame))))


def rows(data):
    return data.to_pandas()["row"].astype(int).tolist()


def random_data(rng):
    """From one row up, with ties, repeats, and sometimes no times or some non-clicks."""
    size = int(rng.choice([1, 2, 5, 20, 60]))
    columns = {
        "user": rng.integers(rng.integers(1, 8), size=size),
        "item": rng.integers(rng.integers(1, 12), size=size),
        "timestamp": rng.integers(10, size=size),
        "clicked": rng.random(size) < 0.7,
    }
    return numbered(**{k: v for k, v in columns.items() if len(k) == 4 or rng.random() < 0.6})


@pytest.mark.parametrize("seed", range(16))
def test_every_split_is_disjoint_complete_and_keeps_order(seed):
    rng = np.random.default_rng(seed)
    data, ratio, k = random_data(rng), rng.uniform(0.01, 0.99), int(rng.integers(1, 4))
    everything = rows(data)
    for train, test in (
        splits.temporal(data, ratio),
        splits.global_temporal(data, ratio),
        splits.random_split(data, ratio, seed=seed),
        splits.matrix_split(data, ratio, 0.6, seed=seed),
        splits.leave_k_out(data, k),
        splits.leave_k_out(data, k, last=False, seed=seed),
        splits.leave_k_out(data, ratio, last=bool(seed % 2), seed=seed),
    ):
        held = rows(test)
        assert held == [row for row in everything if row in held]
        assert rows(train) == [row for row in everything if row not in held]
        for part in (train, test):
            assert part.items.equals(data.items) and part.users.equals(data.users)
            assert part.schema == data.schema


@pytest.mark.parametrize("seed", range(6))
def test_per_user_splits_agree_with_pandas(seed):
    rng = np.random.default_rng(seed)
    data = numbered(user=rng.zipf(1.6, 70), item=0, timestamp=rng.integers(30, size=70))
    frame = data.to_pandas()
    size, place = frame.groupby("user")["row"].transform("size"), frame.groupby("user").cumcount()
    assert rows(splits.temporal(data).train) == frame["row"][place < size * 4 // 5].tolist()
    last_two = frame["row"][(place >= size - 2) & (size > 2)]
    assert rows(splits.leave_k_out(data, 2).test) == last_two.tolist()
    drawn = splits.leave_k_out(data, 0.5, last=False, seed=seed).test.to_pandas()["user"]
    halves = frame["user"].value_counts() // 2
    assert drawn.value_counts().to_dict() == halves[halves > 0].to_dict()


def test_ratios_are_read_as_decimals():
    data = numbered(user=0, item=range(10))
    for split in (splits.temporal, splits.global_temporal, splits.random_split):
        assert [len(split(data, ratio).train) for ratio in (0.9, 0.3)] == [1, 7]


def test_a_user_with_one_row_is_never_left_out():
    train, test = splits.leave_k_out(numbered(user=["a", "b", "b"], item=[1, 2, 3]))
    assert (rows(train), rows(test)) == ([0, 1], [2])


def test_leave_k_out_holds_out_only_what_was_liked():
    data = numbered(user=0, item=range(4), rating=[5, 4, 2, 5], clicked=[1, 1, 1, 0])
    assert rows(splits.leave_k_out(data).test) == [2]
    assert rows(splits.leave_k_out(data, min_rating=4).test) == [1]
    assert rows(splits.leave_k_out(data, min_interactions=5).test) == []


def test_random_draws_repeat_and_are_uniform_across_batches():
    data = numbered(user=np.tile(np.arange(20), 4), item=0)

    def draw(seed):
        return rows(splits.leave_k_out(data, last=False, seed=seed).test)

    assert draw(0) == draw(0) != draw(1)
    places = np.bincount(np.concatenate([draw(seed) for seed in range(20)]) // 20)
    assert places.tolist() == pytest.approx([100] * 4, abs=30)


@pytest.mark.parametrize("order", ["time", "file"])
def test_global_temporal_never_cuts_a_moment_in_two(order):
    log = pd.DataFrame({"user": 0, "item": 0, "timestamp": [9, 3, 3, 1, 2]})
    data = Dataset.from_pandas(log, order=order)
    assert sorted(splits.global_temporal(data, 0.4).test.codes().timestamp) == [3, 3, 9]
    assert len(splits.global_temporal(data, at="1970-01-01T00:00:04Z").test) == 1


def test_matrix_split_holds_out_a_block():
    data = numbered(user=np.repeat(np.arange(10), 5), item=np.tile(np.arange(5), 10))
    test = splits.matrix_split(data, 0.3, 0.4).test
    assert (test.count("user"), test.count("item"), len(test)) == (3, 2, 6)


def test_k_fold_tests_each_row_once():
    data = numbered(user=0, item=range(23))
    folds = list(splits.k_fold(data, 4, seed=3))
    assert sorted(len(test) for _, test in folds) == [5, 6, 6, 6]
    assert sorted(row for _, test in folds for row in rows(test)) == list(range(23))
    assert all(sorted(rows(train) + rows(test)) == list(range(23)) for train, test in folds)
    with pytest.raises(DataError, match="cannot fill"):
        splits.k_fold(data, 24)


def test_splits_chain_even_when_nothing_is_left():
    rest, test = splits.leave_k_out(numbered(user=0, item=range(4), timestamp=range(4)))
    train, validation = splits.leave_k_out(rest)
    assert (rows(train), rows(validation), rows(test)) == ([0, 1], [2], [3])
    nothing = test.select(user="nobody")
    for name in ("temporal", "global_temporal", "random_split", "matrix_split", "leave_k_out"):
        assert [len(part) for part in getattr(splits, name)(nothing)] == [0, 0]


@pytest.mark.parametrize("value", [0, -1, 1.5, float("nan"), "0.2"])
def test_bad_sizes_are_refused(shop, value):
    for split in (splits.temporal, splits.leave_k_out, splits.random_split, splits.k_fold):
        with pytest.raises(SettingsError):
            split(shop, value)


@pytest.mark.parametrize(("name", "first"), [("ua", 0), ("ub", 10)])
def test_a_movielens_split_tests_ten_rows_by_their_place_in_the_file(name, first):
    log = pd.DataFrame({"user": [0, 1] * 12 + [0] * 12, "item": 0, "row": range(36)})
    log["timestamp"] = 100 - log["row"]
    train, test = splits.movielens_split(Dataset.from_pandas(log, order="file"), name)
    held = log.groupby("user").cumcount().between(first, first + 9)
    assert (rows(train), rows(test)) == (log["row"][~held].tolist(), log["row"][held].tolist())
    with pytest.raises(DataError, match="order='file'"):
        splits.movielens_split(Dataset.from_pandas(log), name)
    with pytest.raises(SettingsError, match="'ua' or 'ub'"):
        splits.movielens_split(test, "u1")
