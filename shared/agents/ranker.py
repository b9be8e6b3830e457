"""Scoring items for one person with a published model, on a device or in the simulator."""

from typing import cast

import numpy as np

from dares.shared.agents.agent import Agent, Query, Scorer, Weights
from dares.shared.arrays import Floats
from dares.shared.catalog.items import ItemTable
from dares.shared.episodes import Episode, Log, cut_episodes
from dares.shared.privacy.rounding import norm
from dares.shared.protocol.model import Model

OWN_EPISODES, OWN_STEP = 3, 0.1  # of personalisation: the latest episodes, and each one's length


class Ranker:
    def __init__(self, agent: Agent, model: Model, items: ItemTable) -> None:
        """`items` is already `model.placed`."""
        self.agent, self.model, self.items = agent, model, items
        self._score = self._scorer(model.ranking)

    def scores(self, query: Query, *, personalize: bool = False) -> Floats:
        if personalize and len(query.history):
            return self._scorer(self._personalized(query.history))(query)
        return self._score(query)

    def _scorer(self, flat: Floats) -> Scorer:
        agent = self.agent
        if hasattr(agent.scorer, "takes_arrays"):
            return agent.scorer(cast(Weights, agent.layout.split(flat)), self.items)
        import torch

        with torch.no_grad():
            score = agent.scorer(agent.tensors(flat), self.items)
        return torch.inference_mode()(lambda query: score(query))

    def _personalized(self, history: Log) -> Floats:
        """A copy of the weights, tuned to one person. It only ranks, and stays on the device."""
        weights, rng = self.model.ranking.copy(), np.random.default_rng(0)
        cuts = cut_episodes(history.clicked, np.arange(len(history)), self.model.card.episodes, rng)
        for seed, cut in enumerate(cuts[-OWN_EPISODES:]):
            (gradient,), _ = self.agent.gradients(
                weights, self.items, [Episode(history, cut, seed)]
            )
            weights -= OWN_STEP / max(norm(gradient), 1e-12) * gradient
        return weights
