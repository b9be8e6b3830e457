"""The file's tables, and what concerns all of them."""

import json
import secrets
from pathlib import Path
from typing import Any

from dares.client.storage.damage import WITHDRAW, mend
from dares.shared.errors import ServiceError
from dares.shared.io.database import Database

SCHEMA = """
CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT);
CREATE TABLE events (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    item TEXT, time REAL, clicked INTEGER, rating REAL, context TEXT,
    source TEXT, probability REAL, arm TEXT,
    visit INTEGER, consented INTEGER, planned INTEGER DEFAULT 0
);
CREATE INDEX events_by_item ON events (item);
CREATE INDEX clicks ON events (time) WHERE clicked;
CREATE INDEX skips ON events (time) WHERE source = 'shown' AND NOT clicked;
CREATE INDEX unplanned ON events (visit) WHERE consented AND NOT planned;
CREATE TABLE episodes (
    id INTEGER PRIMARY KEY AUTOINCREMENT, cut TEXT, passes INTEGER DEFAULT 0, expires INTEGER
);
CREATE TABLE outbox (id TEXT, episode INTEGER, pass INTEGER, budgeted INTEGER, body BLOB);
CREATE TABLE catalog (item TEXT PRIMARY KEY, record TEXT, retired INTEGER DEFAULT 0);
CREATE TABLE downloads (name TEXT PRIMARY KEY, value BLOB)
"""
MIGRATIONS = (
    SCHEMA,
    # 2: every stored cut says whether it may be sent only with noise.
    "UPDATE episodes SET cut = json_insert(cut, '$[3]', json('false'))",
    # 3: episodes of visits on this device go before imported ones. Earlier ones wait their turn.
    "ALTER TABLE episodes ADD COLUMN live INTEGER DEFAULT 0",
    # 4: hidden items, every kind of skip, and a chosen arm, which is that of the latest event.
    """
    CREATE TABLE hidden (item TEXT PRIMARY KEY);
    DROP INDEX skips;
    CREATE INDEX skips ON events (time) WHERE NOT clicked;
    INSERT INTO facts
        SELECT 'arm', json_quote(arm) FROM events
        WHERE arm != 'agent' AND id = (SELECT max(id) FROM events WHERE arm IS NOT NULL)
    """,
    # 5: how long an item was read.
    "ALTER TABLE events ADD COLUMN seconds REAL",
    # 6: when an update expires, so that a discarded one can be made again with the same time.
    "ALTER TABLE outbox ADD COLUMN expires INTEGER",
    # 7: an item's place in the list that recommended it.
    "ALTER TABLE events ADD COLUMN place INTEGER",
)
PERSONAL_TABLES = ("facts", "events", "episodes", "outbox", "hidden")
LASTING_FACTS = ("contribute", "arm", "trial", "clock")  # these must outlive the data


class Store(Database):
    def __init__(self, path: str | Path) -> None:
        super().__init__(path, "the store", MIGRATIONS, kind=0x64724356)
        mend(self)

    def fact(self, name: str, default: Any = None) -> Any:
        rows = self.run("SELECT value FROM facts WHERE name = ?", name)
        return json.loads(rows[0][0]) if rows else default

    def set_fact(self, name: str, value: object) -> None:
        """What is already so is not written, so a store that is full can still be opened."""
        if self.run("SELECT value FROM facts WHERE name = ?", name) != [
            (text := json.dumps(value),)
        ]:
            self.run("INSERT OR REPLACE INTO facts VALUES (?, ?)", name, text)

    def mark_rewritten(self) -> None:
        """Tell every client to read the history afresh."""
        self.set_fact("erasure", secrets.token_hex(8))

    def secret(self) -> bytes:
        with self.writing():
            if (secret := self.fact("secret")) is None:
                self.set_fact("secret", secret := secrets.token_hex(32))
        return bytes.fromhex(secret)

    @property
    def consented(self) -> bool:
        return bool(self.fact("contribute", True))

    def set_consent(self, consented: bool) -> None:
        if consented:
            self.set_fact("contribute", consented)
        elif self.consented:
            with self.writing_durably() as db:
                for statement in WITHDRAW:
                    db.execute(statement)

    def erase(self) -> None:
        """Remove all that is personal, from the file's free pages and its journal too."""
        with self.writing_durably() as db:
            lasting = {name: self.fact(name) for name in LASTING_FACTS}
            for table in (*PERSONAL_TABLES, "sqlite_sequence"):
                db.execute(f"DELETE FROM {table}")
            self.mark_rewritten()
            for name, value in lasting.items():
                if value is not None:
                    self.set_fact(name, value)
        if not self.purge():
            raise ServiceError(
                f"the history is deleted, but a copy stays in {self.name} while another program "
                "is reading it: close that, and erase again"
            )
