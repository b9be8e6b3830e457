"""What every agent must do. docs/agents.md shows how to hold your own to it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import pytest
import torch

from dares.server.learning.learner import Learner
from dares.shared.agents.agent import Agent, Query
from dares.shared.agents.contract import AgentCheck
from dares.shared.agents.ranker import Ranker
from dares.shared.agents.registry import agent_for
from dares.shared.arrays import Floats, Ints
from dares.shared.catalog.embeddings import as_embedding
from dares.shared.catalog.features import Record
from dares.shared.catalog.items import ItemTable
from dares.shared.catalog.schema import Schema
from dares.shared.episodes import Episode, Log, cut_episodes
from dares.shared.privacy.sketch import sketches
from dares.shared.protocol.model import Model
from dares.shared.settings import Settings

TOPICS = ("sport", "science", "cooking")
FIELDS = Schema(
    item={"title": "text", "topic": "category"},
    user={"age": "number", "town": "category"},
    context={"screen": "category"},
)


def _as_news(number: int) -> dict[str, Any]:
    """Some of these come and go while a sample's people read."""
    published = 1e9 + 5000 - 100 * number**2
    vector = as_embedding("embedding", [1, number % 3, number % 7])
    return {"published": published, "expires": published + 100_000, "embedding": vector}


class Sample:
    """An agent with perturbed weights, a synthetic catalogue, and synthetic people to try it on."""

    def __init__(
        self, settings: Mapping[str, Any], size: int = 60, fields: Schema = FIELDS
    ) -> None:
        catalog: list[Record] = [
            {"item": f"item-{n}", "title": f"{TOPICS[n % 3]} story n{n}", "topic": TOPICS[n % 3]}
            | (_as_news(n) if settings.get("news") else {})
            for n in range(size)
        ]
        learner = Learner.start(Settings.of(**{"episode_length": 7, **settings}), fields, catalog)
        self.agent, self.rng = learner.agent, np.random.default_rng(0)
        self.items = ItemTable.build(catalog, self.agent.encoder)
        noise = self.rng.normal(0, 0.02, self.agent.layout.size).astype(np.float32)
        learner.optimizer.start_from(learner.optimizer.weights + noise)
        if learner.terms.cells:
            (clicks,) = sketches([self.items.keys[::3]], learner.terms.cells)
            learner.counter.add(20 * clicks, noise=0.0, now=1e9)
        self.model = learner.model()
        self.weights, self.items = self.model.training, self.model.placed(self.items)
        self.check = AgentCheck(self.agent, self.model, self.items, error=AssertionError)

    def log(self, length: int, click_rate: float = 0.7) -> Log:
        screens = [{"screen": f"screen {n % 2}"} for n in range(length)]
        return Log(
            items=self.rng.integers(len(self.items), size=length),
            clicked=self.rng.random(length) < click_rate,
            times=1e9 + np.cumsum(self.rng.exponential(500, length)),
            context=self.agent.encoder.contexts(screens).dense(),
            profile=self.agent.encoder.users([{"age": 20 + length}]).dense()[0],
            ratings=self.rng.integers(1, 6, length).astype(np.float32),
        )

    def episodes(self, *logs: Log) -> list[Episode]:
        """With private vectors, if the agent has them. That holds its `adapt` to the contract."""
        rules = self.model.card.episodes
        return self.check.adapting(
            [
                Episode(log, cut, int(self.rng.integers(2**31)))
                for log in logs
                for cut in cut_episodes(log.clicked, np.arange(len(log)), rules, self.rng)
            ]
        )

    def query(self, log: Log, candidates: Ints | None = None) -> Query:
        context = np.zeros(self.agent.encoder.context_width, np.float32)
        return Query(log.take(log.clicked), 2e9, context, candidates)

    def scores(self, log: Log, candidates: Ints | None = None) -> Floats:
        """As a device ranks."""
        return Ranker(self.agent, self.model, self.items).scores(self.query(log, candidates))


