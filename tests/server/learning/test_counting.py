"""From sums of sketches to each item's clicks, and how those fade."""

import numpy as np
import pytest
from rig.devices import ITEMS, Forger, tiny_seed

from dares.server.learning.counting import FAINT, KEPT, ClickCounter, decode
from dares.shared.agents.agent import cells_for
from dares.shared.catalog.counts import HALF_LIVES
from dares.shared.catalog.items import item_keys
from dares.shared.privacy.sketch import cells_of, sketches

KEYS = item_keys([str(number) for number in range(100_000)])
NEWS_CELLS, NOW, DAY = cells_for(128), 1.8e9, 86_400


def batch(rng, items, each, cells):
    """The sum of 32 updates of so many clicks, by Zipf's law, and what each item has of it."""
    chances = 1 / np.arange(10, 10 + items)
    clicks = [rng.choice(items, each, False, chances / chances.sum()) for _ in range(32)]
    truth = np.bincount(np.concatenate(clicks), minlength=items)
    summed = sketches([KEYS[own] for own in clicks], cells).sum(0)
    return summed, truth


def decoded(summed, items, least=FAINT):
    found, clicks = decode(summed, cells_of(KEYS[:items], len(summed)).T, least)
    return np.bincount(found, clicks, items)


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize(("items", "each"), [(300, 1), (5000, 1), (5000, 2)])
def test_a_batch_of_news_is_decoded_exactly(items, each, seed):
    summed, truth = batch(np.random.default_rng(seed), items, each, NEWS_CELLS)
    assert np.rint(decoded(summed, items)).tolist() == truth.tolist()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("items", "each", "slots", "most"),
    [
        (1700, 40, 2048, 0.05),
        (20_000, 40, 3000, 0.15),
        (100_000, 1, 128, 0.05),
        (100_000, 10, 3000, 0.05),
    ],
)
def test_long_episodes_and_large_catalogues_are_decoded_nearly(items, each, slots, most, seed):
    summed, truth = batch(np.random.default_rng(seed), items, each, cells_for(slots))
    assert np.abs(decoded(summed, items) - truth).sum() < most * truth.sum()


def test_with_both_at_once_only_the_most_read_items_come_out_nearly():
    rng = np.random.default_rng(0)
    batches = [batch(rng, 100_000, 40, cells_for(3000)) for _ in range(10)]
    found, truth = np.sum([(decoded(summed, 100_000), own) for summed, own in batches], axis=0)
    assert found[:10] == pytest.approx(truth[:10], rel=0.3)
    assert np.argsort(-found)[:50].max() < 150


@pytest.mark.parametrize("seed", range(5))
def test_clicks_on_unknown_items_go_to_no_other(seed):
    summed, truth = batch(np.random.default_rng(seed), 300, 1, NEWS_CELLS)
    summed += sketches(
        [KEYS[[n]] for n in range(1000 + 8 * seed, 1008 + 8 * seed)], NEWS_CELLS
    ).sum(0)
    assert np.rint(decoded(summed, 300)).tolist() == truth.tolist()


@pytest.mark.parametrize("seed", range(5))
def test_under_noise_what_stands_out_is_found_and_little_else(seed):
    truth = np.r_[100, 60, 30, np.zeros(4997)]
    summed = truth[:3] @ sketches([KEYS[[n]] for n in range(3)], NEWS_CELLS)
    found = decoded(summed + np.random.default_rng(seed).normal(0, 5, NEWS_CELLS), 5000, least=5)
    assert found[:3] == pytest.approx(truth[:3], abs=10)
    assert found[3:].max() < 15
    assert np.count_nonzero(found[3:]) < 15


@pytest.mark.parametrize("number", [0, -3])
def test_cells_without_a_click_give_none(number):
    assert not decoded(np.full(NEWS_CELLS, number, np.float32), 300).any()


@pytest.fixture
def counter():
    made = ClickCounter(NEWS_CELLS, published=10)
    made.follow(KEYS[:300])
    return made


def click(counter, item, count, now):
    counter.add(count * sketches([KEYS[[item]]], NEWS_CELLS)[0], 0.0, now)


def clicks_of(counter, item):
    return counter.state["clicks"][counter.keys.tolist().index(KEYS[item])]


