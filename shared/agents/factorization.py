"""Federated matrix factorisation: the items' rows on the server, and a user vector on each device.

A logit is `row · vector + the item's bias + the person's bias`. The loss is logistic, on clicks,
skips and sampled negatives. It knows nothing of content, or of the order of clicks.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self, cast

import numpy as np
from pydantic import Field, model_validator

from dares.shared.agents.actor_critic import rewards_for
from dares.shared.agents.agent import Options, Query, Scorer, Weights, takes_arrays
from dares.shared.agents.sequence.noise import RowNoiseAgent
from dares.shared.agents.sequence.sizing import HEADROOM, MIN_SLOTS, MOST_BYTES, NUMBER_BYTES
from dares.shared.agents.steps import StackedSteps
from dares.shared.arrays import Array, Flags, Floats, Ints, Tensor
from dares.shared.catalog.features import Encoder
from dares.shared.catalog.items import ItemTable
from dares.shared.episodes import Episode
from dares.shared.protocol.terms import MAX_PARAMETERS

INITIAL_SPREAD = 0.03
NEGATIVES = 15  # for each click
EVEN_ODDS = math.log(NEGATIVES)  # added to a score, so that above 0 a click is the likelier
LOCAL_STEPS = 3
CURVATURE = 0.25  # the most that a logistic loss has, so no local step can overshoot


class FactorizationOptions(Options):
    width: int = Field(16, ge=1, le=512)  # of a row
    slots: int | None = Field(None, ge=1, le=1_000_000)  # items with a row
    inertia: float = Field(1.0, ge=1e-3, le=1e4)  # holds the user vector near what it was
    user_decay: float = Field(1.5, ge=0, le=1e4)  # and this, near zero
    row_noise: float = Field(1.1, ge=0, le=10)  # on the rows that an episode clicked

    @model_validator(mode="after")
    def _fits_in_memory(self) -> Self:
        if (self.slots or MIN_SLOTS) * (self.width + 1) > MAX_PARAMETERS:
            raise ValueError(f"slots times (width + 1) may be at most {MAX_PARAMETERS:,}")
        return self


class FactorizationAgent(RowNoiseAgent):
    name = "mf"
    options_type = FactorizationOptions
    options: FactorizationOptions
    row_tensors = ("rows", "biases")
    defaults: ClassVar[Mapping[str, Any]] = {
        "episode_length": 40 * (1 + NEGATIVES),  # as many clicks as the default agent has
        "negatives": NEGATIVES,
        "learning_rate": 0.07,
        "anneal": 200,
        "row_decay": 0.2,
    }
    repeat_defaults: ClassVar[Mapping[str, Any]] = {
        "average": 0.99,
        "width": 32,
        "inertia": 5.0,
        "user_decay": 5.0,
    }
    search_space: ClassVar[Mapping[str, Any]] = {
        "learning_rate": (0.03, 0.4),
        "width": [8, 16, 32],
        "inertia": (0.3, 30.0),
        "user_decay": (0.3, 30.0),
        "row_decay": (0.01, 0.3),
    }

    @classmethod
    def sized_for(cls, options: Any, encoder: Encoder, n_items: int) -> Options:
        fitting = MOST_BYTES // NUMBER_BYTES // (options.width + 1)
        slots = options.slots or min(max(MIN_SLOTS, math.ceil(HEADROOM * n_items)), fitting)
        return cast(Options, options.model_copy(update={"slots": slots}))

    @classmethod
    def usual_clip(cls, options: Any) -> float:
        return 16.0

    @property
    def private_size(self) -> int:
        return self.options.width + 1  # the last is the person's bias

    def initial(self, rng: np.random.Generator) -> dict[str, Floats]:
        slots = self.options.slots or MIN_SLOTS
        return {
            "rows": rng.normal(0, INITIAL_SPREAD, (slots, self.options.width)).astype(np.float32),
            "biases": np.zeros(slots, np.float32),
            "rowless": np.zeros(1, np.float32),  # the bias of every item without a row
        }

    def adapt(self, weights: Mapping[str, Floats], items: ItemTable, episode: Episode) -> Floats:
        """Fit the vector to this episode with the rows held still, as alternating methods do."""
        slots, clicked, valid = _examples([episode], items)
        rows, biases = _factors(weights, slots[valid])
        inertia, decay = self.options.inertia, self.options.user_decay
        curvature = CURVATURE * rows.T @ rows + (inertia + decay) * np.eye(self.private_size)
        inverse = np.linalg.inv(curvature)
        vector = before = self._vector(episode.private)
        for _ in range(LOCAL_STEPS):
            errors = clicked[valid] - np.exp(-np.logaddexp(0, -(rows @ vector + biases)))
            vector = vector + inverse @ (
                errors @ rows - inertia * (vector - before) - decay * vector
            )
        return vector.astype(np.float32)

    def loss(
        self, weights: Weights, items: ItemTable, episodes: Sequence[Episode]
    ) -> tuple[Tensor, Ints]:
        import torch  # which ranking does without

        slots, clicked, valid = _examples(episodes, items)
        vectors = torch.from_numpy(np.stack([self._vector(each.private) for each in episodes]))
        own = torch.arange(len(episodes))[:, None], torch.from_numpy(slots.clip(min=0))
        logits = (weights["rows"][own] * vectors[:, None, :-1]).sum(-1) + weights["biases"][own]
        logits = logits.where(torch.from_numpy(slots >= 0), weights["rowless"]) + vectors[:, -1:]
        losses = torch.nn.functional.softplus(logits.where(torch.from_numpy(~clicked), -logits))
        shown = (logits.numpy(force=True) > -EVEN_ODDS) & valid
        counted = np.array([valid, rewards_for(shown, clicked, 1) * valid, shown, shown & clicked])
        return (losses * torch.from_numpy(valid)).sum(1), counted.sum(2).T.astype(np.int64)

    @takes_arrays
    def scorer(self, weights: Weights, items: ItemTable) -> Scorer:
        rows, biases = _factors({name: np.asarray(w) for name, w in weights.items()}, items.slots)

        def score(query: Query) -> Floats:
            among = slice(None) if query.candidates is None else query.candidates
            return cast(
                Floats, rows[among] @ self._vector(query.private) + biases[among] + EVEN_ODDS
            )

        return score

    def _vector(self, private: Floats | None) -> Array:
        return np.zeros(self.private_size, np.float32) if private is None else private


def _examples(episodes: Sequence[Episode], items: ItemTable) -> tuple[Ints, Flags, Flags]:
    """[devices, steps] each step's slot, whether it is a click, and whether it counts at all."""
    steps = StackedSteps.of(episodes, items)
    return items.slots[steps.offered], steps.clicked, steps.taken & (steps.offered >= 0)


def _factors(weights: Mapping[str, Floats], slots: Ints) -> tuple[Floats, Floats]:
    """Each slot's row, with a 1 for the person's bias, and its own bias."""
    held = slots >= 0
    rows = np.column_stack([weights["rows"][slots] * held[:, None], np.ones_like(held)])
    return rows, np.where(held, weights["biases"][slots], weights["rowless"])
