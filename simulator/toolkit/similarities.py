"""Similarities between the rows of a rating matrix: users for UserKNN, items for ItemKNN."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from dares.shared.evaluation.histories import Reals
from dares.shared.evaluation.metrics import share

# A variance this small beside the sum of squares is rounding error, not signal.
ROUNDING = 1e-12
DENSE_SPEEDUP, DENSE_CELLS = 12, 2**24


@dataclass(frozen=True, eq=False)
class Rows:
    """`present` marks the rated cells, since a rating can be 0."""

    values: csr_array
    present: csr_array

    @cached_property
    def squares(self) -> csr_array:
        return self.values * self.values

    @cached_property
    def narrow(self) -> csr_array:
        """`present` in single precision, in which counts are exact too."""
        return self.present.astype(np.float32)

    @cached_property
    def column_sizes(self) -> Reals:
        return np.asarray(self.present.sum(axis=0))

    @cached_property
    def column_squares(self) -> Reals:
        return np.asarray(self.squares.sum(axis=0))

    def transposed(self) -> "Rows":
        present = self.present.T.tocsr()
        return Rows(present if self.values is self.present else self.values.T.tocsr(), present)


@dataclass(frozen=True, eq=False)
class Pairs:
    """Sums over co-rated cells, for some rows (a) against all rows (b): each is [some, all]."""

    some: Rows
    all: Rows  # transposed

    @cached_property
    def count(self) -> Reals:
        return product(self.some.narrow, self.all.narrow).astype(np.float64)

    @cached_property
    def ab(self) -> Reals:
        if self.all.values is self.all.present:
            return self.count
        return product(self.some.values, self.all.values)

    @cached_property
    def a(self) -> Reals:
        return product(self.some.values, self.all.present)

    @cached_property
    def b(self) -> Reals:
        return product(self.some.present, self.all.values)

    @cached_property
    def aa(self) -> Reals:
        return product(self.some.squares, self.all.present)

    @cached_property
    def bb(self) -> Reals:
        return product(self.some.present, self.all.squares)

    @property
    def mean_squared_difference(self) -> Reals:
        return share(np.maximum(self.aa + self.bb - 2 * self.ab, 0), self.count)


def cosine(pairs: Pairs) -> Reals:
    """The cosine of whole rows, with 0 for what is not rated."""
    lengths = np.outer(pairs.some.squares.sum(axis=1), pairs.all.column_squares)
    return share(pairs.ab, np.sqrt(lengths))


def corated_cosine(pairs: Pairs) -> Reals:
    """The cosine over co-rated cells only."""
    return share(pairs.ab, np.sqrt(pairs.aa * pairs.bb))


def pearson(pairs: Pairs) -> Reals:
    """The correlation over co-rated cells, about their own means; 0 without variance."""
    n = pairs.count
    spread_a, spread_b = n * pairs.aa - pairs.a**2, n * pairs.bb - pairs.b**2
    varies = (spread_a > ROUNDING * n * pairs.aa) & (spread_b > ROUNDING * n * pairs.bb)
    return share(n * pairs.ab - pairs.a * pairs.b, np.sqrt(spread_a * spread_b * varies))


def jaccard(pairs: Pairs) -> Reals:
    """Cells rated in both rows over cells rated in either."""
    sizes = np.add.outer(pairs.some.present.sum(axis=1), pairs.all.column_sizes)
    return share(pairs.count, sizes - pairs.count)


def msd(pairs: Pairs) -> Reals:
    """1 / (1 + the mean squared difference over co-rated cells)."""
    return 1 / (1 + pairs.mean_squared_difference)


SIMILARITIES: dict[str, Callable[[Pairs], Reals]] = {
    "cosine": cosine,
    "corated_cosine": corated_cosine,
    "adjusted_cosine": corated_cosine,  # of ratings less their user's mean
    "pearson": pearson,
    "jaccard": jaccard,
    "msd": msd,
}


def product(left: csr_array, right: csr_array) -> Reals:
    """`left @ right`, dense. Where most cells will be filled, a dense `right` is the faster."""
    sparse_work = np.diff(right.indptr)[left.indices].sum()
    dense_work = (left.nnz + right.shape[0]) * right.shape[1]
    if dense_work > DENSE_SPEEDUP * sparse_work or np.prod(right.shape) > DENSE_CELLS:
        return np.asarray((left @ right).toarray())
    return np.asarray(left @ right.toarray())
