"""Which items have a row of their own in the model."""

from collections.abc import Sequence

import numpy as np

from dares.shared.arrays import Array, Keys, Times
from dares.shared.catalog.features import Record
from dares.shared.catalog.items import find, item_keys, reserved_column

FREE = np.uint64(0)
HOLDING = 2.0  # a row's owner counts so many times its use, so that rows do not flap


def first_owners(capacity: int, catalog: Sequence[Record]) -> Keys:
    """Before any click: by the operator's priority, then the newest, then those listed last."""
    priority = reserved_column(catalog, "priority", 0.0)
    published = reserved_column(catalog, "published", -np.inf)
    best = np.sort(np.lexsort((published, priority))[::-1][:capacity])
    owners = np.full(capacity, FREE)
    owners[: len(best)] = item_keys([catalog[position]["item"] for position in best.tolist()])
    return owners


def hand_over(owners: Keys, learned: Array, used: Keys, use: Times) -> Keys:
    """The new owner of each slot. `used` are the items that were clicked, most `use` first.

    Only a click takes a row from its owner: no change of the catalogue does. Free rows go first,
    then those of the least used owners, and among equals those that have `learned` least.
    """
    places = find(used, owners)
    held = np.where(owners == FREE, -1, HOLDING * np.append(use, 0)[places])
    rowless = np.ones(len(used) + 1, bool)
    rowless[places] = False
    rivals = np.flatnonzero(rowless[:-1])[: len(owners)]
    weakest = np.lexsort((learned, held))[: len(rivals)]
    wins = use[rivals] > held[weakest]
    assigned = owners.copy()
    assigned[weakest[wins]] = used[rivals[wins]]
    return assigned
