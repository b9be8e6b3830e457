"""Drawing items that a person never touched.

Draws are uniform and with replacement. There is no rejection loop, so they always end.
"""

import numpy as np

from dares.shared.arrays import Array, Ints


def sample_negatives(n_items: int, touched: Array, count: int, rng: np.random.Generator) -> Ints:
    """`count` positions that are not in `touched`; none if every item is touched."""
    taken = _distinct(touched)
    if len(taken) >= n_items:
        return np.empty(0, np.int64)
    return _free_positions(taken, rng.integers(n_items - len(taken), size=count))


def stacked_negatives(
    n_items: int, touched: Ints, owners: Ints, asking: Ints, uniform: Array
) -> Ints:
    """For many people at once, where person `owners[i]` has touched the item `touched[i]`.

    Each of `uniform` [asked, tries] picks an item for person `asking[row]`, or -1 if none is left.
    """
    taken = _distinct(owners * n_items + touched)  # everyone's catalogues, end to end
    start = asking[:, None] * n_items
    before, until = taken.searchsorted(start), taken.searchsorted(start + n_items)
    free = n_items - (until - before)
    ranks = start - before + (uniform * free).astype(np.int64)
    return np.where(free > 0, _free_positions(taken, ranks) - start, -1)


def _distinct(positions: Array) -> Ints:
    ordered = np.sort(positions).astype(np.int64, copy=False)
    if len(ordered) > 1 and not (new := ordered[1:] != ordered[:-1]).all():  # np.unique is slower
        return np.append(ordered[0], ordered[1:][new])
    return ordered


def _free_positions(taken: Ints, ranks: Ints) -> Ints:
    """The r-th free position is r plus the number of taken positions at or before it."""
    return ranks + (taken - np.arange(len(taken))).searchsorted(ranks, side="right")
