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
        # One more state than steps: the last is the one to bootstrap from.
        shape = (len(episodes), 1 + max(len(episode.cut.steps) for episode in episodes))
        states = np.zeros((*shape, self.states.width), np.float32)
        kept = np.ones((*shape, self.options.units), np.float32)
        clicked, valid = np.zeros(shape, bool), np.zeros(shape, bool)
        draws = np.zeros(shape, np.float32)
        for device, episode in enumerate(episodes):
            rng, n = np.random.default_rng(episode.seed), len(episode.cut.steps)
            rows, clicks, exists = self.states.of_episode(episode, items, rng)
            states[device, :n], clicked[device, :n] = rows[:n], clicks[:n]
            valid[device, :n], draws[device, :n] = exists[:n], rng.random(n)
            survives = rng.random((n, self.options.units), np.float32) >= self.options.dropout
            kept[device, :n] = survives / (1 - self.options.dropout)
            if len(rows) > n:
                states[device, -1], valid[device, -1] = rows[n], True

        inputs = torch.from_numpy(states) @ weights["hidden.weight"] + weights["hidden.bias"]
        hidden = inputs.relu() * torch.from_numpy(kept)
        logits, values = (hidden @ weights["heads.weight"] + weights["heads.bias"]).unbind(2)
        feedback = Feedback(
            clicked=torch.from_numpy(clicked[:, :-1]),
            valid=torch.from_numpy(valid[:, :-1]),
            draws=torch.from_numpy(draws[:, :-1]),
            bootstrap=values[:, -1] * torch.from_numpy(valid[:, -1]),
        )
        losses, counters = actor_critic(logits[:, :-1], values[:, :-1], feedback, self.options)
        return losses + self.options.l1 * weights["hidden.weight"].abs().sum((1, 2)), counters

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
