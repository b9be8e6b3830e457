"""No route and no model shows an item before its time, and it needs no push to appear."""

import random
import time

import numpy as np
import pytest
from harness import ADMIN, JOIN, eventually, small_catalog
from rig.devices import TINY

from dares.server.storage import catalog as catalog_module
from dares.server.storage.backup import back_up, restore
from dares.server.storage.catalog import CatalogLog
from dares.server.storage.queue import Commit
from dares.shared.catalog.items import item_keys
from dares.shared.catalog.schema import Schema
from dares.shared.protocol.model import Model

ROUTES = "/v1/catalog", "/v1/catalog?since=1", "/v1/shortlist", "/v1/card", "/v1/status", "/metrics"


def scoop(published, title="Zebrafish resigns"):
    return {"item": "zebrafish-resigns", "title": title, "published": published}


def leaks(running):
    found = [path for path in ROUTES if "ebrafish" in running.request("GET", path, JOIN).text]
    key = item_keys(["zebrafish-resigns"]).tobytes()
    return found + ["/v1/model"] * (key in running.request("GET", "/v1/model", JOIN).content)


def test_a_pushed_item_is_withheld_and_then_released(federation, backend):
    running = federation(redis_url=backend, **TINY)
    (client := running.client()).sync()
    reply = running.request("PATCH", "/v1/catalog", json={"items": [scoop(time.time() + 3600)]})
    assert (reply.json()["added"], reply.json()["withheld"]) == (1, 1)
    assert leaks(running) == []
    assert "Zebrafish" in running.request("GET", "/v1/catalog", ADMIN).text

    running.request("PATCH", "/v1/catalog", json={"items": [scoop(soon := time.time() + 1)]})
    eventually(lambda: "/v1/catalog?since=1" in leaks(running))
    assert time.time() >= soon
    client.sync()
    assert client.recommend(1, candidates=["zebrafish-resigns"])[0].title == "Zebrafish resigns"


def test_the_first_model_does_not_depend_on_what_is_withheld(federation):
    def model(title):
        running = federation(catalog=[*small_catalog(), scoop(time.time() + 3600, title)], **TINY)
        assert leaks(running) == []
        return running.request("GET", "/v1/model").content

    assert model("Zebrafish resigns") == model("Zebrafish wins by a landslide")


def test_clicks_on_a_guessed_id_do_not_confirm_it(federation):
    running = federation(catalog=[*small_catalog(), scoop(time.time() + 3600)], **TINY)
    for _ in range(4):
        (client := running.client()).sync()
        for item in ("zebrafish-resigns", "item-1"):
            client.record(item)
        client.sync()
    assert client.settle(30)
    counted = Model.from_bytes(running.request("GET", "/v1/model").content).counts.keys
    assert np.array_equal(counted, item_keys(["item-1"]))


def test_a_backup_keeps_what_is_withheld(bench):
    first, second = bench(), bench()
    CatalogLog(first.queue).edit([scoop(time.time() + 3600)], [], Schema())
    back_up(first.queue, first.folder / "backup")
    restore(second.queue, second.archive, first.folder / "backup")
    (restored := CatalogLog(second.queue)).refresh()
    assert len(restored.records()) == 1 + len(restored.records(public=True))


def test_what_release_0_1_0_served_early_is_taken_back(bench):
    queue = bench().queue
    whole = b'{"origin":"a","version":1,"full":true,"items":[{"item":"early","published":9e9}]}'
    queue.commit(Commit("old", 0, {"old": b'{"origin":"a","last":1}', "old/1": whole}))
    (log := CatalogLog(queue, "old")).release()
    assert (log.since(1).retired, log.since(0).items, len(log.records())) == (["early"], [], 1)


@pytest.mark.parametrize("seed", range(5))
def test_devices_have_just_what_is_public_whatever_the_servers_clocks(bench, monkeypatch, seed):
    monkeypatch.setattr(catalog_module, "MAX_CHANGES", 7)
    rng, queue, now = random.Random(seed), bench(plain=True).queue, [100]

    def server():
        behind = rng.randrange(3)
        return CatalogLog(queue, "own", lambda: now[0] - behind)

    servers, devices = [server() for _ in range(3)], [({}, [0]) for _ in range(3)]
    truth, ever_public = {}, set()
    for _ in range(300):
        now[0] += rng.randrange(2)
        chosen, roll = rng.choice(servers), rng.random()
        if roll < 0.1:
            servers[rng.randrange(3)] = server()
        elif roll < 0.3 and truth:
            chosen.release()
        else:
            listed, gone = (str(now[0] // 10 + n) for n in rng.sample(range(8), 2))
            truth[listed] = {"item": listed, "published": now[0] + rng.randrange(-5, 15)}
            truth.pop(gone, None)
            chosen.edit([truth[listed]], [gone], Schema())
        (chosen := rng.choice(servers)).refresh()
        if not chosen.version:
            continue
        as_of = chosen._copy.embargo.as_of
        public = {item: own for item, own in truth.items() if own["published"] <= as_of}
        ever_public |= public.keys()
        held, version = rng.choice(devices)
        change = chosen.since(chosen.shared_base(version[0], None))
        assert as_of <= now[0] and set(change.retired) <= ever_public
        for item in [*held] if change.full else change.retired:
            held.pop(item, None)
        held |= {record["item"]: record for record in change.items}
        version[0] = change.version
        assert held == public


@pytest.mark.parametrize(
    ("fields", "refused"),
    [
        ({"published_date": "2098-01-01"}, True),
        ({"Published": 4_000_000_000}, True),
        ({"published": "2020-01-01", "embargoUntil": "2098-01-01T09:00Z"}, True),
        ({"isBlocked": True}, True),
        ({"published": "2098-01-01", "embargo_until": "2098-01-01"}, False),
        ({"published_date": "2020-01-01", "embargo": "none", "Blocked": "no"}, False),
        ({"unpublish_at": "2098-01-01", "publisher": "2098"}, False),
    ],
    ids=str,
)
def test_an_embargo_under_another_name_is_refused_not_ignored(federation, fields, refused):
    reply = federation(plain=True).request(
        "PATCH", "/v1/catalog", json={"items": [{"item": "new", **fields}]}
    )
    assert (reply.status_code, "would not withhold" in reply.text) == (
        422 if refused else 200,
        refused,
    )
