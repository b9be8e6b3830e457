"""The protocol that every agent follows."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, ClassVar, NamedTuple, TypeVar, cast

import numpy as np

from dares.shared.arrays import Floats, Ints, Tensor
from dares.shared.catalog.features import Encoder, Record
from dares.shared.catalog.items import ItemTable
from dares.shared.episodes import VISIT_GAP, Episode, EpisodeRules, Log
from dares.shared.errors import ProtocolError, SettingsError
from dares.shared.io.parsing import Checked
from dares.shared.privacy.sketch import FEW_CELLS, TABLES
from dares.shared.protocol.layout import Layout
from dares.shared.protocol.model import Model

FLOORED_RULES = ("episode_length", "negatives", "visit_gap")  # beside `Agent.privacy_floors`
Weights = Mapping[str, Tensor]
Loss = Callable[[Weights, ItemTable, Sequence[Episode]], tuple[Tensor, Ints]]
Cohort = tuple[Floats, Sequence[Episode]]  # flat weights, and the devices that fetched them
Deferred = Callable[[Floats], tuple[Floats, Ints]]  # `gradients` of one episode, given flat weights


class Query(NamedTuple):
    """A request to score items for one person."""

    history: Log  # their clicks, and no skips
    time: float
    context: Floats  # [encoder.context_width]
    candidates: Ints | None = None  # positions in the item table; None for every item
    skips: Ints = np.empty(0, np.int64)  # items, from the past week's earlier visits; latest last
    private: Floats | None = None  # the device's own vector, if it has one: see `Agent.adapt`


Scorer = Callable[[Query], Floats]  # the logit of *recommend* for each candidate
Method = TypeVar("Method")


def takes_arrays(scorer: Method) -> Method:
    """Mark a `scorer` that reads NumPy arrays as well as tensors: ranking then needs no torch."""
    vars(scorer)["takes_arrays"] = True
    return scorer


def cells_for(slots: int) -> int:
    """Enough to tell a batch's clicks apart: where more items are read, episodes are longer too."""
    return max(FEW_CELLS, TABLES * min(slots // 2, 4096)) if slots else 0


class Options(Checked):
    """An agent's own settings. They are served with the model, so give each one bounds."""


class Agent(ABC):
    """A network and its loss. An agent holds no weights and no data, and does no I/O."""

    name: ClassVar[str]
    formula_version: ClassVar[int] = 1  # raise it when the same weights come to mean something else
    earlier_formulas: ClassVar[tuple[int, ...]] = ()  # versions that it still runs; see `formula`
    options_type: ClassVar[type[Options]] = Options
    defaults: ClassVar[Mapping[str, Any]] = {}  # this agent's values for the federation's settings
    repeat_defaults: ClassVar[Mapping[str, Any]] = {}  # those that differ with several passes
    budget_defaults: ClassVar[Mapping[str, Any]] = {}  # and with differential privacy
    search_space: ClassVar[Mapping[str, Any]] = {"learning_rate": (1e-3, 0.1)}  # for `tune`
    eager_tensors: ClassVar[tuple[str, ...]] = ()  # with longer steps at first, and shorter later
    row_tensors: ClassVar[tuple[str, ...]] = ()  # tensors with one row per slot; zero when fresh
    privacy_floors: ClassVar[tuple[str, ...]] = ()  # options that devices hold to their defaults

    def __init__(self, options: Any, encoder: Encoder) -> None:
        self.options = options
        self.encoder = encoder
        self.formula = self.formula_version  # lower while it runs a model of an earlier release

    @classmethod
    def fitted_to(cls, options: Any, encoder: Encoder, catalog: Sequence[Record]) -> Options:
        """Fill in options that depend on the first catalogue. They never change again."""
        return cls.sized_for(options, encoder, len(catalog))

    @classmethod
    def sized_for(cls, options: Any, encoder: Encoder, n_items: int) -> Options:
        """`fitted_to`, for options that depend only on the catalogue's size."""
        return cast(Options, options)

    @classmethod
    def usual_clip(cls, options: Any) -> float:
        """For `clip="auto"`. Near an honest gradient's length, a hostile one can be no longer."""
        return 1.0

    def download(self, model: Model) -> bytes:
        """The file that devices get."""
        return model.to_download(self.row_tensors)

    @abstractmethod
    def initial(self, rng: np.random.Generator) -> dict[str, Floats]:
        """The untrained weights."""

    def migrated(self, earlier: Mapping[str, Floats]) -> dict[str, Floats]:
        """Weights that rank as those of an earlier formula did."""
        return self.initial(np.random.default_rng(0)) | dict(earlier)

    @abstractmethod
    def loss(
        self, weights: Weights, items: ItemTable, episodes: Sequence[Episode]
    ) -> tuple[Tensor, Ints]:
        """Each device's loss [devices], and its counters [devices, 4] from `actor_critic`.

        Every weight has a leading device axis. Draw randomness only from each episode's seed.
        """

    @abstractmethod
    def scorer(self, weights: Weights, items: ItemTable) -> Scorer:
        """Prepare to rank with these weights, which have no device axis."""

    @property
    def private_size(self) -> int:
        """How many numbers each device keeps to itself, such as a user vector."""
        return 0

    @property
    def timed_share(self) -> float:
        """Of clicks, which a device that times its reads sends only once the read is over."""
        return 0.0

    def adapt(self, weights: Mapping[str, Floats], items: ItemTable, episode: Episode) -> Floats:
        """A new private vector: `episode.private`, None at first, once it has learned this episode.

        The device keeps it, and takes the episode's gradient with it. `weights` are NumPy arrays.
        """
        raise SettingsError(f"the {self.name} agent has a private_size, so it must define `adapt`")

    def gradients(
        self, flat: Floats, items: ItemTable, episodes: Sequence[Episode]
    ) -> tuple[Floats, Ints]:
        """Each device's flat gradient [devices, layout.size], and its counters."""
        parts, counters = self.differentiate(self.loss, flat, items, episodes)
        flats = [part.to_dense().reshape(len(episodes), -1).numpy() for part in parts]
        return np.hstack(flats), counters

    def differentiate(
        self, loss: Loss, flat: Floats, items: ItemTable, episodes: Sequence[Episode]
    ) -> tuple[Sequence[Tensor], Ints]:
        """Every device gets its own view of the weights, so one backward pass keeps them apart."""
        import torch

        views = {
            name: tensor.expand(len(episodes), *tensor.shape).requires_grad_()
            for name, tensor in self.tensors(flat).items()
        }
        with torch.enable_grad():
            losses, counters = loss(views, items, episodes)
            parts = torch.autograd.grad(losses.sum(), [*views.values()], materialize_grads=True)
        return parts, counters

    def deferred_gradients(self, items: ItemTable, episodes: Sequence[Episode]) -> list[Deferred]:
        """For devices that each have other weights. Work that needs none can still be stacked."""
        return [partial(self.gradients, items=items, episodes=[episode]) for episode in episodes]

    def gradient_sum(self, cohorts: Sequence[Cohort], items: ItemTable) -> tuple[Floats, Ints]:
        """The sum of all the devices' `gradients`, and each device's counters.

        The simulator asks for no more than this when updates are plain and unclipped.
        """
        total, counters = np.zeros(self.layout.size, np.float32), []
        for flat, episodes in cohorts:
            gradients, counts = self.gradients(flat, items, episodes)
            total += gradients.sum(0)
            counters.append(counts)
        return total, np.concatenate(counters)

    def overrides(self, base: type["Agent"], *methods: str) -> bool:
        """Whether a subclass has changed any of these, so that shortcuts of `base` are wrong."""
        return any(getattr(type(self), name) is not getattr(base, name) for name in methods)

    @cached_property
    def layout(self) -> Layout:
        return Layout.of(self.initial(np.random.default_rng(0)))

    @property
    def capacity(self) -> int:
        """How many items can have a row of their own."""
        return self.layout.shapes[self.row_tensors[0]][0] if self.row_tensors else 0

    @property
    def cells(self) -> int:
        """Of an update, to count clicks in. An agent with rows needs them: rows go by use."""
        return cells_for(self.capacity)

    def weakness(self, rules: EpisodeRules) -> str | None:
        """The first setting that hides an episode in its batch less well than its default does."""
        usual = EpisodeRules.model_construct(**self.defaults)  # which leaves other names out
        # Sampled negatives take the place of clicks, and a short gap cuts imported history up.
        floors = {
            "episode_length": (rules.episode_length, usual.episode_length),
            "clicks per episode": (rules.clicks, usual.clicks),
            "visit_gap": (rules.visit_gap or math.inf, usual.visit_gap or VISIT_GAP),
        }
        for name in self.privacy_floors:
            least = self.defaults.get(name, self.options_type.model_fields[name].default)
            floors[name] = getattr(self.options, name), least
        for name, (value, floor) in floors.items():
            if value < floor:
                return f"{name} to {value:g}, below the {floor:g} of the {self.name} agent"
        return None

    def check_fits(self, model: Model) -> None:
        if self.layout != model.layout or self.capacity != len(model.slots):
            raise ProtocolError(f"the model's tensors do not fit the {self.name} agent")

    def tensors(self, flat: Floats) -> dict[str, Tensor]:
        import torch

        return {name: torch.from_numpy(part) for name, part in self.layout.split(flat).items()}
