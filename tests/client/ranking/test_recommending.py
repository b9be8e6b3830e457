import time
from collections import Counter

import numpy as np
import pytest
from harness import free_port, small_catalog

import dares
from dares.client.public.view import NO_FIELDS
from dares.client.ranking.choosing import choose, explore, promise_of
from dares.client.ranking.results import NO_CATALOG, NO_HISTORY, NO_MODEL
from dares.shared.catalog.counts import HALF_LIVES, ClickCounts
from dares.shared.catalog.items import ItemTable
from dares.shared.errors import DataError, ServiceError, SettingsError
from dares.shared.sorting import top

NOW = 2_000_000_000.0


@pytest.fixture
def trained(federation):
    running = federation()
    running.train()
    return running


def ids(shown):
    return [recommendation.item for recommendation in shown]


def test_each_fallback_says_what_it_is(federation):
    catalog = small_catalog()
    catalog[5]["priority"] = 1
    catalog[9]["published"] = 1e9
    running = federation(catalog=catalog)
    client = running.client(explore=0)
    assert (client.recommend(), client.recommend().fallback) == ([], NO_CATALOG)
    client.sync()
    untrained = client.recommend(2)
    assert (ids(untrained), untrained.fallback) == (["item-5", "item-9"], NO_MODEL)
    running.train()
    client.sync()
    assert client.recommend()[0].fallback == NO_HISTORY
    client.record("item-1")
    assert client.recommend().fallback is None


def test_results_have_scores_and_display_fields_and_work_offline(trained):
    now = time.time()
    options = {"store": trained.folder / "kept.db", "explore": 0, "clock": lambda: now}
    client = trained.reader(**options)
    client.sync()
    online = client.recommend(5)
    assert [r.score for r in online] == sorted((r.score for r in online), reverse=True)
    record = next(r for r in trained.catalog if r["item"] == online[0].item)
    assert (online[0].title, online[0].link) == (record["title"], record["link"])
    trained.host.stop()
    restarted = trained.client(**options)
    with pytest.raises(ServiceError, match="cannot reach the server"):
        restarted.sync()
    assert [(r.item, r.score) for r in restarted.recommend(5)] == [
        (r.item, r.score) for r in online
    ]


def test_a_result_can_be_recorded_as_it_is(trained):
    client = trained.client()
    client.sync()
    client.record(shown := client.recommend(3)[1])
    clicks = [event for event in client.export()["events"] if event["clicked"]]
    assert [(event["item"], event["source"]) for event in clicks] == [(shown.item, "shown")]


def test_never_seen_retired_excluded_or_repeated(trained):
    client = trained.client(explore=0.5, seed=0)
    client.sync()
    client.record("item-0")
    trained.request("PATCH", "/v1/catalog", json={"retired": ["item-1"]})
    client.sync()
    assert sorted(ids(client.recommend(1000, exclude=["item-2"]))) == sorted(
        f"item-{n}" for n in range(3, 60)
    )
    wanted = ["item-0", "item-1", "item-3", "item-3", "not-yet-fetched"]
    assert ids(client.recommend(candidates=wanted)) == ["item-3"]
    assert sorted(ids(client.recommend(candidates=wanted, include_seen=True))) == [
        "item-0",
        "item-3",
    ]
    assert client.recommend(candidates=[]) == client.recommend(0) == []


def test_items_appear_and_expire_offline(trained):
    """By the device's clock, which is behind the server's here."""
    now = time.time() - 100
    timed = [{"item": "item-0", "expires": now + 10}, {"item": "item-1", "published": now + 10}]
    trained.request("PATCH", "/v1/catalog", json={"items": timed})
    client = trained.client(clock=lambda: now)
    client.sync()
    trained.host.stop()
    assert ids(client.recommend(candidates=["item-0", "item-1"])) == ["item-0"]
    now += 10
    assert ids(client.recommend(candidates=["item-0", "item-1"])) == ["item-1"]


