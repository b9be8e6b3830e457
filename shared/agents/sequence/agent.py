"""The default agent: it learns what people click next, and from that whether to recommend."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self, cast

import numpy as np
from pydantic import Field, model_validator

from dares.shared.agents.actor_critic import ActorCriticOptions
from dares.shared.agents.agent import Options, Scorer, Weights, takes_arrays
from dares.shared.agents.sequence.chance import initial_chance
from dares.shared.agents.sequence.depth import has_learned
from dares.shared.agents.sequence.noise import RowNoiseAgent
from dares.shared.agents.sequence.scorer import SequenceScorer
from dares.shared.agents.sequence.sizing import MIN_SLOTS, WIDEST, shape_for
from dares.shared.agents.sequence.state import initial_network
from dares.shared.agents.sequence.window import AGE_BANDS
from dares.shared.agents.sequence.worth import Worth, WorthOptions, initial_worth
from dares.shared.arrays import Floats, Ints, Tensor
from dares.shared.catalog.features import Encoder, Record
from dares.shared.catalog.items import ItemTable
from dares.shared.episodes import Episode
from dares.shared.protocol.model import Model
from dares.shared.protocol.terms import MAX_PARAMETERS

INITIAL_SPREAD = 0.03
MYOPIC = {"reward_reading": 0, "horizon": 0}  # nothing counts beyond the click


class Prior(NamedTuple):
    """How a model ranks before any training."""

    shares: Sequence[float]  # the weight of each half-life
    power: float  # of their sum
    fresh: float  # the weight of being new, which all new items share
    signature: float


NEWS = Prior((2.0, 0.75, 0.45, 0.06, 0.005, 0.001), power=1.3, fresh=0.3, signature=0.15)
LASTING = Prior((0.01, 0.01, 0.02, 0.05, 0.3, 1.0), power=1.0, fresh=0.01, signature=0.0)
FIRST_FORMULA = LASTING._replace(power=0.0)


class SequenceOptions(ActorCriticOptions, WorthOptions):
    width: int | None = Field(None, ge=2, le=512)  # of a vector; by default, what fits
    slots: int | None = Field(None, ge=1, le=1_000_000)  # items with a row of their own
    units: int | None = Field(None, ge=1, le=1024)
    news: bool | None = None  # items come and go
    update_bytes: int | None = Field(None, ge=20_000, le=32_000_000)
    dropout: float = Field(0.0, ge=0, lt=1)
    lookahead: float = Field(0.0, ge=0, le=1)  # weight of the click after next as a target
    policy_weight: float = Field(0.1, ge=0, le=100)  # of the actor-critic loss, beside the softmax
    softmax_items: int = Field(256, ge=1, le=1_000_000)  # sampled from items that nobody reads
    calibrate: bool = True  # learn the chance of a click from what was shown and skipped
    row_noise: float = Field(1.1, ge=0, le=10)  # on the rows that an episode clicked

    @model_validator(mode="after")
    def _fits_in_memory(self) -> Self:
        if (self.slots or MIN_SLOTS) * (self.width or WIDEST) > MAX_PARAMETERS:
            raise ValueError(f"slots times width may be at most {MAX_PARAMETERS:,}")
        return self


class SequenceAgent(RowNoiseAgent):
    name = "sequence"
    formula_version, earlier_formulas = 3, (1, 2)  # 1 lacks counts and embeddings; 2, chance, worth
    options_type = SequenceOptions
    options: SequenceOptions
    row_tensors = ("rows",)
    eager_tensors = ("chance", "depths")
    defaults: ClassVar[Mapping[str, Any]] = {
        "episode_length": 80,  # a batch's sum gives away less of a long episode
        "negatives": 1,
        "learning_rate": 0.05,
        "anneal": 200,
        "damping": 0.1,
        "caution": 0.5,
        "row_decay": 0.05,
        "full_clicks": 11.0,
    }
    repeat_defaults: ClassVar[Mapping[str, Any]] = {
        "average": 0.995,
        "dropout": 0.35,
        "lookahead": 0.2,
        "row_decay": 0.15,
    }
    # The noise would drown what these learn.
    budget_defaults: ClassVar[Mapping[str, Any]] = MYOPIC | {"calibrate": False}
    search_space: ClassVar[Mapping[str, Any]] = {
        "learning_rate": (0.01, 0.1),
        "dropout": [0.1, 0.2, 0.3],
        "policy_weight": (0.02, 0.5),
        "discount": [0.0, 0.5, 0.9],
    }

    @classmethod
    def fitted_to(cls, options: Any, encoder: Encoder, catalog: Sequence[Record]) -> Options:
        if options.news is None:
            dated = sum(record.get("published") is not None for record in catalog)
            options = options.model_copy(update={"news": 2 * dated > len(catalog)})
        return super().fitted_to(options, encoder, catalog)

    @classmethod
    def sized_for(cls, options: Any, encoder: Encoder, n_items: int) -> SequenceOptions:
        """The widest vectors that leave enough rows within the budget, and the rows that fit."""

        def rowless(width: int, units: int) -> int:
            shape = {"width": width, "units": units, "slots": 1}
            return cls(options.model_copy(update=shape), encoder).layout.size - width

        return cast(
            SequenceOptions, options.model_copy(update=shape_for(options, n_items, rowless))
        )

    @classmethod
    def usual_clip(cls, options: Any) -> float:
        return 6.0 if options.news else 48.0  # one click's gradient, or that of forty

    def download(self, model: Model) -> bytes:
        """A reader of news fetches a model at every click, and coarse offsets rank as well."""
        if self.options.news:
            return model.to_download(self.row_tensors, levels=7)
        return super().download(model)

    @property
    def cells(self) -> int:
        return super().cells if self.formula > 1 else 0

    @property
    def timed_share(self) -> float:
        """Without words, a reading time says nothing of any item."""
        useful = self._looks_ahead and self.layout.shapes["depths"][0]
        return self.options.timed_share if useful else 0.0

    def initial(self, rng: np.random.Generator) -> dict[str, Floats]:
        options = self.options
        width, units = options.width or WIDEST, options.units or WIDEST
        inputs = self.encoder.user_width + self.encoder.context_width
        weights = initial_network(width, units, inputs, rng, news=bool(options.news)) | {
            "rows": rng.normal(0, INITIAL_SPREAD, (options.slots or MIN_SLOTS, width)),
            "content": rng.normal(0, INITIAL_SPREAD, (self.encoder.item_width, width)),
            "age": np.zeros(AGE_BANDS),
        }
        if self.formula > 1:
            weights |= self._prior(NEWS if options.news else LASTING)
        if self.formula > 2:
            weights |= self._untaught()
        return {name: tensor.astype(np.float32) for name, tensor in weights.items()}

    def migrated(self, earlier: Mapping[str, Floats]) -> dict[str, Floats]:
        return self._prior(FIRST_FORMULA) | self._untaught() | dict(earlier)

    def loss(
        self, weights: Weights, items: ItemTable, episodes: Sequence[Episode]
    ) -> tuple[Tensor, Ints]:
        import torch  # which ranking does without

        from dares.shared.agents.sequence.loss import loss, worth_loss

        lacking = {
            n: torch.from_numpy(w).expand(len(episodes), *w.shape) for n, w in self._lacking.items()
        }
        losses, counters = loss(self.options, {**lacking, **weights}, items, episodes)
        if self._looks_ahead:
            losses = losses + worth_loss(self.options, weights, items, episodes)
        return losses, counters

    @takes_arrays
    def scorer(self, weights: Weights, items: ItemTable) -> Scorer:
        arrays = self._lacking | {name: np.asarray(tensor) for name, tensor in weights.items()}
        knows = self._looks_ahead and has_learned(arrays)
        worth = Worth(arrays, items, self.options) if knows else None
        return SequenceScorer(arrays, items, self.options, worth)

    @property
    def _looks_ahead(self) -> bool:
        return self.formula > 2 and bool(self.options.reward_reading or self.options.horizon)

    @cached_property
    def _lacking(self) -> dict[str, Floats]:
        """What a model of an earlier formula needs, to be run as one of today's."""
        return {
            name: own for name, own in self.migrated({}).items() if name not in self.layout.shapes
        }

    def _untaught(self) -> dict[str, Floats]:
        return initial_chance() | initial_worth(self.encoder.fields)

    def _prior(self, prior: Prior) -> dict[str, Floats]:
        """Fresh, then popular. The last row of `trend` is what every state starts from."""
        trend = np.zeros(((self.options.units or WIDEST) + 1, len(prior.shares) + 1))
        trend[-1] = [*np.log(prior.shares), prior.power]
        fresh = np.full(AGE_BANDS, np.log(prior.fresh))
        weights = {"trend": trend, "fresh": fresh, "similar": [1], "signature": [prior.signature]}
        return {name: np.asarray(tensor, np.float32) for name, tensor in weights.items()}
