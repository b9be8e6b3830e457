"""The server's catalogue: a log of changes in the queue's documents, and a copy in memory."""

import logging
import math
import secrets
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import accumulate
from typing import NamedTuple

from pydantic import BaseModel, Field
from pydantic_core import to_json

from dares.server.storage.embargo import Embargo
from dares.server.storage.queue import Commit, Queue
from dares.shared.catalog.features import Record
from dares.shared.catalog.schema import MARKS, Schema
from dares.shared.errors import DamagedError, DataError, ProtocolError
from dares.shared.io.compression import compressed, inflated
from dares.shared.io.parsing import Parsed, parse
from dares.shared.protocol import catalog
from dares.shared.protocol.catalog import (
    MAX_CATALOG_BYTES,
    MAX_ITEMS,
    CatalogChange,
    CatalogOutcome,
    item_id,
)

MAX_CHANGES = 1000  # in the log, before it starts again from a whole catalogue
MAX_RECALLED = 10_000  # ids of earlier changes that are stored when it does
EXACT_IDS, STEP = 32, 1.2  # longer lists of changes are rounded up to a power of `STEP`
log = logging.getLogger(__name__)


class Span(BaseModel):
    """The document `<name>/<first>` is a whole catalogue; those up to `last` are changes."""

    origin: str = ""
    first: int = 1
    last: int = 0
    weight: int = 0  # items named by the changes


class Snapshot(CatalogChange):
    """A whole catalogue also names what led up to it, so that a restart still knows differences."""

    touched: dict[int, list[str]] = Field(default={})
    as_of: float | None = None  # of `Embargo`


class Manner(NamedTuple):
    """Of an operator's write."""

    dry_run: bool = False
    keep_half: bool = False  # refuse to shrink the catalogue by more than half


USUALLY = Manner()


