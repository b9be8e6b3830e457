"""Nearest neighbours among users or among items."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
from scipy.sparse import csr_array

from dares.shared import checks
from dares.shared.arrays import Ints
from dares.shared.data.dataset import Dataset
from dares.shared.data.reading.ids import Id
from dares.shared.errors import DataError, SettingsError
from dares.shared.evaluation.histories import Reals
from dares.shared.evaluation.metrics import share
from dares.shared.sorting import top
from dares.simulator.toolkit.recommender import Recommender, SearchSpace
from dares.simulator.toolkit.similarities import SIMILARITIES, Pairs, Rows, product

PAIRS_AT_ONCE = 2**20


@dataclass(kw_only=True, eq=False)
class _Neighbours(Recommender):
    """Each row keeps its k most similar others, of similarity above 0; ties go to the earlier.

    Implicit scoring sums the similarities of the neighbours that link user and item. Explicit
    scoring takes their similarity-weighted mean rating. Where none has a rating, it falls back on
    the mean rating of the "user" or of the "item", or with "none" gives NaN.
    """

    k: int = 50
    similarity: str = "cosine"
    scoring: str = "implicit"
    shrinkage: float = 0.0  # a similarity is multiplied by overlap / (overlap + shrinkage)
    min_overlap: int = 1
    weighted: bool = True  # if not, every neighbour counts as 1: a count, or a plain mean
    fallback: str = "user"

    search_space: ClassVar[SearchSpace] = {
        "k": (10, 500),
        "similarity": ["cosine", "jaccard"],  # the others need ratings
        "shrinkage": [0.0, 10.0, 100.0],
    }
    among_users: ClassVar[bool]

    def __post_init__(self) -> None:
        checks.counts(self, "k")
        checks.counts(self, "min_overlap", least=0)
        checks.number(self, "shrinkage", "[0, inf)")
        checks.choice(self, "similarity", SIMILARITIES)
        checks.choice(self, "scoring", ("implicit", "explicit"))
        self.weighted = checks.as_flag("weighted", self.weighted)
        checks.choice(self, "fallback", ("user", "item", "none"))
        if self.fallback != "user" and self.scoring == "implicit":
            raise SettingsError("fallback stands in for a rating: pass scoring='explicit' too")

    def similarities(self, pairs: Pairs) -> Reals:
        """Override this for a similarity of your own."""
        return SIMILARITIES[self.similarity](pairs)

    def neighbours(self, name: Id) -> dict[str, float]:
        """The neighbours of a user (UserKNN) or an item (ItemKNN), most similar first."""
        ids = self.users if self.among_users else self.items
        row = self.weights[ids.positions([name])]
        order = top(row.data, row.nnz, ties=row.indices)
        return dict(zip(ids.at(row.indices[order]), row.data[order].tolist(), strict=True))

    def score_users(self, users: Ints) -> Reals:
        support = self._sum_over_neighbours(self._table.present, users)
        if self.scoring == "implicit":
            return support
        means = share(self._sum_over_neighbours(self._table.values, users), support)
        fallbacks = {"user": self._user_means[users, None], "item": self._item_means}
        return np.where(support > 0, means, fallbacks.get(self.fallback, np.nan))

    def _sum_over_neighbours(self, cells: csr_array, users: Ints) -> Reals:
        if self.among_users:
            return product(self._votes[users], cells)
        return product(cells[users], self._votes)

    def _fit(self, data: Dataset) -> None:
        self._read_histories()
        rows = self._table
        if self.similarity == "adjusted_cosine":
            rows = Rows(rows.values - rows.present * self._user_means[:, None], rows.present)
        columns = rows.transposed()
        if not self.among_users:
            rows, columns = columns, rows
        size = rows.values.shape[0]
        step = max(1, PAIRS_AT_ONCE // size)
        nearest = [
            found
            for start in range(0, size, step)
            for found in self._nearest(rows, columns, np.arange(start, min(start + step, size)))
        ]
        indices, values = zip(*nearest, strict=True)
        starts = np.cumsum([0, *map(len, indices)])
        cells = (np.concatenate(values), np.concatenate(indices), starts)
        self._keep(csr_array(cells, shape=(size, size)))

    def _nearest(self, rows: Rows, columns: Rows, block: Ints) -> list[tuple[Ints, Reals]]:
        pairs = Pairs(Rows(rows.values[block], rows.present[block]), columns)
        alike = self.similarities(pairs) * (pairs.count >= max(1, self.min_overlap))
        if self.shrinkage:
            alike *= pairs.count / (pairs.count + self.shrinkage)
        alike[np.arange(len(block)), block] = 0
        nearest = []
        for row in alike:
            others = (row > 0).nonzero()[0]
            best = others[top(row[others], self.k)]
            nearest.append((best, row[best]))
        return nearest

    def _read_histories(self) -> None:
        ratings = self.histories.ratings
        if self.scoring == "implicit" and self.similarity in ("cosine", "jaccard"):
            clicks = self.histories.matrix(np.ones(len(ratings)))
            self._table = Rows(clicks, clicks)
            return
        rated = ~np.isnan(ratings)
        if not rated.any():
            raise DataError(
                f"{self.similarity} with {self.scoring} scoring needs ratings, and the data has "
                "none: use cosine or jaccard with implicit scoring"
            )
        values = self.histories.matrix(np.nan_to_num(ratings))
        self._table = Rows(values, self.histories.matrix(rated.astype(np.float64)))

        def means(axis: Literal[0, 1]) -> Reals:
            counts = self._table.present.sum(axis)
            return np.where(counts > 0, share(values.sum(axis), counts), ratings[rated].mean())

        self._item_means, self._user_means = means(0), means(1)

    def _keep(self, weights: csr_array) -> None:
        self.weights = weights  # [row, its neighbours]
        votes = weights if self.weighted else weights.sign()
        self._votes = votes if self.among_users else votes.T.tocsr()

    def _state(self) -> dict[str, Any]:
        return {"weights": self.weights}

    def _restore(self, state: dict[str, Any]) -> None:
        self._read_histories()
        self._keep(state["weights"])


class UserKNN(_Neighbours):
    """Scores an item by what the user's k nearest users made of it."""

    among_users = True


class ItemKNN(_Neighbours):
    """Scores an item by what the user made of its k nearest items."""

    among_users = False