def test_a_device_fetches_only_changes_and_names_no_item(trained):
    seen = []
    trained.http.event_hooks["request"].append(seen.append)
    client = trained.reader(http=trained.http, store=trained.folder / "kept.db", contribute=False)
    client.sync()
    edit = {
        "items": [{"item": "item-7", "title": "Edited"}, {"item": "new"}],
        "retired": ["item-8"],
    }
    trained.request("PATCH", "/v1/catalog", json=edit)
    seen.clear()
    client.sync()
    (request,) = [r for r in seen if r.url.path == "/v1/catalog"]
    assert set(request.url.params) == {"since", "origin"}
    change = trained.request("GET", request.url.raw_path.decode()).json()
    assert (len(change["items"]), change["retired"], change["full"]) == (2, ["item-8"], False)
    for device in (client, trained.client(store=trained.folder / "kept.db")):
        titles = {r.item: r.title for r in device.recommend(100, include_seen=True)}
        assert (titles["item-7"], "new" in titles, "item-8" in titles) == ("Edited", True, False)


def test_a_link_that_would_run_a_script_is_withheld(trained):
    hostile = {
        "item": "item-0",
        "title": "<script>alert(1)</script>",
        "link": "javascript:alert(1)",
    }
    trained.request("PATCH", "/v1/catalog", json={"items": [hostile]})
    client = trained.client()
    client.sync()
    (shown,) = client.recommend(candidates=["item-0"])
    assert (shown.title, shown.link) == (hostile["title"], None)


def test_context_and_profile_change_the_scores(trained):
    trained.train(batches=2)
    scores = []
    for profile, screen in [({"age": 20}, "phone"), ({"age": 20}, "desk"), ({"age": 70}, "desk")]:
        client = trained.client(profile=profile)
        client.sync()
        scores.append(client.recommend(candidates=["item-0"], context={"screen": screen})[0].score)
    assert len(set(scores)) == 3


@pytest.mark.parametrize(("eligible", "n"), [(30, 4), (6, 4), (4, 4)])
@pytest.mark.parametrize("promise", [None, lambda places: 1.0 + 40 * (places == 2) + places])
def test_stored_probabilities_are_the_true_ones(eligible, n, promise):
    rng, shown, claimed = np.random.default_rng(0), Counter(), {}
    scores = np.r_[-np.inf, np.arange(eligible), -np.inf]
    for _ in range(6000):
        places, probabilities, _ = explore(top(scores, n), scores > -np.inf, 0.3, rng, promise)
        assert len(set(places)) == n
        shown.update(places.tolist())
        claimed |= zip(places.tolist(), probabilities, strict=True)
    assert sorted(shown) == list(range(1, eligible + 1))
    assert sum(claimed.values()) == pytest.approx(n)
    for place, probability in claimed.items():
        assert shown[place] / 6000 == pytest.approx(probability, abs=0.02)


def test_exploring_favours_new_items_in_an_archive(federation):
    now = time.time()
    catalog = [{"item": str(n), "published": now - 8 * 3600 * n} for n in range(1000)]
    client = federation(catalog=catalog).client(explore=1, seed=0)
    client.sync()
    drawn = [int(client.recommend(1, shown=False)[0].item) for _ in range(200)]
    assert np.median(drawn) <= 4
    assert len(set(drawn)) > 10


def test_of_equally_new_items_the_less_read_has_more_promise():
    items = ItemTable.build([{"item": n, "published": NOW} for n in "ab"], NO_FIELDS)
    totals = np.full(len(HALF_LIVES), 99.0)
    read = items.with_slots(items.keys, ClickCounts.of(items.keys[:1], totals[None], totals, NOW))
    assert promise_of(read, np.arange(2), NOW) == pytest.approx([0.1, 1])


def test_personalising_changes_the_ranking_and_sends_nothing(trained):
    store = trained.folder / "kept.db"
    shared = trained.reader(store=store, clicks=15, explore=0, contribute=False)
    shared.sync()
    own = trained.client(store=store, explore=0, personalize=True)
    assert [r.score for r in own.recommend()] != [r.score for r in shared.recommend()]
    assert trained.status()["accepted"] == 4


