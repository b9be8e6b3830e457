"""The server's catalogue: a log of changes in the queue's documents, which all processes follow."""

import logging
import secrets
import threading
import time
from collections.abc import Callable, Iterable, Set
from contextlib import suppress
from typing import NamedTuple

from pydantic_core import to_json

from dares.server.storage.catalog_copy import CatalogCopy, Entry, Span
from dares.server.storage.queue import Commit, Queue
from dares.shared.catalog.features import Record
from dares.shared.catalog.schema import MARKS, Schema
from dares.shared.errors import DamagedError, DataError
from dares.shared.io.compression import compressed
from dares.shared.io.parsing import Parsed, parse
from dares.shared.protocol import catalog
from dares.shared.protocol.catalog import (
    MAX_CATALOG_BYTES,
    MAX_ITEMS,
    CatalogChange,
    CatalogOutcome,
    item_id,
)
from dares.shared.protocol.skew import MOST_SKEW

CATALOG = "catalog"
MAX_CHANGES = 1000  # in the log, before it starts again from a whole catalogue
MAX_RECALLED = 10_000  # ids of earlier changes that are stored when it does
log = logging.getLogger(__name__)


class Manner(NamedTuple):
    """Of an operator's write."""

    dry_run: bool = False
    keep_half: bool = False  # refuse to shrink the catalogue by more than half


USUALLY = Manner()


