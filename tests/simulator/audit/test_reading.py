"""Clicks that wait for their reading time, on a synthetic news site."""

from dataclasses import replace
from itertools import chain

import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr

import dares
from dares.shared.agents.sequence import depth, worth
from dares.shared.agents.sequence.agent import MYOPIC
from dares.simulator.audit import watching
from dares.simulator.audit.reading import AHEAD, ReadingTimes
from dares.simulator.audit.scenarios import attack, settings_of
from dares.simulator.federation.virtual import VirtualFederation
from dares.simulator.settings import SimulatorSettings
from dares.simulator.training import Job

SETTINGS = {"order": "time", "batch_size": 16, "slots": 128, "width": 16, "units": 8}


def site(readers, titled=True):
    """Each reader opens six articles at random. Half of each title is words that many share."""
    rng, articles = np.random.default_rng(0), 120
    pauses = rng.lognormal(4, 1, (readers, 6))
    log = {
        "user": np.arange(readers).repeat(6),
        "item": np.concatenate([rng.permutation(articles)[:6] for _ in range(readers)]),
        "timestamp": 1.7e9 + (rng.uniform(0, 3600, (readers, 1)) + pauses.cumsum(1)).ravel(),
    }
    items = pd.DataFrame({"item": range(articles), "published": 1.7e9})
    if titled:
        words = np.hstack([rng.integers(*among, (articles, 4)) for among in ((0, 8), (8, 2000))])
        items["title"] = [" ".join(f"word{word}" for word in title) for title in words]
    return dares.Dataset.from_pandas(pd.DataFrame(log), items, synthetic=True)


def watch(data, gather=1, **settings):
    masked = settings_of("masked", SETTINGS | settings)
    return watching.watch(data, masked, lambda *_: None, gather)


@pytest.fixture(autouse=True)
def few_single_updates(monkeypatch):
    monkeypatch.setattr(watching, "MAX_UPDATES", 0)


def signs_of_pairs(run):
    """Whether each was timed, and its size. A pair's first click was, and its second was not."""
    sizes = []
    for visit in (pair for pair in chain(*run.sums.values()) if len(pair.clicks) == 2):
        own = visit.sighting.clicked
        for place in np.flatnonzero(np.isin(own.items, visit.clicks) & (own.counts < 1.5)):
            sizes.append((own.items[place] in visit.timed, abs(own.reads.errors[place])))
    return np.transpose(sizes)


def test_a_sum_shows_each_items_sign_but_not_which_of_a_pair_was_timed():
    run = watch(site(150))
    timed, sizes = signs_of_pairs(run)  # a pair is clipped more than one click
    assert timed.sum() > 40 and np.median(sizes) > 0.3
    assert abs(spearmanr(timed, sizes).statistic) < 0.2
    assert attack(run)["reading_times"] == "synthetic"


def test_a_sum_would_show_which_was_timed_if_the_other_sent_no_sign(monkeypatch):
    def only_if_timed(gradient, weights, words, episode, read_seconds):
        clicks = episode.cut.events[episode.log.clicked[episode.cut.events]]
        timed = replace(episode.cut, steps=clicks[np.isfinite(depth.seconds_of(episode))])
        depth.add_depth_gradient(
            gradient, weights, words, replace(episode, cut=timed), read_seconds
        )

    monkeypatch.setattr(worth, "add_depth_gradient", only_if_timed)
    assert spearmanr(*signs_of_pairs(watch(site(150)))).statistic > 0.7


def test_a_held_click_goes_with_the_next_or_just_before_the_next_visit_or_never():
    day, week = 86_400, 7 * 86_400
    times = [0, 60, 100, 130, 140, day, day + 5, day + 50, 2 * week, 2 * week + 9]
    clicked = [True, True, False, True, False, False, True, True, True, True]
    log = {"user": 0, "item": range(10), "timestamp": 1.7e9 + np.array(times), "clicked": clicked}
    data = dares.Dataset.from_pandas(pd.DataFrame(log))
    job = Job.start(SimulatorSettings.of(order="time", plain=True, batch_size=1), data)
    reading = ReadingTimes(job.population, 30, np.random.default_rng(0))
    job.population = people = reading.told_by(job.population, 1.0, as_they_go=True)
    cuts = [cut.events.tolist() for cut in VirtualFederation(job).cuts[0]]
    assert cuts == [[0], [1], [2, 3], [4, 5, 6], [7], [8]]
    sent = [0, 130, day + 5 - AHEAD, day + 50, 2 * week - AHEAD, 2 * week]
    assert people.sent[[cut[-1] for cut in cuts]] - 1.7e9 == pytest.approx(sent, abs=1e-4)
    assert np.flatnonzero(np.isfinite(people.seconds)).tolist() == [1, 3, 6, 7, 9]


def test_gathered_clicks_tell_their_times_even_if_none_is_held():
    trails = watch(site(16), gather=3, timed_share=0, batch_size=4).sums.values()
    assert {(len(v.clicks), len(v.timed)) for trail in trails for v in trail} == {(3, 2)}


def test_the_synthetic_times_vary_and_go_with_the_pauses():
    people = Job.start(settings_of("masked", SETTINGS), site(40)).population
    times = ReadingTimes(people, 30, np.random.default_rng(0)).told_by(people, 0, as_they_go=False)
    depths = depth.depth_of_read(times.seconds, 30)
    assert np.mean(abs(depths - 0.5) > 0.3) > 0.5
    pauses = np.diff(people.times.reshape(-1, 6)).ravel()
    assert spearmanr(pauses, times.seconds.reshape(-1, 6)[:, :-1].ravel()).statistic > 0.99


@pytest.mark.parametrize(
    ("titled", "settings"),
    [(False, {}), (True, MYOPIC), (True, {"order": "shuffled"}), (True, {"timed_share": 0})],
)
def test_devices_get_no_reading_times_where_none_would_be_told_on_words(titled, settings):
    assert watch(site(16, titled), **settings).reading is None
