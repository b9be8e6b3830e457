"""Devices that send as they go, on a synthetic news site."""

import numpy as np
import pandas as pd
import pytest

import dares
from dares.cli.display import progress_bar
from dares.shared.errors import SettingsError
from dares.simulator.audit import watching
from dares.simulator.audit.clicks import ClickAttack
from dares.simulator.audit.scenarios import attack, audit, settings_of
from dares.simulator.audit.scoring import PRIOR

LIMIT = 0.10
HOUR = 3600


def site(readers, seed=0):
    """Each reader comes once, for a few clicks. Articles differ in appeal, and fade in hours."""
    rng, hours, articles = np.random.default_rng(seed), 24, 200
    published = 1.7e9 + HOUR * rng.uniform(-12, hours, articles)
    appeal, rows = rng.normal(0, 1.5, articles), []
    for reader, start in enumerate(1.7e9 + HOUR * rng.uniform(0, hours, readers)):
        pull = np.where(published < start, appeal + (published - start) / (4 * HOUR), -np.inf)
        read = np.argsort(-pull - rng.gumbel(size=articles))[: rng.integers(2, 5)]
        rows += [(reader, item, start + 120 * n) for n, item in enumerate(rng.permutation(read))]
    items = pd.DataFrame({"item": range(articles), "published": published})
    return dares.Dataset.from_pandas(
        pd.DataFrame(rows, columns=["user", "item", "timestamp"]), items, synthetic=True
    )


def watch(data, gather=1, **settings):
    masked = settings_of("masked", settings | {"order": "time"})
    return watching.watch(data, masked, lambda done, total: None, gather)


def lead(figures):
    return figures["precision"] - figures[PRIOR]


@pytest.fixture(autouse=True)
def few_single_updates(monkeypatch):
    """The masks are tested elsewhere, and these would take most of the time."""
    monkeypatch.setattr(watching, "MAX_UPDATES", 50)


def test_the_default_noise_holds_the_lead_on_single_clicks_which_would_else_form_a_chain():
    data = site(1000)
    usual, bare = attack(watch(data)), attack(watch(data, row_noise=0))
    assert lead(usual["clicks"]["batch"]) > 0.01  # the counts are read
    assert max(lead(usual), lead(usual["by_clicks"]["1"])) <= LIMIT < lead(bare["by_clicks"]["1"])
    assert usual[PRIOR] > usual["popularity"] + 0.03
    named = usual["narrow"]["named"]
    assert usual["narrow"]["chance"] < named["1"] < named["5"] < named["20"] > 0.9


def test_the_default_noise_holds_the_lead_on_episodes_of_ten_clicks():
    def lead_with(**settings):
        masked = settings_of("masked", settings | {"episode_length": 20})
        return lead(attack(watching.watch(dares.load_dataset("news"), masked, lambda *_: None)))

    assert lead_with() <= LIMIT < lead_with(row_noise=0)


def test_a_server_that_knows_each_uploads_region_guesses_better():
    """Every reader opens one article, and mostly one of their own region's."""
    rng, readers, regions = np.random.default_rng(0), 1600, 10
    region = rng.integers(regions, size=readers)
    about = np.where(rng.random(readers) < 0.8, region, rng.integers(regions, size=readers))
    log = {"user": range(readers), "item": about + regions * rng.integers(6, size=readers)}
    log |= {"timestamp": 1.7e9 + 20 * np.arange(readers), "region": [f"r{n}" for n in region]}
    items = pd.DataFrame({"item": range(6 * regions), "published": 1.7e9 - HOUR})
    run = watch(dares.Dataset.from_pandas(pd.DataFrame(log), items, synthetic=True))
    told = attack(run)["clicks"]["chained"]
    run.sums = {d: [v._replace(context=None) for v in trail] for d, trail in run.sums.items()}
    blind = attack(run)["clicks"]["chained"]
    assert told[PRIOR] > blind[PRIOR] + 0.03  # the model alone knows what a region reads
    assert told["precision"] > max(blind["precision"], told[PRIOR]) + 0.05


def test_gathered_clicks_go_out_together():
    data = site(100)
    trails = watch(data, gather=3, batch_size=4).sums.values()
    sizes = {tuple(len(visit.clicks) for visit in trail) for trail in trails}
    assert sizes == {(2,), (3,), (3, 1)}
    with pytest.raises(SettingsError, match="order=time"):
        audit(data, {"masked": settings_of("masked", {})}, progress_bar, gather=2)


def test_the_prior_reads_no_sum_and_no_attack_reads_the_clicks_that_it_is_scored_on():
    run = watch(site(120), batch_size=8)
    known, others = ({d: t for d, t in run.sums.items() if d % 2 == odd} for odd in (0, 1))

    def scores(name, targets=others, popularity=run.popularity):
        server = ClickAttack(known, targets, run.items, popularity, np.random.default_rng(0))
        guesses = [g for each, whole in server.from_all(run.final_rows) for g in (*each, whole)]
        return np.array([guess.scores[name] for guess in guesses])

    relabel = np.random.default_rng(0).permutation(len(run.items))
    scrambled = {d: [v._replace(clicks=relabel[v.clicks]) for v in t] for d, t in others.items()}
    assert np.array_equal(scores("learned"), scores("learned", scrambled))

    prior = scores(PRIOR)
    for trail in run.sums.values():
        for visit in trail:
            visit.sighting.clues.items[:] = 0
    assert np.array_equal(prior, scores(PRIOR, popularity=run.popularity[relabel]))
