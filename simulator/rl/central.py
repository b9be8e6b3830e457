"""What the paper's baselines share: its network, and a driver that trains with all the data.

A baseline is a `paper` agent that learns in another way. So it has the same states, optimiser,
early stopping and scoring, and differs only in `learn`.
"""

from abc import abstractmethod
from collections.abc import Callable, Generator, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from dares.server.learning.optimizer import Optimizer
from dares.shared.agents.actor_critic import rewards_for
from dares.shared.agents.agent import Weights
from dares.shared.agents.paper.agent import PaperAgent
from dares.shared.arrays import Flags, Floats, Ints
from dares.shared.catalog.items import ItemTable
from dares.shared.episodes import Episode
from dares.shared.errors import DaresError, SettingsError
from dares.shared.privacy.rounding import clip_factor
from dares.simulator.federation.turns import check_enough_devices
from dares.simulator.rl.replay import Replay
from dares.simulator.training import Job, Progress


class Baseline(PaperAgent):
    centralised = True  # so it has no devices' gradients to check

    @abstractmethod
    def learn(self, replay: Replay, optimizer: Optimizer) -> Iterator[Ints]:
        """Change `optimizer.weights`, and after each step yield its counters [4]."""

    def loss(
        self, weights: Weights, items: ItemTable, episodes: Sequence[Episode]
    ) -> tuple[Tensor, Ints]:
        raise SettingsError(f"{self.name} is centralised: fit it with driver=central_driver")

    def descend(self, optimizer: Optimizer, loss: Callable[[Weights], Tensor]) -> None:
        """One step on the loss of an average episode, plus the paper's L1 penalty."""
        weights = {name: w.requires_grad_() for name, w in self.tensors(optimizer.weights).items()}
        with torch.enable_grad():
            total = loss(weights) + self.options.l1 * weights["hidden.weight"].abs().sum()
            parts = torch.autograd.grad(total, [*weights.values()])
        optimizer.step(torch.cat([part.flatten() for part in parts]).numpy(), 0.0, clipped=False)

    def judge(self, recommended: Flags, clicked: Flags) -> tuple[Floats, Ints]:
        """The reward of each choice, and their counters."""
        rewards = rewards_for(recommended, clicked, self.options.penalty)
        counts = len(clicked), rewards.sum(), recommended.sum(), (recommended & clicked).sum()
        return rewards, np.round(counts).astype(np.int64)


def dropout_mask(agent: PaperAgent, shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
    """[*shape, units]."""
    rate = agent.options.dropout
    survives = rng.random((*shape, agent.options.units), np.float32) >= rate
    return survives.astype(np.float32) / np.float32(1 - rate)


def central_driver(job: Job) -> Generator[Progress, None, None]:
    """For `Dares(agent=a baseline).fit`. An episode that has been read counts as an update."""
    learner, agent = job.learner, job.learner.agent
    if not isinstance(agent, Baseline):
        raise SettingsError(f"the {agent.name} agent is not a centralised baseline")
    rng = np.random.default_rng([job.simulation.seed, 1])
    rules, whole_pool = learner.settings.episodes, agent.options.whole_pool
    replay = Replay(agent.states, job.items, job.population, rules, rng, whole_pool=whole_pool)
    check_enough_devices(len(replay.users), 1)

    def progress() -> Progress:
        updates = {"sent": replay.served, "applied": replay.served, "discarded": 0}
        return Progress(replay.planned, updates, learner.sums.arms, learner.model)

    for counts in agent.learn(replay, learner.optimizer):
        if not clip_factor(learner.optimizer.weights, None):
            raise DaresError(
                f"step {learner.step + 1} made the weights of {agent.name} NaN or infinite: "
                "check its loss, or lower learning_rate"
            )
        learner.sums = learner.sums.plus(learner.terms.in_arm(counts[None])[0], learner.terms)
        learner.step = learner.version = learner.step + 1
        yield progress()
        if job.stop:
            return
    yield progress()
