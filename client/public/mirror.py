"""The device's copy of what is public: the model and the catalogue. It holds nothing personal."""

import threading

import numpy as np

from dares.client.public import encoded
from dares.client.public.view import Edits, View
from dares.client.storage.store import Store
from dares.shared.agents.agent import Agent
from dares.shared.errors import DaresError
from dares.shared.io.connection import Connection
from dares.shared.protocol.catalog import MAX_CATALOG_BYTES, CatalogChange
from dares.shared.protocol.terms import MAX_PARAMETERS

MAX_MODEL_BYTES = 16 * MAX_PARAMETERS
MAX_UNENCODED = 2000  # items that a restart may have to encode, before their encoding is stored


class Mirror:
    """Thread-safe. Simulated devices in one process may share one."""

    def __init__(self, store: Store, agent: str | type[Agent] | None = None) -> None:
        self._store, self._own_agent = store, agent
        self._refreshing, self._loading = threading.Lock(), threading.Lock()
        self._view: View | None = None
        self._stamp = ""  # origin and version of the catalogue
        self._unencoded = 0  # items that the stored encoding lacks

    @property
    def view(self) -> View:
        if self._view is None:
            with self._loading:
                self._view = self._view or self._load()
        return self._view

    def refresh(self, connection: Connection) -> View:
        """Fetch what has changed. Nothing is kept unless all of it passes its checks."""
        with self._refreshing:
            view = self.view
            etag = {"If-None-Match": f'"{view.digest.hex()}"'} if view.model else {}
            reply = connection.request(
                "GET", "/v1/model", accept=(200, 304), limit=MAX_MODEL_BYTES, headers=etag
            )
            if reply.status == 200:
                view = view.with_model(reply.body, self._own_agent)
            if reply.headers.get("X-Dares-Catalog") != self._stamp:
                change = self._fetch_change(connection)
                view, edits = view.with_change(change)
                stamp = f"{change.origin}.{change.version}"
                with self._store.writing():
                    self._keep("model", reply.body)
                    self._save_catalog(view, edits, stamp)
                self._stamp = stamp
            else:
                self._keep("model", reply.body)
            self._view = view
            if self._unencoded > MAX_UNENCODED:
                self._keep("encoded", encoded.to_bytes(view))
                self._unencoded = 0
            return view

    def _fetch_change(self, connection: Connection) -> CatalogChange:
        origin, _, version = self._stamp.rpartition(".")
        since = {"origin": origin, "since": version} if version else {}
        options = {"params": since, "limit": 2 * MAX_CATALOG_BYTES}
        return connection.fetch(CatalogChange, "/v1/catalog", "the catalogue", **options)

    def _load(self) -> View:
        with self._store.writing() as db:  # so that both are of one moment
            saved = dict(db.execute("SELECT name, value FROM downloads"))
            find = "SELECT item, CAST(record AS BLOB), retired FROM catalog ORDER BY rowid"
            rows = db.execute(find).fetchall()
        records = {item: record for item, record, _ in rows}
        retired = np.array([row[2] for row in rows], bool)
        try:
            view = View.empty().with_model(saved["model"], self._own_agent)
            stored = saved.get("encoded", b"")
            items, self._unencoded = encoded.table_of(records, retired, view.encoder, stored)
        except (DaresError, KeyError, ValueError):  # it is only a copy; the next sync replaces it
            return View.empty()
        self._stamp = saved.get("catalog", "")
        return view.with_catalog(items, records)

    def _keep(self, name: str, value: bytes | str) -> None:
        if value:
            with self._store.writing() as db:
                db.execute("INSERT OR REPLACE INTO downloads VALUES (?, ?)", [name, value])

    def _save_catalog(self, view: View, edits: Edits, stamp: str) -> None:
        with self._store.writing() as db:
            # Another process on this file may have moved it on; then all of it is written again.
            stored = db.execute("SELECT value FROM downloads WHERE name = 'catalog'").fetchone()
            if stored != (self._stamp,):
                db.execute("DELETE FROM catalog")
                edits = Edits(view.items.ids, [])
            retired = (view.items.expires[len(view.items) - len(edits.moved) :] == -np.inf).tolist()
            rows = zip(edits.moved, map(view.records.get, edits.moved), retired, strict=True)
            db.executemany("INSERT OR REPLACE INTO catalog VALUES (?, ?, ?)", rows)
            db.executemany("DELETE FROM catalog WHERE item = ?", zip(edits.forgotten))
            self._keep("catalog", stamp)
        self._unencoded += len(edits.moved)
