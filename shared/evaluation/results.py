"""Figures per user, their confidence intervals, and a paired test between two models."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dares.shared.arrays import Ints
from dares.shared.errors import DataError, SettingsError
from dares.shared.evaluation.histories import Reals


@dataclass(frozen=True, eq=False)
class PerUser:
    """One value per user, and how the values pool into one figure.

    The figure is their mean under `weights` (0 if all weights are 0), or with `root` their root
    mean square. So an error over all ratings, or a CTR over all recommendations, is exact.
    """

    values: Reals
    weights: NDArray[np.number] | None = None
    root: bool = False

    def pool(self) -> tuple[float, Reals]:
        """The figure, and each user's influence on it (the delta method), for standard errors."""
        weights = np.ones(len(self.values)) if self.weights is None else self.weights.astype(float)
        if not weights.any():
            return 0.0, weights
        values = self.values**2 if self.root else self.values
        mean = float(np.average(values, weights=weights))
        influence = weights * (values - mean) / weights.mean()
        if self.root and mean > 0:
            return mean**0.5, influence / (2 * mean**0.5)
        return mean, influence

    def grouped(self, users: Ints) -> "PerUser":
        """From several values for each user. Weights add up; without any, users stay equals."""
        weights = np.ones(len(users)) if self.weights is None else self.weights
        totals = np.bincount(users, weights)
        sums = np.bincount(users, weights * (self.values**2 if self.root else self.values))
        means = sums / np.where(totals, totals, 1)
        kept = None if self.weights is None else totals
        return PerUser(means**0.5 if self.root else means, kept, self.root)


class Interval(NamedTuple):
    low: float
    high: float


class Comparison(NamedTuple):
    """The first model's figure minus the second's, its interval, and the two-sided p-value."""

    difference: float
    low: float
    high: float
    p_value: float


class Result(Mapping[str, float]):
    """A mapping from metric name to figure that also keeps every user's values."""

    def __init__(self, users: list[str], metrics: Mapping[str, PerUser | float]) -> None:
        self.users = users
        self._columns = {name: m for name, m in metrics.items() if isinstance(m, PerUser)}
        for name, column in self._columns.items():
            if column.values.shape != (len(users),) or not np.isfinite(column.values).all():
                raise DataError(f"metric {name} must give one finite number for every user")
        self._figures = {
            name: m.pool()[0] if isinstance(m, PerUser) else float(m) for name, m in metrics.items()
        }

    def __getitem__(self, metric: str) -> float:
        return self._figures[metric]

    def __iter__(self) -> Iterator[str]:
        return iter(self._figures)

    def __len__(self) -> int:
        return len(self._figures)

    def __repr__(self) -> str:
        figures = ", ".join(f"{name}={value:.4f}" for name, value in self.items())
        return f"Result({len(self.users)} users: {figures})"

    @property
    def per_user(self) -> pd.DataFrame:
        """A row per user. Figures of the whole population, such as coverage, have no column."""
        columns = {name: column.values for name, column in self._columns.items()}
        return pd.DataFrame(columns, index=pd.Index(self.users, name="user"))

    def interval(self, metric: str, confidence: float = 0.95) -> Interval:
        """Student's t interval, with users as the independent units."""
        figure, influence = self._pooled(metric)
        _, low, high, _ = _t_test(figure, influence, confidence)
        return Interval(low, high)

    def summary(self, confidence: float = 0.95) -> pd.DataFrame:
        """A row per metric: its value and, where it has one, its interval."""
        bounds = {name: self.interval(name, confidence) for name in self._columns}
        rows = {name: (value, *bounds.get(name, (np.nan, np.nan))) for name, value in self.items()}
        return pd.DataFrame.from_dict(rows, orient="index", columns=["value", "low", "high"])

    def compare(self, other: "Result", metric: str, confidence: float = 0.95) -> Comparison:
        """A paired t-test against another model's result on the same users."""
        if self.users != other.users:
            raise DataError("a paired test needs the same users: evaluate both on one split")
        (mine, my_influence), (theirs, their_influence) = (
            result._pooled(metric) for result in (self, other)
        )
        return _t_test(mine - theirs, my_influence - their_influence, confidence)

    def contributions(self, metric: str) -> dict[str, float]:
        """A number for each user, with the figure's mean and standard error, for `compare_seeds`.

        It is empty for a figure of the whole population.
        """
        if metric not in self._columns:
            return {}
        figure, influence = self._pooled(metric)
        return dict(zip(self.users, (figure + influence).tolist(), strict=True))

    def _pooled(self, metric: str) -> tuple[float, Reals]:
        if metric not in self._columns:
            known = ", ".join(self._columns)
            raise SettingsError(f"{metric!r} has no values per user; these have: {known}")
        return self._columns[metric].pool()


def compare_seeds(
    first: Sequence[Mapping[str, float]],
    second: Sequence[Mapping[str, float]],
    confidence: float = 0.95,
) -> Comparison:
    """A test paired over users, from two models' `Result.contributions` for each seed.

    Other users could give another difference, and so could other seeds, so the variance has a
    term for each. Seeds may test different samples of users. With one seed, it is `compare`.
    """
    if not first or [own.keys() for own in first] != [own.keys() for own in second]:
        raise DataError("a paired test needs the same seeds and users: evaluate both on one split")
    gaps = pd.DataFrame(list(map(dict, first))) - pd.DataFrame(list(map(dict, second)))
    means = gaps.mean(axis=1)
    shares = gaps.sub(means, axis=0).div(gaps.count(axis=1), axis=0).fillna(0).to_numpy()
    (seeds, users), figure = shares.shape, float(means.mean())
    if seeds == 1 or users == 1:
        return _t_test(figure, users * shares.mean(0), confidence)
    by_user, by_seed = users * shares.mean(0).var(ddof=1), means.to_numpy().var(ddof=1) / seeds
    variance = by_user + by_seed
    spread = by_user**2 / (users - 1) + by_seed**2 / (seeds - 1)  # Welch and Satterthwaite
    return _student(figure, variance**0.5, variance**2 / spread if spread else 1, confidence)


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjusted so that the chance of any false finding among them is at most the level."""
    order, adjusted = np.argsort(p_values), np.empty(len(p_values))
    scaled = np.array(p_values)[order] * np.arange(len(order), 0, -1)
    adjusted[order] = np.maximum.accumulate(scaled).clip(max=1)
    return [*map(float, adjusted)]


def _t_test(figure: float, influence: Reals, confidence: float) -> Comparison:
    freedom = len(influence) - 1
    error = float(influence.std(ddof=1)) / len(influence) ** 0.5 if freedom > 0 else np.inf
    return _student(figure, error, freedom, confidence)


def _student(figure: float, error: float, freedom: float, confidence: float) -> Comparison:
    from scipy.special import stdtr, stdtrit  # slow to import, and most runs never get here

    if not 0 < confidence < 1:
        raise SettingsError(f"confidence must lie between 0 and 1, not {confidence!r}")
    if error == np.inf:
        return Comparison(figure, -np.inf, np.inf, 1.0)
    if error == 0:
        return Comparison(figure, figure, figure, float(figure == 0))
    margin = float(stdtrit(freedom, (1 + confidence) / 2) * error)
    p_value = 2 * float(stdtr(freedom, -abs(figure) / error))
    return Comparison(figure, figure - margin, figure + margin, p_value)
