"""The default agent: it learns what people click next, and from that whether to recommend."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import Field, model_validator

from dares.shared.agents.actor_critic import ActorCriticOptions
from dares.shared.agents.agent import Agent, Scorer, Weights, takes_arrays
from dares.shared.agents.sequence.noise import blur_clicked_rows
from dares.shared.agents.sequence.scorer import SequenceScorer
from dares.shared.agents.sequence.state import initial_network
from dares.shared.agents.sequence.window import AGE_BANDS
from dares.shared.arrays import Floats, Ints, Tensor
from dares.shared.catalog.features import Encoder
from dares.shared.catalog.items import ItemTable
from dares.shared.episodes import Episode
from dares.shared.protocol.terms import MAX_PARAMETERS

PARAMETER_BUDGET = 450_000  # so that an update stays under 1 MB and a model under 2 MB
WIDTHS = (64, 56, 48, 40, 32)
MIN_SLOTS = 2048
HEADROOM = 1.2  # slots for each item of the first catalogue
INITIAL_SPREAD = 0.03


class SequenceOptions(ActorCriticOptions):
    width: int | None = Field(None, ge=2, le=512)  # of a vector; by default, what fits
    slots: int | None = Field(None, ge=1, le=1_000_000)  # items with a row of their own
    units: int = Field(64, ge=1, le=1024)
    memory: int = Field(64, ge=1, le=1000)  # clicks that a state is built from
    dropout: float = Field(0.0, ge=0, lt=1)
    lookahead: float = Field(0.0, ge=0, le=1)  # weight of the click after next as a target
    policy_weight: float = Field(0.1, ge=0, le=100)  # of the actor-critic loss, beside the softmax
    softmax_items: int = Field(16_384, ge=1, le=1_000_000)  # a larger catalogue is sampled
    row_noise: float = Field(1.1, ge=0, le=10)  # on the rows that a short episode clicked

    @model_validator(mode="after")
    def _fits_in_memory(self) -> Self:
        if (self.slots or MIN_SLOTS) * (self.width or WIDTHS[0]) > MAX_PARAMETERS:
            raise ValueError(f"slots times width may be at most {MAX_PARAMETERS:,}")
        return self


class SequenceAgent(Agent):
    name = "sequence"
    options_type = SequenceOptions
    options: SequenceOptions
    row_tensors = ("rows",)
    privacy_floors = ("row_noise",)
    defaults: ClassVar[Mapping[str, Any]] = {
        "episode_length": 80,  # a batch's sum gives away less of a long episode
        "negatives": 1,
        "clip": 48.0,
        "learning_rate": 0.05,
        "anneal": 200,
        "damping": 0.1,
        "caution": 0.5,
        "row_decay": 0.05,
    }
    repeat_defaults: ClassVar[Mapping[str, Any]] = {
        "average": 0.995,
        "dropout": 0.35,
        "lookahead": 0.2,
        "row_decay": 0.15,
    }

    @classmethod
    def sized_for(cls, options: Any, encoder: Encoder, n_items: int) -> SequenceOptions:
        """The widest vectors that leave every item a row; or narrow ones, and the rows that fit."""
        wanted = options.slots or max(MIN_SLOTS, math.ceil(HEADROOM * n_items))
        for width in [options.width] if options.width else WIDTHS:
            rowless = cls(options.model_copy(update={"width": width, "slots": 1}), encoder)
            room = max(1, (PARAMETER_BUDGET - rowless.layout.size) // width)
            if wanted <= room:
                break
        return rowless.options.model_copy(update={"slots": options.slots or min(wanted, room)})

    def initial(self, rng: np.random.Generator) -> dict[str, Floats]:
        width, slots = self.options.width or WIDTHS[0], self.options.slots or MIN_SLOTS
        inputs = self.encoder.user_width + self.encoder.context_width
        weights = initial_network(width, self.options.units, inputs, rng) | {
            "rows": rng.normal(0, INITIAL_SPREAD, (slots, width)),
            "content": rng.normal(0, INITIAL_SPREAD, (self.encoder.item_width, width)),
            "age": np.zeros(AGE_BANDS),
        }
        return {name: tensor.astype(np.float32) for name, tensor in weights.items()}

    def loss(
        self, weights: Weights, items: ItemTable, episodes: Sequence[Episode]
    ) -> tuple[Tensor, Ints]:
        from dares.shared.agents.sequence.loss import loss  # with torch, which ranking does without

        return loss(self, weights, items, episodes, None)

    def gradients(
        self, flat: Floats, items: ItemTable, episodes: Sequence[Episode]
    ) -> tuple[Floats, Ints]:
        """The gradients of `loss`, plus `row_noise`."""
        exact = super().gradients if self.overrides(SequenceAgent, "loss") else self._gradients
        result, counters = exact(flat, items, episodes)
        for rows, episode in zip(self.layout.split(result)["rows"], episodes, strict=True):
            blur_clicked_rows(rows, items, episode, self.options.row_noise)
        return result, counters

    @takes_arrays
    def scorer(self, weights: Weights, items: ItemTable) -> Scorer:
        return SequenceScorer(weights, items, self.options.memory)

    def _gradients(
        self, flat: Floats, items: ItemTable, episodes: Sequence[Episode]
    ) -> tuple[Floats, Ints]:
        """As `Agent.gradients`, but the large tensor is written in place."""
        from dares.shared.agents.sequence.loss import loss

        result = np.empty((len(episodes), self.layout.size), np.float32)
        own = partial(loss, self, d_rows=self.layout.split(result)["rows"])
        parts, counters = self.differentiate(own, flat, items, episodes)
        for (name, target), part in zip(self.tensors(result).items(), parts, strict=True):
            if name == "rows":
                # What the episode's own clicks add as inputs is a sparse tensor.
                target.index_put_(tuple(part._indices()), part._values(), accumulate=True)
            else:
                target.copy_(part)
        return result, counters
