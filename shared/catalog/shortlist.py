"""Which items of a large catalogue a device fetches. It is the same for everyone, and does no I/O.

A shortlist is sized by its gzipped bytes, so larger items make it shorter.
"""

import math
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from pydantic_core import to_json

from dares.shared.arrays import Array, Ints, Keys, Times
from dares.shared.catalog.excerpts import excerpted
from dares.shared.catalog.features import Record
from dares.shared.catalog.items import find, item_keys, reserved_column
from dares.shared.io.compression import THOROUGH

NEWS_BYTES = 108_000  # where most items have a publication time
LASTING_BYTES = 300_000  # where they have none, so that no item is known to be out of date
READ_SHARE, NEWEST_SHARE = 0.75, 0.9  # of those bytes: how far each kind of item may fill them
LEAST_SHARE = 0.1  # for each kind, however much the kinds before it took
GROUP_BYTES = 8192  # of JSON: items are weighed, and admitted, in groups of this size


@dataclass(frozen=True, eq=False)
class CatalogIndex:
    """What choosing needs of a catalogue, in its order, so that a choice reads few records."""

    records: Array  # of objects
    keys: Keys
    priority: Times  # infinite for a pinned item
    published: Times
    expires: Times

    @classmethod
    def of(cls, records: Sequence[Record]) -> Self:
        priorities = reserved_column(records, "priority", 0.0)
        return cls(
            np.fromiter(records, object, len(records)),
            item_keys([record["item"] for record in records]),
            np.where([r.get("pinned") is True for r in records], np.inf, priorities),
            reserved_column(records, "published", -np.inf),
            reserved_column(records, "expires", np.inf),
        )

    def with_change(self, items: Sequence[Record], retired: Sequence[str] = ()) -> Self:
        """An edited item keeps its place, and a new one comes last."""
        changed, size = self.of(items), len(self.keys)
        edits = find(changed.keys, self.keys)
        rows = np.where(edits < 0, np.arange(size), size + edits)
        rows = rows[find(item_keys(retired), self.keys) < 0]
        rows = np.r_[rows, size + np.setdiff1d(np.arange(len(items)), edits[edits >= 0])]
        pairs = zip(self._columns, changed._columns, strict=True)
        return type(self)(*(np.concatenate(pair)[rows] for pair in pairs))

    def positions(self, keys: Keys) -> Ints:
        """Of those of these items that the catalogue has, in the order given."""
        places = find(np.array(list(dict.fromkeys(keys.tolist())), np.uint64), self.keys)
        found = np.flatnonzero(places >= 0)
        return found[places[found].argsort()]

    @cached_property
    def best_first(self) -> Ints:
        """By the operator's priority, then the newest, then those listed last."""
        return np.lexsort((self.published, self.priority))[::-1]

    @cached_property
    def budget(self) -> int:
        dated = np.count_nonzero(self.published > -np.inf)
        return NEWS_BYTES if 2 * dated > len(self.keys) else LASTING_BYTES

    @property
    def _columns(self) -> tuple[Array, ...]:
        return self.records, self.keys, self.priority, self.published, self.expires


def shortlist(
    catalog: CatalogIndex,
    now: float,
    rows: Keys,
    read: Keys,
    before: Sequence[str] = (),
    trim: Callable[[Record], Record] = excerpted,
) -> list[Record] | None:
    """The records that devices get, or None if they may as well get the whole catalogue.

    It takes all items in `rows`, those in `read` (most read first), and the best of the rest. The
    last tenth of its bytes is for items that were on the shortlist `before`, or for any if there
    was none. So an item at the edge does not come and go.
    """
    best = catalog.best_first
    available = (catalog.published <= now) & (now < catalog.expires)
    best = np.r_[best[available[best]], best[~available[best]]]
    reading = catalog.positions(read)
    staying = best[find(item_keys(before), catalog.keys)[best] >= 0] if before else best

    chosen, budget = _Filling(catalog.records, trim), catalog.budget
    chosen.fill(catalog.positions(rows), math.inf)
    for share, positions in [
        (READ_SHARE, reading[available[reading]]),
        (NEWEST_SHARE, best),
        (1.0, staying),
    ]:
        chosen.fill(positions, max(share * budget, chosen.bytes + LEAST_SHARE * budget))
    return None if len(chosen.records) == len(best) else list(chosen.records.values())


class _Filling:
    """Records by position, and the bytes that they take together."""

    def __init__(self, catalog: Array, trim: Callable[[Record], Record]) -> None:
        self._catalog, self._trim, self._packer = catalog, trim, zlib.compressobj(THOROUGH)
        self.records: dict[int, Record] = {}
        self.bytes = 0

    def fill(self, positions: Ints, limit: float) -> None:
        """Add these items, in order, until the limit is reached."""
        for text in self._groups(map(int, positions)):
            self.bytes += len(self._packer.compress(text) + self._packer.flush(zlib.Z_SYNC_FLUSH))
            if self.bytes >= limit:
                return

    def _groups(self, positions: Iterable[int]) -> Iterator[bytearray]:
        group = bytearray()
        for position in positions:
            if position not in self.records:
                self.records[position] = record = self._trim(self._catalog[position])
                group += to_json(record)
                if len(group) >= GROUP_BYTES:
                    yield group
                    group = bytearray()
        yield group
