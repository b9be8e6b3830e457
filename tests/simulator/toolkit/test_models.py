import json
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
        DMF(layers=(32,), item_layers=(64, 48, 32), epochs=15),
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


def test_each_tower_of_dmf_has_its_own_layers(tastes, tmp_path):
    DMF(layers=(6, 4), item_layers=(9, 7, 4), epochs=0).fit(tastes).save(tmp_path)
    shapes = [tuple(p.shape) for p in DMF.load(tmp_path).network.parameters() if p.ndim == 2]
    assert shapes == [(60, 6), (4, 6), (80, 9), (7, 9), (4, 7)]


def test_each_activation_of_caser_acts_on_its_own_layer(tastes):
    def signs(**activations):
        network, inputs = Caser(epochs=0, **activations).fit(tastes).network.eval(), []
        network.mix.register_forward_pre_hook(lambda _, given: inputs.extend(given))
        state = network(torch.arange(8), torch.arange(40).view(8, 5))
        return [bool((part < 0).any()) for part in (inputs[0][:, -80:], state[:, :50])]

    assert signs() == [False, False]
    assert signs(horizontal_activation="tanh") == [True, False]
    assert signs(dense_activation="identity") == [False, True]


def test_sasrec_sees_neither_later_items_nor_padding(tastes):
    network = SASRec(window=4, epochs=0).fit(tastes).network.eval()
    windows = torch.tensor([[60, 1, 2, 3], [60, 1, 2, 9]])
    before = network(windows)
    torch.testing.assert_close(before[0, :3], before[1, :3])
    assert not torch.allclose(before[0, 3], before[1, 3])
    network.item.weight.data[60, 0] += 5
    torch.testing.assert_close(network(windows)[:, 1:], before[:, 1:])


@pytest.mark.parametrize("window", [1, 4, 9, 20])
def test_an_epoch_of_sasrec_has_each_step_of_each_history_once(tastes, window):
    model = SASRec(window=window, epochs=0).fit(tastes)
    steps = [
        (a, b)
        for windows, scored, _ in model.batches(np.random.default_rng(0))
        for a, b in zip(windows[:, :-1][scored], windows[:, 1:][scored], strict=True)
    ]
    clicks = [model.histories[user] for user in range(80)]
    assert sorted(steps) == sorted(p for c in clicks for p in pairwise(c))


@pytest.mark.parametrize("exclude_seen", [True, False])
def test_sasrecs_softmax_leaves_out_all_earlier_clicks_and_no_later_one(exclude_seen):
    log = pd.DataFrame({"user": [*"aaaaaaa", *"bbb"], "item": range(10)})
    model = SASRec(window=2, dropout=0, exclude_seen=exclude_seen, epochs=0).fit(log)
    (batch,) = (tuple(map(model.tensor, b)) for b in model.batches(np.random.default_rng(0)))
    windows, scored = batch[:2]
    logits, losses = model.network.logits(model.network(windows[:, :-1])[scored]), []
    for row, target in zip(logits, windows[:, 1:][scored].tolist(), strict=True):
        (history,) = (h.tolist() for h in map(model.histories.__getitem__, (0, 1)) if target in h)
        seen = history[: history.index(target)] if exclude_seen else []
        losses.append(row[[item not in seen for item in range(10)]].logsumexp(0) - row[target])
    weights = list(model.network.parameters())
    found, expected = model.loss(batch), torch.stack(losses).mean()
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(loss, weights) for loss in (found, expected)))


def test_a_sasrec_saved_before_its_newer_settings_keeps_its_scores_and_does_without(
    tastes, tmp_path
):
    model = SASRec(window=4, width=8, epochs=1, exclude_seen=False, average=0).fit(tastes)
    model.save(tmp_path)
    saved = json.loads((tmp_path / "model.json").read_text())
    del saved["sections"]["settings"]["exclude_seen"], saved["sections"]["settings"]["average"]
    (tmp_path / "model.json").write_text(json.dumps(saved))
    assert SASRec.load(tmp_path).settings() == model.settings()
    for settings in ({}, {"average": 0.9}):
        assert SASRec.load(tmp_path, **settings).recommend("u0") == model.recommend("u0")


@pytest.mark.parametrize("kind", [DMF, CDAE, Caser, SASRec])
def test_held_out_items_change_neither_weights_nor_scores(kind, tastes):
    log = tastes.to_pandas()
    other = log.assign(item=log["item"].where(log["timestamp"] < log["timestamp"].max(), "i0"))
    first, second = (
        kind(epochs=1).fit(leave_k_out(Dataset.from_pandas(rows, tastes.items), 1).train)
        for rows in (log, other)
    )
    torch.testing.assert_close(*(m.network.state_dict() for m in (first, second)), rtol=0, atol=0)
    np.testing.assert_array_equal(*(m.score_users(np.arange(80)) for m in (first, second)))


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
        (UserKNN, {"weighted": "false"}),
        (UserKNN, {"fallback": "item"}),
        (DMF, {"layers": ()}),
        (DMF, {"item_layers": (128, 32)}),
        (Caser, {"dense_activation": "gelu"}),
        (SASRec, {"average": 1}),
        (SASRec, {"exclude_seen": "no"}),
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
