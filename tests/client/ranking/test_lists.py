"""Related, filtered, most-read and newest lists; variety, editors' marks, and reasons."""

import copy
import dataclasses
import json
import time
from collections import Counter

import numpy as np
import pytest
from harness import JOIN
from rig.articles import Newsroom

from dares import DataError, Reason, SettingsError
from dares.client.public.records import Gist
from dares.client.ranking import results
from dares.client.ranking.variety import repeats, varied
from dares.shared.catalog.counts import HALF_LIVES, ClickCounts

TOPICS, STORIES = ["sport", "science", "cooking", "travel"], 20
HEADLINE = "Storm closes the northern harbour for a third day"


def articles():
    """Four on each story, which share two words. `a0` is the newest."""
    room, now = Newsroom(), time.time()
    return [
        {
            "item": f"a{n}",
            "title": f"{room.text(30)} place{n % STORIES} person{n % STORIES}",
            "topic": TOPICS[n % 4],
            "language": "fr" if n % 5 == 0 else "en",
            "tags": ["long", "Video"] if n % 7 == 0 else "long",
            "minutes": n % 10,
            "published": now - 3600 * (n + 1),
        }
        for n in range(4 * STORIES)
    ]


@pytest.fixture
def site(federation):
    return federation(catalog=articles(), plain=True)


@pytest.fixture
def trained(site):
    site.train()
    return site


def synced(running, **options):
    (client := running.client(**{"explore": 0} | options)).sync()
    return client


def edit(running, *items):
    assert running.request("PATCH", "/v1/catalog", json={"items": list(items)}).is_success


def read(running, *items):
    """A batch of readers, each of whom reads these."""
    readers = [synced(running) for _ in range(4)]
    for reader in readers:
        for item in items:
            reader.record(item)
        reader.sync()
    assert all(reader.settle(30) for reader in readers)


def ids(shown):
    return [each.item for each in shown]


@pytest.mark.parametrize("batches", [0, 3])
def test_a_new_reader_gets_the_same_story_first(site, batches):
    site.train(batches)
    client, seen = synced(site), set()
    for n in range(STORIES):
        shown = client.recommend(5, related_to=f"a{n}")
        story = {f"a{n + STORIES * k}" for k in (1, 2, 3)}
        assert len(story & set(ids(shown))) >= 2 and f"a{n}" not in ids(shown)
        first = next(each for each in shown if each.item in story)
        assert first.reason == Reason("read", f"a{n}", site.catalog[n]["title"])
        assert shown.fallback == (None if batches else results.ONLY_CONTENT)
        seen |= set(ids(shown))
    assert len(seen) >= 60


def test_related_lists_learn_what_readers_went_on_to(federation):
    site = federation(catalog=[{"item": f"a{n}"} for n in range(40)], plain=True)
    for _ in range(12):
        read(site, "a1", "a2")
        read(site, "a3", "a4")
    client = synced(site)
    assert [ids(client.recommend(1, related_to=item)) for item in ("a1", "a3")] == [["a2"], ["a4"]]


def test_an_article_that_the_device_lacks_is_related_by_what_the_page_knows(trained):
    client, asked = synced(trained, http=trained.http), []
    trained.http.event_hooks["request"].append(asked.append)
    usual, unknown = client.recommend(3), client.recommend(3, related_to="old", varied=False)
    assert unknown.fallback == results.UNKNOWN_ITEM and len(unknown) == len(usual)
    client.end_visit()
    page = {"item": "old", "title": "Remembering person7 of place7"}
    shown = client.recommend(2, related_to=page)
    assert set(ids(shown)) < {"a7", "a27", "a47", "a67"}
    assert shown[0].reason == Reason("read", "old", page["title"])
    assert not asked


def test_embeddings_relate_articles_that_share_no_word(federation):
    rng = np.random.default_rng(0)
    themes = rng.normal(size=(10, 256))
    vectors = [(themes[n % 10] + rng.normal(0, 0.3, 256)).tolist() for n in range(30)]
    site = federation(catalog=[{"item": f"a{n}", "embedding": v} for n, v in enumerate(vectors)])
    assert set(ids(synced(site).recommend(2, related_to="a3"))) == {"a13", "a23"}


