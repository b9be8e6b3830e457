"""One-plus-k: the model decides on each test click, and on k random items beside it."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from dares.shared.arrays import Ints
from dares.shared.catalog.negatives import sample_negatives
from dares.shared.checks import at_least
from dares.shared.data.dataset import Dataset
from dares.shared.errors import SettingsError
from dares.shared.evaluation.cases import Cases, Predictor
from dares.shared.evaluation.histories import Reals
from dares.shared.evaluation.metrics import auc, share
from dares.shared.evaluation.results import PerUser, Result

KS = (1, 5, 10, 50, 100)
KEPT_SCORES = 2**23


def one_plus_k(
    model: Predictor,
    train: Dataset,
    test: Dataset,
    ks: Sequence[int] = KS,
    threshold: float | None = None,
    seed: int = 0,
) -> dict[str, float]:
    """The figures of `evaluate_one_plus_k` as a plain dictionary."""
    return dict(evaluate_one_plus_k(model, train, test, ks=ks, threshold=threshold, seed=seed))


def evaluate_one_plus_k(
    model: Predictor,
    train: Dataset,
    test: Dataset,
    *,
    ks: Sequence[int] = KS,
    threshold: float | None = None,
    seed: int = 0,
    max_users: int | None = None,
    skip_unknown: bool = False,
) -> Result:
    """`auc`, and for each k `ctr_k*`, `recall_k*` and `ctr_half_k*`.

    Each test click brings k negatives, drawn with replacement from the items its user never
    clicked. An item is recommended when its score exceeds `threshold`. CTR is the share of
    recommended items that are clicks (0 when nothing is recommended), and recall the share of
    clicks recommended. `ctr_half` recommends whatever reaches the median score of the clicks,
    which is also the rule when `threshold` is None. AUC compares each click with its own user's
    negatives. A user who has clicked the whole catalogue has no negatives and is left out.
    Where items come and go, each click is scored at its own moment, among items available then.
    """
    if not len(ks):
        raise SettingsError("ks is empty: name at least one number of negatives")
    for k in ks:
        at_least("k", k)
    if threshold is not None and np.isnan(threshold):
        raise SettingsError("threshold must be a number or None, not NaN")
    cases = Cases.from_split(train, test, skip_unknown=skip_unknown)
    chosen = cases.choose((cases.test.lengths > 0) & cases.have_negatives(), max_users, seed)
    clicks = cases.test.lengths[chosen]

    def negatives(case: int) -> Ints:
        rng = np.random.default_rng([seed, case])
        count = max(ks) * len(cases.test[case])
        return sample_negatives(len(cases.items), cases.ruled_out(case), count, rng)

    # Negatives are counted once the median click is known. Until then, the scores of as many as
    # fit in memory are kept, and the cases beyond those are scored a second time.
    beyond = chosen[max(ks) * clicks.cumsum() > KEPT_SCORES]

    def at_first(case: int) -> Ints:
        later = len(beyond) and case >= beyond[0]
        return cases.test[case] if later else np.append(cases.test[case], negatives(case))

    first = [scores for _, _, scores in cases.scores(model, chosen, at_first)]
    hits = [scores[:count] for scores, count in zip(first, clicks, strict=True)]
    kept = (first[row][clicks[row] :] for row in range(len(chosen) - len(beyond)))
    again = (scores for _, _, scores in cases.scores(model, beyond, negatives))
    half = np.median(np.concatenate(hits).astype(np.float64))

    def recommended(scores: Reals) -> Ints:
        """[2, draws]: how many pass each rule, in scores of shape [draws, clicks]."""
        at_half = (scores >= half).sum(axis=1)
        own = at_half if threshold is None else (scores > np.float64(threshold)).sum(axis=1)
        return np.array([own, at_half])

    aucs = np.empty(len(chosen))
    found = np.empty((len(chosen), 2), np.int64)
    wasted = np.empty((len(chosen), 2, len(ks)), np.int64)
    last_draws = np.array(ks) - 1
    for row, scores in enumerate(chain(kept, again)):
        aucs[row] = auc(hits[row], scores)
        found[row] = recommended(hits[row][None])[:, 0]
        wasted[row] = recommended(scores.reshape(max(ks), -1)).cumsum(axis=1)[:, last_draws]

    metrics = {"auc": PerUser(aucs, clicks)}
    for column, k in enumerate(ks):
        shown = found + wasted[:, :, column]
        metrics[f"ctr_k{k}"] = PerUser(share(found[:, 0], shown[:, 0]), shown[:, 0])
        metrics[f"recall_k{k}"] = PerUser(found[:, 0] / clicks, clicks)
        metrics[f"ctr_half_k{k}"] = PerUser(share(found[:, 1], shown[:, 1]), shown[:, 1])
    return cases.result(chosen, metrics)
