"""The references for rating prediction."""

import numpy as np

from dares.shared.arrays import Ints
from dares.shared.data.dataset import Dataset
from dares.shared.evaluation.histories import Reals
from dares.simulator.toolkit.recommender import Recommender

PRIOR_RATINGS = 5  # how many ratings at the overall mean each item's mean starts from


class OverallMean(Recommender):
    def _fit(self, data: Dataset) -> None:
        self.means = np.full(len(self.items), np.nanmean(self.histories.ratings))

    def score_users(self, users: Ints) -> Reals:
        return np.broadcast_to(self.means, (len(users), len(self.means)))


class ItemMean(OverallMean):
    def _fit(self, data: Dataset) -> None:
        super()._fit(data)
        rated = ~np.isnan(self.histories.ratings)
        items, size = self.histories.items[rated], len(self.items)
        sums = np.bincount(items, self.histories.ratings[rated], size) + PRIOR_RATINGS * self.means
        self.means = sums / (np.bincount(items, minlength=size) + PRIOR_RATINGS)
