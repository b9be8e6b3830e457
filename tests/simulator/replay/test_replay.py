"""The replay, on small synthetic logs."""

import json
from functools import cache

import numpy as np
import pandas as pd
import pytest

from dares.client.options import ClientOptions
from dares.client.public.view import View
from dares.client.ranking.recommending import recommend
from dares.client.ranking.request import Request
from dares.shared.catalog import shortlist
from dares.shared.catalog.items import item_keys
from dares.shared.data.dataset import Dataset
from dares.shared.episodes import Log
from dares.shared.errors import DataError, SettingsError
from dares.shared.privacy.scheme import max_update_bytes
from dares.shared.protocol.catalog import CatalogChange
from dares.simulator.replay.clicks import TOP, ClickLog
from dares.simulator.replay.clock import replay
from dares.simulator.replay.settings import ReplaySettings
from dares.simulator.replay.summary import describe, summarized

START, HOUR, DAY = 1_700_000_000, 3600, 86_400
INSTANT = {"download_seconds": 0, "compute_seconds": 0, "upload_seconds": 0}
COLUMNS = ["user", "item", "timestamp"]


@cache
def site(seed=0, visits=250):
    """A day's clicks, on 80 articles of which half are published during it."""
    rng = np.random.default_rng(seed)
    published = np.sort(rng.integers(START - DAY, START + DAY, 80))
    titles = [" ".join(f"w{word}" for word in rng.integers(40, size=3)) for _ in published]
    items = pd.DataFrame({"item": range(80), "title": titles, "published": published})
    appeal, rows = rng.lognormal(0, 2, 80), []
    for now in rng.integers(START, START + DAY, visits):
        reader, pull = rng.integers(visits // 2), appeal * (published <= now)
        for n, item in enumerate(rng.choice(80, rng.integers(1, 4), False, pull / pull.sum())):
            rows.append((reader, item, now + 40 * n, f"s{rng.integers(3)}"))
    log = pd.DataFrame(rows, columns=[*COLUMNS, "screen"])
    return log.sort_values("timestamp", kind="stable"), items


def run(log, items, **settings):
    log = pd.DataFrame(log, columns=COLUMNS) if isinstance(log, list) else log
    clicks = ClickLog.of(Dataset.from_pandas(log, items))
    return replay(clicks, ReplaySettings.of(**{"batch_size": 4} | settings))


def articles(count):
    return pd.DataFrame({"item": range(count), "published": START - count + np.arange(count)})


@pytest.mark.parametrize("seed", range(3))
def test_later_clicks_and_articles_leave_earlier_ranks_alone(seed, monkeypatch):
    monkeypatch.setattr(shortlist, "NEWS_BYTES", 300)
    monkeypatch.setattr(shortlist, "GROUP_BYTES", 100)
    (log, items), moment = site(seed), START + (8 + 4 * seed) * HOUR
    other, earlier = site(seed + 10)[0], log[log.timestamp < moment]
    changed = pd.concat([earlier, other[other.timestamp >= moment]])
    renamed = items.assign(title=items.title.where(items.published < moment, "w1 w2 unseen"))
    more = pd.concat([renamed, pd.DataFrame({"item": range(80, 200), "published": moment})])
    one, two = run(log, items, slots=8), run(changed, more, slots=8)
    count = one.ranked[ClickLog.of(Dataset.from_pandas(log, items)).times < moment].sum()
    assert one.model.step > 50 and one.lacking and count > 100
    assert one.places[:count].tolist() == two.places[:count].tolist()
    assert one.places[count:][:50].tolist() != two.places[count:][:50].tolist()


def test_a_click_has_the_place_that_a_real_client_gives_it():
    """These readers come after every waiting update has expired, so they get the last model."""
    (log, items), now = site(), START + 4 * DAY
    pages = [("a", 70, 71), ("b", 12, 79), ("c", 75, 60)]
    pages += [("d", *log["item"].value_counts().index[:2])]
    late = [
        (user, item, now + 100 * n, f"s{n}") for user, *read in pages for n, item in enumerate(read)
    ]
    log = pd.concat([log.astype({"user": str}), pd.DataFrame(late, columns=log.columns)])
    replayed = run(log, items, batch_size=5)
    listed = json.loads(items.astype({"item": str}).to_json(orient="records"))
    view = View.empty().with_model(replayed.model.to_bytes(), None)
    view, _ = view.with_change(CatalogChange(origin="", version=1, full=True, items=listed))

    def place(read, item):
        context = np.zeros((len(read), view.encoder.context_width), np.float32)
        known = np.array([view.items.positions[str(each)] for each in read], np.int64)
        history = Log(known, known >= 0, np.full(len(read), now, float), context, context[:0, 0])
        request = Request(TOP, now, history, '{"screen": "s0"}', varied=False)
        shown = recommend(view, request, ClientOptions(explore=0), np.random.default_rng(0))
        return [*(each.item for each in shown), str(item)].index(str(item))

    expected = [place([], first) for _, first, _ in pages]
    expected += [place([first], second) for _, first, second in pages]
    assert replayed.places[-8:].tolist() == expected
    assert min(expected[4:]) < TOP


def test_a_device_lacks_what_was_published_after_its_last_sync():
    items = pd.concat([articles(3), pd.DataFrame({"item": [3], "published": [START + 10]})])
    replayed = run([("a", 2, START), ("a", 3, START + 20), ("b", 3, START + 20)], items, **INSTANT)
    assert (replayed.places.tolist(), replayed.lacking) == ([0, TOP, 0], 1)


def test_a_click_off_the_shortlist_is_a_miss_that_is_still_counted(monkeypatch):
    monkeypatch.setattr(shortlist, "NEWS_BYTES", 200)
    monkeypatch.setattr(shortlist, "GROUP_BYTES", 100)
    log = [(reader, 0, START + 10 * reader) for reader in range(5)]
    replayed = run(log, articles(400), slots=8, **INSTANT)
    assert (replayed.lacking, replayed.model.step) == (4, 1)
    assert replayed.model.counts.keys.tolist() == item_keys(["0"]).tolist()
    assert replayed.places.tolist() == [TOP] * 4 + [0]


def test_ties_count_against_a_device_without_a_model():
    items = articles(4).assign(published=START - 1, priority=[0, 0, 0, 1])
    assert run([("a", 2, START), ("b", 3, START)], items).places.tolist() == [3, 0]


def test_a_reader_who_leaves_sends_at_the_next_visit():
    slow = INSTANT | {"upload_seconds": 5000, "delay_spread": 0}
    assert run([("a", 0, START)], articles(3), **slow).updates["sent"] == 0
    log = [(reader, 0, START + reader) for reader in range(200)]
    hasty = INSTANT | {"upload_seconds": 30, "delay_spread": 0, "batch_size": 500}
    once = run(log, articles(3), **hasty).updates
    assert 70 < once["sent"] == 200 - once["interrupted"] < 130
    again = [(reader, 1, time + HOUR) for reader, _, time in log]
    twice = run(log + again, articles(3), **hasty | {"stay_seconds": 30}).updates
    # Half stay for one upload, and over a quarter for two: the left one, and then the new one.
    assert twice["sent"] > 2 * once["sent"]


@pytest.mark.parametrize(("titled", "share", "sent"), [(1, 0, 4), (1, 1, 3), (0, 1, 4)])
def test_clicks_wait_for_their_reading_time_as_in_a_browser(titled, share, sent):
    """A week's first click goes at once. The second goes at the next visit, so the last never."""
    log = [("a", n, START + after) for n, after in enumerate([0, 60, 14 * DAY, 14 * DAY + 60])]
    items = articles(4).assign(title="news") if titled else articles(4)
    assert run(log, items, **INSTANT, timed_share=share).updates["sent"] == sent


def test_a_stale_update_is_computed_again():
    log = [(reader, 0, START + reader) for reader in range(100)]
    updates = run(log, articles(3), max_staleness=0, stay_seconds=1000).updates
    assert updates["recomputed"] > 10
    assert updates["sent"] > 80


def test_a_device_keeps_four_outstanding_and_its_daily_limit():
    log = [("a", item, START + 60 * item) for item in range(50)]
    assert run(log, articles(50), **INSTANT).updates["sent"] == 4
    sent = run(log, articles(50), plain=True, batch_size=1, **INSTANT).updates["sent"]
    assert sent == ClientOptions().daily_updates


def test_updates_expire_where_no_batch_fills():
    replayed = run([(day, 0, START + day * DAY) for day in range(9)], articles(3), **INSTANT)
    assert (replayed.model.step, replayed.updates["expired"]) == (0, 7)


def test_a_busy_server_asks_fewer_devices():
    log = [(reader, 0, START + reader / 5) for reader in range(1500)]
    assert run(log, articles(3), updates_per_second=1, batch_size=64).updates["sent"] < 1000


@pytest.mark.parametrize(
    "settings",
    [{}, {"plain": True}, {"agent": "paper", "warmup": 1}, {"epsilon": 8, "contributions": 2}],
    ids=str,
)
def test_every_update_is_accounted_for(settings):
    replayed = run(*site(), **settings | {"batch_size": 16})
    updates = replayed.updates
    assert updates["applied"] == 16 * replayed.model.step > 0
    assert 0 <= updates["sent"] - updates["applied"] - updates["waiting"] <= updates["expired"]


def test_a_seed_repeats_a_replay_and_a_sample_keeps_its_ranks():
    whole, sample = run(*site()), run(*site(), ranked_clicks=50)
    assert whole.places[sample.ranked[whole.ranked]].tolist() == sample.places.tolist()
    assert len(sample.places) == 50
    assert (
        whole.model.to_bytes() == sample.model.to_bytes() != run(*site(), seed=1).model.to_bytes()
    )


def test_bytes_are_those_that_travel():
    replayed = run(*site())
    sizes, terms = replayed.bytes, replayed.model.card.terms
    assert 4 * terms.size + 10_000 < sizes["update"] < max_update_bytes(terms)
    assert sizes["model"] < sizes["return_visit"] < sizes["first_visit"]
    assert sizes["model"] < len(replayed.model.to_bytes())


def test_an_empty_first_catalogue_and_a_single_click_give_a_result():
    items = pd.DataFrame({"item": ["x", "y"], "published": [START + 50, START + 500]})
    log = pd.DataFrame([("a", "x", START), ("b", "x", START + 60)], columns=COLUMNS)
    summary, trained = summarized(Dataset.from_pandas(log, items), ReplaySettings.of(), None)
    json.dumps(summary, allow_nan=False)
    assert (summary["results"]["dares"]["hr10"], summary["verdict"]) == (1, "undecided")
    assert trained.model.card.options["news"]
    assert "No batch of 32 ever filled" in " ".join(describe(summary))


def test_skips_repeats_and_unavailable_articles_are_not_ranked():
    rows = [("a", 0, 0, 1), ("a", 0, 5, 1), ("a", 1, 6, 0), ("a", 2, 7, 1), ("a", 0, DAY, 1)]
    log = pd.DataFrame(rows, columns=[*COLUMNS, "clicked"]).eval(f"timestamp = timestamp + {START}")
    items = articles(3).assign(expires=[START + 2 * DAY, None, START + 1])
    clicks = ClickLog.of(Dataset.from_pandas(log, items))
    assert (clicks.rankable.tolist(), clicks.previous.tolist()) == ([1, 0, 0], [-1, 0, -1])


def test_what_cannot_be_replayed_gets_a_clear_error():
    with pytest.raises(DataError, match="no timestamp"):
        run(pd.DataFrame({"user": [1], "item": [0]}), articles(1))
    with pytest.raises(DataError, match="no click after"):
        run([("a", 0, START - DAY)], articles(1))
    with pytest.raises(DataError, match="on one clock"):
        run([("a", 0, START + 9)], articles(1).assign(expires=START))
    for name, value in {"passes": 2, "click_counts": True, "stay_seconds": -1}.items():
        with pytest.raises(SettingsError, match=name):
            ReplaySettings.of(**{name: value})
