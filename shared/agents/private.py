"""An agent's private vector: numbers about one person, which never leave their device.

Every driver calls `adapted` once for each episode and pass, and keeps the vector that it gives.
"""

from dataclasses import replace

import numpy as np

from dares.shared.agents.agent import Agent
from dares.shared.arrays import Floats
from dares.shared.catalog.items import ItemTable
from dares.shared.episodes import Episode


def is_sound(agent: Agent, private: Floats) -> bool:
    return np.shape(private) == (agent.private_size,) and bool(np.isfinite(private).all())


def is_same(one: Floats | None, other: Floats | None) -> bool:
    return one is other if one is None or other is None else np.array_equal(one, other)


def adapted(agent: Agent, flat: Floats, items: ItemTable, episode: Episode) -> Episode | None:
    """The episode, with the vector that has learned from it. None if that is not fit to keep."""
    private = np.asarray(agent.adapt(agent.layout.split(flat), items, episode), np.float32)
    return replace(episode, private=private) if is_sound(agent, private) else None