class CatalogLog:
    lasting: tuple[str, ...] = MARKS  # so that a nightly export does not undo an editor's work

    def __init__(
        self, queue: Queue, name: str = CATALOG, clock: Callable[[], float] = time.time
    ) -> None:
        self._queue, self._name, self._clock = queue, name, clock
        self._lock = threading.RLock()
        self._copy, self._revision = CatalogCopy(MAX_CHANGES), 0

    def __len__(self) -> int:
        return len(self._copy.items)

    @property
    def stamp(self) -> str:
        """Names this version of this catalogue."""
        span = self._copy.span
        return f"{span.tagged}.{span.last}"

    @property
    def origin(self) -> str:
        """It stays until the log starts again."""
        return self._copy.span.origin

    @property
    def version(self) -> int:
        return self._copy.span.last

    def records(self, *, public: bool = False) -> list[Record]:
        with self._lock:
            return self._copy.records(public=public)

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
                span = Span(origin=_random(), first=version, last=version, tag=_random())
                entry = _entry(span.change(items, [], full=True), self._now(), {version: span.tag})
                if self._commit(span, entry, range(before.first, before.last + 1), head.revision):
                    return

    def shared_base(self, version: int, origin: str | None) -> int:
        """The version to give a device the changes since, or 0 for everything.

        It may be somewhat earlier than the device's, so that all versions together need few
        answers. A device that gets a change again ignores it.
        """
        with self._lock:
            return self._copy.shared_base(version, origin)

    def since(
        self, version: int, origin: str | None = None, *, public: bool = True
    ) -> CatalogChange:
        """Only a whole catalogue that is not `public` has the withheld items."""
        with self._lock:
            return self._copy.since(version, origin, public=public)

    def compressed(self, since: int = 0, trim: Callable[[Record], Record] | None = None) -> bytes:
        """With `trim` it is for devices, and otherwise for the operator."""
        change = self.since(since, public=trim is not None)
        items = list(map(trim, change.items)) if trim else change.items
        return compressed(_as_json(change, items=items), text=True)

    def replace(
        self,
        records: Iterable[Record],
        fields: Schema,
        how: Manner = USUALLY,
        boosted: Set[str] = frozenset(),
    ) -> CatalogOutcome:
        """Make these, and what is blocked, the whole catalogue. `boosted` keep their priority."""
        listed = catalog.checked_items(records, fields)
        with self._lock:
            while True:
                self.refresh()
                wanted = self._copy.with_edits(listed, self.lasting, boosted)
                gone = [item for item in self._copy.items if item not in wanted]
                if done := self._write(wanted, gone, how):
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
                merged = (
                    {**self._copy.items.get(item_id(r.get("item")), {}), **r} for r in records
                )
                wanted = catalog.checked_items(merged, fields)
                if both := wanted.keys() & gone:
                    raise DataError(f"the item {min(both)!r:.60} is both listed and retired")
                if done := self._write(wanted, gone, how):
                    return done

    def _now(self) -> float:
        """What has been released stays so, unless a clock that was far ahead released it."""
        now, as_of = self._clock(), self._copy.embargo.as_of or 0
        return as_of if now < as_of <= now + MOST_SKEW else now

    def _is_due(self) -> bool:
        return bool(self.version) and self._copy.embargo.is_due(self._now())

    def _catch_up(self) -> bool:
        """False if the log moved on meanwhile."""
        head, own = self._queue.read(self._name), self._copy.span
        span = _stored(Span, head.body or b"{}")
        same_origin = span.origin == own.origin
        if span.last < own.last and (same_origin or not span.last):
            log.warning("the queue has lost changes to the %s: writing it again", self._name)
            self.start_again(self._copy.items.values())
            return True
        if span != own:
            related = same_origin and span.first <= own.last + 1 <= span.last
            entries = self._read(own.last + 1 if related else span.first, span, head.body)
            if entries and related and entries[0].tags.get(own.last, "") != own.tag:
                log.warning("the queue has lost changes to the %s, and has others", self._name)
                related, entries = False, self._read(span.first, span, head.body)
            if entries is None:
                return False
            for entry in entries:
                self._copy.apply(entry, related=related)
        self._copy.span, self._revision = span, head.revision
        return True

    def _read(self, first: int, span: Span, head: bytes) -> list[Entry] | None:
        """None if the log's `head` has changed."""
        names = map(self._document, range(first, span.last + 1))
        again, *found = self._queue.read_all(self._name, *names)
        return [_stored(Entry, document.body) for document in found] if again.body == head else None

    def _write(
        self, wanted: dict[str, Record], retired: list[str], how: Manner = USUALLY
    ) -> CatalogOutcome | None:
        """None if another process wrote first."""
        copy = self._copy
        changed = {item: r for item, r in wanted.items() if copy.items.get(item) != r}
        retired = [item for item in dict.fromkeys(retired) if item in copy.items]
        before, now = copy.span, self._now()
        added = sum(item not in copy.items for item in changed)
        counts = {"added": added, "changed": len(changed) - added, "retired": len(retired)}
        self._check_room(changed, retired, how)
        if how.dry_run or (before.last and not (changed or retired or self._is_due())):
            embargo, _ = copy.embargo.after(copy.items, changed, retired, now)
            return CatalogOutcome(version=before.last, withheld=len(embargo.items), **counts)
        span, entry = self._next(changed, retired, now)
        if not self._commit(span, entry, range(before.first, span.first), self._revision):
            return None
        return CatalogOutcome(version=span.last, withheld=len(copy.embargo.items), **counts)

    def _next(
        self, changed: dict[str, Record], retired: list[str], now: float
    ) -> tuple[Span, Entry]:
        """A change, or the whole catalogue once the changes outweigh it."""
        copy, before = self._copy, self._copy.span
        span = Span(
            origin=before.origin or _random(),
            first=before.first,
            last=before.last + 1,
            weight=before.weight + len(changed) + len(retired),
            tag=_random(),
        )
        tags = {version.last: version.tag for version in (before, span) if version.tag}
        if before.last and span.weight <= len(self) and span.last < span.first + MAX_CHANGES:
            return span, _entry(span.change(changed.values(), retired), now, tags)
        gone, span.first, span.weight = set(retired), span.last, 0
        whole = [r for item, r in (copy.items | changed).items() if item not in gone]
        entry = _entry(span.change(whole, [], full=True), now, tags)
        if before.last:  # in the order that `apply` finds them in
            ordered = {r["item"]: r for r in whole if r["item"] in changed}
            leaving = [*filter(gone.__contains__, copy.items)]
            _, ids = copy.embargo.after(copy.items, ordered, leaving, now)
            entry.touched, earlier = copy.recalled(ids, MAX_RECALLED)
            entry.tags = earlier | tags
        return span, entry

    def _commit(self, span: Span, entry: Entry, dropped: range, revision: int) -> bool:
        write = {
            self._name: span.model_dump_json().encode(),
            self._document(span.last): _as_json(entry),
        }
        delete = list(map(self._document, dropped))
        if not self._queue.commit(Commit(self._name, revision, write, delete)):
            return False
        self._copy.apply(entry, related=span.origin == self.origin)
        self._copy.span, self._revision = span, revision + 1
        return True

    def _document(self, version: int) -> str:
        return f"{self._name}/{version}"

    def _check_room(self, changed: dict[str, Record], retired: list[str], how: Manner) -> None:
        count, size = self._copy.size_after(changed, retired)
        if how.keep_half and 2 * count < len(self):
            raise DataError(
                f"this would retire {len(retired):,} of {len(self):,} items, and leave "
                f"{count:,}: pass --merge to add to the catalogue, or --shrink if you mean it"
            )
        if count > MAX_ITEMS or size > MAX_CATALOG_BYTES:
            raise DataError(
                f"a catalogue holds up to {MAX_ITEMS:,} items and {MAX_CATALOG_BYTES:,} bytes: "
                "retire some first"
            )


def stored_origin(queue: Queue) -> str:
    """Of the catalogue, without reading that. Empty if it is missing or damaged."""
    with suppress(DamagedError):
        return _stored(Span, queue.read(CATALOG).body).origin
    return ""


def _stored(kind: type[Parsed], body: bytes) -> Parsed:
    return parse(kind, body, "the stored catalogue is damaged", DamagedError)


def _random() -> str:
    return secrets.token_hex(8)


def _entry(change: CatalogChange, as_of: float, tags: dict[int, str]) -> Entry:
    return Entry.model_construct(**dict(change), as_of=as_of, tags=tags, touched={})


def _as_json(change: CatalogChange, **more: object) -> bytes:
    """The model's own serialiser would try each value against every type that it may have."""
    return to_json(dict(change) | more)
