"""Reading times that are told one update late, on a synthetic news site."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr

import dares
from dares.shared.agents.sequence import depth
from dares.shared.agents.sequence.agent import MYOPIC
from dares.simulator.audit import watching
from dares.simulator.audit.reading import ReadingTimes, TimedFederation
from dares.simulator.audit.scenarios import attack, settings_of
from dares.simulator.audit.scoring import precision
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


def watch(data, **settings):
    return watching.watch(data, settings_of("masked", SETTINGS | settings), lambda *_: None)


def clue_alone(run):
    """How often the item that the next batch's sum makes likeliest is the device's."""
    visits = [visit for trail in run.sums.values() for visit in trail if visit.report is not None]
    truths = (visit.sighting.clicked.items.searchsorted(visit.clicks) for visit in visits)
    return np.mean([precision(v.report[:, 0], own) for v, own in zip(visits, truths, strict=True)])


@pytest.fixture(autouse=True)
def few_single_updates(monkeypatch):
    monkeypatch.setattr(watching, "MAX_UPDATES", 0)


def test_a_late_report_names_the_click_before_unless_noise_hides_it(monkeypatch):
    data = site(90)
    usual = watch(data)
    monkeypatch.setattr(depth, "READ_NOISE", 0)
    bare = watch(data)
    figures = attack(bare)
    chained, batch = (figures["clicks"][view]["precision"] for view in ("chained", "batch"))
    assert clue_alone(usual) < 0.22 < 0.3 < clue_alone(bare)
    assert chained > batch + 0.45
    assert figures["reading_times"] == "synthetic"


def test_a_device_knows_the_times_of_all_clicks_but_its_latest_and_they_vary():
    job = Job.start(settings_of("masked", SETTINGS), site(40))
    times = ReadingTimes(job.population, 30, np.random.default_rng(0))
    for batch in TimedFederation(job, times).run():
        for member in batch.members:
            assert np.isfinite(member.episode.log.seconds).tolist() == [
                click < member.turn for click in range(6)
            ]
    depths = times.seconds**2 / (times.seconds**2 + 30**2)
    assert np.mean(abs(depths - 0.5) > depth.SURPRISE) > 0.5
    pauses = np.diff(job.population.times.reshape(-1, 6)).ravel()
    assert spearmanr(pauses, times.seconds.reshape(-1, 6)[:, :-1].ravel()).statistic > 0.99


@pytest.mark.parametrize(
    ("titled", "settings"), [(False, {}), (True, MYOPIC), (True, {"order": "shuffled"})]
)
def test_devices_get_no_reading_times_where_none_would_be_told_late_on_words(titled, settings):
    assert watch(site(16, titled), **settings).reading is None
