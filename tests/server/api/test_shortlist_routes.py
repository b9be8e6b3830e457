"""The shortlist between a real server and real devices, on synthetic articles."""

import time

import httpx
import pytest
from harness import ADMIN, JOIN, eventually
from rig.articles import Newsroom
from rig.devices import TINY

from dares.client.public import view
from dares.server.storage import catalog as catalog_module
from dares.server.storage import shortlist as shortlist_module
from dares.server.storage.backup import back_up, restore
from dares.server.storage.catalog import CatalogLog
from dares.server.storage.queue import Commit
from dares.server.storage.shortlist import ShortlistLog
from dares.shared.catalog import shortlist as choosing
from dares.shared.catalog.schema import Schema

NOW = time.time()


class Meter:
    """An HTTP client that keeps its responses."""

    def __init__(self):
        self.replies = []
        self.http = httpx.Client(trust_env=False, event_hooks={"response": [self.replies.append]})

    def sync(self, client):
        """The bytes that came down for each path, headers included."""
        self.replies.clear()
        client.sync()
        return {
            reply.url.path: reply.num_bytes_downloaded
            + sum(len(name) + len(value) + 4 for name, value in reply.headers.raw)
            for reply in self.replies
        }


@pytest.fixture
def meter():
    made = Meter()
    with made.http:
        yield made


@pytest.fixture
def newsroom():
    return Newsroom()


@pytest.fixture
def site(federation, newsroom, monkeypatch):
    """400 articles, of which about 150 fit."""
    monkeypatch.setattr(choosing, "NEWS_BYTES", 10_000)
    monkeypatch.setattr(choosing, "GROUP_BYTES", 1000)
    return lambda **more: federation(
        plain=True, catalog=newsroom.until(NOW, 400), **{"slots": 16} | more
    )


def push(running, items=(), retired=()):
    edit = {"items": list(items), "retired": list(retired)}
    running.request("PATCH", "/v1/catalog", json=edit).raise_for_status()


def shown(client):
    return {r.item for r in client.recommend(10_000, include_seen=True, shown=False)}


def listed(running, path="/v1/shortlist"):
    return {record["item"] for record in running.request("GET", path, JOIN).json()["items"]}


@pytest.mark.parametrize("extras", [{}, {"embedding": True}, {"body": 5000}], ids=str)
def test_a_first_visit_and_a_return_within_the_hour_fit_their_bytes(
    federation, meter, monkeypatch, extras
):
    newsroom = Newsroom(**extras)
    catalog = newsroom.until(NOW - 3600, 5000)
    fields = Schema(item=dict.fromkeys(catalog[0].keys() & {"title", "body"}, "text"))
    monkeypatch.setattr("harness.FIELDS", fields)
    running = federation(plain=True, catalog=catalog)
    running.catalog = catalog[-400:]
    running.train(2)
    client = running.client(http=meter.http)
    first = meter.sync(client)
    assert first.keys() == {"/v1/model", "/v1/shortlist"}
    assert first["/v1/shortlist"] <= 115_000 and sum(first.values()) <= 160_000
    fresh = newsroom.until(NOW, 63)
    for start in range(0, 63, 9):
        push(running, fresh[start : start + 9])
    running.train()
    again = meter.sync(client)
    assert again["/v1/shortlist"] <= 10_000 and sum(again.values()) <= 50_000
    assert shown(client) == listed(running) >= {record["item"] for record in fresh}


def test_steps_do_not_change_it_and_no_request_names_an_item(site, meter, newsroom):
    running = site()
    running.catalog = running.catalog[-16:]
    client = running.client(http=meter.http, contribute=False)
    client.record(running.catalog[0]["item"])
    client.sync()
    running.train(2)
    assert meter.sync(client).keys() == {"/v1/model"}
    push(running, [newsroom.article(NOW)], [gone := running.catalog[-1]["item"]])
    meter.sync(client)
    assert set(meter.replies[-1].url.params) == {"since", "origin"}
    assert gone not in shown(client) == listed(running)


def test_time_alone_changes_it(site, newsroom, monkeypatch):
    monkeypatch.setattr(shortlist_module, "PERIOD_SECONDS", 0.5)
    running = site()
    push(running, [late := newsroom.article(time.time() + 3)])
    eventually(lambda: late["item"] in listed(running))


def test_an_old_article_that_is_suddenly_read_gets_onto_it(site, monkeypatch):
    monkeypatch.setattr(shortlist_module, "PERIOD_SECONDS", 0.5)
    running = site()
    old, new = (running.catalog[n]["item"] for n in (0, -1))
    assert old not in listed(running)
    for reader in [running.client() for _ in range(4)]:
        reader.sync()
        reader.record(new)
        reader.record(old)
        reader.end_visit()
        reader.sync()
    eventually(lambda: old in listed(running), 10)


