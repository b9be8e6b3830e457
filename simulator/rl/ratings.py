"""The paper's multi-class setting: each action is a rating."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor

from dares.shared.agents.actor_critic import m_step_returns
from dares.shared.agents.agent import Query, Scorer, Weights
from dares.shared.agents.paper.agent import PaperAgent
from dares.shared.agents.paper.network import PaperOptions, heads
from dares.shared.arrays import Floats, Ints
from dares.shared.catalog.items import ItemTable
from dares.shared.episodes import Episode, events_of
from dares.simulator.rl.replay import candidate_states


class RatingOptions(PaperOptions):
    lowest: float = 1.0
    highest: float = 5.0
    classes: int = Field(5, ge=2, le=101)  # evenly spaced from `lowest` to `highest`

    @model_validator(mode="after")
    def _rises(self) -> Self:
        if not self.lowest < self.highest:
            raise ValueError("lowest must be below highest")
        return self


class RatingAgent(PaperAgent):
    """The reward falls from 1, for the very rating, to `-penalty` for the other end of the scale.

    Its scores are ratings, not logits: the mean action under the policy.
    """

    name = "rating"
    options_type: ClassVar[type[RatingOptions]] = RatingOptions
    options: RatingOptions
    defaults: ClassVar[Mapping[str, Any]] = {
        **PaperAgent.defaults,
        "negatives": 0,
        "validation": 0.0,  # early stopping judges clicks
    }

    @property
    def levels(self) -> Tensor:
        return torch.linspace(self.options.lowest, self.options.highest, self.options.classes)

    def initial(self, rng: np.random.Generator) -> dict[str, Floats]:
        outputs = self.options.classes + 1  # the last is the value
        return super().initial(rng) | {
            "heads.weight": rng.normal(0, 0.01, (self.options.units, outputs)).astype(np.float32),
            "heads.bias": np.zeros((1, outputs), np.float32),
        }

    def loss(
        self, weights: Weights, items: ItemTable, episodes: Sequence[Episode]
    ) -> tuple[Tensor, Ints]:
        options, prepared = self.options, self.prepare(items, episodes)
        ratings = np.full(prepared.valid.shape, np.nan, np.float32)
        for row, episode in zip(ratings, episodes, strict=True):
            if episode.log.ratings is not None:
                steps = episode.cut.steps
                row[: len(steps)] = np.where(
                    steps < 0, np.nan, episode.log.ratings[events_of(steps)]
                )

        outputs = heads(weights, prepared.states, prepared.kept)
        log_policy, values = outputs[..., :-1].log_softmax(2), outputs[..., -1]
        truth = torch.from_numpy(ratings)
        rated, truth = ~truth.isnan(), truth.nan_to_num()
        below = log_policy.detach().exp().cumsum(2) <= torch.from_numpy(prepared.draws[..., None])
        actions = below.sum(2).clamp(max=options.classes - 1)
        miss = (self.levels[actions] - truth).abs() / (options.highest - options.lowest)
        rewards = (1 - (1 + options.penalty) * miss.clamp(max=1)) * rated

        _, valid, _, bootstrap = prepared.feedback(values.numpy(force=True))
        returns = m_step_returns(rewards.numpy(), valid, bootstrap, options.discount)
        advantages = torch.from_numpy(returns) - values
        entropy = -(log_policy.exp() * log_policy).sum(2)
        log_chosen = log_policy.gather(2, actions[..., None])[..., 0]
        losses = advantages**2 - log_chosen * advantages.detach() - options.entropy * entropy
        l1 = options.l1 * weights["hidden.weight"].abs().sum((1, 2))

        exact = rated & (miss < 0.5 / (options.classes - 1))  # counted as the clicks
        counters = torch.stack([rated, rewards, rated, exact], 2).sum(1).round().long().numpy()
        return (losses * rated).sum(1) + l1, counters

    def scorer(self, weights: Weights, items: ItemTable) -> Scorer:
        def score(query: Query) -> Floats:
            outputs = heads(weights, candidate_states(self.states, items, query))
            return (outputs[:, :-1].softmax(1) @ self.levels).numpy()

        return score
