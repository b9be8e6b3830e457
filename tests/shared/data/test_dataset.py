import copy
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

from dares.shared.data.dataset import Dataset
from dares.shared.data.loading import load_dataset
from dares.shared.errors import DataError, UnknownIdError


def times(data):
    return data.codes().timestamp.tolist()


def test_codes_point_at_the_rows_of_users_and_items(shop):
    codes, frame = shop.codes(), shop.to_pandas()
    assert shop.users["user"][codes.user].tolist() == frame["user"].tolist()
    assert shop.items["item"][codes.item].tolist() == frame["item"].tolist()
    assert codes.clicked is None
    with pytest.raises(ValueError, match="read-only"):
        codes.rating[0] = 1
    assert load_dataset(shop) is shop


@pytest.mark.parametrize(
    ("condition", "equal", "expected"),
    [
        ("rating >= 4", {}, [10, 40, 50]),
        ("rating>2, Rating<5 and device == phone", {}, [50, 70]),
        ("user = 196", {}, [40]),
        ("item not in (tea, 'oat')", {}, [30, 60]),
        ('device == "it\'s, new"', {}, [40]),
        ("hours != 2, user != ann", {}, [40, 60]),
        ("timestamp > '1970-01-01 00:00:55'", {}, [60, 70]),
        ("rating < 4", {"user": ["ann", 196]}, [30, 70]),
        ("", {"user": "nobody"}, []),
        ("", {"rating": []}, []),
    ],
)
def test_select(shop, condition, equal, expected):
    chosen = shop.select(condition, **equal)
    assert times(chosen) == expected
    assert chosen.items.equals(shop.items) and chosen.users.equals(shop.users)


@pytest.mark.parametrize(
    "condition",
    [
        "__import__('os').getcwd()",
        "rating > 1; DROP TABLE t0",
        "rating > 1 or 1 == 1",
        "rating > high",
        "colour == red",
        "user > 5",
    ],
)
def test_a_condition_is_only_ever_comparisons(shop, condition):
    with pytest.raises(DataError):
        shop.select(condition)


def test_unique_count_min_and_max(shop):
    assert shop.unique("item")["item"].tolist() == ["tea", "jam", "oat"]
    assert shop.counts("user").to_dict("list") == {
        "user": ["ann", "bob", "196"],
        "count": [4, 2, 1],
    }
    assert (shop.count(), shop.count("user"), shop.count("user", "item")) == (7, 3, 6)
    assert (shop.min("rating"), shop.max("hours"), shop.min("user")) == (1, 3, "196")
    assert shop.select(user="nobody").max("rating") is None


def test_drop_and_apply_leave_the_original_alone(shop):
    before = shop.to_pandas()
    dropped = shop.drop("rating", "device")
    pd.testing.assert_frame_equal(dropped.to_pandas(), before.drop(columns=["rating", "device"]))
    assert dropped.schema.context == {"hours": "number"}
    assert shop.apply("rating", lambda r: r >= 4).codes().rating.tolist() == [1, 0, 0, 1, 1, 0, 0]
    assert times(shop.apply("timestamp", lambda t: 100 - t)) == [30, 40, 50, 60, 70, 80, 90]
    lengths = shop.apply("device", len)
    assert lengths.schema.context["device"] == "number"
    assert lengths.to_pandas()["device"].tolist() == before["device"].map(len).tolist()
    doubled = shop.apply("hours", lambda hours: 2 * hours).to_pandas()["hours"]
    np.testing.assert_array_equal(doubled, 2 * before["hours"])
    pd.testing.assert_frame_equal(shop.to_pandas(), before)
    for attempt in (
        lambda: shop.drop("user"),
        lambda: shop.apply("item", str),
        lambda: shop.take([1]),
    ):
        with pytest.raises(DataError):
            attempt()


def test_vectors_and_matrix_hold_the_latest_rating(shop):
    assert shop.user_vector("ann").to_dict() == {"tea": 3, "rye": 0, "jam": 2, "oat": 4}
    assert shop.item_vector("oat").to_dict() == {"bob": 0, "ann": 4, "196": 4}
    assert shop.matrix().toarray().tolist() == [[3, 0, 1, 0], [3, 0, 2, 4], [0, 0, 0, 4]]
    with pytest.raises(UnknownIdError):
        shop.user_vector("nobody")


