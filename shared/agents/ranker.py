"""Scoring items for one person with a published model, on a device or in the simulator."""

from typing import cast

import numpy as np

from dares.shared.agents.agent import Agent, Query, Scorer, Weights
from dares.shared.agents.private import adapted
from dares.shared.arrays import Floats
from dares.shared.catalog.items import ItemTable
from dares.shared.episodes import Cut, Episode, Log, cut_episodes
from dares.shared.privacy.rounding import norm
from dares.shared.protocol.model import Model

OWN_EPISODES, OWN_STEP = 3, 0.1  # of personalisation: the latest episodes, and each one's length


class Ranker:
    def __init__(self, agent: Agent, model: Model, items: ItemTable) -> None:
        """`items` is already `model.placed`."""
        self.agent, self.model, self.items = agent, model, items
        self._score = self._scorer(model.ranking)

    def scores(self, query: Query, *, personalize: bool = False) -> Floats:
        if self.agent.private_size and query.private is None:
            query = query._replace(private=self._passing_private(query.history))
        if personalize and len(query.history):
            return self._scorer(self._personalized(query))(query)
        return self._score(query)

    def _scorer(self, flat: Floats) -> Scorer:
        agent = self.agent
        if hasattr(agent.scorer, "takes_arrays"):
            return agent.scorer(cast(Weights, agent.layout.split(flat)), self.items)
        import torch

        with torch.no_grad():
            score = agent.scorer(agent.tensors(flat), self.items)
        return torch.inference_mode()(lambda query: score(query))

    def _passing_private(self, history: Log) -> Floats | None:
        """For a person who has sent nothing. It is never kept, so it can enter no later update."""
        private = None
        for seed, cut in enumerate(self._latest_cuts(history)):
            episode = Episode(history, cut, seed, private)
            private = (
                adapted(self.agent, self.model.ranking, self.items, episode) or episode
            ).private
        return private

    def _personalized(self, query: Query) -> Floats:
        """A copy of the weights, tuned to one person. It only ranks, and stays on the device."""
        weights = self.model.ranking.copy()
        for seed, cut in enumerate(self._latest_cuts(query.history)):
            episode = Episode(query.history, cut, seed, query.private)
            (gradient,), _ = self.agent.gradients(weights, self.items, [episode])
            weights -= OWN_STEP / max(norm(gradient), 1e-12) * gradient
        return weights

    def _latest_cuts(self, history: Log) -> list[Cut]:
        rules, rng = self.model.card.episodes, np.random.default_rng(0)
        return cut_episodes(history.clicked, np.arange(len(history)), rules, rng)[-OWN_EPISODES:]
