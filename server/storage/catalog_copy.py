"""A process's copy of a catalogue, which knows what each recent version changed for devices."""

import math
from collections.abc import Iterable, Set
from itertools import accumulate

from pydantic import BaseModel, Field
from pydantic_core import to_json

from dares.server.storage.embargo import Embargo
from dares.shared.catalog.features import Record
from dares.shared.protocol.catalog import CatalogChange

EXACT_IDS, STEP = 32, 1.2  # longer lists of changes are rounded up to a power of `STEP`


class Span(BaseModel):
    """The document `<name>/<first>` is a whole catalogue; those up to `last` are changes."""

    origin: str = ""
    first: int = 1
    last: int = 0
    weight: int = 0  # items named by the changes
    # Storage that is put back to an earlier state gives out its numbers again. So each version also
    # has a random tag, which devices get as part of its origin. Release 0.1.0 gave none.
    tag: str = ""

    @property
    def tagged(self) -> str:
        return f"{self.origin}-{self.tag}" if self.tag else self.origin

    def change(
        self, items: Iterable[Record], retired: list[str], *, full: bool = False
    ) -> CatalogChange:
        return CatalogChange.model_construct(
            origin=self.tagged, version=self.last, full=full, items=list(items), retired=retired
        )


class Entry(CatalogChange):
    """One version in the log. A whole catalogue also names what led up to it, for a restart."""

    touched: dict[int, list[str]] = Field(default={})
    tags: dict[int, str] = Field(default={})  # of this version, the one before, and those `touched`
    as_of: float | None = None  # of `Embargo`


def origin_in(tagged: str) -> str:
    return tagged.partition("-")[0]


class CatalogCopy:
    """It is not thread-safe."""

    def __init__(self, remembered: int) -> None:
        """It knows the differences from so many earlier versions, at most."""
        self.span, self.embargo, self._remembered = Span(), Embargo(), remembered
        self.items: dict[str, Record] = {}
        self._sizes: dict[str, int] = {}
        self._touched: dict[int, list[str]] = {}  # version -> the ids that it changed for devices
        self._tags: dict[int, str] = {}

    def records(self, *, public: bool) -> list[Record]:
        withheld = self.embargo.items if public else {}
        return [record for item, record in self.items.items() if item not in withheld]

    def base_for(self, version: int, origin: str | None) -> int:
        """`version` if the changes since then are known; otherwise 0, which means everything."""
        span = self.span
        ours = origin in (None, f"{span.origin}-{self._tags.get(version)}")
        later = range(version + 1, span.last + 1)
        known = ours and 0 < version <= span.last and all(v in self._touched for v in later)
        return version if known else 0

    def shared_base(self, version: int, origin: str | None) -> int:
        if not (base := self.base_for(version, origin)):
            return 0
        weight = sum(len(self._touched[v]) for v in range(base + 1, self.span.last + 1))
        if weight <= EXACT_IDS:
            return base
        most = STEP ** math.ceil(math.log(weight, STEP))
        while base > 1 and base in self._touched:
            if (weight := weight + len(self._touched[base])) > most:
                break
            base -= 1
        return base

    def since(self, version: int, origin: str | None, *, public: bool) -> CatalogChange:
        if not self.base_for(version, origin):
            return self.span.change(self.records(public=public), [], full=True)
        later = range(version + 1, self.span.last + 1)
        ids = dict.fromkeys(item for v in later for item in self._touched[v])
        present = {i: self.items[i] for i in ids if i in self.items and i not in self.embargo.items}
        return self.span.change(present.values(), [item for item in ids if item not in present])

    def with_edits(
        self, listed: dict[str, Record], marks: Iterable[str], boosted: Set[str]
    ) -> dict[str, Record]:
        """A whole catalogue, with the marks and priorities of this one that it leaves unsaid."""
        wanted = dict(listed)
        for item in boosted & listed.keys():
            if "priority" in self.items.get(item, {}):
                wanted[item] = {**listed[item], "priority": self.items[item]["priority"]}
        for name in marks:
            for item, record in self.items.items():
                # To retire a blocked item would let the next push that lists it publish it.
                if record.get(name) is True and (item in listed or name == "blocked"):
                    wanted[item] = {name: True, **wanted.get(item, record)}
        return wanted

    def size_after(self, changed: dict[str, Record], retired: list[str]) -> tuple[int, int]:
        """In items, and in bytes."""
        count = len(self.items) - len(retired) + sum(item not in self.items for item in changed)
        freed = sum(self._sizes.get(item, 0) for item in (*changed, *retired))
        return count, sum(self._sizes.values()) - freed + sum(map(_size, changed.values()))

    def recalled(self, ids: list[str], most: int) -> tuple[dict[int, list[str]], dict[int, str]]:
        """`touched` and `tags` for a next version that changes `ids`. They name `most` ids."""
        touched = self._touched | {self.span.last + 1: ids}
        count = sum(total <= most for total in accumulate(map(len, reversed(touched.values()))))
        tags = {v: tag for v, tag in self._tags.items() if v > self.span.last - count}
        return dict(list(touched.items())[len(touched) - count :]), tags

    def apply(self, entry: Entry, *, related: bool) -> None:
        """If it is `related`, it follows the version that was applied last."""
        listed: dict[str, Record] = {str(record["item"]): record for record in entry.items}
        gone = [i for i in self.items if i not in listed] if entry.full else entry.retired
        changed = {item: r for item, r in listed.items() if self.items.get(item) != r}
        self.embargo, touched = self.embargo.after(self.items, changed, gone, entry.as_of)
        for item in gone:
            del self.items[item], self._sizes[item]
        self.items = listed if entry.full else self.items
        self.items |= changed
        self._sizes |= {item: _size(record) for item, record in changed.items()}
        if entry.full and not related:
            self._touched, self._tags = dict(entry.touched), dict(entry.tags)
            return
        # Remember changes for as long as sending them is cheaper than sending everything.
        self._touched[entry.version] = touched
        while len(self._touched) > self._remembered or (
            sum(map(len, self._touched.values())) > 2 * len(self.items) + self._remembered
        ):
            del self._touched[next(iter(self._touched))]
        oldest = entry.version - len(self._touched)
        self._tags = {v: tag for v, tag in (self._tags | entry.tags).items() if v >= oldest}


def _size(record: Record) -> int:
    return len(to_json(record))
