"""Scoring items for one person with a published model, on a device or in the simulator."""

import torch

from dares.shared.agents.agent import Agent, Query
from dares.shared.arrays import Floats
from dares.shared.catalog.items import ItemTable
from dares.shared.personalize import personalized
from dares.shared.protocol.model import Model


class Ranker:
    def __init__(self, agent: Agent, model: Model, items: ItemTable) -> None:
        """`items` already has the model's slots."""
        self.agent, self.model, self.items = agent, model, items
        with torch.no_grad():
            self._score = agent.scorer(agent.tensors(model.ranking), items)

    def scores(self, query: Query, *, personalize: bool = False) -> Floats:
        score = self._score
        if personalize and len(query.history):
            own = personalized(self.agent, self.model, self.items, query.history)
            score = self.agent.scorer(self.agent.tensors(own), self.items)
        with torch.inference_mode():
            return score(query)
