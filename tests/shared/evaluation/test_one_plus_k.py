import numpy as np
import pytest

from dares.shared.errors import SettingsError
from dares.shared.evaluation.one_plus_k import evaluate_one_plus_k, one_plus_k

USERS, ITEMS = 100, 200
ORDERS = np.random.default_rng(0).permuted(np.tile(np.arange(ITEMS), (USERS, 1)), axis=1)
NOISE = np.random.default_rng(1).normal(size=(USERS, ITEMS))


@pytest.fixture
def split(make_split):
    def rows(part):
        return [(user, item) for user in range(USERS) for item in ORDERS[user, part]]

    return make_split(rows(slice(20)), rows(slice(20, 40)), ITEMS)


def test_random_scores_give_one_in_k_plus_one(table, split):
    figures = one_plus_k(table(NOISE), *split, ks=(1, 10), threshold=0.0)
    assert list(figures) == [
        "auc",
        *(f"{name}_k{k}" for k in (1, 10) for name in ("ctr", "recall", "ctr_half")),
    ]
    assert figures["auc"] == pytest.approx(0.5, abs=0.02)
    for k in (1, 10):
        assert figures[f"recall_k{k}"] == pytest.approx(0.5, abs=0.03)
        assert figures[f"ctr_k{k}"] == pytest.approx(1 / (k + 1), rel=0.06)
        assert figures[f"ctr_half_k{k}"] == pytest.approx(1 / (k + 1), rel=0.06)


def test_no_touched_item_is_drawn_as_a_negative(table, split):
    scores = -np.ones((USERS, ITEMS))
    np.put_along_axis(scores, ORDERS[:, :40], 1, axis=1)
    assert set(one_plus_k(table(scores), *split, threshold=0.0).values()) == {1}


def test_figures_by_hand(table, make_split):
    # The one negative, item 5, scores 2. The clicks score 1, 2, 3 and 4.
    split = make_split([(0, 0)], [(0, 1), (0, 2), (0, 3), (0, 4)], 6)
    model = table([[9, 1, 2, 3, 4, 2]])
    figures = one_plus_k(model, *split, ks=[3], threshold=1.0)
    assert figures == {"auc": 0.5, "ctr_k3": 3 / 15, "recall_k3": 0.75, "ctr_half_k3": 1}


def test_without_a_threshold_half_of_the_clicks_are_recommended(table, split):
    figures = one_plus_k(table(NOISE + 7), *split, ks=[5])
    assert figures["recall_k5"] == pytest.approx(0.5)
    assert figures["ctr_k5"] == figures["ctr_half_k5"]


def test_a_constant_model_gains_nothing(table, split):
    figures = one_plus_k(table(0 * NOISE), *split, ks=[4], threshold=0.0)
    assert figures == pytest.approx({"auc": 0, "ctr_k4": 0, "recall_k4": 0, "ctr_half_k4": 0.2})


def test_candidates_depend_on_the_seed_alone(table, split):
    models = [table(NOISE), table(-NOISE), table(NOISE)]
    for model, seed in zip(models, (0, 0, 1), strict=True):
        one_plus_k(model, *split, ks=[1], seed=seed)
    assert models[0].asked == models[1].asked != models[2].asked
    alone, among = (one_plus_k(table(NOISE), *split, ks=ks) for ks in ([5], [50, 5]))
    assert alone["ctr_k5"] == among["ctr_k5"]


def test_a_paired_test_tells_a_better_model(table, split):
    better = NOISE.copy()
    better[np.arange(USERS)[:, None], ORDERS[:, 20:40]] += 0.3
    good, plain = (evaluate_one_plus_k(table(s), *split, ks=[10]) for s in (better, NOISE))
    assert good.compare(plain, "ctr_half_k10").low > 0
    assert plain.interval("auc").low < 0.5 < plain.interval("auc").high


def test_a_user_with_every_item_is_left_out(table, make_split):
    split = make_split([(0, 0), (0, 1), (1, 0)], [(0, 2), (1, 2)], 3)
    assert evaluate_one_plus_k(table(np.eye(3)), *split).users == ["1"]


@pytest.mark.parametrize("options", [{"ks": []}, {"ks": [0]}, {"threshold": np.nan}, {"seed": -1}])
def test_bad_options_are_refused(table, make_split, options):
    with pytest.raises(SettingsError):
        one_plus_k(table(NOISE), *make_split([(0, 0)], [(0, 1)], 3), **options)


@pytest.mark.parametrize(("room", "twice"), [(10 * 20 * USERS, 0), (10 * 20 * 30, 70), (0, USERS)])
def test_only_users_beyond_memory_are_scored_twice(table, split, monkeypatch, room, twice):
    expected = evaluate_one_plus_k(table(NOISE), *split, ks=(1, 10)).per_user
    monkeypatch.setattr("dares.shared.evaluation.one_plus_k.KEPT_SCORES", room)
    model = table(NOISE)
    assert evaluate_one_plus_k(model, *split, ks=(1, 10)).per_user.equals(expected)
    assert len(model.asked) == USERS + twice
