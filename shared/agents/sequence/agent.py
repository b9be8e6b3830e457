"""The default agent: it learns what people click next, and from that whether to recommend.

docs/sequence.md describes the model. Its parts are in the `sequence_*` modules beside this one.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor

from dares.shared.agents.actor_critic import ActorCriticOptions, Feedback, actor_critic
from dares.shared.agents.agent import Agent, Scorer, Weights
from dares.shared.agents.libraries import TORCH
from dares.shared.agents.sequence.items import AGE_BANDS, Selection, trainable_vectors
from dares.shared.agents.sequence.noise import blur_clicked_rows
from dares.shared.agents.sequence.scorer import SequenceScorer
from dares.shared.agents.sequence.softmax import Candidates, log_probabilities
from dares.shared.agents.sequence.state import HIDDEN, encode, initial_network
from dares.shared.agents.sequence.window import Window, stack
from dares.shared.arrays import Flags, Floats, Ints
from dares.shared.catalog.features import Encoder
from dares.shared.catalog.items import ItemTable
from dares.shared.episodes import Episode, events_of
from dares.shared.protocol.terms import MAX_PARAMETERS

PARAMETER_BUDGET = 450_000  # so that an update stays under 1 MB and a model under 2 MB
WIDTHS = (64, 56, 48, 40, 32)
MIN_SLOTS = 2048
HEADROOM = 1.2  # slots for each item of the first catalogue
INITIAL_SPREAD = 0.03
LOOKAHEAD_DECAY = 0.8  # for each click further ahead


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


@dataclass(frozen=True, eq=False)
class SequenceInputs:
    """One episode as arrays. Its steps end with the one to bootstrap from, if there is one."""

    window: Window
    candidates: Candidates
    state: Ints  # [steps] the state that each step is taken in
    clicked: Flags  # [steps]
    valid: Flags  # [steps] False for the bootstrap step
    bootstrap: Flags  # [steps]
    draws: Floats  # [steps]
    kept_clicks: Floats  # [clicks, width] dropout masks
    kept_units: Floats  # [states, units]


class SequenceAgent(Agent):
    name = "sequence"
    options_type = SequenceOptions
    options: SequenceOptions
    row_tensors = ("rows",)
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
        return self._loss(weights, items, episodes, None)

    def gradients(
        self, flat: Floats, items: ItemTable, episodes: Sequence[Episode]
    ) -> tuple[Floats, Ints]:
        """The gradients of `loss`, plus `row_noise`."""
        exact = super().gradients if self.overrides(SequenceAgent, "loss") else self._gradients
        result, counters = exact(flat, items, episodes)
        for rows, episode in zip(self.layout.split(result)["rows"], episodes, strict=True):
            blur_clicked_rows(rows, items, episode, self.options.row_noise)
        return result, counters

    def scorer(self, weights: Weights, items: ItemTable) -> Scorer:
        return SequenceScorer(weights, items, self.options.memory)

    def _gradients(
        self, flat: Floats, items: ItemTable, episodes: Sequence[Episode]
    ) -> tuple[Floats, Ints]:
        """As `Agent.gradients`, but the large tensor is written in place."""
        result = np.empty((len(episodes), self.layout.size), np.float32)
        views = {
            name: tensor.expand(len(episodes), *tensor.shape).requires_grad_()
            for name, tensor in self.tensors(flat).items()
        }
        with torch.enable_grad():
            d_rows = self.layout.split(result)["rows"]
            losses, counters = self._loss(views, items, episodes, d_rows)
            parts = torch.autograd.grad(losses.sum(), [*views.values()])
        for (name, target), part in zip(self.tensors(result).items(), parts, strict=True):
            if name == "rows":
                # What the episode's own clicks add as inputs is a sparse tensor.
                target.index_put_(tuple(part._indices()), part._values(), accumulate=True)
            else:
                target.copy_(part)
        return result, counters

    def _loss(
        self, weights: Weights, items: ItemTable, episodes: Sequence[Episode], d_rows: Floats | None
    ) -> tuple[Tensor, Ints]:
        options, rows, content = self.options, weights["rows"], weights["content"]
        prepared = [self._prepare(episode, items) for episode in episodes]

        def stacked(name: str) -> Tensor:
            return torch.from_numpy(stack([getattr(episode, name) for episode in prepared]))

        windows, per_device = (
            [each.window for each in prepared],
            [each.candidates for each in prepared],
        )
        clicks = self._click_vectors(rows, content, items, windows) * stacked("kept_clicks")
        states = encode(TORCH, weights, windows, clicks, options.memory, stacked("kept_units"))
        log_p = log_probabilities(weights, per_device, states, d_rows)  # [devices, states, steps]

        state, clicked, valid = stacked("state"), stacked("clicked"), stacked("valid")
        possible = log_p.detach() > HIDDEN / 2
        targets = _targets(state, clicked & valid, possible, options.lookahead)
        next_click_loss = -(targets * log_p).sum((1, 2))

        # How many times likelier than a random item this one is to be next, plus a learned offset.
        chances = log_p.gather(1, state[:, None])[:, 0]
        heads = states.heads.gather(1, state[..., None].expand(-1, -1, 3))
        logits = chances + math.log(len(items)) + heads[..., 0]
        values = heads[..., 1] + heads[..., 2] * logits.detach().abs().tanh()
        feedback = Feedback(
            clicked, valid, stacked("draws"), (values * stacked("bootstrap")).sum(1)
        )
        policy_loss, counters = actor_critic(logits, values, feedback, options)
        return next_click_loss + options.policy_weight * policy_loss, counters

    def _prepare(self, episode: Episode, items: ItemTable) -> SequenceInputs:
        log, cut, options = episode.log, episode.cut, self.options
        rng = np.random.default_rng(episode.seed)
        steps = cut.steps if cut.following is None else np.append(cut.steps, cut.following)
        events, state = np.unique(events_of(steps), return_inverse=True)
        offered, sampled = log.items[events][state], steps < 0
        offered[sampled] = items.negatives(log.items, log.times[~steps[sampled]], rng)
        exists = offered >= 0  # a person who has touched every item has no negatives
        state, offered, sampled = state[exists], offered[exists], sampled[exists]
        valid = np.flatnonzero(exists) < len(cut.steps)
        window = Window.before(events, log, log.context[events], options.memory)

        def kept(*shape: int) -> Floats:
            if not options.dropout:
                return np.ones(shape, np.float32)
            survives = rng.random(shape, np.float32) >= options.dropout
            return np.divide(survives, 1 - options.dropout, dtype=np.float32)

        return SequenceInputs(
            window=window,
            candidates=Candidates.of(
                items, log, events, window, offered, options.softmax_items, rng
            ),
            state=state,
            clicked=log.clicked[events][state] & ~sampled,
            valid=valid,
            bootstrap=~valid,
            draws=rng.random(len(state), np.float32),
            kept_clicks=kept(len(window.items), self.layout.shapes["rows"][1]),
            kept_units=kept(len(events), options.units),
        )

    def _click_vectors(
        self, rows: Tensor, content: Tensor, items: ItemTable, windows: Sequence[Window]
    ) -> Tensor:
        """[devices, clicks, width]. Clicks from before the episode are constants.

        Otherwise each click would mark its item's row in several later updates as well.
        """
        positions, memory = stack([window.items for window in windows]), self.options.memory
        earlier = Selection.of(items, positions[:, :memory].ravel())
        constants = earlier.vectors(rows[0].detach(), content[0].detach())
        own = trainable_vectors(rows, content, items, positions[:, memory:])
        return torch.cat([constants.view(len(windows), memory, -1), own], 1)


def _targets(state: Tensor, clicked: Tensor, possible: Tensor, lookahead: float) -> Tensor:
    """[devices, states, steps]: mostly a state's own click, and a little of the later ones.

    A state whose event is not a click has no target.
    """
    ahead = state[:, None] - torch.arange(possible.shape[1])[:, None]
    clicks = clicked[:, None] & possible
    own = clicks & (ahead == 0)
    later = (clicks & (ahead > 0)) * (lookahead * LOOKAHEAD_DECAY ** (ahead - 1).clamp(min=0))
    targets: Tensor = (own + later) * own.any(2, keepdim=True)
    return targets / targets.sum(2, keepdim=True).clamp(min=1)
