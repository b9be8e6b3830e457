"""The episodes that wait to be sent, the outbox of outstanding updates, and a day's uploads.

Each change is conditional on what was read, so several processes may share a store.
"""

from collections.abc import Iterable
from typing import NamedTuple

from dares.client.storage.store import Store

MAX_EPISODES = 5000  # beyond that the oldest are dropped
MAX_DISCARDS = 100  # that wait to be reported


class StoredEpisode(NamedTuple):
    id: int
    cut: str  # JSON
    passes: int  # already sent
    expires: int | None  # of the first attempt at this pass
    live: bool  # of a visit on this device, and not sent yet


class Outgoing(NamedTuple):
    id: str
    episode: int
    passes: int
    budgeted: bool
    body: bytes | None  # until the server has accepted it
    expires: int | None  # None if an earlier release made it


class EpisodeTable(NamedTuple):
    store: Store

    def add(self, cuts: Iterable[str], events: Iterable[int], *, live: bool) -> None:
        with self.store.writing() as db:
            add = "INSERT INTO episodes (cut, live) VALUES (?, ?)"
            db.executemany(add, ((cut, live) for cut in cuts))
            db.executemany("UPDATE events SET planned = 1 WHERE id = ?", zip(events))
            drop = "DELETE FROM episodes WHERE id <= (SELECT max(id) FROM episodes) - ?"
            db.execute(drop, [MAX_EPISODES])

    def passes_left(self, passes: int) -> tuple[int, int]:
        """Of live episodes, and all others."""
        count = "SELECT total(live), total(? - passes) FROM episodes WHERE passes < ?"
        ((live, every),) = self.store.run(count, passes, passes)
        return int(live), int(every - live)

    def first(self) -> StoredEpisode | None:
        columns = ", ".join(StoredEpisode._fields)
        find = f"SELECT {columns} FROM episodes ORDER BY live DESC, passes, id LIMIT 1"
        return next(map(StoredEpisode._make, self.store.run(find)), None)

    def advance(self, episode: int, passes: int) -> int:
        """Count one pass as done. Gives 0 if another process already has."""
        with self.store.writing() as db:
            return db.execute(
                "UPDATE episodes SET passes = passes + 1, expires = NULL, live = 0 "
                "WHERE id = ? AND passes = ?",
                [episode, passes],
            ).rowcount

    def post(self, update: Outgoing) -> bool:
        """False if its episode has moved on, or is gone."""
        expires = update.expires
        with self.store.writing() as db:
            if posted := db.execute(
                "UPDATE episodes SET expires = ? WHERE id = ? AND passes = ? AND "
                "coalesce(expires, ?) = ?",
                [expires, update.episode, update.passes, expires, expires],
            ).rowcount:
                db.execute("INSERT INTO outbox VALUES (?, ?, ?, ?, ?, ?)", update)
        return bool(posted)

    def outgoing(self) -> list[Outgoing]:
        """The one that has yet to be uploaded, if any, and then the oldest first."""
        find = "SELECT * FROM outbox ORDER BY body IS NULL, rowid"
        return list(map(Outgoing._make, self.store.run(find)))

    def uploads(self) -> list[tuple[float, int]]:
        """The time and size of recent ones."""
        return [(time, size) for time, size in self.store.fact("uploads", [])]

    def set_uploads(self, uploads: list[tuple[float, int]]) -> None:
        self.store.set_fact("uploads", uploads)

    def keep_waiting(self, update: Outgoing) -> None:
        self.store.run("UPDATE outbox SET body = NULL WHERE id = ?", update.id)

    def clear(self, update: Outgoing, *, spent: bool) -> bool:
        """False if another process already has."""
        with self.store.writing() as db:
            found = db.execute("DELETE FROM outbox WHERE id = ?", [update.id]).rowcount
            if found and spent:
                self.store.set_fact("contributions", self.store.fact("contributions", 0) + 1)
        return bool(found)

    def put_back(self, update: Outgoing) -> None:
        """Undo `advance`. The next attempt has the same tag, and must expire at the same time."""
        self.store.run(
            "UPDATE episodes SET passes = ?2, expires = ?3 "
            "WHERE id = ?1 AND passes = ?2 + 1 AND expires IS NULL AND ?3 IS NOT NULL",
            *(update.episode, update.passes, update.expires),
        )

    def note_discard(self, reason: str) -> None:
        with self.store.writing():
            reasons = [*self.store.fact("discarded", []), reason[:40]]
            self.store.set_fact("discarded", reasons[-MAX_DISCARDS:])

    def note_not_finite(self) -> None:
        with self.store.writing():
            self.store.set_fact("not finite", self.store.fact("not finite", 0) + 1)

    def take_not_finite(self) -> int:
        with self.store.writing():
            if count := self.store.fact("not finite", 0):
                self.store.set_fact("not finite", 0)
        return int(count)

    def take_discards(self) -> tuple[str, ...]:
        with self.store.writing():
            reasons = tuple(self.store.fact("discarded", ()))
            self.store.set_fact("discarded", [])
        return reasons
