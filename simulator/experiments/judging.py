"""How an experiment splits the data, and by which metrics it judges a model."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from dares.shared.data import splits
from dares.shared.data.dataset import Dataset
from dares.shared.data.splits import Split
from dares.shared.errors import SettingsError
from dares.shared.evaluation.one_plus_k import KS, evaluate_one_plus_k
from dares.shared.evaluation.protocols import (
    PREDICTION_METRICS,
    RANKING_METRICS,
    evaluate_predictions,
    evaluate_ranking,
)
from dares.shared.evaluation.results import Result
from dares.simulator.experiments.findings import Column, Criterion
from dares.simulator.model import Dares
from dares.simulator.toolkit.baselines import Random
from dares.simulator.toolkit.recommender import Recommender

TEST_RATIO = 0.2
TEST_USERS = 2000
ONE_PLUS_K = re.compile(r"auc|(?:ctr|recall|ctr_half)_k([1-9][0-9]{0,3})")
RANKING = re.compile(r"(\w+)@([1-9][0-9]{0,4})")
AUC, HALF = Column("auc", "AUC"), Column("ctr_half_k10", "CTR k=10, half recall")


class SplitKind(NamedTuple):
    cut: Callable[[Dataset, Any, int], Split]  # given a size and a seed
    size: float | None  # unless one is given; None if it takes none
    held: str  # in words


SPLITS = {
    "temporal": SplitKind(
        lambda data, size, _: splits.temporal(data, size), TEST_RATIO, "each user's last {}"
    ),
    "leave-last": SplitKind(
        lambda data, size, _: splits.leave_k_out(data, size), 1, "the last {} of each user's clicks"
    ),
    "leave-random": SplitKind(
        lambda data, size, seed: splits.leave_k_out(data, size, last=False, seed=seed),
        1,
        "a random {} of each user's clicks",
    ),
    "global-temporal": SplitKind(
        lambda data, size, _: splits.global_temporal(data, size), TEST_RATIO, "the last {} in time"
    ),
    "random": SplitKind(
        lambda data, size, seed: splits.random_split(data, size, seed=seed),
        TEST_RATIO,
        "a random {} of the rows",
    ),
    "matrix": SplitKind(
        lambda data, size, seed: splits.matrix_split(data, size, size, seed=seed),
        TEST_RATIO,
        "what {0} of the users did with {0} of the items",
    ),
    "ua": SplitKind(
        lambda data, *_: splits.movielens_split(data, "ua"),
        None,
        "the first ten of each user's rows",
    ),
    "ub": SplitKind(
        lambda data, *_: splits.movielens_split(data, "ub"),
        None,
        "the second ten of each user's rows",
    ),
}


@dataclass(frozen=True)
class Judging:
    split: str = "temporal"  # NAME or NAME:SIZE
    metrics: Sequence[str] = (AUC.key, HALF.key)  # the first decides
    negatives: int | None = None  # that a list is ranked among; None for the whole catalogue
    users: int = TEST_USERS

    def __post_init__(self) -> None:
        _read_split(self.split)
        for metric in self.metrics or [""]:
            listed = RANKING.fullmatch(metric)
            known = listed[1] in RANKING_METRICS if listed else metric in PREDICTION_METRICS
            if not (known or ONE_PLUS_K.fullmatch(metric)):
                raise SettingsError(
                    f"unknown metric {metric!r}: use auc, ctr_k10, recall_k10, ctr_half_k10, "
                    f"{', '.join(PREDICTION_METRICS)}, or NAME@10 with one of "
                    f"{', '.join(RANKING_METRICS)}; any number can take the place of 10"
                )
        if self.negatives is not None and not self._matching(RANKING):
            raise SettingsError("--negatives is for a metric of lists, such as --metric ndcg@10")
        if 0 < len(set(self.metrics) & PREDICTION_METRICS.keys()) < len(self.metrics):
            raise SettingsError("errors of ratings need other models than ranking: run them apart")

    @property
    def full_split(self) -> str:
        """With its size, so that one split has one name."""
        name, size = _read_split(self.split)
        return name if size is None else f"{name}:{size}"

    @property
    def one_plus_k(self) -> bool:
        return bool(self._matching(ONE_PLUS_K))

    @property
    def of_ratings(self) -> bool:
        return self.metrics[0] in PREDICTION_METRICS

    @property
    def columns(self) -> list[Column]:
        usual = {column.key: column for column in (AUC, HALF)}
        return [usual.get(metric) or Column(metric, metric, ".4f") for metric in self.metrics]

    @property
    def criterion(self) -> Criterion:
        key, heading, style = self.columns[0]
        return Criterion(key, heading, style=style, lowest=self.of_ratings)

    def described(self, *, validating: bool = False) -> str:
        name, size = _read_split(self.split)
        held = SPLITS[name].held.format(f"{size * 100:g}%" if size and size < 1 else size)
        part = "Of the training rows, " if validating else ""
        rivals = {None: "all other items", 0: "the items that the user skipped"}
        among = rivals.get(self.negatives, f"{self.negatives} random items")
        ways = ["judged beside k random items"] * self.one_plus_k
        ways += [f"ranked among {among}"] * bool(self._matching(RANKING))
        text = f"{part}{held} is held out"
        if ways:
            text += f", and each held-out click is {' and '.join(ways)}"
            text += f", for at most {self.users:,} users"
        return f"{text[0].upper()}{text[1:]}."

    def cut(self, data: Dataset, *, validating: bool = False) -> Split:
        """With `validating`, the training part is split again, and the test part is never seen.

        No seed moves the cut, or the rows that one seed is tuned on would be another's test.
        """
        name, size = _read_split(self.split)
        split = SPLITS[name].cut(data, size, 0)
        return SPLITS[name].cut(split.train, size, 1) if validating else split

    def results(self, model: Recommender, split: Split, seed: int) -> list[Result]:
        """One for each protocol that the metrics call for."""
        if self.of_ratings:
            return [evaluate_predictions(model, *split, metrics=self.metrics)]
        results = []
        if asked := self._matching(ONE_PLUS_K):
            ks = sorted({*KS, *(int(each[1]) for each in asked if each[1])})
            results.append(decisions(model, split, seed, ks, self.users))
        if asked := self._matching(RANKING):
            names, cuts = sorted({each[1] for each in asked}), sorted({int(m[2]) for m in asked})
            options: dict[str, Any] = {"negatives": self.negatives, "max_users": self.users}
            results.append(
                evaluate_ranking(model, *split, metrics=names, k=cuts, seed=seed, **options)
            )
        return results

    def _matching(self, pattern: re.Pattern[str]) -> list[re.Match[str]]:
        return [found for metric in self.metrics if (found := pattern.fullmatch(metric))]


def decisions(model: Recommender, split: Split, seed: int, ks: Sequence[int], users: int) -> Result:
    """One-plus-k. A model without a decision of its own recommends down to its median click."""
    threshold = 0.0 if isinstance(model, Dares | Random) else None
    return evaluate_one_plus_k(
        model, *split, ks=ks, threshold=threshold, seed=seed, max_users=users
    )


def _read_split(text: str) -> tuple[str, float | None]:
    name, colon, size = text.replace("_", "-").partition(":")
    if name not in SPLITS:
        raise SettingsError(f"unknown split {name!r}: use {', '.join(SPLITS)}")
    if not colon:
        return name, SPLITS[name].size
    if SPLITS[name].size is None or not re.fullmatch(r"[1-9][0-9]{0,8}|0?\.[0-9]+", size):
        raise SettingsError(f"{text!r} is no split: try temporal:0.1, leave-last:2 or {name}")
    return name, int(size) if size.isdecimal() else float(size)
