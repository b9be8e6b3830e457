"""The agent's private vector, with the kind of model that it was learned for."""

import hashlib

import numpy as np

from dares.client.storage.store import Store
from dares.shared.agents.agent import Agent
from dares.shared.agents.private import is_sound
from dares.shared.arrays import Floats

FACT = "private"


def private_of(store: Store, agent: Agent | None) -> Floats | None:
    """None unless it is for this agent, formula and shape. The next episode replaces any other."""
    kept = store.fact(FACT) if agent and agent.private_size else None
    if not (agent and kept and kept[0] == _kind(agent)):
        return None
    vector = np.array(kept[1], np.float32)
    return vector if is_sound(agent, vector) else None


def keep_private(store: Store, agent: Agent, vector: Floats) -> None:
    store.set_fact(FACT, (_kind(agent), vector.tolist()))


def exported_private(store: Store) -> dict[str, object]:
    kept = store.fact(FACT)
    return {FACT: kept[1]} if kept else {}


def _kind(agent: Agent) -> str:
    shape = agent.name, agent.formula, agent.private_size, [*agent.layout.shapes.items()]
    return hashlib.sha256(repr(shape).encode()).hexdigest()[:16]
