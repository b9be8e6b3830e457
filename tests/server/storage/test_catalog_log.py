"""The catalogue's log, as several servers write it and devices follow it."""

import random
import shutil

import pytest
from rig.devices import TINY

from dares.server.storage import catalog as catalog_module
from dares.server.storage.archive import decompressed
from dares.server.storage.catalog import CatalogLog
from dares.server.storage.queue import Commit
from dares.shared.catalog.schema import Schema
from dares.shared.errors import DataError

FIELDS = Schema()


def by_id(records):
    return {record["item"]: record for record in records}


class Follower:
    def __init__(self):
        self.items, self.version, self.origin, self.partial = {}, 0, None, 0

    def sync(self, server):
        server.refresh()
        change = server.since(server.shared_base(self.version, self.origin))
        kept = {} if change.full else self.items
        self.items = {i: r for i, r in kept.items() if i not in change.retired} | by_id(
            change.items
        )
        self.version, self.origin = change.version, change.origin
        self.partial += not change.full


def stored_changes(queue, last):
    return sum(bool(queue.read(f"catalog/{v}").revision) for v in range(1, last + 1))


@pytest.mark.parametrize("seed", range(3))
def test_a_device_that_applies_changes_has_the_servers_catalogue(bench, backend, monkeypatch, seed):
    monkeypatch.setattr(catalog_module, "MAX_CHANGES", 7)
    rng, queue = random.Random(seed), bench(backend, plain=True).queue
    servers, devices = [CatalogLog(queue) for _ in range(3)], [Follower() for _ in range(4)]
    servers[0].refresh()
    truth = by_id(servers[0].records())
    for _ in range(150):
        server, roll = rng.choice(servers), rng.random()
        ids = [f"item-{number}" for number in rng.sample(range(40), 40)]
        if roll < 0.05:
            truth = by_id({"item": item, "a": rng.randrange(2)} for item in ids[:25])
            server.replace(truth.values(), FIELDS)
        elif roll < 0.1:
            servers[rng.randrange(3)] = CatalogLog(queue)  # a restart
        elif roll < 0.12:
            server.start_again(truth.values())
        else:
            listed, retired = ids[: rng.randrange(3)], ids[3 : 3 + rng.randrange(3)]
            edits = [{"item": item, rng.choice("ab"): rng.choice([1, 2, None])} for item in listed]
            server.edit(edits, retired, FIELDS)
            for edit in edits:
                merged = truth.get(edit["item"], {}) | edit
                truth[edit["item"]] = {k: v for k, v in merged.items() if v is not None}
            truth = {item: record for item, record in truth.items() if item not in retired}
        (device,) = rng.choices(devices, [20, 5, 2, 1])
        device.sync(rng.choice(servers))
        assert device.items == truth
    assert devices[0].partial > 30, "a device that keeps up fetches only what changed"
    assert stored_changes(queue, device.version) <= 8
    servers[0].refresh()
    assert by_id(decompressed(servers[0].compressed())) == truth


def test_a_write_that_changes_nothing_is_not_a_version(bench):
    catalog = CatalogLog(bench(plain=True).queue)
    catalog.refresh()
    catalog.replace(catalog.records(), FIELDS)
    catalog.edit([{"item": "item-0"}], ["never-listed"], FIELDS)
    assert catalog.version == 1


@pytest.mark.parametrize(("limit", "value"), [("MAX_ITEMS", 30), ("MAX_CATALOG_BYTES", 700)])
def test_many_small_edits_cannot_outgrow_the_limits(bench, monkeypatch, limit, value):
    catalog = CatalogLog(bench(plain=True).queue)
    monkeypatch.setattr(catalog_module, limit, value)
    with pytest.raises(DataError, match="retire some first"):
        catalog.edit([{"item": "new", "title": "x" * 200}], [], FIELDS)
    catalog.edit([{"item": "new"}], ["item-0"], FIELDS)
    assert len(catalog.records()) == 30


