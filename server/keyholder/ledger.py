"""The keyholder's memory: the tags that it has unmasked, and each device's contributions."""

from collections.abc import Mapping
from pathlib import Path

from dares.server.keyholder.selection import (
    RATE_PERIOD,
    Decision,
    Records,
    Spent,
    Standing,
    digest,
    select,
)
from dares.shared.database import Database
from dares.shared.errors import SettingsError
from dares.shared.privacy.envelope import Claim
from dares.shared.terms import Budget, Terms

SCHEMA = """
CREATE TABLE spent (tag BLOB PRIMARY KEY, claim BLOB, batch BLOB, expires INTEGER) WITHOUT ROWID;
CREATE INDEX spent_by_expiry ON spent (expires);
CREATE TABLE devices (
    pseudonym BLOB PRIMARY KEY, contributions INTEGER, period INTEGER, in_period INTEGER
) WITHOUT ROWID;
CREATE INDEX devices_by_period ON devices (period);
CREATE TABLE revoked (pseudonym BLOB PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE facts (clock REAL, budget TEXT, most_contributions INTEGER);
INSERT INTO facts VALUES (0, NULL, 0)
"""


class Ledger:
    def __init__(self, path: str | Path) -> None:
        self._db = Database(path, "the ledger", SCHEMA, kind=0x64724B48, synchronous="FULL")

    def pin_budget(self, budget: Budget | None) -> None:
        """A budget is a promise about all time, so the first one set can never change."""
        with self._db.writing() as db:
            (pinned,) = db.execute("SELECT budget FROM facts").fetchone()
            if pinned is None and budget:
                db.execute("DELETE FROM devices")
                db.execute("UPDATE facts SET budget = ?", [budget.model_dump_json()])
            elif pinned and Budget.model_validate_json(pinned) != budget:
                raise SettingsError(f"this keyholder promised the budget {pinned}: pass it again")

    def decide(
        self, claims: Mapping[str, Claim], terms: Terms, now: float, rate: int | None = None
    ) -> Decision:
        """Select a batch, and record it durably before anyone hears of it."""
        with self._db.writing() as db:
            # Expired tags are forgotten, so the clock must never be seen to go back.
            now = max(now, db.execute("SELECT clock FROM facts").fetchone()[0])
            records = self._records(claims)
            decision = select(claims, records, terms, now, rate)
            if decision.members and not decision.repeated:
                members = [claims[update] for update in decision.members]
                self._spend(members, records, decision.batch, now, counted=terms.budget is not None)
            return decision

    def revoke(self, pseudonym: bytes) -> None:
        with self._db.writing() as db:
            db.execute("INSERT OR IGNORE INTO revoked VALUES (?)", [pseudonym])

    def most_contributions(self) -> int:
        with self._db.reading() as db:
            return int(db.execute("SELECT most_contributions FROM facts").fetchone()[0])

    def close(self) -> None:
        self._db.close()

    def _records(self, claims: Mapping[str, Claim]) -> Records:
        spent, devices = {}, {}
        with self._db.reading() as db:
            for claim in claims.values():
                find = "SELECT claim, batch FROM spent WHERE tag = ?"
                if row := db.execute(find, [claim.tag]).fetchone():
                    spent[claim.tag] = Spent(*row)
                find = "SELECT contributions, period, in_period FROM devices WHERE pseudonym = ?"
                standing = Standing(*db.execute(find, [claim.pseudonym]).fetchone() or ())
                find = "SELECT 1 FROM revoked WHERE pseudonym = ?"
                if db.execute(find, [claim.pseudonym]).fetchone():
                    standing = standing._replace(revoked=True)
                devices[claim.pseudonym] = standing
        return Records(spent, devices)

    def _spend(
        self, members: list[Claim], records: Records, batch: bytes, now: float, *, counted: bool
    ) -> None:
        period, devices = int(now // RATE_PERIOD), []
        for claim in members:
            before = records.devices[claim.pseudonym]
            in_period = 1 + (before.in_period if before.period == period else 0)
            devices.append((claim.pseudonym, before.contributions + counted, period, in_period))
        with self._db.writing() as db:
            db.execute("DELETE FROM spent WHERE expires <= ?", [now])
            if not counted:  # without a budget, a pseudonym matters only to the current rate period
                db.execute("DELETE FROM devices WHERE period < ?", [period])
            tags = [(claim.tag, digest(claim), batch, claim.expires) for claim in members]
            db.executemany("INSERT INTO spent VALUES (?, ?, ?, ?)", tags)
            db.executemany("INSERT OR REPLACE INTO devices VALUES (?, ?, ?, ?)", devices)
            db.execute(
                "UPDATE facts SET clock = ?, most_contributions = max(most_contributions, ?)",
                [now, max(device[1] for device in devices)],
            )
