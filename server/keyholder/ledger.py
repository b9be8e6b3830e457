"""The keyholder's memory: the tags that it has unmasked, and each device's contributions."""

from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from sqlite3 import Connection
from typing import Any, cast

from dares.server.keyholder import selection
from dares.server.keyholder.selection import RATE_PERIOD, Records, digest, select, slack
from dares.shared.errors import PrivacyError, SettingsError
from dares.shared.io.database import Database
from dares.shared.privacy.envelope import Claim
from dares.shared.protocol.keyholder import Verdict
from dares.shared.protocol.terms import Budget, Terms

SCHEMA = """
CREATE TABLE spent (tag BLOB PRIMARY KEY, claim BLOB, batch BLOB, expires INTEGER) WITHOUT ROWID;
CREATE INDEX spent_by_expiry ON spent (expires);
CREATE TABLE devices (
    pseudonym BLOB PRIMARY KEY, contributions INTEGER, period INTEGER, in_period INTEGER
) WITHOUT ROWID;
CREATE INDEX devices_by_period ON devices (period);
CREATE TABLE revoked (pseudonym BLOB PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE facts (
    clock REAL, budget TEXT, most_contributions INTEGER, batches INTEGER, restored REAL
);
INSERT INTO facts VALUES (0, NULL, 0, 0, NULL)
"""
# Expired tags are deleted, and a clock that went back would take their envelopes again. So the
# latest expiry deleted is kept, for each day: a spell in the year 2099 then bars no other time.
FORGOTTEN = """
CREATE TABLE forgotten (day INTEGER PRIMARY KEY, latest INTEGER);
ALTER TABLE facts ADD COLUMN forgotten REAL;
UPDATE facts SET forgotten = clock
"""
# Version 1 also had two tables about devices that spoiled batches, which none can do any more.
MIGRATIONS = SCHEMA, "DROP TABLE IF EXISTS watched; DROP TABLE IF EXISTS suspects", FORGOTTEN
FORGET = """
INSERT INTO forgotten SELECT expires / 86400, max(expires) FROM spent WHERE expires <= ? GROUP BY 1
ON CONFLICT (day) DO UPDATE SET latest = max(latest, excluded.latest)
"""
IS_FORGOTTEN = """
SELECT :expires <= max(forgotten, coalesce(latest, 0))
FROM facts LEFT JOIN forgotten ON day = CAST(:expires / 86400 AS INTEGER)
"""
STANDING = """
SELECT coalesce(contributions, 0), coalesce(period, 0), coalesce(in_period, 0),
    revoked.pseudonym IS NOT NULL
FROM (SELECT ? AS pseudonym) LEFT JOIN devices USING (pseudonym) LEFT JOIN revoked USING (pseudonym)
"""


