"""The file's tables, and what concerns all of them."""

import json
import secrets
from pathlib import Path
from typing import Any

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
)
PERSONAL_TABLES = ("facts", "events", "episodes", "outbox", "hidden")
LASTING_FACTS = ("contribute", "arm", "trial")  # a refusal and an arm must outlive the data


class Store(Database):
    def __init__(self, path: str | Path) -> None:
        super().__init__(path, "the store", MIGRATIONS, kind=0x64724356)

    def fact(self, name: str, default: Any = None) -> Any:
        rows = self.run("SELECT value FROM facts WHERE name = ?", name)
        return json.loads(rows[0][0]) if rows else default

    def set_fact(self, name: str, value: object) -> None:
        self.run("INSERT OR REPLACE INTO facts VALUES (?, ?)", name, json.dumps(value))

    def secret(self) -> bytes:
        with self.writing():
            if (secret := self.fact("secret")) is None:
                self.set_fact("secret", secret := secrets.token_hex(32))
        return bytes.fromhex(secret)

    def set_consent(self, consented: bool) -> None:
        with self.writing() as db:
            self.set_fact("contribute", consented)
            if not consented:
                db.execute("UPDATE events SET consented = 0 WHERE consented")
                db.execute("DELETE FROM episodes")
                db.execute("DELETE FROM outbox")

    def erase(self) -> None:
        """Remove all that is personal, from the file's free pages and its journal too."""
        with self.writing() as db:
            lasting = {name: self.fact(name) for name in LASTING_FACTS}
            for table in (*PERSONAL_TABLES, "sqlite_sequence"):
                db.execute(f"DELETE FROM {table}")
            self.set_fact("erasure", secrets.token_hex(8))  # tells others to drop what they hold
            for name, value in lasting.items():
                if value is not None:
                    self.set_fact(name, value)
        self.run("VACUUM")
        self.run("PRAGMA wal_checkpoint(TRUNCATE)")
