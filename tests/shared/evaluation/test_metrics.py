import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics as sk

from dares.shared.errors import DataError
from dares.shared.evaluation import metrics as m
from dares.shared.evaluation.metrics import Predictions, Rankings

seeded = settings(derandomize=True, max_examples=40, deadline=None, database=None)
# The grades of a list in its ranked order, with something relevant in it.
graded_lists = st.lists(st.integers(0, 5), min_size=2, max_size=20).filter(any)
cutoffs = st.integers(1, 25)
tied_scores = st.lists(st.integers(-3, 3), min_size=1, max_size=20)


def ranked(grades, k):
    return Rankings.from_lists([range(len(grades))], [dict(enumerate(grades))], k)


@seeded
@given(graded_lists, cutoffs, st.booleans())
def test_dcg_and_ndcg_agree_with_scikit_learn(grades, k, exponential):
    gains = [2.0 ** np.array(grades) - 1 if exponential else grades]
    scores, lists = [-np.arange(len(grades))], ranked(grades, k)
    assert m.dcg(lists, exponential)[0] == pytest.approx(sk.dcg_score(gains, scores, k=k))
    assert m.ndcg(lists, exponential)[0] == pytest.approx(sk.ndcg_score(gains, scores, k=k))


@seeded
@given(graded_lists, cutoffs, st.sampled_from([0.5, 1.0, 2.0]))
def test_precision_recall_and_f_score_agree_with_scikit_learn(grades, k, beta):
    truth = np.pad(grades, (0, k)) > 0  # an empty place in the list is a miss
    p, r, f, _ = sk.precision_recall_fscore_support(
        truth, np.arange(len(truth)) < k, beta=beta, average="binary", zero_division=0
    )
    lists = ranked(grades, k)
    ours = [m.precision(lists), m.recall(lists), m.f_score(lists, beta), m.hit_ratio(lists)]
    assert np.concatenate(ours) == pytest.approx([p, r, f, float(r > 0)])


@seeded
@given(graded_lists, cutoffs)
def test_average_precision_and_reciprocal_rank_agree_with_scikit_learn(grades, k):
    truth, lists = np.array(grades) > 0, ranked(grades, k)
    cut, scores = truth[:k], -np.arange(len(truth))
    ap = rr = 0
    if cut.any():
        # scikit-learn divides by the hits in the list, and we by the most there could be.
        ap = sk.average_precision_score(cut, scores[:k]) * cut.sum() / min(k, truth.sum())
        first_only = np.arange(len(truth)) == truth.argmax()
        rr = sk.label_ranking_average_precision_score([first_only], [scores])
    assert m.average_precision(lists)[0] == pytest.approx(ap)
    assert m.reciprocal_rank(lists)[0] == pytest.approx(rr)


@seeded
@given(tied_scores, tied_scores)
def test_auc_agrees_with_scikit_learn_and_counts_ties_against_the_model(positives, negatives):
    labels = [1] * len(positives) + [0] * len(negatives)
    area = sk.roc_auc_score(labels, positives + negatives)
    assert m.auc(positives, negatives, tie_credit=0.5) == pytest.approx(area)
    assert m.auc(positives, negatives) == pytest.approx(
        np.greater.outer(positives, negatives).mean()
    )


@seeded
@given(st.lists(st.integers(1, 6), min_size=1, max_size=8), st.integers(0, 1000))
def test_rating_errors_agree_with_scikit_learn(counts, seed):
    predicted, actual = np.random.default_rng(seed).uniform(1, 5, (2, sum(counts)))
    ratings, first = Predictions(predicted, actual, np.array(counts)), slice(counts[0])
    for ours, theirs in (
        (m.mae, sk.mean_absolute_error),
        (m.mse, sk.mean_squared_error),
        (m.rmse, sk.root_mean_squared_error),
    ):
        assert ours(ratings).pool()[0] == pytest.approx(theirs(actual, predicted))
        assert ours(ratings).values[0] == pytest.approx(theirs(actual[first], predicted[first]))


def test_a_miss_is_not_dropped_from_the_mean():
    assert m.f_score(Rankings.from_lists([["a"], ["b"]], [{"a"}, {"a"}], 1)).tolist() == [1, 0]


def test_relevant_items_missing_from_the_list_still_count():
    lists = Rankings.from_lists([["a"]], [{"a": 1, "b": 3}], 2)
    assert m.recall(lists)[0] == 0.5
    assert m.ndcg(lists)[0] == pytest.approx(1 / (3 + 1 / np.log2(3)))


def test_an_item_listed_twice_counts_once():
    lists = Rankings.from_lists([["a", "a", "b"]], [{"a", "b"}], 3)
    assert m.recall(lists)[0] == 1
    assert m.average_precision(lists)[0] == pytest.approx((1 + 2 / 3) / 2)


@pytest.mark.parametrize(
    "metric",
    [m.precision, m.recall, m.f_score, m.hit_ratio, m.reciprocal_rank, m.average_precision, m.ndcg],
)
def test_an_empty_list_or_nothing_relevant_scores_zero(metric):
    assert metric(Rankings.from_lists([[], ["a"], []], [{"a"}, (), ()], 5)).tolist() == [0, 0, 0]


def test_unusable_input_is_refused():
    with pytest.raises(DataError, match="2 lists but 1"):
        Rankings.from_lists([[], []], [()], 1)
    with pytest.raises(DataError, match="one negative"):
        m.auc([1.0], [])
