"""Sharing weights after local steps, in place of gradients."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from dares.shared.agents.paper.agent import PaperAgent
from dares.shared.agents.paper.network import PaperOptions
from dares.shared.arrays import Floats, Ints
from dares.shared.catalog.items import ItemTable
from dares.shared.episodes import Cut, Episode
from dares.shared.protocol.terms import COUNTERS


class LocalStepsOptions(PaperOptions):
    local_length: int = Field(20, ge=1, le=1000)  # steps of the episode in each local step
    local_rate: float = Field(0.01, gt=0, le=10)


class LocalStepsAgent(PaperAgent):
    """The device trains its own copy through an episode, and sends how far the weights moved.

    The server subtracts the mean of a batch, which averages the devices' weights. Sending the
    difference lets it be clipped and masked like a gradient.
    """

    name = "local-steps"
    options_type: ClassVar[type[LocalStepsOptions]] = LocalStepsOptions
    options: LocalStepsOptions
    defaults: ClassVar[Mapping[str, Any]] = {
        **PaperAgent.defaults,
        "episode_length": 100,
        "adaptive": False,
        "learning_rate": 1.0,
    }
    search_space: ClassVar[Mapping[str, Any]] = {
        **PaperAgent.search_space,
        "learning_rate": (0.3, 3.0),
        "local_rate": (1e-3, 0.1),
    }

    def gradients(
        self, flat: Floats, items: ItemTable, episodes: Sequence[Episode]
    ) -> tuple[Floats, Ints]:
        local = np.tile(flat, (len(episodes), 1))
        counters = np.zeros((len(episodes), len(COUNTERS)), np.int64)
        for device, episode in enumerate(episodes):
            for part in _parts(episode, self.options.local_length):
                gradient, counts = super().gradients(local[device], items, [part])
                local[device] -= self.options.local_rate * gradient[0]
                counters[device] += counts[0]
        return flat - local, counters


def _parts(episode: Episode, length: int) -> list[Episode]:
    steps, parts = episode.cut.steps, []
    for start in range(0, len(steps), length):
        stop = start + length
        following = int(steps[stop]) if stop < len(steps) else episode.cut.following
        cut = Cut(steps[start:stop], following, episode.cut.known)
        parts.append(replace(episode, cut=cut, seed=episode.seed + start))
    return parts
