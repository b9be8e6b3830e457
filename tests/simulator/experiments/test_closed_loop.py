from contextlib import closing

import numpy as np
import pytest
from harness import ROOT

from dares import DaresError
from dares.shared.errors import DataError, SettingsError
from dares.shared.settings import Settings
from dares.shared.times import DAY
from dares.simulator.experiments import closed_loop
from dares.simulator.experiments.clients import Federation
from dares.simulator.experiments.online import World, _off_policy_part, online
from dares.simulator.experiments.policies import CENTRAL, Central, CentralOptions, Oracle
from dares.simulator.experiments.readers import BaitedReaders, Readers
from dares.simulator.experiments.study import Study
from dares.simulator.federation.audience import SLATE

DAYS = 10


@pytest.fixture(scope="module")
def site():
    return Readers.site(200, DAYS)


def central_run(site, name, world=Readers, days=DAYS, **options):
    readers = world(site, days, seed=0)
    policy = CENTRAL[name](site, CentralOptions(**options), 0)
    if isinstance(policy, Oracle):
        policy.readers = readers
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

    few = closed_loop.off_policy(site, readers, run[:5])
    assert [[*found] for found in few.values()] == [["truth"], ["truth"]]
    halved = [e._replace(slate=e.slate._replace(probabilities=e.slate[1] / 2)) for e in run]
    with pytest.raises(DataError, match="the weights average"):
        closed_loop.off_policy(site, readers, halved)


def test_bait_is_clicked_more_and_read_less_and_drives_readers_away():
    site = BaitedReaders.site(50, DAYS)
    baited, usual = BaitedReaders(site, DAYS, seed=0), Readers(site, DAYS, seed=0)
    articles = baited.eligible(0, now := baited.start)
    bait = baited.bait[articles]
    assert baited.bait.mean() == pytest.approx(0.3, abs=0.01)
    odds = [np.log1p(-world.chances(0, now, articles)) for world in (baited, usual)]
    assert odds[0] / odds[1] == pytest.approx(1 + bait)
    assert baited.seconds(0, articles) / usual.seconds(0, articles) == pytest.approx(1 - 0.8 * bait)
    left = set()
    for reader in range(len(baited)):
        clicks = baited.react(reader, now, articles[bait][:SLATE]).clicked.sum()
        mood = Readers.visits_a_day(baited, reader)
        assert baited.visits_a_day(reader) / mood == pytest.approx(0.7**clicks)
        left.add(clicks)
    assert len(left) > 1


def test_in_the_bait_world_looking_ahead_gets_more_clicks_at_a_lower_ctr():
    site, given = BaitedReaders.site(200, 20), Oracle.defaults
    greedy, far = (
        closed_loop.measure(*central_run(site, name, BaitedReaders, 20, **given))
        for name in ("oracle", "far-sighted-oracle")
    )
    assert far["ctr"] < greedy["ctr"]
    assert far["clicks_per_reader"] > 1.1 * greedy["clicks_per_reader"]
    assert far["return_visits"] > 1.5 * greedy["return_visits"]


