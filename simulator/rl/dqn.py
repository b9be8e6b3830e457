"""DQN (Mnih et al., 2015) and Double DQN (van Hasselt, Guez and Silver, 2016).

The network's two heads are the values of *withhold* and *recommend*.
"""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import smooth_l1_loss

from dares.server.learning.optimizer import Optimizer
from dares.shared.agents.agent import Scorer, Weights
from dares.shared.agents.paper.agent import NETWORK_SPACE
from dares.shared.agents.paper.network import PaperOptions, heads
from dares.shared.arrays import Array, Floats, Ints
from dares.shared.catalog.items import ItemTable
from dares.simulator.rl.central import Baseline, dropout_mask
from dares.simulator.rl.replay import Replay

EXPLORING_SHARE = 0.1  # of the run, over which epsilon falls from 1


class DQNOptions(PaperOptions):
    epsilon: float = Field(0.05, ge=0, le=1)
    buffer: int = Field(20_000, ge=1, le=10_000_000)  # transitions
    minibatch: int = Field(256, ge=1, le=65_536)
    target_period: int = Field(50, ge=1)  # steps between copies to the target network
    episodes: int = Field(4, ge=1, le=100)  # read between two steps


class Buffer:
    """The latest transitions, as one ring for each of their parts."""

    def __init__(self, capacity: int) -> None:
        self._capacity, self._added = capacity, 0
        self._rings: list[Array] = []

    def add(self, *parts: Array) -> None:
        if not self._rings:
            self._rings = [np.empty((self._capacity, *p.shape[1:]), p.dtype) for p in parts]
        places = (self._added + np.arange(len(parts[0]))) % self._capacity
        for ring, part in zip(self._rings, parts, strict=True):
            ring[places] = part
        self._added += len(places)

    def sample(self, size: int, rng: np.random.Generator) -> list[Array]:
        places = rng.integers(min(self._added, self._capacity), size=size)
        return [ring[places] for ring in self._rings]


class DQN(Baseline):
    name = "dqn"
    options_type: ClassVar[type[DQNOptions]] = DQNOptions
    options: DQNOptions
    search_space: ClassVar[Mapping[str, Any]] = {**NETWORK_SPACE, "target_period": [10, 50, 200]}

    def learn(self, replay: Replay, optimizer: Optimizer) -> Iterator[Ints]:
        options, rng, buffer = self.options, replay.rng, Buffer(self.options.buffer)
        online, frozen = self.tensors(optimizer.weights), optimizer.weights.copy()
        target = self.tensors(frozen)
        for step, steps in enumerate(replay.shuffled(options.episodes)):
            if not (n := len(steps.clicked)):
                continue
            if step % options.target_period == 0:
                frozen[:] = optimizer.weights
            epsilon = max(options.epsilon, 1 - replay.served / (EXPLORING_SHARE * replay.planned))
            greedy = heads(online, steps.states).argmax(1).numpy()
            actions = np.where(rng.random(n) < epsilon, rng.integers(2, size=n), greedy)
            rewards, counts = self.judge(actions == 1, steps.clicked)
            buffer.add(steps.states, actions, rewards, steps.next_states, steps.last)

            states, actions, rewards, next_states, last = buffer.sample(options.minibatch, rng)
            later = self.next_values(online, target, next_states).numpy()
            wanted = torch.from_numpy(rewards + options.discount * later * ~last)
            self.descend(optimizer, partial(self._error, replay, states, actions, wanted))
            yield counts

    def next_values(self, online: Weights, target: Weights, states: Floats) -> Tensor:
        return heads(target, states).amax(1)

    def scorer(self, weights: Weights, items: ItemTable) -> Scorer:
        """By how much *recommend* is worth more."""
        leads = {name: weights[name].diff(dim=1) for name in ("heads.weight", "heads.bias")}
        return super().scorer({**weights, **leads}, items)

    def _error(
        self, replay: Replay, states: Floats, actions: Ints, wanted: Tensor, weights: Weights
    ) -> Tensor:
        values = heads(weights, states, dropout_mask(self, actions.shape, replay.rng))
        taken = values.gather(1, torch.from_numpy(actions)[:, None])[:, 0]
        return replay.rules.episode_length * smooth_l1_loss(taken, wanted)


class DoubleDQN(DQN):
    name = "ddqn"

    def next_values(self, online: Weights, target: Weights, states: Floats) -> Tensor:
        """One network picks the action and the other values it, which curbs optimism."""
        best = heads(online, states).argmax(1, keepdim=True)
        return heads(target, states).gather(1, best)[:, 0]
