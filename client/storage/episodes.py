"""The episodes that wait to be sent, and the outbox, which holds at most one update.

Each change is conditional on what was read, so several processes may share a store.
"""

from collections.abc import Iterable
from typing import NamedTuple

from dares.client.storage.store import Store

MAX_EPISODES = 5000  # beyond that the oldest are dropped


class StoredEpisode(NamedTuple):
    id: int
    cut: str  # JSON
    passes: int  # already sent
    expires: int | None  # of the first attempt at this pass


class Outgoing(NamedTuple):
    id: str
    episode: int
    passes: int
    budgeted: bool
    body: bytes | None  # until the server has accepted it


class EpisodeTable(NamedTuple):
    store: Store

    def add(self, cuts: Iterable[str], events: Iterable[int]) -> None:
        with self.store.writing() as db:
            db.executemany("INSERT INTO episodes (cut) VALUES (?)", zip(cuts))
            db.executemany("UPDATE events SET planned = 1 WHERE id = ?", zip(events))
            drop = "DELETE FROM episodes WHERE id <= (SELECT max(id) FROM episodes) - ?"
            db.execute(drop, [MAX_EPISODES])

    def passes_left(self, passes: int) -> int:
        count = "SELECT coalesce(sum(max(0, ? - passes)), 0) FROM episodes"
        return int(self.store.run(count, passes)[0][0])

    def first(self) -> StoredEpisode | None:
        find = "SELECT id, cut, passes, expires FROM episodes ORDER BY passes, id LIMIT 1"
        return next(map(StoredEpisode._make, self.store.run(find)), None)

    def advance(self, episode: int, passes: int) -> int:
        """Count one pass as done. Gives 0 if another process already has."""
        with self.store.writing() as db:
            done = "UPDATE episodes SET passes = ?, expires = NULL WHERE id = ? AND passes = ?"
            return db.execute(done, [passes + 1, episode, passes]).rowcount

    def post(self, update: Outgoing, expires: int) -> None:
        with self.store.writing() as db:
            if db.execute(
                "UPDATE episodes SET expires = ? WHERE id = ? AND passes = ? AND "
                "coalesce(expires, ?) = ? AND NOT EXISTS (SELECT 1 FROM outbox)",
                [expires, update.episode, update.passes, expires, expires],
            ).rowcount:
                db.execute("INSERT INTO outbox VALUES (?, ?, ?, ?, ?)", update)

    def outgoing(self) -> Outgoing | None:
        return next(map(Outgoing._make, self.store.run("SELECT * FROM outbox")), None)

    def keep_waiting(self, update: Outgoing) -> None:
        self.store.run("UPDATE outbox SET body = NULL WHERE id = ?", update.id)

    def clear(self, update: Outgoing, *, spent: bool) -> None:
        with self.store.writing() as db:
            if db.execute("DELETE FROM outbox WHERE id = ?", [update.id]).rowcount and spent:
                self.store.set_fact("contributions", self.store.fact("contributions", 0) + 1)
