"""An update's clicks as a few numbers, whatever the size of the catalogue.

Each click adds 1 to one cell in each of four tables. The cells follow from the item's key alone, so
a device can count an item that it does not hold, and no change of the model makes a count wrong.
"""

import math

import numpy as np

from dares.shared.arrays import Floats, Ints, Keys

TABLES = 4
FULL_CLICKS = 3  # more than these in one update are scaled down, to the same length
LONGEST = math.sqrt(TABLES * FULL_CLICKS)


def cells_of(keys: Keys, cells: int) -> Ints:
    """[keys, tables]. Table t takes bits 16 t to 16 t + 15 of a key."""
    parts, each = keys.astype("<u8").view("<u2").reshape(-1, TABLES), cells // TABLES
    return parts.astype(np.int64) % each + each * np.arange(TABLES)


def sketch(keys: Keys, cells: int) -> Floats:
    """[cells]. An item counts once, however often it was clicked."""
    counts = np.zeros(cells, np.float32)
    np.add.at(counts, cells_of(np.unique(keys) if len(keys) > 1 else keys, cells), np.float32(1))
    return counts
