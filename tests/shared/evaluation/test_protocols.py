from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics.pairwise import cosine_similarity

from dares.shared.data.dataset import Dataset
from dares.shared.errors import DataError, SettingsError, UnknownIdError
from dares.shared.evaluation.beyond_accuracy import diversity
from dares.shared.evaluation.protocols import evaluate_predictions, evaluate_ranking, next_item

FALLING = [np.arange(30.0)[::-1]] * 3  # every user likes item 0 best


def test_whole_catalogue_ranking_leaves_out_training_items(table, make_split):
    split = make_split([(0, 0), (0, 1), (1, 9), (2, 0)], [(0, 3), (1, 3)], 30)
    result = evaluate_ranking(table(FALLING), *split, k=(2, 5), metrics=["hr", "rr"])
    assert result.per_user.to_dict("list") == {
        "hr@2": [1, 0],
        "hr@5": [1, 1],
        "rr@2": [0.5, 0],
        "rr@5": [0.5, 0.25],
    }


def test_a_constant_model_scores_zero(table, make_split):
    split = make_split([(0, 5), (1, 5)], [(0, 0), (1, 29)], 30)
    assert set(next_item(table(np.ones((2, 30))), *split).values()) == {0}


def test_negatives_are_distinct_untouched_and_the_same_for_every_model(table, make_split):
    split = make_split([(0, item) for item in range(10)], [(0, 10), (0, 11)], 30)
    models = [table(FALLING), table(np.zeros((1, 30))), table(FALLING)]
    for model, seed in zip(models, (1, 1, 2), strict=True):
        evaluate_ranking(model, *split, negatives=8, seed=seed)
    asked = {int(item) for item in models[0].asked[0][1]}
    assert len(asked) == 10 and {10, 11} < asked and min(asked) == 10
    assert models[0].asked == models[1].asked != models[2].asked


def test_sampling_ends_when_few_or_no_negatives_exist(table, make_split):
    split = make_split([(0, 0), (0, 1), (1, 1)], [(0, 2), (1, 2)], 3)
    result = evaluate_ranking(table(FALLING), *split, negatives=99, k=1000, metrics="rr")
    assert result.per_user["rr@1000"].tolist() == [1, 0.5]


def test_only_a_first_click_is_tested(table, make_split):
    split = make_split([(0, 0), (1, 0)], [(0, 0), (1, 1), (1, 1)], 30)
    result = evaluate_ranking(table(FALLING), *split, k=2, metrics=["precision", "recall"])
    assert result.per_user.to_dict("index") == {"1": {"precision@2": 0.5, "recall@2": 1}}


def test_zero_negatives_ranks_clicks_among_real_non_clicks(table, make_split):
    test = [(0, 4, 0), (0, 7, 0), (0, 7, 1), (0, 9, 0)]
    model, split = table(FALLING), make_split([(0, 0, 1)], test, 30, ["clicked"])
    assert evaluate_ranking(model, *split, negatives=0, metrics="rr")["rr@10"] == 0.5
    assert model.asked == [("0", ["4", "7", "9"])]


def test_ratings_set_relevance_and_grades(table, make_split):
    test = [(0, 1, 2), (0, 2, 4), (0, 3, 5), (1, 1, 1)]
    split = make_split([(0, 0, 3), (1, 0, 3)], test, 30, ["rating"])
    run = partial(evaluate_ranking, table(FALLING), *split, k=2, min_rating=4)
    assert run(metrics="recall").per_user.to_dict() == {"recall@2": {"0": 0.5}}
    result, second = run(graded=True, metrics=["dcg", "ndcg_exp"]), 1 / np.log2(3)
    assert result["dcg@2"] == pytest.approx(4 * second)
    assert result["ndcg_exp@2"] == pytest.approx(15 * second / (31 + 15 * second))


def test_custom_metrics_plug_in(table, make_split):
    def first_item(lists):
        return lists.items[:, 0]

    split = make_split([(0, 0), (1, 5)], [(0, 3), (1, 3)], 30)
    result = evaluate_ranking(table(FALLING), *split, metrics=["hr", first_item])
    assert result.per_user["first_item@10"].tolist() == [1, 0]
    named = evaluate_ranking(table(FALLING), *split, metrics={"size": lambda lists: lists.k})
    assert dict(named) == {"size@10": 10}


