"""Which weights an input feeds. It is found by experiment, so that any agent can be audited."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dares.shared.agents.agent import Agent
from dares.shared.arrays import Array, Flags, Floats
from dares.shared.catalog.items import ItemTable
from dares.shared.catalog.sparse import SparseRows
from dares.shared.episodes import Episode, EpisodeRules, Log, cut_episodes

PROBES = 3
PROBE_ITEMS = 64


class WeightBlock(NamedTuple):
    """Part of a matrix, with one line for each column of an input."""

    tensor: str
    transposed: bool
    lines: slice

    def of(self, tensors: Mapping[str, Array]) -> Floats:
        matrix = tensors[self.tensor]
        return (matrix.T if self.transposed else matrix)[self.lines]


class Wiring(NamedTuple):
    profile: list[WeightBlock]
    content: list[WeightBlock]


def trace(agent: Agent, items: ItemTable, rules: EpisodeRules) -> Wiring:
    """A line belongs to an input if its gradient varies with the input, and never without it."""
    encoder = agent.encoder
    items = items.take(np.arange(min(len(items), PROBE_ITEMS)))
    varying = _varying(agent, items, rules, profile=1, content=1)
    no_profile = _varying(agent, items, rules, profile=0, content=1)
    no_content = _varying(agent, items, rules, profile=1, content=0)
    return Wiring(
        _blocks(varying, no_profile, encoder.user_width),
        _blocks(varying, no_content, encoder.item_width),
    )


def _varying(
    agent: Agent, items: ItemTable, rules: EpisodeRules, *, profile: float, content: float
) -> dict[str, Flags]:
    """Which entries of the gradient differ between a few made-up people."""
    rng, encoder = np.random.default_rng(0), agent.encoder
    weights = agent.layout.join(agent.initial(rng))
    weights += rng.normal(0, 0.05, len(weights)).astype(np.float32)  # a zero would block gradients
    shape = len(items), encoder.item_width
    rows, columns = np.indices(shape).reshape(2, -1)
    features = SparseRows.from_cells(rows, columns, content * rng.random(len(rows)), shape)
    events, episodes = rules.warmup + 8, []
    for seed in range(PROBES):
        log = Log(
            items=rng.integers(len(items), size=events),
            clicked=np.ones(events, bool),
            times=np.zeros(events),
            context=np.zeros((events, encoder.context_width), np.float32),
            profile=profile * rng.random(encoder.user_width, np.float32),
        )
        cuts = cut_episodes(log.clicked, np.arange(events), rules, rng)
        episodes.append(Episode(log, cuts[-1], seed))
    gradients, _ = agent.gradients(weights, replace(items, content=features), episodes)
    return agent.layout.split(np.ptp(gradients, axis=0) > 0)


def _blocks(
    present: Mapping[str, Flags], absent: Mapping[str, Flags], width: int
) -> list[WeightBlock]:
    blocks = []
    for name, flags in present.items():
        if flags.ndim != 2 or not width:
            continue
        for axis in (1, 0):
            lines = np.flatnonzero(flags.any(axis) & ~absent[name].any(axis)).tolist()
            while len(lines) >= width:
                if lines[width - 1] - lines[0] == width - 1:
                    blocks.append(WeightBlock(name, axis == 0, slice(lines[0], lines[0] + width)))
                    del lines[:width]
                else:
                    del lines[0]
    return blocks
