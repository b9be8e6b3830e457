"""The agent of section IV of the DARES paper: a dense network over content features."""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np

from dares.shared.agents.actor_critic import Feedback, actor_critic
from dares.shared.agents.agent import Agent, Cohort, Deferred, Query, Scorer, Weights, takes_arrays
from dares.shared.agents.draws import as_uniform, dropout_mask, random_bits
from dares.shared.agents.libraries import NUMPY, torch_library
from dares.shared.agents.paper import network
from dares.shared.agents.paper.network import PaperInputs, PaperOptions
from dares.shared.agents.paper_state import StateBuilder, history_mean
from dares.shared.agents.steps import StackedSteps
from dares.shared.arrays import Floats, Ints, Tensor
from dares.shared.catalog.items import ItemTable
from dares.shared.episodes import Episode

NETWORK_SPACE = {"learning_rate": (3e-4, 2e-2), "l1": (1e-5, 3e-3), "discount": [0.0, 0.5, 0.9]}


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
    search_space: ClassVar[Mapping[str, Any]] = {
        **NETWORK_SPACE,
        "entropy": (3e-3, 0.3),
        "batch_size": [2, 4, 8],  # the baselines step after 4 or 5 episodes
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
        prepared = self.prepare(items, episodes)
        logits, values = network.heads(weights, prepared.states, prepared.kept).unbind(2)
        arrays = prepared.feedback(values.numpy(force=True))
        feedback = Feedback(*map(torch_library().constant, arrays))
        losses, counters = actor_critic(logits, values, feedback, self.options)
        return losses + self.options.l1 * weights["hidden.weight"].abs().sum((1, 2)), counters

    def gradients(
        self, flat: Floats, items: ItemTable, episodes: Sequence[Episode]
    ) -> tuple[Floats, Ints]:
        if self.overrides(PaperAgent, "loss"):
            return super().gradients(flat, items, episodes)
        return self._gradients(self.prepare(items, episodes), flat)

    def deferred_gradients(self, items: ItemTable, episodes: Sequence[Episode]) -> list[Deferred]:
        if self.overrides(PaperAgent, "loss", "gradients"):
            return super().deferred_gradients(items, episodes)
        prepared = self.prepare(items, episodes)
        return [partial(self._gradients, prepared.only(device)) for device in range(len(episodes))]

    def gradient_sum(self, cohorts: Sequence[Cohort], items: ItemTable) -> tuple[Floats, Ints]:
        if self.overrides(PaperAgent, "loss", "gradients"):
            return super().gradient_sum(cohorts, items)
        prepared = self.prepare(items, [each for _, episodes in cohorts for each in episodes])
        versions = [(flat, len(episodes)) for flat, episodes in cohorts]
        sums, counters = network.backpropagate(
            prepared, versions, self.layout, self.options, sums=1
        )
        return sums[0], counters

    def prepare(self, items: ItemTable, episodes: Sequence[Episode]) -> PaperInputs:
        units, dropout = self.options.units, self.options.dropout
        steps = StackedSteps.of(episodes, items, whole_pool=self.options.whole_pool)
        # The first 64 bits of a step pick its action, and each further 16 whether to drop a unit.
        bits = random_bits(steps.seeds, steps.taken.shape[1], 1 + -(-units // 4), stream=1)
        kept = dropout_mask(bits[..., 1:], units, dropout)
        kept[~steps.taken] = 1
        exists = steps.offered >= 0
        return PaperInputs(
            states=self.states.of_steps(steps, items),
            kept=kept,
            clicked=steps.clicked,
            valid=exists & steps.taken,
            draws=as_uniform(bits[..., 0]),
            following=exists & ~steps.taken,
        )

    @takes_arrays
    def scorer(self, weights: Weights, items: ItemTable) -> Scorer:
        # The first layer is linear, so the items' share of it is the same for every person.
        # NumPy does these thin products several times faster than torch.
        arrays = {name: np.asarray(tensor) for name, tensor in weights.items()}
        for_person, for_item, for_cosines = np.split(arrays["hidden.weight"], self.states.splits)
        content = items.content.dense()
        from_items = content @ for_item + arrays["hidden.bias"]
        directions = self.states.directions(content)
        policy = {name: arrays[name][:, 0].copy() for name in ("heads.weight", "heads.bias")}

        def score(query: Query) -> Floats:
            wanted = slice(None) if query.candidates is None else query.candidates
            mean = history_mean(items, query.history.items)
            person = np.concatenate([query.history.profile, query.context, mean], dtype=np.float32)
            by_field = self.states.directions(mean)[:, None] * self.states.field_of_column
            product = (directions[wanted] @ by_field) @ for_cosines
            product += from_items[wanted]
            bias = person @ for_person  # the layer's own is in `from_items`
            scores: Floats = network.forward(NUMPY, policy | {"hidden.bias": bias}, product, None)
            return scores

        return score

    def _gradients(self, prepared: PaperInputs, flat: Floats) -> tuple[Floats, Ints]:
        devices = len(prepared.states)
        return network.backpropagate(
            prepared, [(flat, devices)], self.layout, self.options, sums=devices
        )