@pytest.mark.parametrize(
    ("where", "fits"),
    [
        ({"topic": "Sport "}, lambda n: n % 4 == 0),
        ({"topic": ["sport", "travel"], "language": "fr"}, lambda n: n % 20 in (0, 15)),
        ({"tags": "video"}, lambda n: n % 7 == 0),
        ({"minutes": 3.0}, lambda n: n % 10 == 3),
        ({"minutes": "3"}, lambda n: n % 10 == 3),
        ({"minutes": lambda minutes: minutes < 2}, lambda n: n % 10 < 2),
        ({"topic": "chess"}, lambda n: False),
        ({"topic": []}, lambda n: False),
    ],
)
def test_where_holds_for_every_kind_of_list(site, where, fits):
    client, expected = synced(site, explore=0.5), [f"a{n}" for n in range(80) if fits(n)]
    assert [fields["item"] for fields in client.catalog(where)] == expected
    for kind in ({}, {"by": "newest"}, {"by": "most_read"}, {"related_to": "a79"}):
        assert set(ids(client.recommend(100, where=where, **kind))) == set(expected) - {
            kind.get("related_to")
        }
        assert set(ids(client.recommend(2, where=where, **kind))) <= set(expected)


def test_mistakes_in_a_request_are_named(site):
    client = synced(site)
    assert "'sectoin'" in client.recommend(where={"sectoin": "sport"}).fallback.reason
    for where in ("sport", {"topic": None}, {"topic": {"not": "sport"}}, {3: "sport"}):
        with pytest.raises(DataError, match="where"):
            client.recommend(where=where)
    with pytest.raises(DataError, match="id"):
        client.recommend(related_to=["a1", "a2"])
    for kind in ({"by": "oldest"}, {"by": "newest", "related_to": "a1"}):
        with pytest.raises(SettingsError, match="most_read"):
            client.recommend(**kind)
    assert client.export()["events"] == []


def test_the_catalogue_can_be_looked_up(site):
    client = synced(site)
    site.request("PATCH", "/v1/catalog", json={"retired": ["a0"]})
    client.sync()
    assert client.item("a0") == site.catalog[0] and client.item("absent") is None
    assert client.catalog() == site.catalog[1:]


def test_most_read_and_newest(site):
    client = synced(site, explore=1)
    early = client.recommend(2, by="most_read", shown=False)
    assert (ids(early), early.fallback) == (["a0", "a1"], results.NO_COUNTS)
    read(site, "a9", "a30")
    read(site, "a30")
    client.sync()
    shown = client.recommend(3, by="most_read", shown=False)
    assert [(r.item, r.reason.kind, r.probability) for r in shown] == [
        ("a30", "trending", 1),
        ("a9", "trending", 1),
        ("a0", "new", 1),
    ]
    client.record("a1")
    assert ids(client.recommend(3, by="newest")) == ["a0", "a2", "a3"]


def test_most_read_means_minutes_on_a_busy_site_and_days_on_a_small_one():
    now_and_before = np.array([[5, 5, 5, 5, 5, 5], [1, 1, 1, 1, 50, 50]], float)
    for scale, ranks in [(1000, [0, 1, -1]), (1, [1, 0, -1])]:
        clicks = scale * now_and_before
        counts = ClickCounts.of(np.arange(2, dtype=np.uint64), clicks, clicks.sum(0), 1.0)
        assert counts.ranks.tolist() == ranks and len(HALF_LIVES) == clicks.shape[1]


def test_one_headline_comes_once(trained):
    titles = [HEADLINE, HEADLINE.upper() + "!", f"UPDATE: {HEADLINE}"]
    edit(trained, *({"item": f"a{n}", "title": t, "priority": 1e6} for n, t in enumerate(titles)))
    copies, client = {"a0", "a1", "a2"}, synced(trained, explore=0.5, seed=0)
    assert set(ids(synced(trained).recommend(3, varied=False))) == copies
    assert all(len(copies & set(ids(client.recommend(10)))) <= 1 for _ in range(100))
    assert not copies & set(ids(client.recommend(10, related_to="a0", shown=False)))
    everything = ids(client.recommend(1000))
    assert len(everything) == 80 and set(everything[-2:]) < copies


