"""Ratings as numbers from 0 to 1, and back."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from dares.shared.errors import DataError
from dares.shared.evaluation.histories import Histories, Reals


@dataclass(frozen=True)
class RatingScale:
    """A linear map that takes `low` to 0 and `high` to 1."""

    low: float
    high: float

    def __post_init__(self) -> None:
        if not self.low < self.high:
            raise DataError(f"a rating scale must rise, not run from {self.low} to {self.high}")

    @classmethod
    def of(cls, histories: Histories) -> Self:
        """From 0, which stands for no click, or from a rating below that, to the top rating."""
        ratings = histories.ratings[~np.isnan(histories.ratings)]
        if not len(ratings):
            raise DataError("the training data has no ratings to rescale")
        return cls(min(0.0, float(ratings.min())), float(ratings.max()))

    def to_unit(self, ratings: ArrayLike) -> Reals:
        return (np.asarray(ratings, np.float64) - self.low) / (self.high - self.low)

    def from_unit(self, scores: ArrayLike) -> Reals:
        """Scores outside 0 to 1 stop at the ends of the scale."""
        return np.interp(np.asarray(scores, np.float64), (0, 1), (self.low, self.high))