class CatalogLog:
    lasting: tuple[str, ...] = MARKS  # so that a nightly export does not undo an editor's work

    def __init__(
        self, queue: Queue, name: str = "catalog", clock: Callable[[], float] = time.time
    ) -> None:
        self._queue, self._name, self._clock = queue, name, clock
        self._lock = threading.RLock()
        self._span, self._revision = Span(), 0
        self._items: dict[str, Record] = {}
        self._sizes: dict[str, int] = {}
        self._touched: dict[int, list[str]] = {}  # version -> the ids that it changed for devices
        self._embargo = Embargo()

    def __len__(self) -> int:
        return len(self._items)

    @property
    def stamp(self) -> str:
        """Names this version of this catalogue."""
        span = self._span
        return f"{span.origin}.{span.last}"

    @property
    def version(self) -> int:
        return self._span.last

    def records(self, *, public: bool = False) -> list[Record]:
        with self._lock:
            withheld = self._embargo.items if public else {}
            return [record for item, record in self._items.items() if item not in withheld]

    def release(self) -> None:
        """Make a version if an item's time has come."""
        with self._lock:
            self.refresh()
            while self._is_due() and not self._write({}, []):
                self.refresh()

    def refresh(self, *, patient: bool = True) -> None:
        """Catch up with other processes. Unless `patient`, not while this one is writing."""
        if not self._lock.acquire(blocking=patient):
            return
        try:
            while not self._catch_up():
                pass
        finally:
            self._lock.release()

    def start_again(self, records: Iterable[Record]) -> None:
        """Overwrite what is stored with these checked items. Every device fetches all of them."""
        items = list(records)
        with self._lock:
            while True:
                head, before = self._queue.read(self._name), Span()
                with suppress(DamagedError):
                    before = _stored(Span, head.body or b"{}")
                version = max(before.last, self.version) + 1
                span = Span(origin=secrets.token_hex(8), first=version, last=version)
                dropped = range(before.first, before.last + 1)
                change = _change(span, items, [], full=True)
                if self._commit(span, change, dropped, head.revision, self._now()):
                    return

    def base_for(self, version: int, origin: str | None) -> int:
        """`version` if the changes since then are known; otherwise 0, which means everything."""
        with self._lock:
            related = origin in (None, self._span.origin) and 0 < version <= self.version
            later = range(version + 1, self.version + 1)
            return version if related and all(v in self._touched for v in later) else 0

    def shared_base(self, version: int, origin: str | None) -> int:
        """`base_for`, or somewhat earlier, so that all versions together need few answers.

        A device that gets a change again ignores it.
        """
        with self._lock:
            if not (base := self.base_for(version, origin)):
                return 0
            weight = sum(len(self._touched[v]) for v in range(base + 1, self.version + 1))
            if weight <= EXACT_IDS:
                return base
            most = STEP ** math.ceil(math.log(weight, STEP))
            while base > 1 and base in self._touched:
                if (weight := weight + len(self._touched[base])) > most:
                    break
                base -= 1
            return base

    def since(
        self, version: int, origin: str | None = None, *, public: bool = True
    ) -> CatalogChange:
        """Only a whole catalogue that is not `public` has the withheld items."""
        with self._lock:
            span = self._span
            if not self.base_for(version, origin):
                return _change(span, self.records(public=public), [], full=True)
            later = range(version + 1, span.last + 1)
            ids = dict.fromkeys(item for v in later for item in self._touched[v])
            present = {
                i: self._items[i] for i in ids if i in self._items and i not in self._embargo.items
            }
            return _change(span, present.values(), [item for item in ids if item not in present])

    def compressed(self, since: int = 0, trim: Callable[[Record], Record] | None = None) -> bytes:
        """With `trim` it is for devices, and otherwise for the operator."""
        change = self.since(since, public=trim is not None)
        items = list(map(trim, change.items)) if trim else change.items
        return compressed(_as_json(change, items=items), text=True)

    def replace(
        self, records: Iterable[Record], fields: Schema, how: Manner = USUALLY
    ) -> CatalogOutcome:
        """Make these, and what is blocked, the whole catalogue. Only the difference is logged."""
        listed = catalog.checked_items(records, fields)
        with self._lock:
            while True:
                self.refresh()
                wanted = dict(listed)
                for name in self.lasting:
                    for item, record in self._items.items():
                        # To retire a blocked item would let the next push that lists it publish it.
                        if record.get(name) is True and (item in listed or name == "blocked"):
                            wanted[item] = {name: True, **wanted.get(item, record)}
                if done := self._write(wanted, [i for i in self._items if i not in wanted], how):
                    return done

    def edit(
        self,
        records: list[Record],
        retired: Iterable[object],
        fields: Schema,
        how: Manner = USUALLY,
    ) -> CatalogOutcome:
        """Add items, or set fields of existing ones; a null removes a field."""
        gone = [item_id(item) for item in retired]
        with self._lock:
            while True:
                self.refresh()
                merged = ({**self._items.get(item_id(r.get("item")), {}), **r} for r in records)
                wanted = catalog.checked_items(merged, fields)
                if both := wanted.keys() & gone:
                    raise DataError(f"the item {min(both)!r:.60} is both listed and retired")
                if done := self._write(wanted, gone, how):
                    return done

    def _now(self) -> float:
        """What has been released stays so, if a clock goes back."""
        return max(self._clock(), self._embargo.as_of or 0)

    def _is_due(self) -> bool:
        return bool(self.version) and self._embargo.is_due(self._now())

    def _catch_up(self) -> bool:
        """False if the log moved on meanwhile."""
        head = self._queue.read(self._name)
        span = _stored(Span, head.body or b"{}")
        same_origin = span.origin == self._span.origin
        if span.last < self.version and (same_origin or not span.last):
            log.warning("the queue has lost changes to the %s: writing it again", self._name)
            self.start_again(self._items.values())
            return True
        if span != self._span:
            related = same_origin and span.first <= self.version + 1
            versions = range(self.version + 1 if related else span.first, span.last + 1)
            again, *found = self._queue.read_all(self._name, *map(self._document, versions))
            if again != head:
                return False
            for change in [_stored(Snapshot, document.body) for document in found]:
                self._apply(change, related, change.as_of)
                if change.touched and not related:
                    self._touched = change.touched
        self._span, self._revision = span, head.revision
        return True

    def _write(
        self, wanted: dict[str, Record], retired: list[str], how: Manner = USUALLY
    ) -> CatalogOutcome | None:
        """None if another process wrote first."""
        changed = {item: r for item, r in wanted.items() if self._items.get(item) != r}
        retired = [item for item in dict.fromkeys(retired) if item in self._items]
        before, now = self._span, self._now()
        added = sum(item not in self._items for item in changed)
        counts = {"added": added, "changed": len(changed) - added, "retired": len(retired)}
        self._check_room(changed, retired, how)
        if how.dry_run or (before.last and not (changed or retired or self._is_due())):
            embargo, _ = self._embargo.after(self._items, changed, retired, now)
            return CatalogOutcome(version=before.last, withheld=len(embargo.items), **counts)
        span = before.model_copy(
            update={
                "origin": before.origin or secrets.token_hex(8),
                "last": before.last + 1,
                "weight": before.weight + len(changed) + len(retired),
            }
        )
        change, dropped, recalled = _change(span, changed.values(), retired), range(0), {}
        if (
            not before.last
            or span.weight > len(self._items)
            or span.last >= span.first + MAX_CHANGES
        ):
            gone = set(retired)
            whole = [r for item, r in (self._items | changed).items() if item not in gone]
            span.first, span.weight, dropped = span.last, 0, range(before.first, span.last)
            change = _change(span, whole, [], full=True)
            if before.last:  # in the order that `_apply` finds them in
                ordered = {r["item"]: r for r in whole if r["item"] in changed}
                _, ids = self._embargo.after(
                    self._items, ordered, [*filter(gone.__contains__, self._items)], now
                )
                recalled = {"touched": _latest(self._touched | {span.last: ids})}
        if not self._commit(span, change, dropped, self._revision, now, **recalled):
            return None
        return CatalogOutcome(version=span.last, withheld=len(self._embargo.items), **counts)

    def _commit(
        self,
        span: Span,
        change: CatalogChange,
        dropped: range,
        revision: int,
        as_of: float,
        **more: object,
    ) -> bool:
        write = {
            self._name: span.model_dump_json().encode(),
            self._document(span.last): _as_json(change, as_of=as_of, **more),
        }
        delete = list(map(self._document, dropped))
        if not self._queue.commit(Commit(self._name, revision, write, delete)):
            return False
        self._apply(change, span.origin == self._span.origin, as_of)
        self._span, self._revision = span, revision + 1
        return True

    def _document(self, version: int) -> str:
        return f"{self._name}/{version}"

    def _check_room(self, changed: dict[str, Record], retired: list[str], how: Manner) -> None:
        count = len(self._items) - len(retired) + sum(item not in self._items for item in changed)
        if how.keep_half and 2 * count < len(self._items):
            raise DataError(
                f"this would retire {len(retired):,} of {len(self._items):,} items, and leave "
                f"{count:,}: pass --merge to add to the catalogue, or --shrink if you mean it"
            )
        freed = sum(self._sizes.get(item, 0) for item in (*changed, *retired))
        size = sum(self._sizes.values()) - freed + sum(map(_size, changed.values()))
        if count > MAX_ITEMS or size > MAX_CATALOG_BYTES:
            raise DataError(
                f"a catalogue holds up to {MAX_ITEMS:,} items and {MAX_CATALOG_BYTES:,} bytes: "
                "retire some first"
            )

    def _apply(self, change: CatalogChange, related: bool, as_of: float | None) -> None:
        listed: dict[str, Record] = {str(record["item"]): record for record in change.items}
        gone = [i for i in self._items if i not in listed] if change.full else change.retired
        changed = {item: r for item, r in listed.items() if self._items.get(item) != r}
        self._embargo, touched = self._embargo.after(self._items, changed, gone, as_of)
        for item in gone:
            del self._items[item], self._sizes[item]
        self._items = listed if change.full else self._items
        self._items |= changed
        self._sizes |= {item: _size(record) for item, record in changed.items()}
        if change.full and not related:
            self._touched.clear()
            return
        # Remember changes for as long as sending them is cheaper than sending everything.
        self._touched[change.version] = touched
        while len(self._touched) > MAX_CHANGES or (
            sum(map(len, self._touched.values())) > 2 * len(self._items) + MAX_CHANGES
        ):
            del self._touched[next(iter(self._touched))]


def decompressed(data: bytes) -> list[Record]:
    """The items in what `CatalogLog.compressed` gave."""
    try:
        return [*_stored(CatalogChange, b"".join(inflated([data], "it"))).items]
    except ProtocolError as error:
        raise DamagedError(f"the stored catalogue is damaged: {error}") from error


def _stored(kind: type[Parsed], body: bytes) -> Parsed:
    return parse(kind, body, "the stored catalogue is damaged", DamagedError)


def _latest(touched: dict[int, list[str]]) -> dict[int, list[str]]:
    totals = accumulate(map(len, reversed(touched.values())))
    count = sum(total <= MAX_RECALLED for total in totals)
    return dict(list(touched.items())[len(touched) - count :])


def _size(record: Record) -> int:
    return len(to_json(record))


def _as_json(change: CatalogChange, **more: object) -> bytes:
    """The model's own serialiser would try each value against every type that it may have."""
    return to_json(dict(change) | more)


def _change(
    span: Span, items: Iterable[Record], retired: list[str], *, full: bool = False
) -> CatalogChange:
    return CatalogChange.model_construct(
        origin=span.origin, version=span.last, full=full, items=list(items), retired=retired
    )