def test_a_list_is_not_all_one_subject(trained):
    edit(trained, *({"item": f"a{n}", "priority": 1e6} for n in range(0, 80, 4)))
    client = synced(trained)
    for options, sport in [({}, 6), ({"varied": False}, 10), ({"where": {"topic": "sport"}}, 10)]:
        shown = client.recommend(10, shown=False, **options)
        assert sum(each.fields["topic"] == "sport" for each in shown) == sport
        assert [r.score for r in shown] == sorted((r.score for r in shown), reverse=True)


def test_the_lists_of_a_page_do_not_repeat_each_other(trained):
    now = time.time()
    client = synced(trained, clock=lambda: now, skip_penalty=0)
    kinds = [{}, {"by": "newest"}, {"related_to": "a79"}, {"where": {"minutes": lambda m: m < 9}}]
    page = [ids(client.recommend(8, **kind)) for kind in kinds]
    assert len({item for listed in page for item in listed}) == 32
    assert [ids(client.recommend(8, **kind)) for kind in kinds] == page  # drawn again
    newest = [f"a{n}" for n in range(8)]
    assert page[1] != newest
    now += 11
    assert ids(client.recommend(8, by="newest")) == newest
    client.recommend(30)
    client.record("a79")
    assert ids(client.recommend(8, by="newest")) == newest


def test_any_varied_list_is_full_and_keeps_the_rules_where_it_can():
    rng = np.random.default_rng(0)
    for _ in range(300):
        size, n = int(rng.integers(1, 120)), int(rng.integers(0, 70))
        scores = np.where(rng.random(size) < 0.2, -np.inf, rng.integers(30, size=size))
        titles, subjects = rng.integers(size, size=size), rng.geometric(0.7, size)
        gists = [Gist(frozenset([str(t)]), str(s)) for t, s in zip(titles, subjects, strict=True)]
        allowed = np.flatnonzero(scores > -np.inf)
        elsewhere = allowed[rng.random(len(allowed)) < 0.1]
        listed, passed = varied(scores, len(allowed), n, gists.__getitem__, [], elsewhere)
        assert len(set(listed)) == len(listed) == min(n, len(allowed))
        assert set(listed) | set(passed) <= set(allowed) and not set(listed) & set(passed)
        usable = np.setdiff1d(allowed, elsewhere)
        if n <= min(50, len(set(titles[usable]))):
            assert len(set(titles[listed])) == n and not set(listed) & set(elsewhere)
        if 0 < n <= 50 and (most := Counter(subjects[listed]).most_common(1)[0])[1] > 0.6 * n + 1:
            assert set(titles[usable[subjects[usable] != most[0]]]) <= set(titles[listed])


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        (HEADLINE, HEADLINE.replace("third", "fourth"), True),
        ("東京で大雪、交通機関に乱れ", "東京で大雪 交通機関に乱れ。", True),
        ("Toy Story (1995)", "Toy Story 2 (1999)", False),
        (HEADLINE, "Storm closes schools in the south", False),
        (None, None, False),
    ],
)
def test_what_counts_as_the_same_headline(one, other, same):
    assert repeats(Gist.of({"title": one}), [Gist.of({"title": other})]) is same


@pytest.mark.parametrize("batches", [0, 1])
def test_editors_pin_boost_and_block(site, batches):
    site.train(batches)
    client = synced(site)
    best = client.recommend(1, shown=False)[0].item
    marks = {"item": "a78", "pinned": "x"}, {"item": best, "blocked": True}
    edit(site, *marks, {"item": "a77", "priority": 1e6}, {"item": "a76", "pinned": "No"})
    client.sync()
    shown = client.recommend(1000, shown=False)
    assert [(r.item, r.reason.kind) for r in shown[:2]] == [("a78", "pinned"), ("a77", "boosted")]
    assert best not in ids(shown) and client.recommend(candidates=[best]) == []
    assert f'"{best}"' not in site.request("GET", "/v1/catalog", JOIN).text
    (pinned, drawn) = synced(site, explore=1).recommend(2)
    assert (pinned.item, pinned.probability, drawn.reason.kind) == ("a78", 1, "exploring")
    assert "a78" not in ids(client.recommend(3, by="newest", shown=False))
    assert "a78" not in ids(client.recommend(3, where={"topic": "sport"}, shown=False))
    client.record("a78")
    assert ids(client.recommend(1)) == ["a77"]


