"""An update's clicks as a few numbers, whatever the size of the catalogue.

Each click adds 1 to one cell in each of four tables. The cells follow from the item's key alone, so
a device can count an item that it does not hold, and no change of the model makes a count wrong.
"""

import math
from collections.abc import Sequence
from itertools import chain

import numpy as np

from dares.shared.arrays import Floats, Ints, Keys

TABLES = 4
FEW_CELLS = 1536  # as many as a model for news has


def most_clicks(cells: int) -> int:
    """That one update counts. With few, a hostile update is worth little, and so is noise."""
    return 3 if cells <= FEW_CELLS else 40


def longest(cells: int) -> float:
    """The length of one update's cells, with room for clicks that share a cell."""
    return math.sqrt((TABLES + 1) * most_clicks(cells))


def cells_of(keys: Keys, cells: int) -> Ints:
    """[keys, tables]. Table t takes bits 16 t to 16 t + 15 of a key."""
    parts, each = keys.astype("<u8").view("<u2").reshape(-1, TABLES), cells // TABLES
    return parts.astype(np.int64) % each + each * np.arange(TABLES)


def sketches(clicks: Sequence[Keys], cells: int) -> Floats:
    """[updates, cells]. An item counts once; of too many, some count and the others do not.

    Counting each as a fraction would mark the clicks of one episode in a batch's sum.
    """
    most, bound = most_clicks(cells), longest(cells)
    counted = [_evenly([*dict.fromkeys(own.tolist())], most) for own in clicks]
    keys = np.fromiter(chain.from_iterable(counted), np.uint64)
    updates = np.arange(len(clicks)).repeat([*map(len, counted)])
    counts = np.zeros((len(clicks), cells), np.float32)
    np.add.at(counts, (updates[:, None], cells_of(keys, cells)), np.float32(1))
    counts *= bound / np.sqrt(np.vecdot(counts, counts)).clip(min=bound)[:, None]
    return counts


def _evenly(keys: list[int], most: int) -> list[int]:
    return keys if len(keys) <= most else [keys[n * len(keys) // most] for n in range(most)]
