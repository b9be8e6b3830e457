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
FULL_CLICKS = 3  # more than these in one update are scaled down, to the same length
LONGEST = math.sqrt(TABLES * FULL_CLICKS)


def cells_of(keys: Keys, cells: int) -> Ints:
    """[keys, tables]. Table t takes bits 16 t to 16 t + 15 of a key."""
    parts, each = keys.astype("<u8").view("<u2").reshape(-1, TABLES), cells // TABLES
    return parts.astype(np.int64) % each + each * np.arange(TABLES)


def sketches(clicks: Sequence[Keys], cells: int) -> Floats:
    """[updates, cells], none longer than `LONGEST`. An item counts once in an update."""
    distinct = [set(own.tolist()) for own in clicks]
    keys = np.fromiter(chain.from_iterable(distinct), np.uint64)
    updates = np.arange(len(clicks)).repeat([*map(len, distinct)])
    counts = np.zeros((len(clicks), cells), np.float32)
    np.add.at(counts, (updates[:, None], cells_of(keys, cells)), np.float32(1))
    counts *= LONGEST / np.sqrt(np.vecdot(counts, counts)).clip(min=LONGEST)[:, None]
    return counts
