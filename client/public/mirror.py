"""Keeping the model and the catalogue up to date, in memory and in the store."""

import logging
import threading
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from dares.client.public import encoded
from dares.client.public.records import parsed
from dares.client.public.view import Edits, View, surplus
from dares.client.storage.downloads import CatalogRow, DownloadTable
from dares.client.storage.store import Store
from dares.shared.agents.agent import Agent
from dares.shared.errors import DaresError, UpgradeError
from dares.shared.io.connection import Connection
from dares.shared.io.headers import CATALOG_HEADER, KEYHOLDER_HEADER, SHARE_HEADER, SHORTLIST_HEADER
from dares.shared.protocol.catalog import MAX_CATALOG_BYTES, CatalogChange
from dares.shared.protocol.terms import MAX_PARAMETERS

MAX_MODEL_BYTES = 16 * MAX_PARAMETERS
MAX_UNENCODED = 2000  # items that a restart may have to encode, before their encoding is stored
MAX_CLICKED = 10_000  # the latest clicks, whose items are never forgotten
UNUSABLE = DaresError, KeyError, TypeError, ValueError
log = logging.getLogger(__name__)


class HeldCopy(NamedTuple):
    view: View
    stamp: str  # origin and version of the catalogue, or of the shortlist
    marks: tuple[bytes | None, ...]  # of the store's downloads, when it last looked


class Mirror:
    """Thread-safe. Simulated devices in one process may share one."""

    def __init__(
        self, store: Store, agent: str | type[Agent] | None = None, *, shortlist: bool = False
    ) -> None:
        """With `shortlist`, it fetches that in place of the catalogue if the server has one."""
        self._table, self._own_agent, self._shortlist = DownloadTable(store), agent, shortlist
        self._refreshing, self._loading = threading.Lock(), threading.Lock()
        self._held: HeldCopy | None = None
        self._unencoded = 0  # items that the stored encoding lacks
        # As the server last wrote them: the share of devices that are asked, and the keys' ids.
        self.share: str | None = None
        self.key_ids: str | None = None

    @property
    def view(self) -> View:
        """What any process last downloaded into the store."""
        return self._latest().view

    def refresh(self, connection: Connection) -> View:
        """Fetch what has changed. Nothing is kept unless all of it passes its checks."""
        with self._refreshing:
            view, stamp, _ = self._latest()
            # Never the server's own ETag, by which it could tell one device from another.
            etag = {"If-None-Match": f'"{view.digest.hex()}"'} if view.model else {}
            reply = connection.request(
                "GET", "/v1/model", accept=(200, 304), limit=MAX_MODEL_BYTES, headers=etag
            )
            body, outdated = reply.body, None
            self.share = reply.headers.get(SHARE_HEADER)
            self.key_ids = reply.headers.get(KEYHOLDER_HEADER)
            try:
                view = view.with_model(body, self._own_agent) if reply.status == 200 else view
            except UpgradeError as error:  # the last model goes on ranking today's catalogue
                body, outdated = b"", error
            short = self._shortlist and reply.headers.get(SHORTLIST_HEADER)
            if (short or reply.headers.get(CATALOG_HEADER)) != stamp:
                change = _fetch_change(connection, "shortlist" if short else "catalog", stamp)
                view, edits = view.with_change(change, self._table.clicked(MAX_CLICKED))
                self._save(body, view, stamp, f"{change.origin}.{change.version}", edits)
            elif body:
                self._save(body, view, stamp, stamp, Edits([], []))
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
                self._held = None

    def _latest(self) -> HeldCopy:
        if (held := self._held) and held.marks == self._table.marks():
            return held
        with self._loading:
            held, marks = self._held, self._table.marks()
            if held is None or held.marks[0] != marks[0]:
                held = self._load(marks)
            elif held.marks != marks:
                held = HeldCopy(self._with_model(held.view, self._table.model()), held.stamp, marks)
            self._held = held
            return held

    def _with_model(self, view: View, stored: bytes | None) -> View:
        """It is only a copy, which the next sync replaces."""
        try:
            return view.with_model(stored, self._own_agent) if stored else view
        except UNUSABLE as error:
            log.warning("the stored model is left out until the next sync: %s", error)
            return view

    def _load(self, marks: tuple[bytes | None, ...]) -> HeldCopy:
        saved, rows = self._table.read()
        view = self._with_model(View.empty(), saved.get("model"))
        stamp, stored = saved.get("catalog", b"").decode(errors="ignore"), saved.get("encoded", b"")
        try:
            return HeldCopy(self._with_catalog(view, rows, stored), stamp, marks)
        except UNUSABLE:
            log.warning("damaged items of the stored catalogue are left out until the next sync")
        with suppress(*UNUSABLE):
            view = self._with_catalog(view, list(filter(_is_whole, rows)), b"")
        return HeldCopy(view, "", marks)

    def _with_catalog(self, view: View, rows: list[CatalogRow], stored: bytes) -> View:
        records = {item: record for item, record, _ in rows}
        retired = np.array([row[2] for row in rows], bool)
        items, self._unencoded = encoded.table_of(records, retired, view.encoder, stored)
        return view.with_catalog(items, records)

    def _save(self, model: bytes, view: View, since: str, stamp: str, edits: Edits) -> None:
        table = self._table
        with self._loading:
            with table.store.writing():
                # Another process may have moved the store on; then all of it is written again.
                moved, forgotten = edits if table.has_catalog(since) else (view.items.ids, None)
                retired = (view.items.expires[len(view.items) - len(moved) :] == -np.inf).tolist()
                rows = zip(moved, map(view.records.__getitem__, moved), retired, strict=True)
                table.edit_catalog(rows, forgotten)
                table.keep("catalog", stamp)
                if model:
                    table.keep("model", model)
                    table.keep("digest", view.digest)
                marks = table.marks()
            self._held, self._unencoded = HeldCopy(view, stamp, marks), self._unencoded + len(moved)


def _fetch_change(connection: Connection, route: str, stamp: str) -> CatalogChange:
    origin, _, version = stamp.rpartition(".")
    since = {"origin": origin, "since": version} if version.isdecimal() else {}
    options = {"params": since, "limit": 2 * MAX_CATALOG_BYTES}
    return connection.fetch(CatalogChange, f"/v1/{route}", "the catalogue", **options)


def _is_whole(row: CatalogRow) -> bool:
    with suppress(*UNUSABLE):
        (record,) = parsed([row[1]])
        return bool(record["item"] == row[0])
    return False
