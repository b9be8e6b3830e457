"""Simulated readers: their tastes, their comings and goings, and what a server counts of them."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from harness import JOIN, eventually, small_catalog

import dares
from dares.client.client import Client
from dares.shared.data.news import generate_news, generate_todays_news
from dares.shared.times import DAY
from dares.simulator.federation import visits
from dares.simulator.federation.dating import lag_of, postponed
from dares.simulator.federation.tastes import LoggedTaste, NewsTaste, taste_of
from dares.simulator.federation.visits import VisitWorker
from dares.simulator.federation.worker import Orders
from dares.simulator.population import catalog_of

ARMS = {"agent": 0.5, "most_read": 0.5}


def log_of(rows, columns=("user", "item")):
    return dares.load_dataset(pd.DataFrame(rows, columns=list(columns)))


def test_a_taste_from_rows_ranks_own_clicks_then_neighbours_then_the_rest():
    clicks = {"ann": "aab", "bob": "abc", "cy": "bd", "di": "e"}
    rows = [(user, item, True) for user, items in clicks.items() for item in items]
    data = log_of([*rows, ("ann", "e", False), ("ed", "a", False)], ("user", "item", "clicked"))
    taste, items = taste_of(data, np.random.default_rng(0)), data.positions("item", [*"abcde"])
    ann, di, ed = data.positions("user", ["ann", "di", "ed"]).tolist()
    a, b, c, d, e = taste.odds(ann, 0, items, np.zeros(5))
    assert a == b > c > d > e > 0
    assert taste.odds(di, 0, items, np.zeros(5)).tolist() == [e, e, e, e, a]
    assert set(taste.users) == set(range(5)) - {ed}


def test_only_the_built_in_site_has_the_built_in_taste():
    news, rng = generate_news(readers=20, articles=30), np.random.default_rng(0)
    own = dares.Dataset.from_pandas(news.to_pandas(), news.items, news.users, name="news")
    assert isinstance(taste_of(news, rng), NewsTaste)
    assert isinstance(taste_of(own, rng), LoggedTaste)


def test_a_log_without_clicks_gives_no_taste():
    with pytest.raises(dares.DaresError, match="no clicks"):
        LoggedTaste(log_of([("ann", "a", False)], ("user", "item", "clicked")))


def test_only_a_catalogue_that_has_expired_is_postponed():
    old, fresh = generate_news(readers=20, articles=60), generate_todays_news()
    now = fresh.max("timestamp") + DAY
    assert lag_of(fresh, catalog_of(fresh, click_counts=False)[0], now) == 0
    assert lag_of(log_of([("ann", "a")]), [{"item": "a"}], now) == 0
    catalog = catalog_of(old, click_counts=False)[0]
    for data in (old, old.drop("timestamp")):
        moved = postponed(catalog, lag_of(data, catalog, now))
        assert sum(row["published"] <= now < row["expires"] for row in moved) > 10


def read(running, data, count):
    """The last report of a worker whose readers make at least so many visits."""
    reports = []

    def report(latest):
        reports.append(latest)
        worker.stopping = latest["visits"] >= count

    given = {"client": {"plain": True}, "concurrency": 3, "workers": 1, "visit_rate": 1000}
    worker = VisitWorker(Orders(server=running.url, key=JOIN, **given), data, report)
    worker.run()
    return reports[-1]


@pytest.fixture
def calls(monkeypatch):
    """What clients showed and recorded in each arm, and the most that were ever open."""
    seen = SimpleNamespace(counts={arm: [0, 0] for arm in ARMS}, open=set(), most=0, lists={})
    recommend, record, close = Client.recommend, Client.record, Client.close

    def recommending(client, n):
        shown = recommend(client, n)
        seen.lists[client] = [each.item for each in shown]
        seen.counts[client.arm][0] += len(shown)
        seen.open.add(client)
        seen.most = max(seen.most, len(seen.open))
        return shown

    def recording(client, item):
        seen.counts[client.arm][1] += item in seen.lists.get(client, ())
        record(client, item)

    monkeypatch.setattr(Client, "recommend", recommending)
    monkeypatch.setattr(Client, "record", recording)
    monkeypatch.setattr(Client, "close", lambda client: (seen.open.discard(client), close(client)))
    return seen


def test_readers_come_and_go_and_the_server_counts_what_they_were_shown(
    federation, calls, monkeypatch
):
    monkeypatch.setattr(visits, "STAY_DAYS", 1.0)
    running = federation(plain=True, batch_size=1, width=4, arms=ARMS)
    ids = [record["item"] for record in small_catalog()]
    last = read(running, log_of([(u, item) for u in range(3) for item in ids[u::3]]), 60)
    assert last["readers"] > 20
    assert 1 < calls.most <= 3 and not calls.open  # by chance, all three may never overlap
    eventually(lambda: running.status()["applied"] == last["sent"])
    for arm, (shown, clicked) in calls.counts.items():
        counted = running.status()["rates"][arm]
        assert counted["shown"] == shown > counted["clicked"] >= clicked > 0


def test_readers_sometimes_click_items_that_their_data_lacks(federation, calls):
    running = federation(plain=True, batch_size=1, width=4, arms=ARMS)
    last = read(running, log_of([("ann", "not on the server")]), 60)
    shown, clicked = np.sum(list(calls.counts.values()), axis=0)
    assert 0 < clicked < shown / 5
    assert not last["unserved"]


def test_readers_say_so_when_nothing_is_live(federation, monkeypatch):
    running = federation(plain=True, batch_size=1, width=4, arms=ARMS)
    monkeypatch.setattr(Client, "recommend", lambda *_: [])
    last = read(running, log_of([("ann", "not on the server")]), 5)
    assert (last["unserved"], last["sent"], last["readers"]) == (1, 0, last["visits"])
