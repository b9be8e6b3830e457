"""The counts that travel with an update: one row per arm, one column per name in `COUNTERS`."""

import numpy as np

from dares.shared.arrays import Ints
from dares.shared.protocol.terms import COUNTERS, REPLAY_ARM, Terms


def in_arm(counts: Ints, terms: Terms, arm: str = REPLAY_ARM) -> Ints:
    """Place `counts` [devices, 4] in one arm's row of [devices, arms, 4]."""
    table = np.zeros((len(counts), len(terms.arms), len(COUNTERS)), np.int64)
    if arm in terms.arms:
        table[:, terms.arms.index(arm)] = counts
    return table
