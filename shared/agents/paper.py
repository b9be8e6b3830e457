"""The agent of section IV of the DARES paper: a dense network over content features."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from dares.shared.agents.actor_critic import ActorCriticOptions, Feedback, actor_critic
from dares.shared.agents.agent import Agent, Query, Scorer, Weights
from dares.shared.agents.paper_state import StateBuilder, history_mean
from dares.shared.arrays import Floats, Ints
from dares.shared.episodes import Episode
from dares.shared.items import ItemTable


class PaperOptions(ActorCriticOptions):
    units: int = Field(100, ge=1, le=2048)
    l1: float = Field(0.001, ge=0, le=1)
    dropout: float = Field(0.3, ge=0, lt=1)


class _FirstLayer(torch.autograd.Function):
    """`states @ weight`, and the weight's L1 norm, for devices that all hold the same weight.

    It is nearly all of the network, so the forward pass is one product for all of them.
    """

    @staticmethod
    def forward(context: Any, weight: Tensor, states: Floats) -> tuple[Tensor, Tensor]:
        shared = weight[0].numpy(force=True)
        context.shared, context.states = shared, states
        devices, steps, width = states.shape
        inputs = (states.reshape(devices * steps, width) @ shared).reshape(devices, steps, -1)
        return torch.from_numpy(inputs), torch.full([devices], np.abs(shared).sum().item())

    @staticmethod
    def backward(context: Any, d_inputs: Tensor, d_norms: Tensor) -> tuple[Tensor, None]:
        gradients = context.states.transpose(0, 2, 1) @ d_inputs.contiguous().numpy()
        signs = torch.from_numpy(context.shared).sign()
        return torch.from_numpy(gradients).addcmul_(d_norms[:, None, None], signs), None


class PaperAgent(Agent):
    name = "paper"
    options_type = PaperOptions
    options: PaperOptions
    defaults: ClassVar[Mapping[str, Any]] = {
        "negatives": 1,
        "warmup": 3,
        "click_counts": True,
        "validation": 0.1,
        "learning_rate": 0.005,
        "average": 0.0,
    }

    @cached_property
    def states(self) -> StateBuilder:
        return StateBuilder(self.encoder)

    def initial(self, rng: np.random.Generator) -> dict[str, Floats]:
        def glorot(inputs: int, outputs: int) -> Floats:
            bound = np.sqrt(6 / (inputs + outputs))
            return rng.uniform(-bound, bound, (inputs, outputs)).astype(np.float32)

        units = self.options.units
        return {
            "hidden.weight": glorot(self.states.width, units),
            "hidden.bias": np.zeros((1, units), np.float32),
            "heads.weight": 0.1 * glorot(units, 2),  # the policy's logit, and the value
            "heads.bias": np.zeros((1, 2), np.float32),
        }

    def loss(
        self, weights: Weights, items: ItemTable, episodes: Sequence[Episode]
    ) -> tuple[Tensor, Ints]:
        options, rngs = self.options, [np.random.default_rng(each.seed) for each in episodes]
        states, clicked, exists = self.states.of_episodes(episodes, items, rngs)
        lengths = np.array([len(episode.cut.steps) for episode in episodes])
        # Column 0 picks the action, and the others which units are dropped.
        uniform = np.zeros((*clicked.shape, 1 + options.units), np.float32)
        for drawn, rng, n in zip(uniform, rngs, lengths.tolist(), strict=True):
            rng.random(dtype=np.float32, out=drawn[:n])
        is_step = np.arange(clicked.shape[1]) < lengths[:, None]
        kept = (uniform[..., 1:] >= options.dropout) * np.float32(1 / (1 - options.dropout))
        kept[~is_step] = 1

        inputs, l1 = _FirstLayer.apply(weights["hidden.weight"], states)  # type: ignore[no-untyped-call]
        hidden = (inputs + weights["hidden.bias"]).relu() * torch.from_numpy(kept)
        logits, values = (hidden @ weights["heads.weight"] + weights["heads.bias"]).unbind(2)
        feedback = Feedback(
            clicked=torch.from_numpy(clicked),
            valid=torch.from_numpy(exists & is_step),
            draws=torch.from_numpy(uniform[..., 0]),
            bootstrap=torch.from_numpy((values.detach().numpy() * (exists & ~is_step)).sum(1)),
        )
        losses, counters = actor_critic(logits, values, feedback, options)
        return losses + options.l1 * l1, counters

    def scorer(self, weights: Weights, items: ItemTable) -> Scorer:
        # The first layer is linear, so the items' share of it is the same for every person.
        # NumPy does these thin products several times faster than torch.
        arrays = {name: tensor.numpy() for name, tensor in weights.items()}
        for_person, for_item, for_cosines = np.split(arrays["hidden.weight"], self.states.splits)
        content = items.content.dense()
        from_items = content @ for_item + arrays["hidden.bias"]
        directions = self.states.directions(content)
        policy, offset = arrays["heads.weight"][:, 0].copy(), arrays["heads.bias"][0, 0]

        def score(query: Query) -> Floats:
            wanted = slice(None) if query.candidates is None else query.candidates
            mean = history_mean(items, query.history.items)
            person = np.concatenate([query.history.profile, query.context, mean], dtype=np.float32)
            by_field = self.states.directions(mean)[:, None] * self.states.field_of_column
            hidden = (directions[wanted] @ by_field) @ for_cosines
            hidden += from_items[wanted]
            hidden += person @ for_person
            scores: Floats = np.maximum(hidden, 0, out=hidden) @ policy + offset
            return scores

        return score
