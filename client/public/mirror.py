"""Keeping the model and the catalogue up to date, in memory and in the store."""

import threading

import numpy as np

from dares.client.public import encoded
from dares.client.public.view import Edits, View, surplus
from dares.client.storage.downloads import DownloadTable
from dares.client.storage.store import Store
from dares.shared.agents.agent import Agent
from dares.shared.errors import DaresError, UpgradeError
from dares.shared.io.connection import Connection
from dares.shared.protocol.catalog import MAX_CATALOG_BYTES, CatalogChange
from dares.shared.protocol.terms import MAX_PARAMETERS

MAX_MODEL_BYTES = 16 * MAX_PARAMETERS
MAX_UNENCODED = 2000  # items that a restart may have to encode, before their encoding is stored
MAX_CLICKED = 10_000  # the latest clicks, whose items are never forgotten


class Mirror:
    """Thread-safe. Simulated devices in one process may share one."""

    def __init__(
        self, store: Store, agent: str | type[Agent] | None = None, *, shortlist: bool = False
    ) -> None:
        """With `shortlist`, it fetches that in place of the catalogue if the server has one."""
        self._table, self._own_agent, self._shortlist = DownloadTable(store), agent, shortlist
        self._refreshing, self._loading = threading.Lock(), threading.Lock()
        self._view: View | None = None
        self._stamp = ""  # origin and version of the catalogue, or of the shortlist
        self._unencoded = 0  # items that the stored encoding lacks
        self.share: str | None = None  # of devices that are asked, as the server last wrote it

    @property
    def view(self) -> View:
        if (view := self._view) is None:
            with self._loading:
                view = self._view = self._view or self._load()
        return view

    def refresh(self, connection: Connection) -> View:
        """Fetch what has changed. Nothing is kept unless all of it passes its checks."""
        with self._refreshing:
            view = self.view
            etag = {"If-None-Match": f'"{view.digest.hex()}"'} if view.model else {}
            reply = connection.request(
                "GET", "/v1/model", accept=(200, 304), limit=MAX_MODEL_BYTES, headers=etag
            )
            body, outdated = reply.body, None
            self.share = reply.headers.get("X-Dares-Share")
            try:
                view = view.with_model(body, self._own_agent) if reply.status == 200 else view
            except UpgradeError as error:  # the last model goes on ranking today's catalogue
                body, outdated = b"", error
            short = self._shortlist and reply.headers.get("X-Dares-Shortlist")
            if (short or reply.headers.get("X-Dares-Catalog")) != self._stamp:
                change = self._fetch_change(connection, "/v1/shortlist" if short else "/v1/catalog")
                view, edits = view.with_change(change, self._table.clicked(MAX_CLICKED))
                self._save(body, view, edits, f"{change.origin}.{change.version}")
            else:
                self._table.keep("model", body)
            self._view = view
            if self._unencoded > MAX_UNENCODED:
                self._table.keep("encoded", encoded.to_bytes(view))
                self._unencoded = 0
            if outdated:
                raise outdated
            return view

    def forget_clicked(self) -> None:
        """Drop the old items that are kept only for a history, since they would give it away."""
        with self._refreshing, self._loading, self._table.store.writing():
            rows = self._table.read()[1]  # another process may have moved the store on
            retired = [item for item, _, gone in rows if gone]
            if retired:
                self._table.edit_catalog([], surplus(retired, len(rows) - len(retired)))
                self._table.drop("encoded")
                self._view, self._stamp = None, ""

    def _fetch_change(self, connection: Connection, path: str) -> CatalogChange:
        origin, _, version = self._stamp.rpartition(".")
        since = {"origin": origin, "since": version} if version else {}
        options = {"params": since, "limit": 2 * MAX_CATALOG_BYTES}
        return connection.fetch(CatalogChange, path, "the catalogue", **options)

    def _load(self) -> View:
        (saved, rows), view = self._table.read(), View.empty()
        records = {item: record for item, record, _ in rows}
        retired = np.array([row[2] for row in rows], bool)
        try:
            view = view.with_model(saved["model"], self._own_agent) if "model" in saved else view
            stored = saved.get("encoded", b"")
            items, self._unencoded = encoded.table_of(records, retired, view.encoder, stored)
        except (DaresError, KeyError, ValueError):  # it is only a copy; the next sync replaces it
            return View.empty()
        self._stamp = saved.get("catalog", "")
        return view.with_catalog(items, records)

    def _save(self, model: bytes, view: View, edits: Edits, stamp: str) -> None:
        with self._table.store.writing():
            # Another process on this file may have moved it on; then all of it is written again.
            current = self._table.has_catalog(self._stamp)
            moved, forgotten = edits if current else (view.items.ids, None)
            retired = (view.items.expires[len(view.items) - len(moved) :] == -np.inf).tolist()
            rows = zip(moved, map(view.records.__getitem__, moved), retired, strict=True)
            self._table.edit_catalog(rows, forgotten)
            self._table.keep("catalog", stamp)
            self._table.keep("model", model)
        self._stamp, self._unencoded = stamp, self._unencoded + len(moved)
