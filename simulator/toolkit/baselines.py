"""The two references that belong in every table."""

from dataclasses import dataclass

import numpy as np

from dares.shared.arrays import Ints
from dares.shared.checks import at_least
from dares.shared.data.dataset import Dataset
from dares.shared.evaluation.histories import Reals
from dares.simulator.toolkit.recommender import Recommender


@dataclass(kw_only=True, eq=False)
class Random(Recommender):
    """Scores uniform in [-0.5, 0.5), fixed by seed and user: as logits, half say "recommend"."""

    seed: int = 0

    def __post_init__(self) -> None:
        at_least("seed", self.seed, 0)

    def score_users(self, users: Ints) -> Reals:
        scores = np.empty((len(users), len(self.items)))
        for row, user in zip(scores, users.tolist(), strict=True):
            # The 1 keeps these draws apart from a protocol's, which come from [seed, user].
            np.random.default_rng([self.seed, user, 1]).random(out=row)
        return scores - 0.5


class Popularity(Recommender):
    """An item's score is the number of users who clicked it."""

    def _fit(self, data: Dataset) -> None:
        self.counts = self.histories.item_counts.astype(np.float64)

    def score_users(self, users: Ints) -> Reals:
        return np.broadcast_to(self.counts, (len(users), len(self.counts)))
