"""Figures per user, their confidence intervals, and a paired test between two models."""

from collections.abc import Iterator, Mapping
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

    def _pooled(self, metric: str) -> tuple[float, Reals]:
        if metric not in self._columns:
            known = ", ".join(self._columns)
            raise SettingsError(f"{metric!r} has no values per user; these have: {known}")
        return self._columns[metric].pool()


def _t_test(figure: float, influence: Reals, confidence: float) -> Comparison:
    from scipy.special import stdtr, stdtrit  # slow to import, and most runs never get here

    if not 0 < confidence < 1:
        raise SettingsError(f"confidence must lie between 0 and 1, not {confidence!r}")
    freedom = len(influence) - 1
    if freedom < 1:
        return Comparison(figure, -np.inf, np.inf, 1.0)
    error = float(influence.std(ddof=1)) / len(influence) ** 0.5
    if error == 0:
        return Comparison(figure, figure, figure, float(figure == 0))
    margin = float(stdtrit(freedom, (1 + confidence) / 2)) * error
    p_value = 2 * float(stdtr(freedom, -abs(figure) / error))
    return Comparison(figure, figure - margin, figure + margin, p_value)
