"""Ranking against sampled negatives or the whole catalogue, and rating prediction."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import TypeVar

import numpy as np

from dares.shared.arrays import Flags, Ints
from dares.shared.checks import at_least
from dares.shared.data.dataset import Dataset
from dares.shared.errors import DataError, SettingsError
from dares.shared.evaluation import beyond_accuracy, metrics
from dares.shared.evaluation.cases import Cases, Predictor
from dares.shared.evaluation.histories import Histories, RatingScale, Reals
from dares.shared.evaluation.metrics import PredictionMetric, Predictions, RankingMetric, Rankings
from dares.shared.evaluation.results import Result
from dares.shared.sorting import top

RANKING_METRICS: dict[str, RankingMetric] = {
    "precision": metrics.precision,
    "recall": metrics.recall,
    "f1": metrics.f_score,
    "hr": metrics.hit_ratio,
    "rr": metrics.reciprocal_rank,
    "ap": metrics.average_precision,
    "dcg": metrics.dcg,
    "ndcg": metrics.ndcg,
    "dcg_exp": partial(metrics.dcg, exponential=True),
    "ndcg_exp": partial(metrics.ndcg, exponential=True),
    "coverage": beyond_accuracy.coverage,
    "novelty": beyond_accuracy.novelty,
    "diversity": beyond_accuracy.diversity,
    "serendipity": beyond_accuracy.serendipity,
}
PREDICTION_METRICS: dict[str, PredictionMetric] = {
    "mae": metrics.mae,
    "mse": metrics.mse,
    "rmse": metrics.rmse,
}

Metric = TypeVar("Metric", bound=Callable[..., object])


def evaluate_ranking(
    model: Predictor,
    train: Dataset,
    test: Dataset,
    *,
    negatives: int | None = None,
    k: int | Iterable[int] = 10,
    metrics: Iterable[str | RankingMetric] | Mapping[str, RankingMetric] = ("hr", "ndcg"),
    min_rating: float | None = None,
    graded: bool = False,
    max_positives: int | None = None,
    seed: int = 0,
    max_users: int | None = None,
    skip_unknown: bool = False,
) -> Result:
    """Rank each user's test items among others, and measure the lists as `name@k`.

    The others are every item that the user never clicked (`negatives=None`), that many distinct
    ones drawn from them, or with `negatives=0` only the user's real non-clicks in `test`.
    A test click is relevant if its rating reaches `min_rating`; its grade is 1, or with `graded`
    the rating. Users with nothing relevant are left out. Ties go to the less relevant item.
    A list has at most `max_positives` relevant items, drawn at random; the rest are not ranked.
    Where items come and go, each moment with a click has a list of its own, of items available
    then, and a user's figure is the mean over their lists.
    """
    chosen = _named(metrics, RANKING_METRICS)
    ks = list(k) if isinstance(k, Iterable) else [k]
    if not ks:
        raise SettingsError("k is empty: name at least one length of list")
    for cut in ks:
        at_least("k", cut)
    if negatives is not None:
        at_least("negatives", negatives, 0)
    cases = Cases.from_split(train, test, skip_unknown=skip_unknown)
    grades = _grades(cases.test.ratings, min_rating, graded)
    relevant = np.bincount(cases.test.users[grades > 0], minlength=len(cases.test))
    tested = cases.choose(relevant > 0, max_users, seed)
    ranked = _capped(cases.test, grades, relevant, max_positives, seed)

    def entries(case: int) -> Ints:
        start, end = cases.test.starts[case : case + 2]
        found: Ints = start + ranked[start:end].nonzero()[0]
        return found

    def candidates(case: int) -> Ints:
        others = _others(cases, case, negatives, seed)
        return np.concatenate([cases.test.items[entries(case)], others])

    lists = Rankings.empty(cases.owners[tested], max(ks), len(cases.items), cases.train)
    for row, (case, items, scores) in enumerate(cases.scores(model, tested, candidates)):
        truth = grades[entries(case)]
        item_grades = np.zeros(len(items))
        item_grades[: len(truth)] = truth
        best = top(scores, max(ks), ties=item_grades)
        lists.put(row, items[best], item_grades[best], truth)
    values = {f"{name}@{cut}": f(lists.at(cut)) for name, f in chosen.items() for cut in ks}
    return cases.result(tested, values)


def next_item(
    model: Predictor, train: Dataset, test: Dataset, seed: int = 0, max_users: int | None = None
) -> dict[str, float]:
    """`hr10_sampled` and `ndcg10_sampled` against 99 negatives; `hr10_full` and `ndcg10_full`."""
    figures: dict[str, float] = {}
    for name, negatives in (("sampled", 99), ("full", None)):
        result = evaluate_ranking(
            model, train, test, negatives=negatives, seed=seed, max_users=max_users
        )
        figures |= {f"hr10_{name}": result["hr@10"], f"ndcg10_{name}": result["ndcg@10"]}
    return figures


def evaluate_predictions(
    model: Predictor,
    train: Dataset,
    test: Dataset,
    *,
    metrics: Iterable[str | PredictionMetric] | Mapping[str, PredictionMetric] = ("mae", "rmse"),
    k: int | None = None,
    rescale: bool = False,
    skip_unknown: bool = False,
) -> Result:
    """Compare scores with the test ratings; with `k`, only each user's k highest scores.

    `rescale` is for a model that scores from 0 to 1: it maps that onto the training ratings.
    """
    chosen = _named(metrics, PREDICTION_METRICS)
    if k is not None:
        at_least("k", k)
    cases = Cases.from_split(train, test, skip_unknown=skip_unknown, repeats=True)
    held = cases.test
    tested = np.flatnonzero(np.bincount(held.users[~np.isnan(held.ratings)]))
    if not len(tested):
        raise DataError("the test set has no ratings to predict: use evaluate_ranking")
    every = np.empty(len(held.items))
    for case, _, scores in cases.scores(model, tested, held.__getitem__):
        every[held.starts[case] : held.starts[case + 1]] = scores
    users, firsts = np.unique(cases.owners[tested], return_index=True)
    predicted, actual, starts = [], [], cases.clicks.starts
    for user in users.tolist():
        scores, ratings = every[starts[user] : starts[user + 1]], cases.clicks.ratings_of(user)
        kept = np.flatnonzero(~np.isnan(ratings))
        kept = kept if k is None else kept[top(scores[kept], k)]
        predicted.append(scores[kept])
        actual.append(ratings[kept])
    counts = np.array([len(ratings) for ratings in actual])
    guesses: Reals = np.concatenate(predicted)
    guesses = RatingScale.of(cases.train).from_unit(guesses) if rescale else guesses
    pairs = Predictions(guesses, np.concatenate(actual), counts)
    suffix = "" if k is None else f"@{k}"
    return cases.result(tested[firsts], {name + suffix: f(pairs) for name, f in chosen.items()})


def _others(cases: Cases, case: int, negatives: int | None, seed: int) -> Ints:
    if negatives == 0:
        return cases.passed(case)
    n_items, touched = len(cases.items), cases.ruled_out(case)
    if negatives is None:
        return np.delete(np.arange(n_items), touched)
    rng = np.random.default_rng([seed, case])
    drawn = rng.choice(n_items, min(n_items, negatives + len(touched)), replace=False)
    untouched: Ints = drawn[touched.take(touched.searchsorted(drawn), mode="clip") != drawn]
    return untouched[:negatives]


def _capped(test: Histories, grades: Reals, relevant: Ints, most: int | None, seed: int) -> Flags:
    """Which test clicks are ranked: all but each case's relevant ones beyond `most`."""
    ranked = np.ones(len(grades), bool)
    if most is not None:
        for case in np.flatnonzero(relevant > at_least("max_positives", most)).tolist():
            own = np.arange(*test.starts[case : case + 2])
            # The 2 keeps these draws apart from the negatives', and from `Random`'s scores.
            drawn = np.random.default_rng([seed, case, 2]).permutation(own[grades[own] > 0])
            ranked[drawn[most:]] = False
    return ranked


def _grades(ratings: Reals, min_rating: float | None, graded: bool) -> Reals:
    if (graded or min_rating is not None) and np.isnan(ratings).all():
        raise DataError("graded and min_rating need ratings, and the test set has none")
    grades = np.fmax(ratings, 0) if graded else np.ones(len(ratings))
    return grades if min_rating is None else grades * (ratings >= min_rating)


def _named(
    wanted: Iterable[str | Metric] | Mapping[str, Metric], known: Mapping[str, Metric]
) -> dict[str, Metric]:
    if isinstance(wanted, Mapping):
        return dict(wanted)
    named = {}
    for metric in [wanted] if isinstance(wanted, str) else wanted:
        name = metric if isinstance(metric, str) else getattr(metric, "__name__", "")
        if isinstance(metric, str) and name not in known:
            raise SettingsError(f"unknown metric {name!r}: choose from {', '.join(known)}")
        if not name.isidentifier() or name in named:
            raise SettingsError("each metric needs a name of its own: pass {name: function}")
        named[name] = known[name] if isinstance(metric, str) else metric
    return named
