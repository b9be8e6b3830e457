"""What a device keeps in memory, or encoded in its store, is what it would work out afresh."""

import time

import numpy as np
import pytest
from harness import FIELDS, JOIN, small_catalog

from dares.client.public import mirror, view
from dares.client.public.mirror import Mirror
from dares.client.storage.store import Store
from dares.shared.catalog.items import ItemTable
from dares.shared.io.connection import Connection


def contents(items):
    arrays = [items.keys, items.published, items.expires, items.slots]
    for rows in (items.content, items.words):
        arrays += [rows.offsets, rows.columns, rows.values]
    return items.ids, [(array.dtype, array.tolist()) for array in arrays]


@pytest.fixture
def encodings(monkeypatch):
    """The number of records of each call to encode items."""
    sizes, build = [], ItemTable.build
    monkeypatch.setattr(ItemTable, "build", lambda r, e: sizes.append(len(r)) or build(r, e))
    return sizes


def test_a_restart_encodes_only_what_changed_since_the_stored_encoding(
    federation, monkeypatch, encodings
):
    monkeypatch.setattr(mirror, "MAX_UNENCODED", 8)
    monkeypatch.setattr(view, "MIN_RETIRED_KEPT", 0)
    catalog = [record | {"expires": 3e9 + n} for n, record in enumerate(small_catalog())]
    running, rng = federation(plain=True, catalog=catalog), np.random.default_rng(0)
    store, server = Store(running.folder / "store.db"), Connection(running.url, JOIN)
    device, forgot = Mirror(store), False
    for turn in range(40):
        live = device.refresh(server)
        encodings.clear()
        restarted = Mirror(store).view
        assert sum(encodings) <= 8
        assert contents(restarted.items) == contents(live.items)
        assert list(restarted.records.items()) == list(live.records.items())
        forgot |= len(live.items) < len(catalog)
        back, edited, *gone = (catalog[n] for n in rng.choice(len(catalog), 7, replace=False))
        items = [back, edited | {"title": f"edit {turn}"}]
        edit = {"items": items, "retired": [record["item"] for record in gone]}
        running.request("PATCH", "/v1/catalog", json=edit)
    assert forgot
    listed = running.request("GET", "/v1/catalog").json()["items"]
    items = device.refresh(server).items
    assert {items.ids[n] for n in np.flatnonzero(items.available(0))} == {r["item"] for r in listed}


def test_a_damaged_encoding_is_worked_out_again(federation, monkeypatch):
    monkeypatch.setattr(mirror, "MAX_UNENCODED", 0)
    running = federation(plain=True)
    store = Store(running.folder / "store.db")
    live = Mirror(store).refresh(Connection(running.url, JOIN))
    assert live.encoder.fields == FIELDS
    with store.writing() as db:
        assert db.execute("UPDATE downloads SET value = x'00' WHERE name = 'encoded'").rowcount
    assert contents(Mirror(store).view.items) == contents(live.items)


def test_scores_follow_what_any_client_does_to_the_store(federation):
    running = federation()
    running.train()
    store = running.folder / "shared.db"
    now = time.time()
    same = {"store": store, "explore": 0, "clock": lambda: now}  # counts fade by the clock
    first, second = (running.client(**same) for _ in range(2))
    first.sync()

    def scores(client):
        return [(r.item, r.score) for r in client.recommend(60, shown=False)]

    seen = [scores(first)]
    for act in [
        lambda: first.record("item-1", context={"screen": "phone"}),
        lambda: second.record("item-2"),
        lambda: second.import_history([{"item": "item-3", "time": 5}, "item-4", "unlisted"]),
        lambda: running.client(store=store, profile={"age": 70}),
        lambda: (second.erase(), second.import_history(f"item-{n}" for n in range(10, 20))),
        first.erase,
    ]:
        act()
        assert scores(first) == scores(running.client(**same)) != seen[-1]
        seen.append(scores(first))
    assert seen[-1] == seen[0]
