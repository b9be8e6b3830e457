"""From stored events to the arrays that agents read."""

import json
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from dares.client.public.view import View
from dares.client.storage.events import EventColumns, EventTable
from dares.shared.arrays import Floats
from dares.shared.catalog.features import Record
from dares.shared.catalog.sparse import SparseRows
from dares.shared.episodes import Log
from dares.shared.errors import DataError


class Clicks:
    """The person's clicks on a view's items, oldest first. It reads each from the store once.

    A click is only ever added, with a higher id than any before, until the history is rewritten.
    """

    def __init__(self, events: EventTable) -> None:
        self._events, self._lock = events, threading.Lock()
        self.forget()

    def forget(self) -> None:
        with self._lock:
            self._log: Log | None = None
            self._made_for: tuple[object, ...] = ()
            self._last_id = 0

    def log(self, view: View) -> Log:
        with self._lock:
            profile, erasure, last_id = self._events.marks()
            if self._made_for != (made_for := (view.items, profile, erasure)):
                self._log, self._last_id = None, 0
            new = self._events.clicks(view.items.positions, self._last_id, last_id)
            if new.id or self._log is None:
                log = log_of(view, new, profile)
                log = log if self._log is None else joined(self._log, log)
                self._log = log.take(log.times.argsort(kind="stable"))
            self._made_for, self._last_id = made_for, max(last_id, self._last_id)
            return self._log


def log_of(view: View, events: EventColumns, profile: str) -> Log:
    return Log(
        items=np.fromiter(map(view.items.positions.__getitem__, events.item), np.int64),
        clicked=np.array(events.clicked, bool),
        times=np.array(events.time, np.float64),
        context=contexts_of(view, events.context),
        profile=_vectors(view.encoder.users, view.encoder.user_width, [profile])[0],
    )


def contexts_of(view: View, contexts: Sequence[str]) -> Floats:
    return _vectors(view.encoder.contexts, view.encoder.context_width, contexts)


def joined(first: Log, second: Log) -> Log:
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
