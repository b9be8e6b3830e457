"""Servers that poll a feed, as real processes."""

import itertools
import subprocess
import sys
import threading
import time

import httpx
import pytest
from harness import ADMIN, JOIN, TOKEN, clean_environment, eventually, run_dares
from rig.feeds import START, Site, answer, dripping, link, rss
from rig.processes import Service

from dares.server.first_start import first_start
from dares.server.polling import Poller, Subscription
from dares.server.storage.catalog import CatalogLog
from dares.server.storage.feeds import ALERT_SECONDS, POLLING, SEEN, feed_alert, feed_states
from dares.server.storage.queue import Commit
from dares.shared.feeds.feed import Feed


@pytest.fixture
def site():
    with Site() as running:
        running.pages["/feed"] = rss(range(3))
        yield running


@pytest.fixture
def serve(tmp_path):
    started = []

    def start(catalog, *options):
        given = "--state", tmp_path / "state", "--plain", "--catalog", catalog, *options
        started.append(Service(tmp_path / f"{len(started)}.log", "serve", "--poll", 0.3, *given))
        started[-1].announced()
        return started[-1]

    yield start
    for server in started:
        server.kill()


def ask(server, path, method="GET", key=ADMIN, **options):
    headers = {"Authorization": f"Bearer {key}"}
    reply = httpx.request(method, server.url + path, headers=headers, trust_env=False, **options)
    return reply.raise_for_status().json()


def items(server, key=ADMIN):
    return {own["item"]: own for own in ask(server, "/v1/catalog", key=key)["items"]}


def state(server):
    [feed] = ask(server, "/v1/status")["feeds"]
    return feed


def test_a_server_follows_its_feed_and_leaves_an_editors_work_alone(site, serve):
    server = serve(site.url.replace("//", "//desk:SECRET@") + "/feed?token=SECRET")
    assert list(items(server)) == [link(0), link(1), link(2)]
    eventually(lambda: len(site.requests) > 2)
    assert [request.status for request in site.requests[:3]] == [200, 304, 304]
    assert ask(server, "/v1/status")["catalog_version"] == 1

    edits = [{"item": link(1), "blocked": True}, {"item": link(2), "title": "Ours", "priority": 5}]
    ask(server, "/v1/catalog", "PATCH", json={"items": edits, "retired": [link(0)]})
    site.pages["/feed"] = rss([1, 2, 3])
    eventually(lambda: link(3) in items(server))
    assert items(server)[link(2)]["title"] == "Ours"
    site.pages["/feed"] = rss(range(5), "Corrected")
    eventually(lambda: link(4) in items(server))
    assert list(items(server, JOIN)) == [link(2), link(3), link(4)]
    assert items(server)[link(2)].items() >= {"title": "Corrected 2", "priority": 5}.items()

    site.pages["/feed"] = answer(500)
    assert "answered 500" in eventually(lambda: state(server)["error"])
    assert state(server).items() >= {"source": f"{site.url}/feed", "items": 5}.items()
    assert "SECRET" not in server.log.read_text() + str(ask(server, "/v1/status"))
    sent = "".join(str(request.headers) for request in site.requests)
    assert not any(key in sent for key in (ADMIN, JOIN, TOKEN))


def test_a_restart_outlives_a_dead_feed_and_remembers_what_was_retired(site, serve):
    server = serve(f"{site.url}/feed")
    ask(server, "/v1/catalog", "PATCH", json={"retired": [link(0)]})
    asked, drip = threading.Event(), dripping(b"HTTP/1.1 200 OK\r\n\r\n")
    site.pages["/feed"] = lambda request: (asked.set(), drip(request))
    assert asked.wait(60) and server.stop() == 0  # in the middle of a poll
    site.pages["/feed"] = "<html>Back soon</html>"
    server.start()
    server.announced()
    assert "HTML page" in eventually(lambda: state(server)["error"], seconds=30)
    site.pages["/feed"] = rss(range(4))
    eventually(lambda: not state(server)["error"])
    assert list(items(server)) == [link(1), link(2), link(3)]


def test_a_first_start_with_a_dead_feed_says_so_in_one_line(site, tmp_path):
    given = "--state", tmp_path, "--plain", "--port", 0, "--catalog", f"{site.url}/gone?SECRET"
    run = run_dares("serve", *given)
    assert (run.returncode, run.stderr) == (1, f"error: {site.url}/gone answered 404 Not Found\n")


def test_a_server_with_state_takes_up_a_feed_in_a_file_and_drops_it_again(serve, tmp_path):
    (table := tmp_path / "items.csv").write_text("item,title\na,First\n")
    assert serve(table).stop() == 0
    (file := tmp_path / "feed").write_text(rss([1]))
    server = serve(file)
    eventually(lambda: list(items(server)) == ["a", link(1)])
    server.stop()
    file.unlink()
    server = serve(file)
    assert "No such file" in eventually(lambda: state(server)["error"])
    server.stop()
    assert ask(serve(table), "/v1/status")["feeds"] == []


