"""The table of events. `history` has the rules for what goes into it."""

import json
from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Sequence
from typing import Any, NamedTuple, Self

from dares.client.history import LATE_SECONDS, Event, StoredEvent, completes, credit, open_visit
from dares.client.storage.clock import TOLERANCE, DeviceClock, possible_times
from dares.client.storage.store import Store
from dares.shared.episodes import SKIP_SECONDS

COLUMNS = ", ".join(Event._fields)
Row = tuple[int, bool, float]  # id, clicked, time


class EventColumns(NamedTuple):
    """Stored events, a column at a time."""

    id: Sequence[int]
    item: Sequence[str]
    time: Sequence[float]
    clicked: Sequence[bool]
    rating: Sequence[float | None]
    context: Sequence[str]
    source: Sequence[str]
    arm: Sequence[str | None]
    seconds: Sequence[float | None]
    place: Sequence[int | None]
    visit: Sequence[int]

    @classmethod
    def of(cls, rows: Sequence[Sequence[Any]]) -> Self:
        return cls(*([row[n] for row in rows] for n in range(len(cls._fields))))

    def on(self, items: Container[str]) -> Self:
        return self.of([row for row in zip(*self, strict=True) if row[1] in items])


class EventTable:
    def __init__(self, store: Store, idle_seconds: float, clock: DeviceClock) -> None:
        self._store, self._idle, self._clock = store, idle_seconds, clock

    def open_visit(self) -> int | None:
        number, active = self._store.fact("visit", (0, None))
        return open_visit(number, active, self._clock.own(), self._idle)

    def mend_times(self, now: float, *, thorough: bool = False) -> None:
        """Move what was recorded under a wrong clock. Usually only a future time sets that off."""
        horizon, recorded = self._clock.horizon(now), "FROM events WHERE source != 'imported'"
        later = f"SELECT 1 {recorded} AND time > ?1 AND"
        any_later = f"{later} clicked UNION ALL {later} NOT clicked LIMIT 1"  # each has an index
        if not (thorough or self._store.run(any_later, horizon)):
            return
        with self._store.writing() as db:
            rows = self._store.run(f"SELECT time, id {recorded} ORDER BY id")
            times = possible_times([row[0] for row in rows], now, horizon)
            moved = [(new, row[1]) for new, row in zip(times, rows, strict=True) if new != row[0]]
            if moved:
                db.executemany("UPDATE events SET time = ? WHERE id = ?", moved)
                self._store.mark_rewritten()

    def end_visit(self) -> None:
        with self._store.writing():
            self._store.set_fact("visit", (self._store.fact("visit", (0, None))[0], None))

    def show(self, events: Sequence[Event]) -> None:
        """Each is a skip until it is clicked. Showing an item again in one visit adds nothing."""
        with self._store.writing():
            visit = self._visit()
            find = "SELECT 1 FROM events WHERE item = ? AND visit = ? AND source = 'shown'"
            new = [event for event in events if not self._store.run(find, event.item, visit)]
            self._add(self._in_order(new), visit)

    def react(self, event: Event) -> None:
        with self._store.writing() as db:
            self.mend_times(event.time)
            visit = self._visit()
            stored, click = self._latest(event, "clicked")
            if click and event.clicked and completes(event, click.event, self._idle):
                return self._complete(stored, event)
            stored, last = self._latest(event)
            action, new = credit(event, visit, last)
            if action == "rate":
                return self._complete(stored, new)
            if action == "replace":
                db.execute("DELETE FROM events WHERE id = ?", [stored])
            self._add(self._in_order([new]), visit)

    def add_earlier(self, events: Sequence[Event]) -> int:
        """Import events as one finished visit, leaving out those already here. Gives how many."""
        with self._store.writing() as db:
            present, new = Counter(db.execute("SELECT item, time, clicked FROM events")), []
            for event in events:
                present[event[:3]] -= 1
                if present[event[:3]] < 0:
                    new.append(event)
            # Imports count downwards, so that none is ever the visit under way.
            (lowest,) = db.execute("SELECT min(visit) FROM events").fetchone()
            self._add(new, min(lowest or 0, 0) - 1)
        return len(new)

    def skips(self, now: float) -> list[tuple[str, int]]:
        """Each item's recent skips, the latest last. A showing is none until its visit ends."""
        return self._store.run(
            "SELECT item, count(*) FROM events INDEXED BY skips WHERE NOT clicked AND time > ? "
            "AND (source != 'shown' OR visit IS NOT ?) GROUP BY item ORDER BY max(id)",
            *(now - SKIP_SECONDS, self.open_visit()),
        )

    def hidden(self) -> list[str]:
        return [item for (item,) in self._store.run("SELECT item FROM hidden ORDER BY rowid")]

    def set_hidden(self, item: str, hidden: bool) -> None:
        add, drop = "INSERT OR IGNORE INTO hidden VALUES (?)", "DELETE FROM hidden WHERE item = ?"
        self._store.run(add if hidden else drop, item)

    def everything(self) -> Iterator[Event]:
        return map(Event._make, self._store.run(f"SELECT {COLUMNS} FROM events ORDER BY time, id"))

    def marks(self) -> tuple[str, str | None, int]:
        """The profile, a mark that each rewriting of the history changes, and the latest id."""
        ((profile, erasure, latest),) = self._store.run(
            "SELECT (SELECT value FROM facts WHERE name = 'profile'), (SELECT value FROM facts "
            "WHERE name = 'erasure'), coalesce(max(id), 0) FROM events"
        )
        return json.loads(profile or '"{}"'), erasure, latest

    def clicks(self, items: Container[str], after: int, until: int) -> EventColumns:
        since = "id > ? AND id <= ? AND +clicked ORDER BY id"  # + keeps it off the index
        return self._columns(since, after, until).on(items)

    def consented(self) -> EventColumns:
        return self._columns("consented ORDER BY time, id")

    def unplanned(self, clicks: int) -> Iterator[tuple[int, list[Row], list[Row]]]:
        """Each visit with events that no episode has: up to so many earlier clicks, and those."""
        visits: dict[int, list[Row]] = defaultdict(list)
        for row in self._store.run(
            "SELECT visit, id, clicked, time FROM events INDEXED BY unplanned "
            "WHERE consented AND NOT planned ORDER BY time, id"
        ):
            visits[row[0]].append(row[1:])
        earlier = (
            "SELECT id, clicked, time FROM events WHERE consented AND clicked "
            "AND (time, id) < (?, ?) LIMIT ?"
        )
        # Imports by time, then visits by number, even if the clock has been set back.
        for visit, rows in sorted(visits.items(), key=lambda each: max(0, each[0])):
            yield visit, self._store.run(earlier, rows[0][2], rows[0][0], clicks), rows

    def open_read(self) -> int | None:
        """The id of the open visit's latest click, if it is yet to be cut and likely to be timed.

        That is so if the click before it was. A reader's first may be the only one that they make.
        """
        clicks = self._store.run(
            "SELECT id, visit = ? AND consented AND NOT planned, time, seconds FROM events "
            "WHERE clicked AND source != 'imported' ORDER BY time DESC, id DESC LIMIT 2",
            self.open_visit(),
        )
        if len(clicks) < 2:
            return None
        (latest, uncut, time, _), (_, _, before, seconds) = clicks
        return latest if uncut and seconds is not None and before > time - LATE_SECONDS else None

    def _latest(self, event: Event, condition: str = "1") -> tuple[int, StoredEvent | None]:
        """With its id, the last event on the same item within `LATE_SECONDS`."""
        for row in self._store.run(
            f"SELECT id, visit, planned, consented, {COLUMNS} FROM events "
            "INDEXED BY events_by_item WHERE item = ? AND source != 'imported' AND time > ? "
            f"AND {condition} ORDER BY id DESC LIMIT 1",
            *(event.item, event.time - LATE_SECONDS),
        ):
            return row[0], StoredEvent(Event(*row[4:]), *row[1:4])
        return 0, None

    def _complete(self, stored: int, event: Event) -> None:
        self._store.run(
            "UPDATE events SET rating = coalesce(?1, rating), "
            "seconds = coalesce(max(?2, seconds), ?2, seconds) WHERE id = ?3",
            *(event.rating, event.seconds, stored),
        )

    def _columns(self, condition: str, *values: object) -> EventColumns:
        find = f"SELECT {', '.join(EventColumns._fields)} FROM events WHERE {condition}"
        return EventColumns.of(self._store.run(find, *values))

    def _in_order(self, events: list[Event]) -> list[Event]:
        """A small correction of the clock must not put them before the last one."""
        for (last,) in self._store.run("SELECT time FROM events ORDER BY id DESC LIMIT 1"):
            return [e._replace(time=last) if 0 < last - e.time <= TOLERANCE else e for e in events]
        return events

    def _visit(self) -> int:
        visit: int = self.open_visit() or self._store.fact("visit", (0, None))[0] + 1
        self._store.set_fact("visit", (visit, self._clock.own()))
        return visit

    def _add(self, events: Sequence[Event], visit: int) -> None:
        with self._store.writing() as db:
            consented, marks = self._store.consented, "?, " * len(Event._fields)
            add = f"INSERT INTO events ({COLUMNS}, visit, consented) VALUES ({marks}?, ?)"
            db.executemany(add, [(*event, visit, consented) for event in events])
