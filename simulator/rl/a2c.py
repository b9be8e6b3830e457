"""Synchronous advantage actor-critic: the paper's loss, with one step for all workers together."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from dares.server.learning.optimizer import Optimizer
from dares.shared.agents.actor_critic import Feedback, actor_critic
from dares.shared.agents.agent import Weights
from dares.shared.agents.paper.agent import NETWORK_SPACE, PaperAgent
from dares.shared.agents.paper.network import PaperOptions, heads
from dares.shared.arrays import Ints
from dares.simulator.rl.central import Baseline, dropout_mask
from dares.simulator.rl.replay import Replay, Steps

MIXED_EPISODES = 100  # whose steps are shuffled together


class A2COptions(PaperOptions):
    actors: int = Field(5, ge=1, le=1000)  # the workers of one synchronous step


class FederatedA2C(Baseline):
    """A worker goes through one user's whole log, then takes the next user."""

    name = "a2c-f"
    options_type: ClassVar[type[A2COptions]] = A2COptions
    options: A2COptions
    search_space: ClassVar[Mapping[str, Any]] = {
        **NETWORK_SPACE,
        "entropy": PaperAgent.search_space["entropy"],
    }

    def workers(self, replay: Replay) -> list[Iterator[Steps]]:
        """Each worker's rollouts."""
        users = replay.by_user()
        return [chain.from_iterable(users) for _ in range(self.options.actors)]

    def learn(self, replay: Replay, optimizer: Optimizer) -> Iterator[Ints]:
        workers = [(r for r in worker if len(r.clicked)) for worker in self.workers(replay)]
        while rollouts := [r for worker in workers if (r := next(worker, None))]:
            yield self._step(rollouts, optimizer, replay.rng)

    def _step(
        self, rollouts: Sequence[Steps], optimizer: Optimizer, rng: np.random.Generator
    ) -> Ints:
        lengths = np.array([len(rollout.clicked) for rollout in rollouts])
        valid = np.arange(lengths.max()) < lengths[:, None]
        # One more state than steps: the last is the one to bootstrap from.
        states = np.zeros((len(rollouts), lengths.max() + 1, self.states.width), np.float32)
        clicked = np.zeros(valid.shape, bool)
        for row, (rollout, n) in enumerate(zip(rollouts, lengths, strict=True)):
            states[row, :n], clicked[row, :n] = rollout.states, rollout.clicked
            states[row, -1] = rollout.next_states[-1]
        going_on = torch.tensor([not rollout.last[-1] for rollout in rollouts])
        kept, counts = dropout_mask(self, states.shape[:2], rng), np.zeros(4, np.int64)
        kept[:, -1] = 1

        def loss(weights: Weights) -> Tensor:
            logits, values = heads(weights, states, kept).unbind(2)
            flags = map(torch.from_numpy, (clicked, valid, rng.random(valid.shape, np.float32)))
            feedback = Feedback._make([*flags, values[:, -1] * going_on])
            losses, counters = actor_critic(logits[:, :-1], values[:, :-1], feedback, self.options)
            counts[:] = counters.sum(0)
            return losses.mean()

        self.descend(optimizer, loss)
        return counts


class DistributedA2C(FederatedA2C):
    """Steps are dealt to the workers at random, so one rollout passes through many users."""

    name = "a2c-d"

    def workers(self, replay: Replay) -> list[Iterator[Steps]]:
        def rollouts() -> Iterator[Steps]:
            m = replay.rules.episode_length
            for pool in replay.shuffled(MIXED_EPISODES):
                order = replay.rng.permutation(len(pool.clicked))
                after, never = np.roll(order, -1), np.zeros(len(order), bool)
                mixed = pool.states[order], pool.clicked[order], pool.states[after], never
                for start in range(0, len(order), m):
                    yield Steps._make(part[start : start + m] for part in mixed)

        return [rollouts()] * self.options.actors