def test_k_core_repeats_until_nothing_changes():
    pairs = ["ax", "ay", "bx", "by", "cy", "cz", "dz", "dw"]  # w goes, then d, z and c
    data = Dataset.from_pandas(pd.DataFrame(map(list, pairs), columns=["user", "item"]))
    assert data.k_core(2).to_pandas().sum(axis=1).tolist() == pairs[:4]
    assert len(data.k_core(user=2, item=1)) == 8
    assert len(data.k_core(3)) == 0


def test_batches_add_up_to_the_whole(small_batches):
    data = Dataset.from_pandas(pd.DataFrame({"user": np.arange(40) % 3, "item": np.arange(40)}))
    parts = list(data.batches())
    assert len(parts) == 3
    pd.testing.assert_frame_equal(pd.concat(parts, ignore_index=True), data.to_pandas())


def test_the_fingerprint_follows_the_contents(shop):
    same = Dataset.from_pandas(shop.to_pandas(), shop.items, shop.users, name="other")
    assert same.fingerprint() == copy.deepcopy(shop).fingerprint() == shop.fingerprint()
    changed = [
        shop.select("rating > 1"),
        shop.apply("device", str.upper),
        shop.with_kinds({"title": "category"}),
        Dataset.from_pandas(shop.to_pandas(), shop.items.assign(price=1), shop.users),
    ]
    assert len({data.fingerprint() for data in (shop, *changed)}) == 5


@pytest.mark.parametrize("condition", ["", "rating > 9"])
def test_a_saved_data_set_loads_back_identically(shop, tmp_path, condition):
    data = shop.with_kinds({"price": "category", "hours": "extra"}).select(condition)
    shop.save(tmp_path / "it's")
    data.save(tmp_path / "it's")
    again = load_dataset(tmp_path / "it's")
    assert (again.name, again.schema) == (data.name, data.schema)
    pd.testing.assert_frame_equal(again.to_pandas(), data.to_pandas())
    pd.testing.assert_frame_equal(again.items, data.items)
    pd.testing.assert_frame_equal(again.users, data.users)


def test_saving_never_overwrites_other_files(shop, write):
    path = write("items.parquet", "mine")
    for target in (path.parent, path):
        with pytest.raises(DataError, match="save to"):
            shop.save(target)
    assert path.read_text() == "mine"


def test_a_damaged_or_newer_save_is_refused(shop, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    shop.save(first)
    shop.select("rating > 1").save(second)
    (second / "interactions.parquet").replace(first / "interactions.parquet")
    with pytest.raises(DataError, match="has changed"):
        load_dataset(first)
    with pytest.raises(DataError, match="missing or damaged"):
        load_dataset(second)
    (first / "dataset.json").write_text(json.dumps({"format": 2}))
    with pytest.raises(DataError, match="format 2"):
        load_dataset(first)


def test_threads_can_share_a_data_set(shop):
    with ThreadPoolExecutor(4) as pool:
        sizes = list(pool.map(lambda n: len(shop.select(f"timestamp <= {10 * n}")), range(8)))
    assert sizes == list(range(8))


def test_a_frame_of_several_batches_shares_equal_texts(monkeypatch):
    rows = {"user": list("abcde"), "item": list("xxyyz"), "place": ["home"] * 3 + ["", "work"]}
    data = Dataset.from_pandas(pd.DataFrame(rows | {"rating": [1, np.nan, 3, 4, 5]}))
    expected = data.to_pandas()
    monkeypatch.setattr("dares.shared.data.reading.engine.BATCH_ROWS", 2)
    pd.testing.assert_frame_equal(data.to_pandas(), expected)
    places = data.contents.table.whole()[-1]
    assert places[0] is places[1]


def test_listed_tags_are_spelled_as_a_device_spells_them():
    items = pd.DataFrame({"item": [np.float32(7)], "tags": [[1.0, 2.5]]}, dtype=object)
    data = Dataset.from_pandas(pd.DataFrame({"user": ["a"], "item": ["7"]}), items)
    assert data.items.to_dict("records") == [{"item": "7", "tags": "1|2.5"}]
