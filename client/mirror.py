"""The device's copy of what is public: the model and the catalogue. It holds nothing personal."""

import hashlib
import json
import threading
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dares.client.store import Store
from dares.shared.agents.agent import Agent
from dares.shared.arrays import Floats
from dares.shared.catalog import MAX_CATALOG_BYTES, CatalogChange, checked_items
from dares.shared.connection import Connection
from dares.shared.errors import DaresError, DataError, ProtocolError
from dares.shared.features import Encoder, Record
from dares.shared.items import ItemTable, reserved_column
from dares.shared.model import Model
from dares.shared.parsing import parse
from dares.shared.ranker import Ranker
from dares.shared.schema import Schema
from dares.shared.terms import MAX_PARAMETERS

MAX_MODEL_BYTES = 16 * MAX_PARAMETERS
MIN_RETIRED_KEPT = 5000  # or as many as there are live items; histories still name them
NO_FIELDS = Encoder(fields=Schema())


@dataclass(frozen=True, eq=False)
class View:
    """A model and a catalogue that fit each other. A refresh makes a new one."""

    items: ItemTable
    records: dict[str, Record]  # with recently retired items
    encoder: Encoder = NO_FIELDS
    model: Model | None = None
    agent: Agent | None = None
    digest: bytes = b""  # the model file's SHA-256

    @cached_property
    def ranker(self) -> Ranker | None:
        """None until the model has been trained at all."""
        if self.model is None or self.agent is None or not self.model.step:
            return None
        return Ranker(self.agent, self.model, self.items)

    @cached_property
    def standing(self) -> Floats:
        """Scores for want of a model: each item's rank by priority, then by publication time."""
        priority = reserved_column([self.records[item] for item in self.items.ids], "priority", 0)
        return np.lexsort((self.items.published, priority)).argsort().astype(np.float32)


class Mirror:
    """Thread-safe. Simulated devices in one process may share one."""

    def __init__(self, store: Store, agent: str | type[Agent] | None = None) -> None:
        self._store, self._own_agent = store, agent
        self._refreshing, self._loading = threading.Lock(), threading.Lock()
        self._view: View | None = None
        self._stamp = ""  # origin and version of the catalogue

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
                view = self._with_model(view, reply.body)
            change = None
            if reply.headers.get("X-Dares-Catalog") != self._stamp:
                origin, _, version = self._stamp.rpartition(".")
                since = {"origin": origin, "since": version} if version else {}
                limit = 2 * MAX_CATALOG_BYTES
                body = connection.request("GET", "/v1/catalog", params=since, limit=limit).body
                change = parse(CatalogChange, body, "the catalogue")
                view = _with_change(view, change)
            self._save(view, reply.body, change)
            self._view = view
            return view

    def _with_model(self, view: View, data: bytes) -> View:
        model, before = Model.from_bytes(data), view.model
        same = before is not None and view.agent is not None and before.card == model.card
        agent = view.agent if same and view.agent else model.card.build_agent(self._own_agent)
        model.check_fits(agent)
        items, encoder = view.items, model.card.encoder
        if encoder != view.encoder:
            rebuilt = ItemTable.build([view.records[item] for item in items.ids], encoder)
            items = replace(rebuilt, expires=items.expires)
        if items is not view.items or not (before and np.array_equal(before.slots, model.slots)):
            items = items.with_slots(model.slots)
        return View(items, view.records, encoder, model, agent, hashlib.sha256(data).digest())

    def _load(self) -> View:
        view = View(ItemTable.build([], NO_FIELDS), {})
        with self._store.writing() as db:
            saved = dict(db.execute("SELECT name, value FROM downloads"))
            rows = db.execute("SELECT record, retired FROM catalog ORDER BY rowid").fetchall()
        if "model" not in saved:
            return view
        try:
            view = self._with_model(view, saved["model"])
            records = json.loads(f"[{','.join(record for record, _ in rows)}]")
            items = ItemTable.build(records, view.encoder)
        except (DaresError, ValueError):  # it is only a copy, and the next sync replaces it
            return View(ItemTable.build([], NO_FIELDS), {})
        items.expires[[bool(retired) for _, retired in rows]] = -np.inf
        self._stamp = saved.get("catalog", "")
        slots = view.model.slots if view.model else items.keys[:0]
        return replace(view, items=items.with_slots(slots), records={r["item"]: r for r in records})

    def _save(self, view: View, model: bytes, change: CatalogChange | None) -> None:
        if not (model or change):
            return
        before = self.view.records
        with self._store.writing() as db:
            if model:
                db.execute("INSERT OR REPLACE INTO downloads VALUES ('model', ?)", [model])
            if change is None:
                return
            # Another process on this file may have moved it on; then all of it is written again.
            stored = db.execute("SELECT value FROM downloads WHERE name = 'catalog'").fetchone()
            if stored != (self._stamp,):
                db.execute("DELETE FROM catalog")
                before = {}
            retired = (view.items.expires == -np.inf).tolist()
            rows = (
                (item, json.dumps(view.records[item]), gone)
                for item, gone in zip(view.items.ids, retired, strict=True)
                if view.records[item] is not before.get(item)
            )
            db.executemany("INSERT OR REPLACE INTO catalog VALUES (?, ?, ?)", rows)
            db.executemany("DELETE FROM catalog WHERE item = ?", zip(before.keys() - view.records))
            stamp = f"{change.origin}.{change.version}"
            db.execute("INSERT OR REPLACE INTO downloads VALUES ('catalog', ?)", [stamp])
        self._stamp = stamp


def _with_change(view: View, change: CatalogChange) -> View:
    """Only items that differ are encoded. Changed ones move to the end, newly retired ones too."""
    try:
        listed = checked_items(change.items, view.encoder.fields)
    except DataError as error:
        raise ProtocolError(f"the catalogue: {error}") from None
    old, records = view.items, dict(view.records)
    was_retired = {old.ids[position] for position in np.flatnonzero(old.expires == -np.inf)}
    leaving = records.keys() - listed.keys() if change.full else records.keys() & change.retired
    newly_retired = {item: dict(records[item]) for item in sorted(leaving - was_retired)}
    changed = {i: r for i, r in listed.items() if i in was_retired or records.get(i) != r}
    moved = newly_retired | changed

    still_retired = [item for item in old.ids if item in was_retired and item not in moved]
    live = len(records.keys() | changed.keys()) - len(still_retired) - len(newly_retired)
    excess = len(still_retired) + len(newly_retired) - max(MIN_RETIRED_KEPT, live)
    forgotten = set(still_retired[: max(excess, 0)])
    for item in forgotten:
        del records[item]
    records |= moved

    added = ItemTable.build(list(moved.values()), view.encoder)
    added.expires[: len(newly_retired)] = -np.inf
    kept = [p for p, item in enumerate(old.ids) if item not in moved and item not in forgotten]
    items = old.take(np.array(kept, np.int64)).append(added)
    slots = view.model.slots if view.model else items.keys[:0]
    return replace(view, items=items.with_slots(slots), records=records)