def test_changes_that_the_queue_has_lost_are_written_again(bench, backend):
    queue, device = bench(backend, plain=True).queue, Follower()
    catalog, before = CatalogLog(queue), queue.read("catalog")
    catalog.edit([{"item": "late"}], [], FIELDS)
    device.sync(catalog)
    assert queue.commit(Commit("catalog", before.revision + 1, {"catalog": before.body}))
    catalog.edit([{"item": "later"}], [], FIELDS)
    device.sync(CatalogLog(queue))
    assert {"late", "later", "item-0"} <= device.items.keys()


@pytest.mark.parametrize("name", ["catalog", "shortlist"])
@pytest.mark.parametrize("later", [1, 2, 3, 7], ids=["behind", "level", "ahead", "compacted"])
def test_versions_that_are_given_out_again_are_told_apart(bench, monkeypatch, name, later):
    monkeypatch.setattr(catalog_module, "MAX_CHANGES", 7)
    queue, early, late = bench(plain=True).queue, Follower(), Follower()
    survivor = CatalogLog(queue, name)
    survivor.replace([{"item": f"kept-{number}"} for number in range(30)], FIELDS)
    early.sync(survivor)
    snapshot = queue.read(name).body
    for number in range(2):
        survivor.edit([{"item": f"lost-{number}"}], [], FIELDS)
    late.sync(survivor)
    assert queue.commit(Commit(name, queue.read(name).revision, {name: snapshot}))
    writer = CatalogLog(queue, name)
    for number in range(later):
        writer.edit([{"item": f"new-{number}"}], [], FIELDS)
    assert writer.stamp != f"{late.origin}.{late.version}"
    for device in (early, late):
        device.sync(CatalogLog(queue, name))
        assert device.items == by_id(writer.records())
    assert (early.partial, late.partial) == (1, 0)
    for log in (survivor, writer):  # a process that outlived the loss agrees with the others
        log.refresh()
    assert (survivor.stamp, survivor.records()) == (writer.stamp, writer.records())


def test_devices_follow_a_state_folder_that_is_put_back(federation, tmp_path):
    running = federation(plain=True, **TINY)
    state = running.storage.state

    def restart(change_folder):
        running.host.stop()
        running.queue.close()
        change_folder()
        running.start_server()

    def add_and_train(item):
        running.request("PATCH", "/v1/catalog", json={"items": [{"item": item}]})
        running.train()
        device.sync()
        return running.status()["version"], running.status()["catalog_version"]

    def ranking(client):
        return [shown.item for shown in client.recommend(99, varied=False)]

    device, fresh = running.client(explore=0), running.client(explore=0)
    restart(lambda: shutil.copytree(state, tmp_path / "snapshot"))
    versions = add_and_train("lost")
    restart(lambda: (shutil.rmtree(state), shutil.copytree(tmp_path / "snapshot", state)))
    assert add_and_train("new") == versions
    fresh.sync()
    assert ranking(device) == ranking(fresh)
    assert "new" in ranking(device) and "lost" not in ranking(device)


def test_changes_over_http_with_and_without_gzip(federation):
    running = federation(plain=True, **TINY)
    origin, since = running.request("GET", "/v1/model").headers["X-Dares-Catalog"].split(".")
    edit = {"items": [{"item": "item-1", "title": "Größe", "topic": None}], "retired": ["item-2"]}
    assert running.request("PATCH", "/v1/catalog", json=edit).json()["version"] == 2
    refused = {"items": [{"item": "new"}, {"item": "item-3", "expires": "soon"}]}
    assert running.request("PATCH", "/v1/catalog", json=refused).status_code == 422
    for encoding in ("gzip", "identity"):
        asking = {"headers": {"Accept-Encoding": encoding}}
        reply = running.request("GET", f"/v1/catalog?origin={origin}&since={since}", **asking)
        assert reply.headers.get("Content-Encoding", "identity") == encoding
        change = reply.json()
        assert (change["version"], change["full"], change["retired"]) == (2, False, ["item-2"])
        link = running.catalog[1]["link"]
        assert change["items"] == [{"item": "item-1", "title": "Größe", "link": link}]
    assert running.request("GET", f"/v1/catalog?origin=another&since={since}").json()["full"]