def test_beyond_accuracy_metrics_match_their_definitions(table, make_split):
    rng = np.random.default_rng(0)
    orders = [rng.permutation(11) for _ in range(9)]  # item 11 stays cold
    train = [(user, item) for user, order in enumerate(orders) for item in order[:4]]
    test = [(user, item) for user, order in enumerate(orders) for item in order[4:8]]
    clicks, scores = np.zeros((9, 12)), rng.random((9, 12))
    clicks[tuple(zip(*train, strict=True))] = 1
    lists, alike = np.argsort(clicks - scores)[:, :3], cosine_similarity(clicks.T)
    names = ["coverage", "novelty", "diversity", "serendipity"]
    split = make_split(train, test, 12)
    result = evaluate_ranking(table(scores), *split, k=3, metrics=names)

    assert result["coverage@3"] == len(set(lists.flat)) / 12
    for user, (listed, order) in enumerate(zip(lists, orders, strict=True)):
        assert result.per_user.loc[str(user)].tolist() == pytest.approx(
            [
                np.mean(-np.log2(clicks.sum(axis=0).clip(1)[listed] / 9)),
                np.mean([1 - alike[a, b] for a in listed for b in listed if a != b]),
                sum(1 - alike[item, order[:4]].mean() for item in listed if item in order[4:8]) / 3,
            ]
        )
    own = {"d": partial(diversity, vectors=np.ones((12, 2)))}
    assert evaluate_ranking(table(scores), *split, metrics=own)["d@10"] == pytest.approx(0)


def test_predictions_pool_over_ratings(table, make_split):
    test = [(0, 1, 4), (0, 2, 1), (1, 1, 5)]
    split = make_split([(0, 0, 5), (1, 0, 1)], test, 3, ["rating"])
    scores = np.array([[0, 4, 3], [0, 1, 0]])
    result = evaluate_predictions(table(scores), *split, metrics=["mae", "mse", "rmse"])
    assert dict(result) == pytest.approx({"mae": 2, "mse": 20 / 3, "rmse": (20 / 3) ** 0.5})
    assert result.per_user["mae"].tolist() == [1, 4]
    assert evaluate_predictions(table(scores), *split, k=1).per_user["mae@1"].tolist() == [0, 4]
    assert evaluate_predictions(table(scores / 5), *split, rescale=True)["mae"] == pytest.approx(2)


def test_a_test_set_from_another_file_is_matched_by_id(table, make_split):
    train, _ = make_split([(0, 0), (1, 0)], [], 30)
    test = Dataset.from_pandas(pd.DataFrame({"user": [1, 0, 0, 7], "item": [4, 2, "new", 1]}))
    with pytest.raises(UnknownIdError, match="user '7'"):
        evaluate_ranking(table(FALLING), train, test)
    result = evaluate_ranking(table(FALLING), train, test, metrics="rr", skip_unknown=True)
    assert result.per_user["rr@10"].to_dict() == {"0": 0.5, "1": 0.25}


def test_max_users_takes_a_repeatable_sample(table, make_split):
    split = make_split([(u, 0) for u in range(20)], [(u, 1) for u in range(20)], 5)
    run = partial(evaluate_ranking, table(np.ones((20, 5))), *split, max_users=5)
    assert len(run().users) == 5
    assert run().users == run().users != run(seed=1).users


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"k": 0}, SettingsError, "k must be"),
        ({"k": []}, SettingsError, "k is empty"),
        ({"negatives": -1}, SettingsError, "negatives must be"),
        ({"metrics": ["map"]}, SettingsError, "unknown metric 'map'"),
        ({"metrics": [lambda lists: 0]}, SettingsError, "name of its own"),
        ({"metrics": {"bad": lambda lists: np.zeros(7)}}, DataError, "every user"),
        ({"graded": True}, DataError, "need ratings"),
    ],
)
def test_bad_options_are_named(table, make_split, options, error, message):
    with pytest.raises(error, match=message):
        evaluate_ranking(table(FALLING), *make_split([(0, 0)], [(0, 1)], 30), **options)


def test_bad_scores_and_empty_tests_are_named(table, make_split):
    class Scalar:
        def predict(self, user, items):
            return 1.0

    train, test = make_split([(0, 0)], [(0, 1)], 3)
    with pytest.raises(DataError, match="user '0' a score that is NaN"):
        evaluate_ranking(table([[0, 1, np.nan]]), train, test)
    with pytest.raises(DataError, match="one score per item"):
        evaluate_ranking(Scalar(), train, test)
    with pytest.raises(DataError, match="no click"):
        evaluate_ranking(table(FALLING), train, train)
    with pytest.raises(DataError, match="no ratings"):
        evaluate_predictions(table(FALLING), train, test)


def test_a_cap_on_positives_ranks_a_seeded_few_and_makes_no_negatives_of_the_rest(
    table, make_split
):
    test = [(0, item, 5) for item in range(1, 9)] + [(0, 9, 1), (1, 1, 5)]
    split = make_split([(0, 0, 5), (1, 0, 5)], test, 30, ["rating"])

    def asked(seed, most=2):
        model, options = table(FALLING), {"min_rating": 4, "max_positives": most, "seed": seed}
        result = evaluate_ranking(model, *split, k=2, metrics="recall", **options)
        assert result.per_user["recall@2"].tolist() == [1, 1]
        return sorted(map(int, model.asked[0][1]))

    assert asked(0)[2:] == list(range(9, 30))
    assert asked(0) == asked(0)
    assert {item for seed in range(20) for item in asked(seed)[:2]} == set(range(1, 9))
    with pytest.raises(SettingsError, match="max_positives must be"):
        asked(0, 0)
