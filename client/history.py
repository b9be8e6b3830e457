"""What one person was shown and what they did, visit by visit."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from enum import StrEnum
from typing import Any, NamedTuple

from dares.client.storage.store import Store
from dares.shared.catalog.features import as_number, is_missing
from dares.shared.errors import DataError
from dares.shared.protocol.catalog import as_time, item_id

MAX_CONTEXT_BYTES = 16_384
LATE_SECONDS = 7 * 86_400  # how long after an item was shown a click on it is still credited


class Source(StrEnum):
    SHOWN = "shown"  # it was recommended
    LATE = "late"  # a click on a recommendation whose episode had already been cut
    FOUND = "found"  # the person came to it another way
    IMPORTED = "imported"


class Event(NamedTuple):
    item: str
    time: float
    clicked: bool
    rating: float | None = None
    context: str = "{}"  # JSON
    source: str = Source.FOUND
    probability: float | None = None  # that it would be shown
    arm: str | None = None


COLUMNS = ", ".join(Event._fields)


def as_json(what: str, fields: Mapping[str, Any] | None) -> str:
    """A profile or a context as stored: its values are text, numbers, or lists of text."""
    if fields is None or fields == {}:
        return "{}"
    try:
        kept = {name: value for name, value in fields.items() if not is_missing(value)}
        text = json.dumps(kept, allow_nan=False, sort_keys=True, default=lambda x: x.item())
    except (AttributeError, TypeError, ValueError, RecursionError):
        raise DataError(f"{what} maps field names to text or numbers") from None
    if len(text) > MAX_CONTEXT_BYTES:
        raise DataError(f"{what} may take up to {MAX_CONTEXT_BYTES:,} bytes")
    return text


def imported_event(entry: object) -> Event:
    """From an item's id, or a mapping with `item` and any of the other keys of an export."""
    if not isinstance(entry, Mapping):
        return Event(item_id(entry), 0.0, clicked=True, source=Source.IMPORTED)
    given = {name: value for name, value in entry.items() if not is_missing(value)}
    if (clicked := given.get("clicked", True)) not in (True, False):
        raise DataError(f"clicked is True or False, not {clicked!r:.60}")
    return Event(
        item=item_id(given.get("item")),
        time=as_time("time", given.get("time", given.get("timestamp", 0))),
        clicked=bool(clicked),
        rating=as_number("rating", given["rating"]) if "rating" in given else None,
        context=as_json("a context", given.get("context")),
        source=Source.IMPORTED,
    )


class History:
    def __init__(self, store: Store, idle_seconds: float) -> None:
        self._store, self._idle = store, idle_seconds

    def open_visit(self, now: float) -> int | None:
        """The visit under way, unless it has been ended or has gone idle."""
        number, active = self._store.fact("visit", (0, None))
        return int(number) if active is not None and now - active <= self._idle else None

    def end_visit(self) -> None:
        with self._store.writing():
            self._store.set_fact("visit", (self._store.fact("visit", (0, None))[0], None))

    def show(self, events: Sequence[Event], now: float) -> None:
        """Each is a skip until it is clicked. Showing an item again in one visit adds nothing."""
        with self._store.writing() as db:
            visit = self._visit(now)
            find = "SELECT 1 FROM events WHERE item = ? AND visit = ? AND source = 'shown'"
            if new := [e for e in events if not db.execute(find, [e.item, visit]).fetchone()]:
                self._add(new, visit)

    def react(self, event: Event) -> None:
        """Record a click, skip or rating, and tie it to the latest showing of that item."""
        with self._store.writing() as db:
            visit = self._visit(event.time)
            row = db.execute(
                f"SELECT id, visit, planned, consented, {COLUMNS} FROM events "
                "WHERE item = ? AND source != 'imported' AND time > ? ORDER BY id DESC",
                [event.item, event.time - LATE_SECONDS],
            ).fetchone()
            if row is None:
                return self._add([event], visit)
            (number, its_visit, planned, consented), last = row[:4], Event(*row[4:])
            if its_visit == visit and last.clicked >= event.clicked:
                # Nothing new but perhaps a rating: a double click, or a skip already implied.
                rate = "UPDATE events SET rating = coalesce(?, rating) WHERE id = ?"
                db.execute(rate, [event.rating, number])
            elif last.clicked or not event.clicked or last.source != Source.SHOWN:
                self._add([event], visit)
            elif event.source == Source.SHOWN and its_visit != visit:
                self._add([event], visit)  # the application says that it showed the item again
            else:
                context = last.context if event.context == "{}" else event.context
                click = last._replace(time=event.time, clicked=True, rating=event.rating)
                if planned or not consented:  # it stays a skip, and the click is credited apart
                    click = click._replace(source=Source.LATE if consented else Source.FOUND)
                else:
                    db.execute("DELETE FROM events WHERE id = ?", [number])
                self._add([click._replace(context=context)], visit)

    def add_earlier(self, events: Sequence[Event]) -> int:
        """Import events as one finished visit, leaving out those already here. Gives how many."""
        with self._store.writing() as db:
            present = Counter(db.execute("SELECT item, time, clicked FROM events"))
            new = []
            for event in events:
                present[event[:3]] -= 1
                if present[event[:3]] < 0:
                    new.append(event)
            # Imports count downwards, so that none is ever the visit under way.
            (lowest,) = db.execute("SELECT min(visit) FROM events").fetchone()
            self._add(new, min(lowest or 0, 0) - 1)
        return len(new)

    def skips(self, now: float) -> list[tuple[str, int]]:
        """How often each item was lately shown and passed over, in visits that have ended."""
        with self._store.reading() as db:
            return db.execute(
                "SELECT item, count(*) FROM events INDEXED BY skips WHERE source = 'shown' AND "
                "NOT clicked AND time > ? AND visit IS NOT ? GROUP BY item",
                [now - LATE_SECONDS, self.open_visit(now)],
            ).fetchall()

    def export(self) -> list[dict[str, Any]]:
        with self._store.reading() as db:
            rows = db.execute(f"SELECT {COLUMNS} FROM events ORDER BY time, id").fetchall()
        return [
            event._asdict() | {"clicked": bool(event.clicked), "context": json.loads(event.context)}
            for event in map(Event._make, rows)
        ]

    def _visit(self, now: float) -> int:
        visit = self.open_visit(now) or self._store.fact("visit", (0, None))[0] + 1
        self._store.set_fact("visit", (visit, now))
        return int(visit)

    def _add(self, events: Iterable[Event], visit: int) -> None:
        consented = self._store.fact("contribute", True)
        rows = [(*event, visit, consented) for event in events]
        with self._store.writing() as db:
            marks = ", ".join("?" * (len(Event._fields) + 2))
            db.executemany(
                f"INSERT INTO events ({COLUMNS}, visit, consented) VALUES ({marks})", rows
            )