@pytest.mark.parametrize("batches", [1, 7])
@pytest.mark.parametrize("seconds", HALF_LIVES[:-1])
def test_counts_fade_by_the_clock_however_many_batches_come(counter, seconds, batches):
    click(counter, 0, 64, NOW)
    for moment in np.linspace(NOW, NOW + seconds, batches + 1)[1:]:
        click(counter, 1, 1, moment)
    assert clicks_of(counter, 0) == pytest.approx(64 * 0.5 ** (seconds / HALF_LIVES))
    assert counter.published().totals == pytest.approx(counter.state["clicks"].sum(0))


def test_a_batch_that_took_a_day_to_gather_is_no_burst(counter):
    click(counter, 0, 1, NOW)
    click(counter, 1, 32, NOW + DAY)
    fastest, *_, lasting = clicks_of(counter, 1)
    assert fastest < 0.2
    assert lasting == pytest.approx(32)


def test_a_device_fades_the_counts_of_a_server_that_is_idle(counter):
    click(counter, 0, 2000, NOW)
    behind, now, later = counter.published().trust(np.array([NOW - DAY, NOW, NOW + DAY]))
    assert behind.tolist() == now.tolist()
    assert (later[0], later[-1]) == (0, now[-1])


@pytest.mark.parametrize("jump", [-3650 * DAY, -60, 3650 * DAY])
def test_a_clock_that_jumps_and_comes_back_adds_no_click_and_stops_no_fading(counter, jump):
    click(counter, 0, 64, NOW)
    click(counter, 1, 1, NOW + jump)
    click(counter, 1, 1, NOW)
    assert (clicks_of(counter, 0) <= 64).all()
    assert clicks_of(counter, 0)[-1] == pytest.approx(64)
    click(counter, 2, 8, NOW)
    click(counter, 1, 1, NOW + HALF_LIVES[0])
    assert clicks_of(counter, 2)[0] == pytest.approx(4)


def test_a_run_without_a_clock_begins_to_fade_when_a_server_adopts_it():
    run, live = (tiny_seed(plain=True).learner(ITEMS) for _ in range(2))

    def step(learner, item, now):
        update = Forger(learner.terms).update(learner.version, learner.step)
        total = learner.scheme.add([Forger(learner.terms).honest([item])] * 4)
        learner.apply(total, [update.label], now)
        return learner.model().counts

    for _ in range(5):
        counts = step(run, "item-0", 0.0)
    assert (counts.time, counts.totals) == (0, pytest.approx([20] * 6))
    assert counts.trust(np.array(NOW)).tolist() == counts.trust(np.array(0.0)).tolist()
    live.adopt(run.model())
    assert step(live, "item-1", NOW).totals == pytest.approx([24] * 6)
    counts = step(live, "item-1", NOW + DAY)
    shares = dict(zip(counts.keys.tolist(), counts.shares, strict=False))
    fastest, *_, lasting = shares[item_keys(["item-0"]).item()]
    assert (fastest, lasting) == (0, pytest.approx(20 / 28, rel=0.03))


def test_the_most_used_items_are_published_to_within_three_percent(counter):
    for item in range(100):
        click(counter, item, 1 + item, NOW)
    counts = counter.published()
    assert len(counter.keys) == KEPT * 10
    assert counts.keys.tolist() == KEYS[99:89:-1].tolist()
    assert counts.shares[:10, -1] * counts.totals[-1] == pytest.approx(range(100, 90, -1), rel=0.03)


def test_an_item_that_leaves_the_catalogue_keeps_its_counts_and_gains_none(counter):
    click(counter, 0, 5, NOW)
    counter.follow(KEYS[1:300])
    click(counter, 0, 5, NOW)
    assert clicks_of(counter, 0) == pytest.approx([5] * 6)


def test_a_little_in_every_cell_adds_no_click_and_hides_none():
    places = cells_of(KEYS[:5000], 1536).T
    summed = np.full(1536, 0.24, np.float32)  # as much as one update can hold
    summed[places[:, 7]] += 1
    found, clicks = decode(summed, places, 0.05)
    assert (found.tolist(), clicks.round().tolist()) == ([7], [1])
