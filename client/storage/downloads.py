"""The stored model and catalogue."""

from collections.abc import Iterable
from typing import NamedTuple

from dares.client.storage.store import Store

CatalogRow = tuple[str, bytes, bool]  # id, JSON, and whether it is retired


class DownloadTable(NamedTuple):
    store: Store

    def read(self) -> tuple[dict[str, bytes], list[CatalogRow]]:
        with self.store.reading():
            rows = "SELECT item, CAST(record AS BLOB), retired FROM catalog ORDER BY rowid"
            saved = "SELECT name, CAST(value AS BLOB) FROM downloads WHERE value IS NOT NULL"
            return dict(self.store.run(saved)), self.store.run(rows)

    def marks(self) -> tuple[bytes | None, ...]:
        """One that changes with the stored catalogue, and one that changes with the model."""
        value = "(SELECT CAST(value AS BLOB) FROM downloads WHERE name = ?)"
        return tuple(self.store.run(f"SELECT {value}, {value}", "catalog", "digest")[0])

    def model(self) -> bytes:
        found = self.store.run("SELECT CAST(value AS BLOB) FROM downloads WHERE name = 'model'")
        return bytes(found[0][0] or b"") if found else b""

    def keep(self, name: str, value: bytes | str) -> None:
        self.store.run("INSERT OR REPLACE INTO downloads VALUES (?, ?)", name, value)

    def drop(self, name: str) -> None:
        self.store.run("DELETE FROM downloads WHERE name = ?", name)

    def clicked(self, limit: int) -> set[str]:
        """The items of the person's latest clicks."""
        latest = "SELECT item FROM events WHERE clicked ORDER BY time DESC LIMIT ?"
        return {item for (item,) in self.store.run(latest, limit)}

    def has_catalog(self, stamp: str) -> bool:
        return self.marks()[0] == stamp.encode()

    def edit_catalog(self, rows: Iterable[CatalogRow], forgotten: Iterable[str] | None) -> None:
        """With None for `forgotten`, `rows` are the whole catalogue."""
        with self.store.writing() as db:
            if forgotten is None:
                db.execute("DELETE FROM catalog")
            db.executemany("INSERT OR REPLACE INTO catalog VALUES (?, ?, ?)", rows)
            db.executemany("DELETE FROM catalog WHERE item = ?", zip(forgotten or ()))
