"""EASE (Steck 2019): a linear item-to-item model with a closed form."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import scipy.linalg

from dares.shared import checks
from dares.shared.arrays import Ints
from dares.shared.data.dataset import Dataset
from dares.shared.errors import SettingsError
from dares.shared.evaluation.histories import Reals
from dares.simulator.toolkit.recommender import Recommender, SearchSpace


@dataclass(kw_only=True, eq=False)
class EASE(Recommender):
    """Ridge regression of each item on all the others. Memory grows with the catalogue squared.

    With `decay` below 1, a click weighs that much less at scoring for each later click.
    """

    regularization: float = 300.0
    decay: float = 1.0
    max_items: int = 20_000

    search_space: ClassVar[SearchSpace] = {
        "regularization": (10.0, 3000.0),
        "decay": [0.7, 0.8, 0.9, 0.95, 1.0],
    }

    def __post_init__(self) -> None:
        checks.number(self, "regularization", "(0, inf)")
        checks.number(self, "decay", "(0, 1]")
        checks.counts(self, "max_items")

    def _fit(self, data: Dataset) -> None:
        self.clicked = np.flatnonzero(self.histories.item_counts)  # any other item scores 0
        size = len(self.clicked)
        if size > self.max_items:
            raise SettingsError(
                f"EASE on {size} items takes {4 * size**2 / 1e9:.1f} GB for its weights alone: "
                "filter the catalogue, or raise max_items"
            )
        clicks = self.histories.matrix()[:, self.clicked]
        gram = (clicks.T @ clicks).toarray(order="F")
        gram[np.diag_indices(size)] += self.regularization
        weights = scipy.linalg.inv(gram, overwrite_a=True, check_finite=False).T  # symmetric
        weights /= -weights.diagonal()
        np.fill_diagonal(weights, 0)
        self.weights = np.ascontiguousarray(weights)

    def score_users(self, users: Ints) -> Reals:
        scores = np.zeros((len(users), len(self.items)), np.float32)
        for row, user in zip(scores, users.tolist(), strict=True):
            history = self.clicked.searchsorted(self.histories[user])
            recency = (self.decay ** np.arange(len(history))[::-1]).astype(np.float32)
            row[self.clicked] = recency @ self.weights[history]
        return scores