def test_users_plug_in_their_own_readers_and_policies(experiment, no_plots, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    own = "own_world:Engaging"
    given = "--only", "random", "--model", own, "--set", f"{own}.hope=5", "--seeds", 1
    skimming, usual = (
        experiment("online", "--world", world, *given, "--days", 3, data="news", out=world[:3])
        for world in ("own_world:Skimmers", "news")
    )
    assert skimming["runs"][own][0]["settings"]["hope"] == 5
    assert skimming["results"].keys() == {"random", own}
    less, more = (found["results"]["random"] for found in (skimming, usual))
    assert less["clicks_per_reader"] == more["clicks_per_reader"]
    assert less["minutes_per_reader"] < 0.97 * more["minutes_per_reader"]


def test_readers_may_leave_for_good(site):
    class Leaving(Readers):
        def visits_a_day(self, reader):
            return 0.0 if self._last_visit[reader] else super().visits_a_day(reader)

    found = closed_loop.measure(*central_run(site, "random", Leaving))
    assert found["return_visits"] == 0 < found["clicks_per_reader"]


@pytest.mark.parametrize("scores", [lambda n: np.full(n, np.nan), lambda n: np.ones(1)])
def test_a_policy_without_a_score_for_each_article_is_stopped(site, scores):
    class Faulty(Central):
        def scores(self, visit):
            return scores(len(visit.eligible))

    with pytest.raises(DaresError, match="`scores` of Faulty"):
        next(closed_loop.exchanges(Readers(site, DAYS, 0), Faulty(site, CentralOptions(), 0)))


@pytest.mark.parametrize("method", ["chances", "seconds"])
@pytest.mark.parametrize("give", [lambda n: np.full(n, np.nan), lambda n: -np.ones(n), float])
def test_a_world_without_a_number_for_each_article_is_stopped(site, method, give):
    faulty = type("Faulty", (Readers,), {method: lambda *given: give(len(given[-1]))})
    with pytest.raises(DaresError, match=f"`{method}` of Faulty"):
        central_run(site, "random", faulty)


def test_a_setting_that_no_policy_would_take_is_refused():
    study = Study(None, given={"alpha": 9})
    with pytest.raises(SettingsError, match=r"write linucb\.alpha"):
        online(study, World("news", 1), ["linucb"])


def test_off_policy_estimates_stand_beside_the_truth_of_the_same_seeds():
    estimated = {"random": {"truth": 0.1, "ips": 0.11}, "newest": {"truth": 0.2}}
    refused = {"random": {"truth": 0.3}, "newest": {"truth": 0.4}}
    (part,) = _off_policy_part([estimated, refused])
    assert part.sheet.rows == {
        "random": {"truth": [0.1], "ips": [0.11]},
        "newest": {"truth": [0.2, 0.4]},
    }


def test_the_bait_world_has_both_oracles_and_is_judged_by_clicks(experiment, no_plots):
    size = "--readers", 6, "--days", 2, "--seeds", 2
    found = experiment("online", "--world", "bait", *size, data="news")
    results = found["results"]
    assert results.keys() >= {"sequence", "myopic", "linucb", "oracle", "far-sighted-oracle"}
    assert found["paired"][0]["metric"] == "clicks_per_reader"
    clicks = [results[name]["clicks_per_reader"] for name in ("sequence", "myopic")]
    assert found["click_ratios"]["myopic"] == pytest.approx(clicks[0] / clicks[1])


def test_real_clients_train_the_learner_repeatably_and_log_true_probabilities():
    site, settings, runs = Readers.site(25, 6), Settings.of(plain=True, batch_size=4, width=8), []
    for _ in range(2):
        readers = Readers(site, 6, seed=0)
        with closing(Federation(site, settings, explore=0.3)) as federation:
            run = list(closed_loop.exchanges(readers, federation))
        runs.append(federation.learner.model().ranking)
    assert np.array_equal(*runs)
    counted = federation.learner.sums.arms["agent"]
    assert 0.5 * SLATE * len(run) < counted["shown"] <= SLATE * len(run)
    # A client also credits a later click on something that it once showed.
    clicks = sum(len(each.outcome.read) for each in run)
    assert 0 < counted["clicked"] <= clicks
    # Each eligible article is shown with its logged probability, so these weights average to 1.
    weights = [(1 / each.slate.probabilities).sum() / len(each.visit.eligible) for each in run]
    assert np.mean(weights) == pytest.approx(1, abs=0.25)


def test_real_clients_lists_give_off_policy_estimates():
    readers = Readers(site := Readers.site(150, 3), 3, seed=0)
    with closing(Federation(site, Settings.of(plain=True, width=8), explore=0.5)) as federation:
        run = list(closed_loop.exchanges(readers, federation))
    found = closed_loop.off_policy(site, readers, run)["newest"]
    for method in ("ips", "snips", "dr"):
        assert abs(found[method] - found["truth"]) < 3 * found[f"{method}_error"] < 0.15


def test_online_reports_rivals_ablations_and_estimates(experiment, no_plots, tmp_path):
    size = "--readers", 12, "--days", 4
    search = "--only", "popularity", "--trials", 2, "--set", "popularity.skip_penalty=2"
    tuned = experiment("tune", "--online", *search, *size, data="news", out="t")
    assert tuned["best"]["popularity"]["skip_penalty"] == 2
    settings = "--set", "batch_size=4", "--set", "width=8", "--tuned", tmp_path / "t"
    found = experiment("online", *size, *settings, "--seeds", 1, data="news")
    results, runs = found["results"], found["runs"]
    assert runs["no-bootstrap"][0]["settings"].items() >= {"bootstrap": False, "width": 8}.items()
    assert runs["myopic"][0]["settings"].items() >= {"horizon": 0, "reward_reading": 0}.items()
    assert runs["paper"][0]["settings"]["batch_size"] == 4
    assert "far-sighted-oracle" not in results
    assert runs["popularity"][0]["settings"].items() >= tuned["best"]["popularity"].items()
    assert runs["popularity"][0]["curve"] != tuned["runs"]["popularity 1"][0]["curve"]
    assert found["ctr_ratios"]["linucb"] == results["sequence"]["ctr"] / results["linucb"]["ctr"]
    assert runs["sequence"][0]["off_policy"]["random"].keys() == {"truth"}  # of too few readers
    assert all(
        row.keys() > {"return_visits", "pickup_hours", "clicks_per_reader"}
        for row in results.values()
    )


@pytest.mark.parametrize(("browsers", "share"), [(False, 0), (True, 0), (True, 0.5)])
def test_real_clients_teach_chance_and_depth_but_browsers_need_clicks_that_wait(browsers, share):
    readers = Readers(site := Readers.site(25, 4), 4, seed=0)
    settings = Settings.of(plain=True, batch_size=4, width=8, timed_share=share)
    with closing(Federation(site, settings, browsers=browsers)) as federation:
        list(closed_loop.exchanges(readers, federation))
    learned = federation.learner.agent.layout.split(federation.learner.optimizer.weights)
    assert learned["chance"].all()
    assert learned["depths"].any() == (share > 0 or not browsers)


def test_every_central_policy_can_be_named_in_only(experiment, no_plots):
    size = "--readers", 4, "--days", 1, "--seeds", 1
    found = experiment("online", "--world", "bait", "--only", ",".join(CENTRAL), *size, data="news")
    assert found["results"].keys() == CENTRAL.keys()