def test_the_option_can_be_switched_on_a_store(site):
    running = site()
    store, everything = running.folder / "person.db", listed(running, "/v1/catalog")
    assert len(listed(running)) < 200 < len(everything)
    for whole in (False, True, False, True):
        client = running.client(store=store, whole_catalog=whole)
        client.sync()
        expected = everything if whole else listed(running)
        assert shown(client) == shown(running.client(store=store)) == expected


def test_a_catalogue_that_shrinks_or_grows_changes_what_devices_fetch(site, meter):
    running = site()
    client = running.client(http=meter.http)
    client.sync()
    for items, path in [(running.catalog[:20], "/v1/catalog"), (running.catalog, "/v1/shortlist")]:
        running.request("PUT", "/v1/catalog", json={"items": items})
        assert meter.sync(client).keys() == {"/v1/model", path}
        assert shown(client) == listed(running) == listed(running, path)


def test_clicked_items_outlast_the_shortlist_in_a_bounded_store(site, newsroom, monkeypatch):
    monkeypatch.setattr(view, "MIN_RETIRED_KEPT", 0)
    running = site()
    running.catalog = running.catalog[-16:]
    running.train()
    store, clicked = running.folder / "person.db", running.catalog[-1]
    client = running.client(store=store, contribute=False)
    client.sync()
    client.record(clicked["item"])
    for turn in range(1, 7):
        push(running, [newsroom.article(NOW + turn) for _ in range(150)])
        client.sync()
    for device in (client, running.client(store=store)):
        assert device.recommend(1, shown=False).fallback is None, "it has a history"
    assert client.store.run("SELECT count(*) FROM catalog")[0][0] <= 2 * len(shown(client)) + 1

    held = "SELECT count(*) FROM catalog WHERE item = ?"
    push(running, retired=[clicked["item"]])  # or its row could keep it on the shortlist
    for turn in range(7, 11):
        push(running, [newsroom.article(NOW + turn) for _ in range(150)])
        client.sync()
    assert client.store.run(held, clicked["item"]) == [(1,)]
    client.erase()
    assert clicked["title"].encode() not in store.read_bytes()
    assert shown(client) == listed(running)


def test_every_process_gives_the_same_difference_also_after_a_restart(
    site, backend, newsroom, monkeypatch
):
    monkeypatch.setattr(catalog_module, "MAX_RECALLED", 300)
    running = site(redis_url=backend)
    running.host.stop()
    queue = running.queue
    catalogs = [CatalogLog(queue, clock=lambda: NOW + 40) for _ in range(2)]
    logs, stamps = [ShortlistLog(queue, catalog) for catalog in catalogs], []
    for turn in range(40):
        catalogs[turn % 2].edit([newsroom.article(NOW + turn) for _ in range(10)], [], Schema())
        logs[turn % 2].follow(NOW + 40)
        stamps.append(logs[turn % 2].version)
        everyone = [*logs, ShortlistLog(queue, CatalogLog(queue))]
        for log in everyone:
            log.refresh()
        since = stamps[-6:][0]
        assert not any(log.since(since).full for log in everyone)
        assert len({(log.stamp, log.compressed(), log.compressed(since)) for log in everyone}) == 1
    assert not queue.read("shortlist/1").revision, "the log has started again meanwhile"
    for log in logs:
        log.follow(NOW + 40)
    assert logs[0].version == stamps[-1]


def test_a_damaged_shortlist_is_chosen_again(site):
    running = site()
    client, before, queue = running.client(), listed(running), running.queue
    assert queue.commit(Commit("shortlist", queue.read("shortlist").revision, {"shortlist": b"?"}))
    eventually(lambda: queue.read("shortlist").body != b"?")
    client.sync()
    assert shown(client) == before
    assert running.status()["notices"] == []


def test_only_the_admin_key_and_backups_have_the_full_text(federation, tmp_path):
    catalog = Newsroom(body=5000).until(NOW, 30)
    running = federation(plain=True, catalog=catalog, **TINY)
    push(running, [catalog[0] | {"topic": "new"}])
    for key in (ADMIN, JOIN, ADMIN):  # neither is given the other's cached answer
        for path in ("/v1/catalog", "/v1/catalog?since=1", "/v1/shortlist"):
            body = running.request("GET", path, key).json()["items"][0]["body"]
            if key == ADMIN and "catalog" in path:
                assert body == catalog[0]["body"]
            else:
                assert len(body) <= 51 and catalog[0]["body"].startswith(f"{body[:-1]} ")
    back_up(running.queue, tmp_path / "backup")
    push(running, retired=[catalog[1]["item"]])
    restore(running.queue, running.storage.checkpoints, tmp_path / "backup")
    bodies = [record["body"] for record in running.request("GET", "/v1/catalog").json()["items"]]
    assert bodies == [record["body"] for record in catalog]
