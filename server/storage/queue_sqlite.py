"""The embedded queue: one SQLite file, so that a fresh machine needs no service."""

import sqlite3
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from dares.server.learning.batching import Ticket
from dares.server.storage.queue import QUEUED, Commit, Document, Limits, Queue, counter_of
from dares.shared.errors import BusyError
from dares.shared.io.database import Database
from dares.shared.protocol.update import Receipt

SCHEMA = """
CREATE TABLE updates (place INTEGER PRIMARY KEY, id TEXT UNIQUE, ticket TEXT, body BLOB);
CREATE TABLE receipts (place INTEGER PRIMARY KEY, id TEXT UNIQUE, receipt TEXT);
CREATE TABLE documents (name TEXT PRIMARY KEY, revision INTEGER, body BLOB);
CREATE TABLE counts (name TEXT PRIMARY KEY, value INTEGER);
CREATE TABLE lease (owner TEXT, until REAL);
INSERT INTO lease VALUES ('', 0)
"""


class SqliteQueue(Queue):
    def __init__(self, path: Path, limits: Limits | None = None, *, durable: bool = True) -> None:
        """It survives a killed process either way, and a power cut only if `durable`."""
        mode = "FULL" if durable else "OFF"
        self._db = Database(
            path, "the queue", [SCHEMA], kind=0x64725155, synchronous=mode, page_size=32768
        )
        self.limits = limits or Limits()

    def check(self) -> None:
        self._db.check()

    def put(self, ticket: Ticket, body: bytes) -> Receipt | None:
        with self._db.writing() as db:
            if known := self.receipts([ticket.label.id])[0]:
                return known
            counts, limits = Counter(self.counts()), self.limits
            if counts["queued"] >= limits.updates or counts["bytes"] + len(body) > limits.bytes:
                raise BusyError("the queue is full")
            row = ticket.label.id, ticket.model_dump_json(), body
            db.execute("INSERT INTO updates (id, ticket, body) VALUES (?, ?, ?)", row)
            _count(db, {"accepted": 1, "queued": 1, "bytes": len(body)})
        return None

    def receipts(self, ids: Sequence[str]) -> list[Receipt | None]:
        find = "SELECT receipt FROM receipts WHERE id = ?"
        find += " UNION ALL SELECT ? FROM updates WHERE id = ?"
        queued = QUEUED.model_dump_json()
        rows = (self._db.run(find, name, queued, name) for name in ids)
        return [Receipt.model_validate_json(found[0][0]) if found else None for found in rows]

    def window(self, limit: int) -> list[Ticket]:
        rows = self._db.run("SELECT ticket FROM updates ORDER BY place LIMIT ?", limit)
        return [Ticket.model_validate_json(ticket) for (ticket,) in rows]

    def bodies(self, ids: Sequence[str]) -> list[bytes | None]:
        rows = (self._db.run("SELECT body FROM updates WHERE id = ?", name) for name in ids)
        return [found[0][0] if found else None for found in rows]

    def commit(self, commit: Commit) -> bool:
        with self._db.writing() as db:
            found = db.execute("SELECT revision FROM documents WHERE name = ?", [commit.guard])
            if (found.fetchone() or [0])[0] != commit.revision:
                return False
            db.executemany(
                "INSERT INTO documents VALUES (?, 1, ?) ON CONFLICT (name) "
                "DO UPDATE SET revision = revision + 1, body = excluded.body",
                commit.write.items(),
            )
            db.executemany("DELETE FROM documents WHERE name = ?", zip(commit.delete))
            moved: Counter[str] = Counter()
            for name, receipt in commit.settle.items():
                find = "SELECT length(body) FROM updates WHERE id = ?"
                for (size,) in db.execute(find, [name]).fetchall():
                    db.execute("DELETE FROM updates WHERE id = ?", [name])
                    row = name, receipt.model_dump_json()
                    db.execute("INSERT INTO receipts (id, receipt) VALUES (?, ?)", row)
                    moved.update({counter_of(receipt): 1, "queued": -1, "bytes": -size})
            _count(db, moved)
            forget = "DELETE FROM receipts WHERE place <= (SELECT max(place) FROM receipts) - ?"
            db.execute(forget, [self.limits.receipts])
        return True

    def read_all(self, *names: str) -> list[Document]:
        marks = ", ".join("?" * len(names))
        find = f"SELECT name, revision, body FROM documents WHERE name IN ({marks})"
        found = {name: Document(*rest) for name, *rest in self._db.run(find, *names)}
        return [found.get(name, Document(0, b"")) for name in names]

    def counts(self) -> dict[str, int]:
        return dict(self._db.run("SELECT name, value FROM counts"))

    def lease(self, owner: str, seconds: float, *, force: bool = False) -> bool:
        now = time.time()
        with self._db.writing() as db:
            take = "UPDATE lease SET owner = ?, until = ? WHERE owner = ? OR until <= ? OR ?"
            return bool(db.execute(take, [owner, now + seconds, owner, now, force]).rowcount)

    def has_learner(self) -> bool:
        return bool(self._db.run("SELECT until > ? FROM lease", time.time())[0][0])

    def close(self) -> None:
        self._db.close()


def _count(db: sqlite3.Connection, changes: Mapping[str, int]) -> None:
    db.executemany(
        "INSERT INTO counts VALUES (?, ?) "
        "ON CONFLICT (name) DO UPDATE SET value = value + excluded.value",
        changes.items(),
    )
