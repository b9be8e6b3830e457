"""Finding the devices that keep spoiling batches, from nothing but which batches were spoiled.

Each pseudonym has odds of being a spoiler. A spoiled batch raises them only as far as the other
members do not explain it. So sharing batches with a spoiler, or a server that calls every batch
spoiled, convicts nobody; and one clean batch undoes much bad luck.
"""

import logging
import math
from collections.abc import Mapping, Sequence

from dares.shared.io.database import Database
from dares.shared.privacy.identity import PSEUDONYM_BYTES

PRIOR = 0.002  # the odds of a device with no record
CLEAN = 0.25  # how often a spoiler is assumed to behave
CONVICTION = 1000.0
MOST_EVIDENCE = 20.0  # from one batch: a small one says too much about too few devices
DAY = 86_400
LONGEST_SUSPENSION = 32 * DAY  # the first lasts a day, and each later one twice as long
log = logging.getLogger(__name__)

SCHEMA = """
CREATE TABLE watched (batch BLOB PRIMARY KEY, pseudonyms BLOB, forget REAL);
CREATE INDEX watched_by_age ON watched (forget);
CREATE TABLE suspects (
    pseudonym BLOB PRIMARY KEY, odds REAL, term REAL, until REAL, forget REAL
) WITHOUT ROWID;
CREATE INDEX suspects_by_age ON suspects (forget);
CREATE INDEX suspects_by_release ON suspects (until)
"""


def revised(odds: Sequence[float], spoiled: bool) -> list[float]:
    """The odds of a batch's members, by Bayes's rule, once its fate is known."""
    if not spoiled:
        return [max(PRIOR, own * CLEAN) for own in odds]
    all_honest = math.prod(1 / (1 + own) for own in odds)
    by_others = [max(1 / MOST_EVIDENCE, 1 - all_honest * (1 + own)) for own in odds]
    return [min(CONVICTION, own / chance) for own, chance in zip(odds, by_others, strict=True)]


class Suspects:
    def __init__(self, db: Database) -> None:
        self._db = db

    def watch(self, batch: bytes, pseudonyms: Sequence[bytes], now: float) -> None:
        """Remember a batch's members until its fate is heard, or for a day."""
        with self._db.writing() as db:
            for table in ("watched", "suspects"):
                db.execute(f"DELETE FROM {table} WHERE forget <= ?", [now])
            row = batch, b"".join(pseudonyms), now + DAY
            db.execute("INSERT OR REPLACE INTO watched VALUES (?, ?, ?)", row)

    def hear(self, spoiled: Mapping[bytes, bool], now: float) -> None:
        """Each batch counts once, however often it is reported."""
        with self._db.writing() as db:
            for batch, news in spoiled.items():
                find = "SELECT pseudonyms FROM watched WHERE batch = ?"
                for (joined,) in db.execute(find, [batch]).fetchall():
                    db.execute("DELETE FROM watched WHERE batch = ?", [batch])
                    starts = range(0, len(joined), PSEUDONYM_BYTES)
                    self._judge([joined[at : at + PSEUDONYM_BYTES] for at in starts], news, now)

    def suspended(self, now: float) -> int:
        return int(self._db.run("SELECT count(*) FROM suspects WHERE until > ?", now)[0][0])

    def clear(self, pseudonym: bytes) -> None:
        self._db.run("DELETE FROM suspects WHERE pseudonym = ?", pseudonym)

    def _judge(self, members: list[bytes], spoiled: bool, now: float) -> None:
        with self._db.writing() as db:
            find = "SELECT odds, term, until FROM suspects WHERE pseudonym = ?"
            rows = [db.execute(find, [member]).fetchone() or (PRIOR, 0, 0) for member in members]
            after = revised([row[0] for row in rows], spoiled)
            for member, odds, (_, term, until) in zip(members, after, rows, strict=True):
                if odds == CONVICTION and until <= now:
                    term = min(2 * term or DAY, LONGEST_SUSPENSION)
                    until = now + term
                    log.warning("suspended %s for %d day(s)", member.hex(), term // DAY)
                if odds == PRIOR and until <= now:
                    self.clear(member)
                else:
                    row = member, odds, term, until, max(now, until) + LONGEST_SUSPENSION
                    db.execute("INSERT OR REPLACE INTO suspects VALUES (?, ?, ?, ?, ?)", row)
