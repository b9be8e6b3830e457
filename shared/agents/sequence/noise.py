"""Noise that keeps a batch's sum from being sorted back into its episodes.

A clicked item's row moves along the state of whoever clicked it. In a short episode the states
are nearly alike, so its rows would form a tight cluster in the sum. A long episode drifts enough
by itself. This is no formal guarantee: docs/privacy.md has what an audit can still read.
"""

import math

import numpy as np

from dares.shared.arrays import Floats
from dares.shared.catalog.items import ItemTable
from dares.shared.episodes import Episode

ENOUGH_CLICKS = 40  # an episode with this many needs no noise


def blur_clicked_rows(d_rows: Floats, items: ItemTable, episode: Episode, strength: float) -> None:
    """Add zero-mean noise to the clicked items' `d_rows` [slots, width], in proportion to each."""
    events = episode.cut.steps[episode.cut.steps >= 0]
    slots = np.unique(items.slots[episode.log.items[events[episode.log.clicked[events]]]])
    slots = slots[slots >= 0]
    strength *= math.sqrt(max(0, 1 - len(slots) / ENOUGH_CLICKS))
    if strength:
        rows, rng = d_rows[slots], np.random.default_rng([episode.seed, 1])
        sizes = np.sqrt(np.mean(rows**2, axis=1, keepdims=True))
        d_rows[slots] = rows + strength * sizes * rng.standard_normal(rows.shape)
