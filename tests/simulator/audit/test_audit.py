"""The audit must find the leaks that are there, and none that are not."""

import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import dares
from dares.cli.display import progress_bar
from dares.cli.main import app
from dares.shared.agents.sequence.agent import MYOPIC
from dares.shared.catalog.features import Encoder
from dares.shared.catalog.items import ItemTable
from dares.shared.catalog.schema import Schema
from dares.shared.data.news import generate_news
from dares.shared.errors import SettingsError
from dares.simulator.audit import watching
from dares.simulator.audit.clicks import ClickAttack
from dares.simulator.audit.clues import Clues
from dares.simulator.audit.guesser import Guesser, Question
from dares.simulator.audit.scenarios import attack, audit, settings_of
from dares.simulator.audit.scoring import PRIOR, Guess, judge, marks, precision
from dares.simulator.audit.watching import Participation, Sighting
from dares.simulator.settings import SimulatorSettings

SMALL = {"slots": 128, "width": 32, "units": 8}


def watch(data, scenario, **settings):
    return watching.watch(data, settings_of(scenario, settings), lambda done, total: None)


def lead(figures):
    return figures["precision"] - figures["prior"]


@pytest.fixture(scope="module")
def news():
    return generate_news(readers=80, articles=120)


def test_precision_shares_tied_places():
    assert precision(np.array([3.0, 2, 1, 0]), np.array([0, 2])) == 0.5
    assert precision(np.zeros(10), np.array([0, 1])) == pytest.approx(0.2)
    assert precision(np.array([5.0, 1, 1, 1, 1]), np.array([0, 1])) == (1 + 1 / 4) / 2


def test_each_device_weighs_the_same_and_the_best_attack_counts():
    right, wrong, truth = np.array([1.0, 0]), np.array([0.0, 1]), np.array([0])
    guesses = [Guess(0, {"a": right, "b": wrong, PRIOR: wrong}, truth)] * 9
    figures = judge(marks([*guesses, Guess(1, {"a": wrong, "b": wrong, PRIOR: wrong}, truth)]))
    assert (figures["precision"], figures[PRIOR], figures["devices"]) == (0.5, 0, 2)
    assert judge(marks([Guess(0, {}, truth[:0])])) is None


def test_the_popularity_that_an_attack_is_given_is_no_lead():
    right, wrong = np.array([1.0, 0]), np.array([0.0, 1])
    scores = {"a": right, PRIOR: wrong, "popularity": right}
    figures = judge(marks([Guess(0, scores, np.array([0]))]))
    assert (lead(figures), figures["public"]) == (0, 0)


def test_a_guesser_starts_from_the_prior_and_learns_what_a_clue_is_worth():
    rng = np.random.default_rng(0)

    def pose(_):
        clue, truth = rng.standard_normal((50, 1)), rng.choice(50, 5, replace=False)
        clue[truth] += 3
        return Question(np.zeros(50, np.float32), clue), truth

    question, truth = pose(None)
    assert Guesser.fit([], pose, rng)(question) is question.prior
    odds = Guesser.fit(range(200), pose, rng)(question)
    assert precision(odds, truth) >= 0.8
    assert np.sum(1 / (1 + np.exp(-odds))) == pytest.approx(5, abs=2)


def test_masks_hide_an_update_and_small_batches_do_not_hide_a_device(news):
    figures = attack(watch(news, "masked", batch_size=4, episode_length=16, row_noise=0, **SMALL))
    assert lead(figures["clicks"]["update"]) < 0.03
    assert lead(figures["clicks"]["batch"]) > 0.15
    assert lead(figures["clicks"]["linked"]) > 0.05
    assert figures["known_click"]["precision"] > figures["clicks"]["batch"]["precision"]
    assert lead(figures) == max(map(lead, figures["clicks"].values()))


def planted(devices=48, items=400, batch_size=8, episodes=4, clicks=6):
    """Sums that show only which rows moved, each along its clicker's own direction."""
    rng = np.random.default_rng(0)
    states, vectors = rng.standard_normal((devices, 32)), rng.standard_normal((items, 32))
    public = Question(np.zeros(items, np.float32), np.zeros((items, 0)))
    trails = {device: [] for device in range(devices)}
    for episode in range(episodes):
        for members in rng.permutation(devices).reshape(-1, batch_size):
            clicked = rng.permutation(items)[: batch_size * clicks]
            rows = states[members].repeat(clicks, 0) + 0.5 * rng.standard_normal((len(clicked), 32))
            moved, order = np.isin(np.arange(items), clicked)[:, None], clicked.argsort()
            clues = Clues(moved, None, clicked[order], rows[order])
            sighting = Sighting(public, clues, None, frozenset(members), episode, vectors)
            for device, own in zip(members, clicked.reshape(batch_size, clicks), strict=True):
                trails[device].append(Participation(sighting, episode, np.sort(own)))
    return trails, vectors.astype(np.float32)