class AgentContract:
    """Subclass it as `Test...`, and set `agent`. `settings` are any that `Dares` takes."""

    agent: ClassVar[type[Agent]]
    settings: ClassVar[Mapping[str, Any]] = {}

    def sample(self, size: int = 60, fields: Schema = FIELDS) -> Sample:
        return Sample({**self.settings, "agent": self.agent}, size, fields)

    def test_the_first_weights_follow_from_the_seed(self) -> None:
        sample = self.sample()
        sample.check.first_weights()
        first = sample.agent.initial(np.random.default_rng(1))
        assert all(tensor.dtype == np.float32 for tensor in first.values())

    def test_stacked_gradients_equal_per_device_ones(self) -> None:
        sample = self.sample()
        episodes = sample.episodes(*map(sample.log, (8, 13, 30, 70)))
        sample.check.losses(episodes)
        assert sample.check.stacking(episodes).any(axis=1).all()

    def test_the_simulators_shortcuts_give_what_devices_send(self) -> None:
        sample = self.sample()
        sample.check.shortcuts(sample.episodes(sample.log(12), sample.log(25)))

    @pytest.mark.parametrize("size", [1, 3])
    @pytest.mark.parametrize("fields", [FIELDS, Schema()], ids=["fields", "none"])
    def test_a_tiny_catalogue_that_one_person_has_all_of(self, size: int, fields: Schema) -> None:
        sample = self.sample(size, fields)
        log = sample.log(20, click_rate=1)
        gradients, _ = sample.agent.gradients(sample.weights, sample.items, sample.episodes(log))
        assert np.isfinite(gradients).all()
        assert sample.scores(log).shape == (size,)
        assert np.isfinite(sample.scores(log)).all()

    def test_an_episode_of_skips_alone(self) -> None:
        sample = self.sample()
        log = sample.log(30, click_rate=0)
        log.clicked[:5] = True
        skipped = sample.episodes(log)[-2:]
        assert np.isfinite(sample.agent.gradients(sample.weights, sample.items, skipped)[0]).all()

    @pytest.mark.parametrize("length", [0, 1, 200])
    def test_a_subset_gets_the_scores_of_the_whole(self, length: int) -> None:
        sample = self.sample()
        assert sample.check.scores(sample.query(sample.log(length, click_rate=1))).std() > 0

    def test_a_device_scores_as_the_tensors_do(self) -> None:
        """With `takes_arrays`, it hands `scorer` NumPy arrays."""
        sample = self.sample()
        agent, log = sample.agent, sample.log(20)
        query = sample.query(log)._replace(private=sample.episodes(log)[-1].private)
        with torch.no_grad():
            score = agent.scorer(agent.tensors(sample.model.ranking), sample.items)
            np.testing.assert_allclose(sample.check.scores(query), score(query), atol=1e-4)

    def test_a_device_without_a_private_vector_has_a_gradient(self) -> None:
        """As the audit's made-up people do, and a device whose first vector was not finite."""
        sample = self.sample()
        episodes = [replace(each, private=None) for each in sample.episodes(sample.log(20))]
        assert np.isfinite(sample.agent.gradients(sample.weights, sample.items, episodes)[0]).all()

    def test_the_model_file_gives_back_exactly_the_model(self) -> None:
        model = self.sample().model
        read = Model.from_bytes(model.to_bytes())
        agent_for(read.card, self.agent).check_fits(read)
        assert read.card == model.card
        for part in ("ranking", "training", "slots"):
            np.testing.assert_array_equal(getattr(read, part), getattr(model, part))
        assert all(model.to_bytes() == read.to_bytes() for _ in range(10))

    def test_a_device_agrees_to_the_agents_own_defaults(self) -> None:
        settings = Settings.of(agent=self.agent)
        assert set(self.agent.privacy_floors) <= self.agent.options_type.model_fields.keys()
        agent = self.agent(settings.options, self.sample().agent.encoder)
        assert agent.weakness(settings.episodes) is None
