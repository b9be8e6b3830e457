"""The stored model and catalogue."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from dares.client.storage.store import Store

CatalogRow = tuple[str, bytes, bool]  # id, JSON, and whether it is retired


class DownloadTable(NamedTuple):
    store: Store

    def read(self) -> tuple[dict[str, Any], list[CatalogRow]]:
        with self.store.writing():  # so that both are of one moment
            rows = "SELECT item, CAST(record AS BLOB), retired FROM catalog ORDER BY rowid"
            return dict(self.store.run("SELECT name, value FROM downloads")), self.store.run(rows)

    def keep(self, name: str, value: bytes | str) -> None:
        if value:
            self.store.run("INSERT OR REPLACE INTO downloads VALUES (?, ?)", name, value)

    def drop(self, name: str) -> None:
        self.store.run("DELETE FROM downloads WHERE name = ?", name)

    def clicked(self, limit: int) -> set[str]:
        """The items of the person's latest clicks."""
        latest = "SELECT item FROM events WHERE clicked ORDER BY time DESC LIMIT ?"
        return {item for (item,) in self.store.run(latest, limit)}

    def has_catalog(self, stamp: str) -> bool:
        return self.store.run("SELECT value FROM downloads WHERE name = 'catalog'") == [(stamp,)]

    def edit_catalog(self, rows: Iterable[CatalogRow], forgotten: Iterable[str] | None) -> None:
        """With None for `forgotten`, `rows` are the whole catalogue."""
        with self.store.writing() as db:
            if forgotten is None:
                db.execute("DELETE FROM catalog")
            db.executemany("INSERT OR REPLACE INTO catalog VALUES (?, ?, ?)", rows)
            db.executemany("DELETE FROM catalog WHERE item = ?", zip(forgotten or ()))