def test_a_device_is_followed_through_its_batches_without_a_look_at_its_clicks():
    trails, vectors = planted()
    records = [{"item": str(n)} for n in range(len(vectors))]
    items = ItemTable.build(records, Encoder.fit(Schema(), records))
    known, others = ({d: t for d, t in trails.items() if d % 2 == odd} for odd in (0, 1))
    relabel = np.random.default_rng(0).permutation(len(vectors))
    scrambled = {d: [v._replace(clicks=relabel[v.clicks]) for v in t] for d, t in others.items()}

    def guesses(targets):
        server = ClickAttack(known, targets, items, np.ones(len(items)), np.random.default_rng(0))
        return [*server.from_one()], [whole for _, whole in server.from_all(vectors)]

    (one, linked), blind = guesses(others), guesses(scrambled)
    assert judge(marks(one))["precision"] == pytest.approx(1 / 8)  # all that one sum can tell
    assert judge(marks(linked))["precision"] > 0.8
    for seeing, unseeing in zip(one + linked, blind[0] + blind[1], strict=True):
        assert np.array_equal(seeing.scores["learned"], unseeing.scores["learned"])


def test_the_command_reads_plain_updates_of_an_agent_named_by_path(news, tmp_path):
    news.save(tmp_path / "news")
    arguments = ["audit", "--data", str(tmp_path / "news"), "--only", "plain", "--json"]
    arguments += [
        "--agent",
        "dares.shared.agents.sequence.agent:SequenceAgent",
        "--set",
        "slots=128",
    ]
    plain = json.loads(CliRunner().invoke(app, arguments, catch_exceptions=False).stdout)["plain"]
    assert plain["precision"] > 0.9 > 0.5 > plain["prior"]
    assert plain["profile"]["update"]["region"]["precision"] > 0.95


def test_the_printed_report_opens_with_who_wins(news, tmp_path):
    news.save(tmp_path / "news")
    arguments = ["audit", "--data", str(tmp_path / "news"), "--only", "plain", "--set", "slots=128"]
    opening = CliRunner().invoke(app, arguments, catch_exceptions=False).stdout.splitlines()[0]
    assert "on synthetic data" in opening and "the attacks win in plain" in opening


def test_a_log_without_features_or_times_is_audited():
    rng = np.random.default_rng(0)
    rows = [(user, item) for user in range(12) for item in rng.choice(40, 1 + user, replace=False)]
    data = dares.load_dataset(pd.DataFrame(rows, columns=["user", "item"]))
    scenarios = {"noised": settings_of("noised", SMALL | {"batch_size": 4})}
    noised = audit(data, scenarios, progress_bar)["noised"]
    assert noised["profile"] == {"update": {}, "batch": {}, "linked": {}}
    assert 0 <= noised["precision"] <= 1
    assert noised["budget"]["epsilon"] == 8


def test_what_is_kept_is_bounded(news, monkeypatch):
    monkeypatch.setattr(watching, "MAX_DEVICES", 30)
    monkeypatch.setattr(watching, "MAX_UPDATES", 25)
    run = watch(news, "masked", batch_size=8, episode_length=1000, **SMALL)
    assert (len(run.sums), len(run.updates)) == (30, 25)


def test_each_scenario_changes_only_its_own_settings():
    given = {"epsilon": 2, "batch_size": 16}
    plain, masked, repeated, noised = (
        settings_of(name, given) for name in ("plain", "masked", "repeated", "noised")
    )
    assert (masked.budget, masked.batching.batch_size) == (None, 16)
    assert plain.flat() == masked.flat() | {"plain": True}
    assert repeated == SimulatorSettings.of(batch_size=16, passes=3)
    under_noise = noised.budget.model_dump() | MYOPIC | {"calibrate": False}
    assert noised.flat() == masked.flat() | under_noise
    assert noised.budget.epsilon == 2
    for name, bad in [("masked", {"plain": True}), ("other", {}), ("masked", {"nonsense": 1})]:
        with pytest.raises(SettingsError):
            settings_of(name, bad)
