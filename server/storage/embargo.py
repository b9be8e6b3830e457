"""Which items are withheld from devices, because they are blocked or their time has not come.

Each version of the catalogue says up to what time items are public. So a release is a new version,
and all processes answer alike, whatever their clocks.
"""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from dares.shared.catalog.features import Record

Items = Mapping[str, Record]


def is_withheld(record: Record, now: float) -> bool:
    published: float | None = record.get("published")
    return record.get("blocked") is True or (published is not None and published > now)


class Embargo(NamedTuple):
    as_of: float | None = None  # release 0.1.0 withheld nothing
    items: Items = MappingProxyType({})

    def is_due(self, now: float) -> bool:
        return self.as_of is None or not all(is_withheld(own, now) for own in self.items.values())

    def after(
        self, catalog: Items, changed: Items, gone: Sequence[str], as_of: float | None
    ) -> tuple["Embargo", list[str]]:
        """Also gives the ids that this change of `catalog` changes for devices.

        Those of items that stay unseen are not among them: an id may give a story away.
        """
        anew = self.as_of is None or (as_of or 0) < self.as_of  # then public items may not stay so
        dropped, doubtful = set(gone), {**(catalog if anew else self.items), **changed}
        withheld = {
            item: record
            for item, record in doubtful.items()
            if as_of is not None and item not in dropped and is_withheld(record, as_of)
        }

        def matters(item: str) -> bool:
            was_public = item in catalog and item not in self.items
            return was_public or not (item in withheld or item in dropped)

        moved = dict.fromkeys([*changed, *self.items, *withheld, *gone])
        return Embargo(as_of, withheld), [*filter(matters, moved)]