def test_of_several_processes_one_polls_in_each_period(site, serve, redis_url, tmp_path):
    options = "--redis", redis_url, "--namespace", tmp_path.name, "--poll", 2
    first, *others = [serve(f"{site.url}/feed", *options) for _ in range(3)]
    site.requests.clear()
    checked = set()
    eventually(lambda: checked.add(state(first)["checked_at"]) or len(checked) > 3)
    assert all(b - a >= 2 for a, b in itertools.pairwise(sorted(checked)))
    assert 3 <= len(site.requests) <= 5
    first.stop()
    site.pages["/feed"] = rss(range(4))
    eventually(lambda: all(link(3) in items(own) and state(own)["items"] == 4 for own in others))


def test_a_server_that_polls_loads_no_parser_and_no_large_library(site, tmp_path):
    given = (
        "--state",
        tmp_path,
        "--plain",
        "--port",
        0,
        "--poll",
        0.1,
        "--catalog",
        f"{site.url}/feed",
    )
    command = [sys.executable, "-X", "importtime", "-m", "dares", "serve", *map(str, given)]
    with (tmp_path / "imports").open("w") as listing:
        server = subprocess.Popen(command, stderr=listing, env=clean_environment())
    try:
        eventually(lambda: len(site.requests) > 2)
    finally:
        server.terminate()
        server.wait()
    lines = (tmp_path / "imports").read_text().splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "dares.server.polling" in imported
    assert not {"pandas", "duckdb", "torch", "lxml", "feedparser"} & imported


def test_new_articles_get_vectors(site, serve):
    pytest.importorskip("sentence_transformers")
    server = serve(f"{site.url}/feed", "--embed", "sentence-transformers/all-MiniLM-L6-v2")
    site.pages["/feed"] = rss([3], "Rain")
    eventually(lambda: link(3) in items(server), seconds=200)
    vectors = [own["embedding"] for own in items(server).values()]
    assert len(set(vectors)) == 4


@pytest.fixture
def polled(federation, site):
    """A poller whose clock is the test's, with its queue and its catalogue."""
    queue = federation(plain=True).queue
    catalog = CatalogLog(queue)
    return Poller(queue, catalog, Subscription(Feed(f"{site.url}/feed", 30), 60)), queue, catalog


def test_old_articles_leave_and_an_alert_follows_a_lasting_failure(site, polled):
    poller, queue, catalog = polled
    site.pages["/feed"] = rss(range(400), days_apart=0.2)
    assert poller.work(START) and not poller.work(START + 59)
    site.pages["/feed"] = rss([0, 400], days_apart=0.2)
    assert poller.work(START + 60)
    assert len(catalog) == 60 + 1 + 151  # those from elsewhere, one still listed, and 30 days'
    site.pages["/feed"] = answer(500)
    assert poller.work(START + 120) and len(catalog) == 212
    assert feed_alert(feed_states(queue), START + 120) is None
    assert "15 minutes" in feed_alert(feed_states(queue), START + 60 + ALERT_SECONDS)


def test_a_slow_poll_is_not_taken_over(site, polled, monkeypatch):
    monkeypatch.setattr("dares.server.polling.CLAIM_SECONDS", 2)
    poller, queue, catalog = polled
    other, asked = Poller(queue, catalog, Subscription(Feed(f"{site.url}/feed", 30), 0.1)), []

    def slow(request):
        site.pages["/feed"] = answer(500)
        for _ in range(8):
            time.sleep(0.5)
            asked.append(other.work(time.time()))
        answer(503)(request)

    site.pages["/feed"] = slow
    assert poller.work(time.time()) and asked == [False] * 8
    assert "503" in feed_states(queue)[0].error


def test_after_a_restore_or_damage_the_feed_is_taken_whole(polled):
    poller, queue, catalog = polled
    poller.work(START)
    catalog.start_again([])
    assert poller.work(START + 60) and len(catalog) == 3
    assert queue.commit(Commit(POLLING, queue.read(POLLING).revision, {POLLING: b"?", SEEN: b"?"}))
    version = catalog.version
    assert poller.work(START + 61) and catalog.version == version
    assert feed_states(queue)[0].items == 3


def test_a_model_is_the_same_size_whether_its_feed_lists_few_or_many(tmp_path):
    def options(count):
        (file := tmp_path / "feed.xml").write_text(rss(range(count)).replace("pubDate", "x"))
        start = first_start(Subscription(Feed(str(file), 30), 60).first_items, None, {}, {}, {})
        return start.learner(start.catalog()).settings.options

    assert (few := options(2)) == options(3000)
    assert few.news
