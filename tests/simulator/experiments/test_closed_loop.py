from contextlib import closing

import numpy as np
import pytest

from dares import DaresError
from dares.shared.data.news import DAY
from dares.shared.settings import Settings
from dares.simulator.experiments import closed_loop
from dares.simulator.experiments.off_policy import Logged, estimates
from dares.simulator.experiments.online import news_site
from dares.simulator.experiments.policies import CENTRAL, CentralOptions, Federation
from dares.simulator.experiments.readers import Readers
from dares.simulator.federation.audience import SLATE

DAYS = 10


@pytest.fixture(scope="module")
def site():
    return news_site(200, DAYS)


def central_run(site, name, **options):
    readers = Readers(site, DAYS, seed=0)
    policy = CENTRAL[name](site, readers, CentralOptions(**options), 0)
    return readers, list(closed_loop.exchanges(readers, policy))


def test_readers_tire_and_recover(site):
    tired, fresh = Readers(site, DAYS, seed=0), Readers(site, DAYS, seed=0)
    articles = tired.eligible(0, now := tired.start)
    slate = articles[:SLATE]
    reaction = tired.react(0, now, slate)
    skipped, others = slate[~reaction.clicked], articles[SLATE:]

    def left(time, which):
        return tired.chances(0, time, which) / fresh.chances(0, time, which)

    assert len(skipped)
    assert (left(now, skipped) < 0.6).all()
    assert left(now, others).min() < left(now + 4 * DAY, others).min() < 1


def test_articles_come_and_go_and_interests_shift_midway(site):
    readers = Readers(site, DAYS, seed=0)
    first, last = (set(readers.eligible(0, time)) for time in (readers.start, readers.end))
    assert first - last
    assert last - first
    articles = readers.eligible(0, readers.shift)
    earlier, before, after = (readers.chances(0, readers.shift + s, articles) for s in (-2, -1, 0))
    assert np.allclose(earlier, before, rtol=1e-3)
    assert not np.allclose(before, after, rtol=0.1)


def test_better_service_brings_clicks_and_returns(site):
    runs = {name: central_run(site, name) for name in ("random", "linucb", "oracle")}
    chance, bandit, oracle = (closed_loop.measure(*run) for run in runs.values())
    assert 1.5 * chance["ctr"] < bandit["ctr"] < oracle["ctr"]
    assert 1.2 * chance["return_visits"] < oracle["return_visits"]
    assert oracle["pickup_hours"] < chance["pickup_hours"]


def test_off_policy_estimates_find_the_truth_that_the_raw_rate_misses(site):
    readers, run = central_run(site, "oracle", explore=0.5, skip_penalty=0)
    raw = closed_loop.measure(readers, run)["ctr"]
    for found in closed_loop.off_policy(site, readers, run).values():
        for method in ("ips", "snips", "dr"):
            margin = 3 * found[f"{method}_error"]
            assert abs(found[method] - found["truth"]) < margin < raw - found["truth"]


def test_the_estimators_follow_their_formulas():
    shown = np.array([True, False, True, False, False, True])
    probability, clicked = np.array([0.8, 0, 0.5, 0, 0, 0.25]), np.arange(6) == 2
    log = Logged(np.repeat([0, 1, 2], 2), shown, probability, clicked, np.zeros(6, int))
    found = estimates(log, np.full(6, 0.5))
    weights = np.array([0.625, 1, 2])
    assert found["ips"].value == pytest.approx(1 / 3)
    assert found["snips"].value == pytest.approx(1 / weights.sum())
    guesses = np.array([1, 0, 1])  # each visit's rate comes from the visits of the other parity
    assert found["dr"].value == pytest.approx(np.mean(guesses + weights * ([0, 1, 0] - guesses)))
    with pytest.raises(DaresError, match="probability"):
        estimates(log._replace(probability=np.zeros(6)), np.full(6, 0.5))


def test_real_clients_train_the_learner_repeatably_and_log_true_probabilities():
    site, settings, runs = news_site(25, 6), Settings.of(plain=True, batch_size=4, width=8), []
    for _ in range(2):
        readers = Readers(site, 6, seed=0)
        with closing(Federation(site, settings, explore=0.3)) as federation:
            run = list(closed_loop.exchanges(readers, federation))
        runs.append(federation.learner.model().ranking)
    assert np.array_equal(*runs)
    counted = federation.learner.sums.arms["agent"]
    assert 0.5 * SLATE * len(run) < counted["shown"] <= SLATE * len(run)
    # A client also credits a later click on something that it once showed.
    clicks = sum(each.reaction.clicked.sum() + len(each.reaction.found) for each in run)
    assert 0 < counted["clicked"] <= clicks
    # Each eligible article is shown with its logged probability, so these weights average to 1.
    weights = [(1 / each.slate.probabilities).sum() / len(each.visit.eligible) for each in run]
    assert np.mean(weights) == pytest.approx(1, abs=0.25)


def test_online_reports_rivals_ablations_and_estimates(experiment, no_plots, tmp_path):
    size = "--readers", 12, "--days", 4
    tuned = experiment(
        *("tune", "--online", "--only", "popularity", "--trials", 2, *size), data="news", out="t"
    )
    settings = "--set", "batch_size=4", "--set", "width=8", "--tuned", tmp_path / "t"
    found = experiment("online", *size, *settings, "--seeds", 1, data="news")
    results, runs = found["results"], found["runs"]
    assert runs["sequence, no actor-critic"][0]["settings"]["policy_weight"] == 0
    assert runs["sequence, discount 0"][0]["settings"]["discount"] == 0
    assert runs["popularity"][0]["settings"].items() >= tuned["best"]["popularity"].items()
    assert runs["popularity"][0]["curve"] != tuned["runs"]["popularity 1"][0]["curve"]
    assert found["ctr_ratios"]["linucb"] == results["sequence"]["ctr"] / results["linucb"]["ctr"]
    assert runs["sequence"][0]["off_policy"]["random"].keys() > {"truth", "ips", "snips", "dr"}
    assert all(row.keys() > {"return_visits", "pickup_hours"} for row in results.values())
