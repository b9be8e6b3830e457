"""Drawing items that a person never touched."""

import numpy as np

from dares.shared.arrays import Array, Ints


def sample_negatives(n_items: int, touched: Array, count: int, rng: np.random.Generator) -> Ints:
    """Draw `count` positions uniformly, with replacement, from those not in `touched`.

    There is no rejection loop, so it always ends. The result is empty if every item is touched.
    """
    taken = np.sort(touched).astype(np.int64, copy=False)
    if len(taken) > 1 and not (new := taken[1:] != taken[:-1]).all():  # np.unique is far slower
        taken = np.append(taken[0], taken[1:][new])
    if len(taken) >= n_items:
        return np.empty(0, np.int64)
    ranks = rng.integers(n_items - len(taken), size=count)
    # The r-th free position is r plus the number of taken positions at or before it.
    return ranks + (taken - np.arange(len(taken))).searchsorted(ranks, side="right")
