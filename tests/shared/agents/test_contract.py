"""What every agent must do."""

import numpy as np
import pytest
import torch
from harness import FIELDS, small_catalog

from dares.server.learning.learner import Learner
from dares.shared.agents.agent import Agent, Query
from dares.shared.agents.ranker import Ranker
from dares.shared.agents.registry import BUILT_IN, agent_for, chosen_agent, named_agent
from dares.shared.catalog.items import ItemTable
from dares.shared.catalog.schema import Schema
from dares.shared.episodes import Episode, Log, cut_episodes
from dares.shared.errors import ProtocolError, SettingsError
from dares.shared.protocol.model import Model
from dares.shared.settings import Settings


class Bench:
    def __init__(self, agent, catalog=None, fields=FIELDS):
        catalog = catalog or small_catalog()
        self.learner = Learner.start(Settings.of(agent=agent, episode_length=7), fields, catalog)
        self.agent, self.encoder = self.learner.agent, self.learner.card.encoder
        self.items = ItemTable.build(catalog, self.encoder).with_slots(self.learner.slots)
        self.rng = np.random.default_rng(0)
        noise = self.rng.normal(0, 0.02, self.agent.layout.size).astype(np.float32)
        self.weights = self.learner.model().training + noise

    def log(self, length, click_rate=0.7):
        screens = [{"screen": f"screen {n % 2}"} for n in range(length)]
        return Log(
            items=self.rng.integers(len(self.items), size=length),
            clicked=self.rng.random(length) < click_rate,
            times=1e9 + np.cumsum(self.rng.exponential(500, length)),
            context=self.encoder.contexts(screens).dense(),
            profile=self.encoder.users([{"age": 20 + length}]).dense()[0],
        )

    def episodes(self, *logs):
        rules = self.learner.card.episodes
        return [
            Episode(log, cut, int(self.rng.integers(2**31)))
            for log in logs
            for cut in cut_episodes(log.clicked, np.arange(len(log)), rules, self.rng)
        ]

    def query(self, log, candidates=None):
        context = np.zeros(self.encoder.context_width, np.float32)
        return Query(log.take(log.clicked), 2e9, context, candidates)


@pytest.fixture(params=BUILT_IN)
def name(request):
    return request.param


def test_stacked_gradients_equal_per_device_ones(name):
    bench = Bench(name)
    episodes = bench.episodes(*(bench.log(length) for length in (8, 13, 30, 70)))
    stacked, counters = bench.agent.gradients(bench.weights, bench.items, episodes)
    assert stacked.shape == (len(episodes), bench.agent.layout.size)
    for episode, gradient, counts in zip(episodes, stacked, counters, strict=True):
        alone, own_counts = bench.agent.gradients(bench.weights, bench.items, [episode])
        assert np.linalg.norm(gradient) > 0
        assert np.linalg.norm(alone[0] - gradient) < 1e-4 * np.linalg.norm(gradient)
        assert own_counts[0].tolist() == counts.tolist()


def test_gradients_are_those_of_the_loss(name):
    bench = Bench(name)
    bench.agent.options = bench.agent.options.model_copy(update={"row_noise": 0})
    episodes = bench.episodes(bench.log(12), bench.log(25))
    own = bench.agent.gradients(bench.weights, bench.items, episodes)[0]
    by_autograd = Agent.gradients(bench.agent, bench.weights, bench.items, episodes)[0]
    assert np.linalg.norm(own - by_autograd) < 1e-4 * np.linalg.norm(own)


@pytest.mark.parametrize("changed", ["nothing", "loss", "gradients"])
def test_every_way_of_asking_gives_the_same_gradients_in_a_subclass_too(name, changed):
    def loss(self, *arguments):
        losses, counters = BUILT_IN[name].loss(self, *arguments)
        return 2 * losses, counters

    def gradients(self, flat, items, episodes):
        found, counters = BUILT_IN[name].gradients(self, flat, items, episodes)
        return 2 * found, counters

    methods = {
        method.__name__: method for method in (loss, gradients) if method.__name__ == changed
    }
    bench, agent = Bench(name), Bench(type("Doubled", (BUILT_IN[name],), methods)).agent
    episodes, items = bench.episodes(bench.log(12), bench.log(25)), bench.items
    cohorts = [(bench.weights, episodes[:2]), (0.5 * bench.weights, episodes[2:])]
    wanted = [bench.agent.gradients(flat, items, own) for flat, own in cohorts]
    wanted, counters = (np.concatenate(parts) for parts in zip(*wanted, strict=True))
    wanted *= 2 if methods else 1

    total, counts = agent.gradient_sum(cohorts, items)
    assert np.linalg.norm(total - wanted.sum(0)) < 1e-4 * np.linalg.norm(total)
    assert counts.tolist() == counters.tolist()
    flats = [flat for flat, own in cohorts for _ in own]
    deferred = agent.deferred_gradients(items, episodes)
    found = np.concatenate([job(flat)[0] for job, flat in zip(deferred, flats, strict=True)])
    assert np.linalg.norm(found - wanted) < 1e-4 * np.linalg.norm(found)


@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize("fields", [FIELDS, Schema()], ids=["fields", "none"])
def test_a_tiny_catalogue_that_one_person_has_all_of(name, size, fields):
    bench = Bench(name, small_catalog(size), fields)
    log = bench.log(20, click_rate=1)
    assert np.isfinite(
        bench.agent.gradients(bench.weights, bench.items, bench.episodes(log))[0]
    ).all()
    scores = Ranker(bench.agent, bench.learner.model(), bench.items).scores(bench.query(log))
    assert scores.shape == (size,)
    assert np.isfinite(scores).all()


def test_an_episode_of_skips_alone(name):
    bench = Bench(name)
    log = bench.log(30, click_rate=0)
    log.clicked[:5] = True
    gradients, _ = bench.agent.gradients(bench.weights, bench.items, bench.episodes(log)[-2:])
    assert np.isfinite(gradients).all()


@pytest.mark.parametrize("length", [0, 1, 200])
def test_a_subset_gets_the_scores_of_the_whole(name, length):
    bench = Bench(name)
    score = bench.agent.scorer(bench.agent.tensors(bench.weights), bench.items)
    log, wanted = bench.log(length, click_rate=1), np.array([7, 3, 3, 59])
    with torch.no_grad():
        whole, part = score(bench.query(log)), score(bench.query(log, wanted))
    assert whole.std() > 0
    np.testing.assert_allclose(part, whole[wanted], atol=1e-4)


def test_the_model_file_gives_back_exactly_the_model(name):
    model = Bench(name).learner.model()
    read = Model.from_bytes(model.to_bytes())
    agent_for(read.card).check_fits(read)
    assert read.card == model.card
    for part in ("ranking", "training", "slots"):
        np.testing.assert_array_equal(getattr(read, part), getattr(model, part))
    assert all(model.to_bytes() == read.to_bytes() for _ in range(10))


def test_a_path_that_a_model_names_is_never_imported(tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ProtocolError, match="pass its class"):
        named_agent("planted:Agent")


@pytest.mark.parametrize("choice", ["nonesuch", "json:loads", "no.such:Module", ":", 3])
def test_an_unknown_agent_is_a_clear_error(choice):
    with pytest.raises(SettingsError, match="agent"):
        chosen_agent(choice)
