"""Tuning a copy of the model to one person. The copy only ranks, and never leaves the device."""

import numpy as np

from dares.shared.agents.agent import Agent
from dares.shared.arrays import Floats
from dares.shared.catalog.items import ItemTable
from dares.shared.episodes import Episode, Log, cut_episodes
from dares.shared.privacy.rounding import norm
from dares.shared.protocol.model import Model

EPISODES = 3
STEP_LENGTH = 0.1


def personalized(agent: Agent, model: Model, items: ItemTable, history: Log) -> Floats:
    """The ranking weights after one step of fixed length on each of the latest episodes."""
    weights, rng = model.ranking.copy(), np.random.default_rng(0)
    cuts = cut_episodes(history.clicked, np.arange(len(history)), model.card.episodes, rng)
    for seed, cut in enumerate(cuts[-EPISODES:]):
        gradient = agent.gradients(weights, items, [Episode(history, cut, seed)])[0][0]
        weights -= STEP_LENGTH / max(norm(gradient), 1e-12) * gradient
    return weights
