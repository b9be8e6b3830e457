from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
import torch

from dares.shared.data.dataset import Dataset
from dares.shared.data.loading import load_dataset
from dares.shared.data.splits import leave_k_out
from dares.shared.errors import DataError, SettingsError
from dares.shared.evaluation.protocols import evaluate_ranking
from dares.simulator.toolkit.baselines import Popularity
from dares.simulator.toolkit.caser import Caser
from dares.simulator.toolkit.cdae import CDAE
from dares.simulator.toolkit.dmf import DMF
from dares.simulator.toolkit.ease import EASE
from dares.simulator.toolkit.knn import ItemKNN, UserKNN
from dares.simulator.toolkit.sasrec import SASRec


def hit_ratio(model, split, k):
    return evaluate_ranking(model.fit(split.train), *split, k=k)[f"hr@{k}"]


@pytest.mark.parametrize(
    "model",
    [
        UserKNN(),
        ItemKNN(),
        EASE(),
        DMF(objective="ce", epochs=15),
        DMF(objective="nce", epochs=15),
        CDAE(epochs=20),
        CDAE(epochs=20, objective="square", activation="tanh", negatives=1),
    ],
    ids=lambda model: type(model).__name__,
)
def test_models_find_the_users_group(model, split):
    # Six of the group's items are unseen, among 51 candidates.
    assert hit_ratio(model, split, 6) > 0.85 > 0.3 > hit_ratio(Popularity(), split, 6)


@pytest.mark.parametrize(
    "model",
    [
        Caser(window=3, targets=1, width=16, dropout=0.1, learning_rate=0.02, batch_size=128),
        SASRec(window=4, width=16, heads=2, epochs=15, learning_rate=0.02),
    ],
    ids=lambda model: type(model).__name__,
)
def test_sequence_models_find_the_very_next_item(model, split):
    assert hit_ratio(model, split, 1) > 0.7


def test_ease_is_a_ridge_regression_of_each_item_on_the_others(tastes):
    model = EASE(regularization=7, decay=0.8).fit(tastes)
    clicks, item = model.histories.matrix().toarray().astype(float), 20
    others = clicks * (np.arange(60) != item)
    weights = np.linalg.solve(others.T @ others + 7 * np.eye(60), others.T @ clicks[:, item])
    expected = [0.8 ** np.arange(9, -1, -1) @ weights[model.histories[u]] for u in range(80)]
    np.testing.assert_allclose(model.score_users(np.arange(80))[:, item], expected, atol=1e-5)
    with pytest.raises(SettingsError, match="raise max_items"):
        EASE(max_items=59).fit(tastes)


def test_dmf_aims_at_the_rating_only_under_nce(tastes):
    for objective, expected in (("ce", {0, 1}), ("nce", {0, 0.4, 1})):
        model = DMF(objective=objective, epochs=0).fit(tastes)
        assert set(next(model.batches(np.random.default_rng(0)))[2]) == expected


def test_sasrec_sees_neither_later_items_nor_padding(tastes):
    network = SASRec(window=4, epochs=0).fit(tastes).network.eval()
    windows = torch.tensor([[60, 1, 2, 3], [60, 1, 2, 9]])
    before = network(windows)
    torch.testing.assert_close(before[0, :3], before[1, :3])
    assert not torch.allclose(before[0, 3], before[1, 3])
    network.item.weight.data[60, 0] += 5
    torch.testing.assert_close(network(windows)[:, 1:], before[:, 1:])


def test_an_epoch_of_sasrec_has_each_step_of_each_history_once(tastes):
    model = SASRec(window=4, epochs=0).fit(tastes)
    windows = np.concatenate([batch[0] for batch in model.batches(np.random.default_rng(0))])
    steps = [(a, b) for row in windows for a, b in pairwise(row) if a != 60]
    clicks = [model.histories[user] for user in range(80)]
    assert sorted(steps) == sorted(p for c in clicks for p in pairwise(c))


@pytest.mark.parametrize("kind", [DMF, CDAE, Caser, SASRec])
def test_held_out_items_do_not_change_the_weights(kind, tastes):
    log = tastes.to_pandas()
    other = log.assign(item=log["item"].where(log["timestamp"] < log["timestamp"].max(), "i0"))
    first, second = (
        kind(epochs=1).fit(leave_k_out(Dataset.from_pandas(rows, tastes.items), 1).train).network
        for rows in (log, other)
    )
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("kind", [Caser, SASRec])
def test_histories_of_one_click_teach_no_sequence(kind):
    with pytest.raises(DataError, match="too short"):
        kind().fit(pd.DataFrame({"user": ["a", "b"], "item": ["x", "y"]}))


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (UserKNN, {"k": 0}),
        (UserKNN, {"similarity": "euclid"}),
        (ItemKNN, {"shrinkage": -1}),
        (EASE, {"decay": 0}),
        (EASE, {"regularization": "high"}),
        (DMF, {"layers": ()}),
        (DMF, {"learning_rate": float("nan")}),
        (CDAE, {"corruption": 1}),
        (Caser, {"window": 2.5}),
        (SASRec, {"heads": 3}),
        (SASRec, {"device": "abacus"}),
        (SASRec, {"device": "cuda:99"}),
    ],
)
def test_a_bad_setting_is_named_at_once(kind, settings):
    with pytest.raises(SettingsError, match=next(iter(settings))):
        kind(**settings)


def test_short_runs_beat_popularity_on_the_last_film_in_time(real_data):
    split = leave_k_out(load_dataset(real_data / "ml-100k"), 1)
    popular, *learned = (
        evaluate_ranking(model.fit(split.train), *split, negatives=99)
        for model in (Popularity(), DMF(epochs=4), CDAE(epochs=8), Caser(epochs=1))
    )
    for result in learned:
        assert result.compare(popular, "ndcg@10").low > 0
