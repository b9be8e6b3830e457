"""Drawing items that a person never touched."""

import numpy as np

from dares.shared.arrays import Array, Ints


def sample_negatives(n_items: int, touched: Array, count: int, rng: np.random.Generator) -> Ints:
    """Draw `count` positions uniformly, with replacement, from those not in `touched`.

    There is no rejection loop, so it always ends. The result is empty if every item is touched.
    """
    taken = np.unique(touched).astype(np.int64)
    if len(taken) >= n_items:
        return np.empty(0, np.int64)
    ranks = rng.integers(n_items - len(taken), size=count)
    # The r-th free position is r plus the number of taken positions at or before it.
    return ranks + np.searchsorted(taken - np.arange(len(taken)), ranks, side="right")
