"""Where items come and go, each test click is judged at its own moment. The data is synthetic."""

import numpy as np
import pandas as pd
import pytest

import dares
from dares.shared.data.splits import leave_k_out
from dares.shared.evaluation.one_plus_k import evaluate_one_plus_k
from dares.shared.evaluation.protocols import evaluate_predictions, evaluate_ranking, next_item
from dares.simulator import runs
from dares.simulator.federation.virtual import virtual_driver
from dares.simulator.toolkit.recommender import Recommender

START, DAY = 1_704_067_200, 86_400
PROTOCOLS = [
    evaluate_one_plus_k,
    evaluate_ranking,
    lambda *given: evaluate_ranking(*given, negatives=3),
    lambda *given: evaluate_ranking(*given, negatives=0),
]


def split_of(train, test, lives):
    """Rows are (user, item, day, *rest); item `n` is available over the days `lives[n]`."""
    names = ["user", "item", "timestamp", "screen", "rating", "clicked"][: len(train[0])]
    rows = pd.DataFrame([*train, *test], columns=names).astype({"timestamp": float})
    items = pd.DataFrame(START + DAY * np.array(lives, float), columns=["published", "expires"])
    rows["timestamp"] = START + DAY * rows["timestamp"]
    data = dares.Dataset.from_pandas(rows, items.rename_axis("item"), order="file")
    held = np.arange(len(rows)) >= len(train)
    return data.take(~held), data.take(held)


class Clairvoyant(Recommender):
    """Scores 1 for what is clicked at a moment, 2 for what is unavailable then, and 0 otherwise."""

    def __init__(self, test):
        self.rows, self.catalog = test.to_pandas(), test.items

    def score_moments(self, users, times, contexts):
        table, rows, items = [], self.rows, self.catalog
        for user, time, context in zip(users, times, contexts, strict=True):
            own = rows[(rows["user"] == self.users[user]) & (rows["timestamp"] == time)]
            clicked = own["item"][(own["screen"] == context["screen"]) & own["clicked"]]
            absent = (items["published"] > time) | (items["expires"] <= time)
            table.append(np.where(items["item"].isin(clicked), 1, 2 * absent))
        return np.array(table, float)


@pytest.mark.parametrize("seed", range(3))
def test_each_click_meets_the_items_of_its_own_moment_and_context(seed):
    rng = np.random.default_rng(seed)
    lives = np.sort(rng.integers(10, size=(40, 2))).astype(float)
    lives[rng.random(lives.shape) < 0.1] = np.nan
    rows = [
        (user, item, rng.integers(10), rng.choice(["phone", "desk"]), 1, rng.random() < 0.7)
        for user in range(8)
        for item in rng.permutation(40)[:10]
    ]
    train, test = split_of(rows[::2], sorted(rows[1::2], key=lambda row: row[2]), lives)
    model = Clairvoyant(test).fit(train)
    for protocol in PROTOCOLS:
        result = protocol(model, train, test)
        assert result.get("auc", result.get("ndcg@10")) == pytest.approx(1)
        assert result.per_user.index.is_unique
    assert evaluate_predictions(model, train, test)["rmse"] == 0


def test_a_model_without_a_clock_meets_the_same_items(table):
    lives = [(0, 9), (0, 2), (0, 2), (0, 2), (4, 9), (4, 9), (8, 9)]
    tested = [(0, 1, 1), (0, 4, 5), (0, 1, 6), (1, 4, 5)]  # the third repeats the first
    split = split_of([(0, 0, 0), (1, 0, 0)], tested, lives)
    model = table([[0, 1, 2, 2, 1, 0, 9]] * 2)
    ranked = evaluate_ranking(model, *split, k=1, metrics=["hr"])
    assert model.asked == [("0", ["1", "2", "3"]), ("0", ["4", "5"]), ("1", ["4", "5"])]
    assert ranked.per_user["hr@1"].tolist() == [0.5, 1]
    assert ranked["hr@1"] == 0.75, "each user counts once"
    assert evaluate_one_plus_k(model, *split)["auc"] == pytest.approx(2 / 3), "each click does"
    assert len(evaluate_one_plus_k(model, *split, max_users=1).users) == 1


def test_with_no_other_item_available_it_says_so(table):
    split = split_of([(0, 0, 0)], [(0, 1, 3)], [(0, 9), (0, 9), (5, 9)])
    with pytest.raises(dares.DataError, match="available at its time"):
        evaluate_one_plus_k(table([[0, 0, 0]]), *split)


def test_readers_who_return_for_the_days_news():
    """At a reader's last training click, their test article is days from being published."""
    rng = np.random.default_rng(0)
    days = np.sort([rng.permutation(40)[:5] for _ in range(400)])
    clicks = {
        "user": np.arange(400).repeat(5),
        "item": days.ravel() * 5 + rng.integers(5, size=2000),
    }
    clicks["timestamp"] = START + DAY * days.ravel() + rng.integers(3600, 7200, 2000)
    items = pd.DataFrame({"item": range(200), "published": START + DAY * (np.arange(200) // 5)})
    data = dares.Dataset.from_pandas(pd.DataFrame(clicks), items)
    model = dares.Dares(seed=0, batch_size=8, validation=0.25)
    summary = runs.simulate(model, data, 0.2, virtual_driver, lambda progress: None)
    assert summary["metrics"]["auc"] > 0.9
    assert summary["references"]["random"]["auc"] == pytest.approx(0.5, abs=0.05)
    assert max(point.get("validation_auc", 0) for point in model.history.curve) > 0.9
    assert next_item(model, *leave_k_out(data))["hr10_full"] > 0.9