class Ledger:
    def __init__(self, path: str | Path) -> None:
        self._db = Database(path, "the ledger", MIGRATIONS, kind=0x64724B48, synchronous="FULL")

    def pin_budget(self, budget: Budget | None) -> None:
        """A budget is a promise about all time, so the first one set can never change."""
        with self._db.writing() as db:
            if (pinned := self.budget()) is None and budget:
                db.execute("DELETE FROM devices")
                db.execute("UPDATE facts SET budget = ?", [budget.model_dump_json()])
            elif pinned != budget:
                raise SettingsError(f"this keyholder promised the budget {pinned}: pass it again")

    def decide(
        self, claims: Mapping[str, Claim], terms: Terms, now: float, rate: int | None = None
    ) -> Verdict:
        """Select a batch, and record it durably before anyone hears of it."""
        with self._db.writing() as db:
            if (restored := self.restored()) is not None:
                _check_resumed(restored, terms, now)
            records = self._records(db, claims)
            verdict, repeated = select(claims, records, terms, now, rate)
            if verdict.members and not repeated:
                members, batch = [claims[u] for u in verdict.members], bytes.fromhex(verdict.batch)
                self._spend(members, batch, now)
                if rate or terms.budget:  # otherwise there is no reason to keep a pseudonym
                    self._count(members, records, now, for_ever=terms.budget is not None)
            return verdict

    def batches(self) -> int:
        """How many it has ever unmasked."""
        return int(self._fact("batches"))

    def restored(self) -> float | None:
        """The time before which its records are incomplete, if they are."""
        return cast(float | None, self._fact("restored"))

    def admit_loss(self, now: float, batches: int = 0) -> None:
        """Until `now`, batches were unmasked that are not on record here: `batches` in all."""
        lost = "restored = max(clock, ?, coalesce(restored, 0)), batches = max(batches, ?)"
        self._db.run(f"UPDATE facts SET {lost}", now, batches)

    def revoke(self, pseudonym: bytes) -> None:
        self._db.run("INSERT OR IGNORE INTO revoked VALUES (?)", pseudonym)

    def reinstate(self, pseudonym: bytes) -> None:
        self._db.run("DELETE FROM revoked WHERE pseudonym = ?", pseudonym)

    def revoked(self) -> list[bytes]:
        return [pseudonym for (pseudonym,) in self._db.run("SELECT * FROM revoked")]

    def budget(self) -> Budget | None:
        return Budget.model_validate_json(pinned) if (pinned := self._fact("budget")) else None

    def most_contributions(self) -> int:
        """By any one device. After a loss, that may be all that the budget allows."""
        most: int = self._fact("most_contributions")
        return budget.contributions if self.restored() and (budget := self.budget()) else most

    def close(self) -> None:
        self._db.close()

    def _fact(self, name: str) -> Any:
        return self._db.run(f"SELECT {name} FROM facts")[0][0]

    def _records(self, db: Connection, claims: Mapping[str, Claim]) -> Records:
        spent, devices = {}, {}
        for claim in claims.values():
            find = "SELECT claim, batch FROM spent WHERE tag = ?"
            if row := db.execute(find, [claim.tag]).fetchone():
                spent[claim.tag] = selection.Spent(*row)
            standing = db.execute(STANDING, [claim.pseudonym]).fetchone()
            devices[claim.pseudonym] = selection.Standing(*standing)
        times = {claim.expires for claim in claims.values()}  # a float has room for any
        gone = {t for t in times if db.execute(IS_FORGOTTEN, {"expires": float(t)}).fetchone()[0]}
        return Records(spent, devices, self.restored(), gone)

    def _spend(self, members: list[Claim], batch: bytes, now: float) -> None:
        with self._db.writing() as db:
            db.execute(FORGET, [now])
            db.execute("DELETE FROM spent WHERE expires <= ?", [now])
            tags = [(claim.tag, digest(claim), batch, claim.expires) for claim in members]
            db.executemany("INSERT INTO spent VALUES (?, ?, ?, ?)", tags)
            db.execute("UPDATE facts SET clock = max(clock, ?), batches = batches + 1", [now])

    def _count(self, members: list[Claim], records: Records, now: float, *, for_ever: bool) -> None:
        period, devices = int(now // RATE_PERIOD), []
        for claim in members:
            before = records.devices[claim.pseudonym]
            in_period = 1 + (before.in_period if before.period == period else 0)
            devices.append((claim.pseudonym, before.contributions + for_ever, period, in_period))
        with self._db.writing() as db:
            if not for_ever:  # without a budget, a pseudonym matters only to the current period
                db.execute("DELETE FROM devices WHERE period < ? OR period > ?", [period, period])
            db.executemany("INSERT OR REPLACE INTO devices VALUES (?, ?, ?, ?)", devices)
            most = max(device[1] for device in devices)
            db.execute("UPDATE facts SET most_contributions = max(most_contributions, ?)", [most])


def _check_resumed(restored: float, terms: Terms, now: float) -> None:
    """Refuse outright while every envelope would be unusable, so that devices keep theirs."""
    if terms.budget:
        raise PrivacyError(
            "this keyholder has lost part of its ledger, so any device may have spent its whole "
            "privacy budget: it unmasks nothing more"
        )
    if now < (resumes := restored + slack(terms)):
        raise PrivacyError(
            "this keyholder has lost part of its ledger: to rule out replays, it resumes at "
            f"{datetime.fromtimestamp(resumes, UTC):%Y-%m-%d %H:%M} UTC"
        )
