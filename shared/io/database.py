"""SQLite files that only their owner can read, that threads can share, and that migrate."""

import os
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

from dares.shared.errors import DamagedError, ServiceError

MEMORY = ":memory:"
DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
ADVICE = "move it away to start a new one"
IDENTIFY = "SELECT * FROM pragma_application_id, pragma_user_version"
BUSY_SECONDS = 30
JOURNAL_BYTES = 32_000_000  # the log shrinks to this after a large transaction


class Database:
    def __init__(
        self,
        path: str | Path,
        what: str,
        migrations: Sequence[str],
        *,
        kind: int,
        synchronous: str = "NORMAL",
        page_size: int = 4096,
    ) -> None:
        """Open or create a file. `kind` tells the project's files apart.

        Migration n, counted from 1, takes a file to version n. A release only ever adds to them.
        NORMAL survives a killed process; FULL also survives a power cut.
        """
        self.name, self._synchronous = f"{what} {path}", synchronous
        self._lock = threading.RLock()
        with self._reporting():
            if str(path) != MEMORY:
                Path(path).parent.mkdir(parents=True, exist_ok=True)
                if not Path(path).exists():  # closing an open database's file would drop its locks
                    os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))
            self._db = sqlite3.connect(
                path, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False
            )
            self._db.execute(f"PRAGMA synchronous={synchronous}")
            self._db.execute(f"PRAGMA page_size={page_size}")
            self._db.execute("PRAGMA secure_delete=ON")  # what is deleted is overwritten
            self._db.execute(f"PRAGMA journal_size_limit={JOURNAL_BYTES}")
        if self.run(IDENTIFY) != [(kind, len(migrations))]:  # or else it need not be writable
            self._migrate(migrations, kind)
        self.run("PRAGMA journal_mode=WAL")

    def _migrate(self, migrations: Sequence[str], kind: int) -> None:
        with self.writing() as db:
            found, version = db.execute(IDENTIFY).fetchone()
            if found == version == 0 and not db.execute("SELECT 1 FROM sqlite_master").fetchone():
                db.execute(f"PRAGMA application_id={kind}")
            elif found != kind or not 0 < version <= len(migrations):
                raise ServiceError(f"{self.name} is another kind of file, or from a later release")
            for number, script in enumerate(migrations[version:], version + 1):
                for statement in script.split(";"):  # `executescript` would end the transaction
                    db.execute(statement)
                db.execute(f"PRAGMA user_version={number}")

    def writing(self) -> AbstractContextManager[sqlite3.Connection]:
        """One transaction, which excludes other writers from its start. It may be nested."""
        return self._transaction("BEGIN IMMEDIATE")

    def reading(self) -> AbstractContextManager[sqlite3.Connection]:
        """Reads of one moment."""
        return self._transaction("BEGIN")

    @contextmanager
    def writing_durably(self) -> Iterator[sqlite3.Connection]:
        """One outermost transaction that survives a power cut, and all before it with it."""
        with self._lock:
            if self._synchronous != "OFF":
                self.run("PRAGMA synchronous=FULL")
                self.run("PRAGMA fullfsync=ON")  # a plain fsync of macOS stops at the drive's cache
            try:
                with self.writing() as db:
                    yield db
            finally:
                self.run(f"PRAGMA synchronous={self._synchronous}")
                self.run("PRAGMA fullfsync=OFF")

    def purge(self) -> bool:
        """Leave no copy of what was deleted. False if a reader goes on holding the old contents."""
        self.run("VACUUM")
        deadline = time.monotonic() + BUSY_SECONDS
        # It waits for readers by itself, but not for another's checkpoint.
        while (busy := self.run("PRAGMA wal_checkpoint(TRUNCATE)")[0][0]) and (
            time.monotonic() < deadline
        ):
            time.sleep(0.05)
        return not busy

    def run(self, statement: str, *values: object) -> list[Any]:
        """One statement, by itself or in the transaction under way. Gives its rows."""
        with self._lock, self._reporting():
            return self._db.execute(statement, values).fetchall()

    def check(self) -> None:
        """Read the whole file, and raise `DamagedError` if its structure is broken."""
        if self.run("PRAGMA quick_check(1)") != [("ok",)]:
            raise DamagedError(f"{self.name} is damaged: {ADVICE}")

    def skip_syncs(self) -> None:
        """For a file that will be thrown away."""
        self._synchronous = "OFF"
        self.run("PRAGMA synchronous=OFF")

    def close(self) -> None:
        with self._lock:
            self._db.close()

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[sqlite3.Connection]:
        with self._lock, self._reporting():
            if self._db.in_transaction:
                yield self._db
                return
            self._db.execute(begin)
            with self._db:
                yield self._db

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            if getattr(error, "sqlite_errorcode", 0) & 0xFF in DAMAGED:
                raise DamagedError(f"cannot use {self.name}: {error}; {ADVICE}") from error
            raise ServiceError(f"cannot use {self.name}: {error}") from error
