"""Which items have a row of their own in the model."""

from collections.abc import Sequence

import numpy as np

from dares.shared.arrays import Keys
from dares.shared.catalog.features import Record
from dares.shared.catalog.items import item_keys, reserved_column

FREE = np.uint64(0)


def assign_slots(owners: Keys, catalog: Sequence[Record]) -> Keys:
    """The new owner of each slot. An item that keeps a row keeps the same one.

    When the catalogue outgrows the table, rows go by the operator's priority, then to the newest
    publication time, then to the items listed last.
    """
    if not len(owners):
        return owners
    priority = reserved_column(catalog, "priority", 0.0)
    published = reserved_column(catalog, "published", -np.inf)
    best = np.lexsort((published, priority))[-len(owners) :]
    wanted = item_keys([catalog[position]["item"] for position in np.sort(best).tolist()])
    assigned = np.where(np.isin(owners, wanted), owners, FREE)
    newcomers = wanted[~np.isin(wanted, owners)]
    assigned[np.flatnonzero(assigned == FREE)[: len(newcomers)]] = newcomers
    return assigned