def test_a_priority_multiplies_the_odds(trained):
    now = time.time()
    client, pair = synced(trained, clock=lambda: now), ["a5", "a6"]
    before = {r.item: r.score for r in client.recommend(candidates=pair)}
    edit(trained, {"item": "a5", "priority": 9}, {"item": "a6", "priority": -1})
    client.sync()
    odds = {r.item: np.exp(r.score - before[r.item]) for r in client.recommend(candidates=pair)}
    assert odds == pytest.approx({"a5": 10, "a6": 0.5}, rel=1e-3)


def test_marks_outlast_a_push_that_does_not_name_them(site):
    edit(site, {"item": "a1", "blocked": True}, {"item": "a50", "pinned": True})
    site.request("PUT", "/v1/catalog", json={"items": site.catalog})
    client = synced(site)
    assert ids(client.recommend(3)) == ["a50", "a0", "a2"]
    cleared = [record | {"blocked": False, "pinned": 0} for record in site.catalog]
    site.request("PUT", "/v1/catalog", json={"items": cleared})
    client.sync()
    assert ids(client.recommend(3)) == ["a0", "a1", "a2"]


def test_a_block_outlasts_a_push_that_leaves_its_item_out(site):
    edit(site, {"item": "a1", "blocked": True})
    for items in ([record for record in site.catalog if record["item"] != "a1"], site.catalog):
        site.request("PUT", "/v1/catalog", json={"items": items})
    assert synced(site).item("a1") is None


def test_a_pinned_article_of_the_archive_reaches_a_shortlist(federation):
    site = federation(catalog=Newsroom().until(time.time(), 4000), plain=True)
    old, client = site.catalog[0]["item"], synced(site)
    assert client.item(old) is None
    for pinned in (True, None):
        edit(site, {"item": old, "pinned": pinned})
        client.sync()
        assert (ids(client.recommend(1)) == [old]) is bool(pinned)


def test_each_result_says_why_it_is_there(trained):
    read(trained, "a40")
    client = synced(trained)
    kinds = {r.item: r.reason.kind for r in client.recommend(80, shown=False)}
    unread = [item for item in kinds if kinds[item] != "trending"]
    assert kinds["a40"] == "trending" and len(unread) > 40
    assert all(kinds[item] == ("new" if int(item[1:]) < 23 else "general") for item in unread)
    titles = {3: "Ferry strike", 23: "Ferry strike ends", 6: "Comet seen", 26: "Comet seen again"}
    edit(trained, *({"item": f"a{n}", "title": title} for n, title in titles.items()))
    client.sync()
    for item in ("a3", "a6"):
        client.record(item)
    reasons = {r.item: r.reason for r in client.recommend(80, shown=False)}
    assert reasons["a23"] == Reason("read", "a3", "Ferry strike")
    assert reasons["a26"] == Reason("read", "a6", "Comet seen")


def test_a_result_is_plain_data(trained):
    (shown,) = synced(trained).recommend(1)
    assert json.loads(json.dumps(dataclasses.asdict(shown)))["item"] == shown.item
    assert (twin := copy.deepcopy(shown)) == shown and twin.reason == shown.reason


def test_a_mark_in_an_unknown_word_is_refused_and_blocks_nothing(site):
    marks = [{"item": "a1", "blocked": "0.0"}, {"item": "a2", "blocked": "FALSCH"}]
    reply = site.request("PATCH", "/v1/catalog", json={"items": marks})
    assert reply.status_code == 422 and "'a2': blocked takes true or false" in reply.text
    edit(site, marks[0], {"item": "a2", "blocked": "NA"})
    assert len(synced(site).catalog()) == 80
