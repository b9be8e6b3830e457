"""The simple lists against their definitions, and the figures made of places."""

import numpy as np
import pandas as pd
import pytest

from dares.shared.data.dataset import Dataset
from dares.simulator.replay import references
from dares.simulator.replay.clicks import TOP, ClickLog
from dares.simulator.replay.figures import LISTS, RankedClicks
from dares.simulator.replay.references import VARIANTS, reference_places

START, HOUR = 1_700_000_000, 3600


def random_log(rng):
    published = START + rng.uniform(-20, 40, 300) * HOUR
    expires = published + rng.choice([10, 1000], 300, p=[0.2, 0.8]) * HOUR
    appeal, rows = rng.lognormal(0, 1.5, 300), []
    for now in START + rng.uniform(0, 40, 200) * HOUR:
        reader, pull = rng.zipf(1.5), appeal * (published <= now)
        chosen = rng.choice(300, rng.integers(1, 4), p=pull / pull.sum())
        rows += [(reader, item, now + 30 * n) for n, item in enumerate(chosen)]
    items = pd.DataFrame({"item": range(300), "published": published, "expires": expires})
    log = pd.DataFrame(rows, columns=["user", "item", "timestamp"])
    return ClickLog.of(Dataset.from_pandas(log, items))


def by_definition(log, click, name, half_life_hours=1, head_start=0, smoothing=0):
    now, previous, published = log.times[click], log.previous[: click + 1], log.catalog.published
    articles, later, size = log.articles[:click], previous >= 0, len(published)
    left = 0.5 ** ((now - log.times[:click]) / HOUR / half_life_hours)
    if name == "read_next":
        worth = left * np.where(later[:-1] == later[-1], 1, references.OTHER_KIND)
    else:
        worth = left
    scores = np.bincount(articles, worth, size) + head_start * 0.5 ** (
        (now - published).clip(0) / HOUR / half_life_hours
    )
    if name == "read_next" and later[-1]:
        same = later[:-1] & (log.articles[previous[:-1]] == log.articles[previous[-1]])
        pairs = np.bincount(articles, same * left ** (1 / references.FOLLOWING_LIFE), size)
        scores = pairs + smoothing * scores / (worth.sum() + 1)
    scores = published if name == "newest" else scores
    rivals = (published <= now) & (now < log.catalog.expires)
    rivals[articles[log.readers[:click] == log.readers[click]]] = False
    return min(TOP, (scores[rivals] >= scores[log.articles[click]]).sum() - 1)


@pytest.mark.parametrize("seed", range(4))
def test_the_shortcuts_change_no_place(seed, monkeypatch):
    monkeypatch.setattr(references, "LEADERS", 16)
    monkeypatch.setattr(references, "MAX_TOUCHED", 5)
    log = random_log(rng := np.random.default_rng(seed))
    ranked = log.sample(250, rng)
    for name, places in reference_places(log, ranked).items():
        for row in rng.permutation(len(places))[:6]:
            variant = VARIANTS[name][row]
            expected = [by_definition(log, c, name, **variant) for c in np.flatnonzero(ranked)]
            assert places[row].tolist() == expected, (name, variant)


def figures(readers, **places):
    size = len(readers)
    lists = {name: np.atleast_2d(places.get(name, np.full(size, TOP))) for name in LISTS}
    return RankedClicks(readers, np.arange(size) % 2, np.arange(size) % 3 > 0, lists).figures()


def test_the_verdict_is_paired_and_against_the_best_variant_of_the_best_list():
    readers = np.arange(400)
    places = readers % 20
    better, worse = np.where(readers < 200, places - 1, places).clip(0, TOP), places.clip(0, TOP)
    found = figures(readers, dares=better, most_read=[np.full(400, TOP), worse])
    assert (found["verdict"], found["differences"]["hr10"]["reference"]) == ("wins", "most_read")
    assert found["results"]["most_read"]["hr10"] == 0.5
    assert found["results"]["dares"]["hr10_interval"][0] < 0.5  # so only pairing can tell
    assert figures(readers, dares=worse, newest=better)["verdict"] == "loses"
    assert figures(readers, dares=worse, newest=worse)["verdict"] == "undecided"
    assert figures(readers, dares=np.full(400, 9), newest=worse)["verdict"] == "mixed"


def test_intervals_are_over_readers():
    places = np.repeat([0, TOP] * 5, 40)
    few, many = (
        figures(readers, dares=places)["results"]["dares"]["hr10_interval"]
        for readers in (np.arange(400) // 40, np.arange(400))
    )
    assert np.ptp(few) > 5 * np.ptp(many)
