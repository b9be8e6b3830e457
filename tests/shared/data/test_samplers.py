import numpy as np
import pandas as pd
import pytest

from dares.shared.data.dataset import Dataset
from dares.shared.data.samplers import PADDING, ListSampler, PointSampler
from dares.shared.errors import DataError, SettingsError

pytestmark = pytest.mark.usefixtures("small_batches")


def data_of(**columns):
    return Dataset.from_pandas(pd.DataFrame(columns))


def pairs(frame):
    return set(zip(frame["user"], frame["item"], strict=True))


@pytest.mark.parametrize("seed", range(5))
def test_points_cover_exactly_the_positive_pairs_and_their_complement(seed):
    rng = np.random.default_rng(seed)
    data = data_of(**{name: rng.integers(6, size=70) for name in ("user", "item", "rating")})
    log = data.to_pandas()
    liked = log[log["rating"] >= 3].drop_duplicates(["user", "item"], keep="last")
    batch = PointSampler(data, negative_ratio=3, threshold=3, seed=seed).sample(4000)
    positives = batch[batch["positive"]]
    assert len(positives) == 1000
    assert set(map(tuple, positives[["user", "item", "value"]].to_numpy())) == set(
        map(tuple, liked[["user", "item", "rating"]].to_numpy())
    )
    possible = {(user, item) for user in liked["user"] for item in data.items["item"]}
    assert pairs(batch[~batch["positive"]]) == possible - pairs(liked)


def test_negatives_are_uniform_and_a_seed_repeats():
    log, items = pd.DataFrame({"user": 0, "item": [0, 3, 4]}), pd.DataFrame({"item": range(7)})
    data = Dataset.from_pandas(log, items)
    counts = PointSampler(data).sample_negatives(4000)["item"].value_counts().to_dict()
    assert counts == pytest.approx(dict.fromkeys("1256", 1000), abs=100)
    first, again, other = (PointSampler(data, seed=seed).sample(50) for seed in (1, 1, 2))
    assert first.equals(again) and not first.equals(other)


def test_the_ratio_holds_in_batches_of_one(shop):
    sampler = PointSampler(shop, negative_ratio=4)
    share = np.mean([sampler.sample_codes(1).positive[0] for _ in range(500)])
    assert share == pytest.approx(0.2, abs=0.06)


def test_observed_negatives_are_real_non_clicks():
    data = data_of(user=list("aaab"), item=list("xyxz"), clicked=[0, 0, 1, 1])
    sampler = PointSampler(data, negatives="observed")
    assert pairs(sampler.sample_negatives(50)) == {("a", "y")}
    assert pairs(sampler.sample_positives(50)) == {("a", "x"), ("b", "z")}


def test_sampling_ends_for_a_user_who_has_every_item_and_one_who_has_one():
    data = data_of(user=["all", "all", "one"], item=["x", "y", "x"])
    assert pairs(PointSampler(data).sample_negatives(50)) == {("one", "y")}
    greedy = data.select(user="all")
    for negatives in ("any", "observed"):
        assert PointSampler(greedy, negatives=negatives).sample(20)["positive"].tolist() == [1] * 20
    assert PointSampler(greedy).sample_negatives(5).empty
    assert ListSampler(data).sample(1).iloc[0].tolist() == ["all", ["x"], ["y"], []]


def test_nothing_to_sample_is_a_clear_error(shop):
    with pytest.raises(DataError, match="no positive interaction"):
        PointSampler(shop, threshold=9)
    with pytest.raises(DataError, match="no group has 11"):
        ListSampler(shop, length=10)
    with pytest.raises(SettingsError, match="negative_ratio"):
        PointSampler(shop, negative_ratio=-1)


def test_lists_are_consecutive_windows_followed_by_their_targets():
    data = data_of(user=np.arange(40) % 2, item=np.arange(40), timestamp=-np.arange(40))
    batch = ListSampler(data, length=3, targets=2, negative_ratio=2).sample(600)
    for user, history, targets, negatives in batch.itertuples(index=False):
        assert np.diff(np.array(history + targets, int)).tolist() == [-2] * 4
        assert int(history[0]) % 2 == int(user)
        assert [int(item) % 2 for item in negatives] == [1 - int(user)] * 4
    assert batch["history"].str[0].nunique() == 2 * 16


def test_lists_by_several_columns_another_sort_and_a_threshold(shop):
    sampler = ListSampler(shop, group=["user", "device"], sort="hours", threshold=3)
    assert sampler.groups.to_dict("records") == [{"user": "ann", "device": "phone"}]
    batch = sampler.sample(30)
    assert (batch["history"] + batch["targets"]).tolist() == [["tea", "tea", "oat"]] * 30
    assert set(batch["negatives"].sum()) == {"rye", "jam"}


def test_short_histories_are_padded_in_front(shop):
    lists = ListSampler(shop.select(user="bob"), length=3, min_length=1).sample_codes(2)
    tea, jam = shop.positions("item", ["tea", "jam"])
    assert lists.history.tolist() == [[PADDING, PADDING, tea]] * 2
    assert lists.targets.tolist() == [[jam]] * 2