def test_bad_arguments_are_clear_errors(tmp_path):
    url, store = f"http://127.0.0.1:{free_port()}", tmp_path / "history.db"
    for server, options, message in [
        ("localhost:8000", {}, "looks like"),
        ("http://news.example", {}, "plain HTTP"),
        (url, {"keyholder": "abc"}, "64 hexadecimal"),
        (url, {"explore": 2}, "explore"),
    ]:
        with pytest.raises(SettingsError, match=message):
            dares.Client(server, store, **options)
    with pytest.raises(TypeError, match="exploer"):
        dares.Client(url, store, exploer=1)
    with dares.Client(url, store) as client:
        with pytest.raises(SettingsError, match="whole number"):
            client.recommend(-1)
        for call in [
            lambda: client.recommend(candidates="item-1"),
            lambda: client.record(None),
            lambda: client.record(np.arange(2)),
            lambda: client.record("a", clicked="no"),
            lambda: client.record("a", rating="five"),
            lambda: client.record("a", context={"at": object()}),
            lambda: client.import_history(["a", {"item": "b", "time": "yesterday"}]),
        ]:
            with pytest.raises(DataError):
                call()
        assert client.export()["events"] == []


def test_a_file_that_is_not_a_store_is_left_alone(tmp_path):
    (path := tmp_path / "notes.txt").write_text(text := "my notes, and not a database\n" * 10)
    with pytest.raises(ServiceError, match=r"notes\.txt"):
        dares.Client("http://127.0.0.1:1", path)
    assert path.read_text() == text


@pytest.mark.parametrize("candidates", [None, ["item-3", "item-4"]])
def test_an_item_skipped_in_an_earlier_visit_sinks(trained, candidates):
    now = time.time()  # counts fade, so scores move with the clock
    client = trained.client(explore=0, skip_penalty=2, clock=lambda: now)
    client.sync()

    def scores():
        return {r.item: r.score for r in client.recommend(60, candidates=candidates, shown=False)}

    before = scores()
    client.recommend(candidates=["item-3"])
    assert scores() == before  # the person may still be looking at it
    client.end_visit()
    assert scores() == pytest.approx(before | {"item-3": before["item-3"] - 2}, abs=1e-3)


def test_the_best_are_those_of_a_full_sort():
    rng = np.random.default_rng(0)
    for size in rng.integers(1, 3000, 100).tolist():
        scores = np.where(rng.random(size) < rng.random(), -np.inf, rng.integers(500, size=size))
        eligible, n = int(np.isfinite(scores).sum()), int(rng.integers(20))
        expected = np.argsort(-scores, kind="stable")[: min(n, eligible)]
        assert choose(scores, eligible, n, 0.0, rng).places.tolist() == expected.tolist()


def test_a_recorded_skip_costs_what_any_other_does(trained):
    (client := trained.client(explore=0, clock=lambda: NOW)).sync()

    def score(item):
        return client.recommend(1, candidates=[item], shown=False)[0].score

    before = score("item-1"), score("item-2")
    client.record("item-1", clicked=False)
    assert score("item-1") == pytest.approx(before[0] - 1)
    client.recommend(1, candidates=["item-2"])
    client.end_visit()
    assert (score("item-1"), score("item-2")) == pytest.approx(np.subtract(before, 1))


def test_a_hidden_item_never_returns_until_it_is_let(trained):
    store = trained.folder / "kept.db"
    (client := trained.client(store, explore=1)).sync()
    client.hide(client.recommend(1, candidates=["item-1"])[0])
    reopened = trained.client(store, explore=1)
    assert "item-1" not in ids(reopened.recommend(1000, include_seen=True))
    assert reopened.recommend(candidates=["item-1"]) == []
    assert reopened.export()["hidden"] == ["item-1"]
    reopened.hide("item-1", hidden=False)
    assert ids(client.recommend(candidates=["item-1"])) == ["item-1"]
    client.hide("item-2")
    client.erase()
    assert client.export()["hidden"] == []


def test_a_device_stays_in_its_arm(trained):
    store = trained.folder / "kept.db"
    assert trained.client(store).arm == "agent"
    trained.client(store, arm="control").erase()
    (reopened := trained.client(store)).record("item-1")
    assert [event["arm"] for event in reopened.export()["events"]] == ["control"]
    assert trained.client(store, arm="agent").arm == "agent"
