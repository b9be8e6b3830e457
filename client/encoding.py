"""From stored events to the arrays that agents read."""

import json
import sqlite3
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dares.client.public.view import View
from dares.client.storage.store import Store
from dares.shared.arrays import Floats
from dares.shared.catalog.features import Record
from dares.shared.catalog.sparse import SparseRows
from dares.shared.episodes import Log
from dares.shared.errors import DataError


class Events(NamedTuple):
    """Stored events, a column at a time."""

    id: Sequence[int]
    item: Sequence[str]
    time: Sequence[float]
    clicked: Sequence[bool]
    rating: Sequence[float | None]
    context: Sequence[str]
    source: Sequence[str]
    arm: Sequence[str | None]


class Clicks:
    """The person's clicks on a view's items, oldest first. It reads each from the store once.

    A click is only ever added, with a higher id than any before, until the store is erased.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self.forget()

    def forget(self) -> None:
        with self._store.reading():
            self._log: Log | None = None
            self._made_for: tuple[object, ...] = ()
            self._last_id = 0

    def log(self, view: View) -> Log:
        with self._store.reading() as db:
            profile, erasure, last_id = db.execute(
                "SELECT (SELECT value FROM facts WHERE name = 'profile'), (SELECT value FROM facts "
                "WHERE name = 'erasure'), coalesce(max(id), 0) FROM events"
            ).fetchone()
            if self._made_for != (made_for := (view.items, profile, erasure)):
                self._log, self._last_id = None, 0
            since = "id > ? AND id <= ? AND +clicked ORDER BY id"  # + keeps it off the index
            new = read_events(db, view, since, self._last_id, last_id)
            if new.id or self._log is None:
                log = log_of(view, new, json.loads(profile or '"{}"'))
                log = log if self._log is None else _joined(self._log, log)
                self._log = log.take(log.times.argsort(kind="stable"))
            self._made_for, self._last_id = made_for, max(last_id, self._last_id)
            return self._log


def read_events(db: sqlite3.Connection, view: View, condition: str, *values: object) -> Events:
    """Those on items that the view lacks are left out."""
    rows = db.execute(f"SELECT {', '.join(Events._fields)} FROM events WHERE {condition}", values)
    positions = view.items.positions
    kept = [row for row in rows if row[1] in positions]
    return Events(*([row[n] for row in kept] for n in range(len(Events._fields))))


def log_of(view: View, events: Events, profile: str) -> Log:
    return Log(
        items=np.fromiter(map(view.items.positions.__getitem__, events.item), np.int64),
        clicked=np.array(events.clicked, bool),
        times=np.array(events.time, np.float64),
        context=contexts_of(view, events.context),
        profile=_vectors(view.encoder.users, view.encoder.user_width, [profile])[0],
    )


def contexts_of(view: View, contexts: Sequence[str]) -> Floats:
    return _vectors(view.encoder.contexts, view.encoder.context_width, contexts)


def _joined(first: Log, second: Log) -> Log:
    parts = ("items", "clicked", "times", "context")
    return replace(
        first, **{n: np.concatenate([getattr(first, n), getattr(second, n)]) for n in parts}
    )


def _vectors(
    encode: Callable[[Sequence[Record]], SparseRows], width: int, texts: Sequence[str]
) -> Floats:
    """Encode each distinct JSON text once."""
    if not width or all(text == "{}" for text in texts):
        return np.zeros((len(texts), width), np.float32)
    rows = {text: row for row, text in enumerate(dict.fromkeys(texts))}
    records = [json.loads(text) for text in rows]
    try:
        encoded = encode(records)
    except DataError:
        # A value stored before its field's kind was known must not block the device for ever.
        encoded = encode([{k: v for k, v in r.items() if _fits(encode, k, v)} for r in records])
    return encoded.dense()[[rows[text] for text in texts]]


def _fits(encode: Callable[[Sequence[Record]], SparseRows], name: str, value: object) -> bool:
    try:
        encode([{name: value}])
    except DataError:
        return False
    return True
