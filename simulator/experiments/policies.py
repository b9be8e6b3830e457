"""What can choose a reader's slate in the closed loop, and the central policies that do."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np
from pydantic import Field

from dares.client.ranking.choosing import choose
from dares.shared.agents.agent import Options, Query
from dares.shared.agents.paper_state import StateBuilder
from dares.shared.arrays import Array, Flags, Floats, Ints
from dares.shared.catalog.features import Encoder
from dares.shared.catalog.items import ItemTable
from dares.shared.data.dataset import Dataset
from dares.shared.data.loading import records_of
from dares.shared.data.news import START
from dares.shared.episodes import Log
from dares.shared.errors import DaresError
from dares.shared.times import DAY
from dares.simulator.experiments.readers import Readers
from dares.simulator.federation.audience import SLATE
from dares.simulator.population import catalog_of
from dares.simulator.rl.linucb import Ridge
from dares.simulator.rl.replay import candidate_states

MAX_PENALTY = 300.0  # of skips, so that its exponential is finite


class Visit(NamedTuple):
    reader: int
    time: float
    eligible: Ints  # articles, in ascending order


class Slate(NamedTuple):
    articles: Ints
    probabilities: Array  # that each would be shown


class VisitOutcome(NamedTuple):
    """All that a site could know of a visit."""

    clicked: Flags  # of the slate
    read: Ints  # those articles, then any that the reader found another way
    seconds: Array  # on each


class Policy(ABC):
    @abstractmethod
    def show(self, visit: Visit) -> Slate: ...

    @abstractmethod
    def learn(self, visit: Visit, slate: Slate, outcome: VisitOutcome) -> None: ...


class CentralOptions(Options):
    explore: float = Field(0.05, ge=0, le=1)
    skip_penalty: float = Field(1.0, ge=0, le=100)  # off the log of a score, for each earlier skip
    half_life: float = Field(3.0, gt=0)  # days, of a click's weight in popularity
    alpha: float = Field(0.2, ge=0, le=100)  # of LinUCB
    ridge: float = Field(10.0, ge=1e-3, le=1e6)


class Central(Policy):
    """It sees every reaction at once. By itself it is random.

    As a client does, it explores, and holds back what the reader has skipped. For a policy of your
    own, override `scores`, and extend `learn`.
    """

    defaults: ClassVar[Mapping[str, float]] = {}  # where they differ from `CentralOptions`
    options_type: ClassVar[type[CentralOptions]] = CentralOptions
    search_space: ClassVar[Mapping[str, Any]] = {}

    def __init__(self, site: Dataset, options: Any, seed: int) -> None:
        self.site, self.options = site, options
        self._rng = np.random.default_rng([seed, 5])
        self._clicks, self._counted = np.zeros(len(site.items)), float(START)
        self._skips = np.zeros((len(site.users), len(site.items)), np.int32)

    def scores(self, visit: Visit) -> Array:
        """One for each eligible article, in proportion to what showing it is worth."""
        return np.zeros(len(visit.eligible))

    def show(self, visit: Visit) -> Slate:
        scores, skips = self.scores(visit), self._skips[visit.reader, visit.eligible]
        if np.shape(scores) != skips.shape or np.isnan(scores).any():
            raise DaresError(
                f"`scores` of {type(self).__name__} must give a number for each of the "
                f"{len(skips)} eligible articles, and no NaN"
            )
        penalties = np.minimum(self.options.skip_penalty * skips, MAX_PENALTY)
        scores = scores * np.exp(-penalties * np.sign(scores))  # a negative score must fall too
        scores += 1e-9 * self._rng.random(len(scores))  # breaks ties
        choice = choose(scores, len(scores), SLATE, self.options.explore, self._rng)
        return Slate(visit.eligible[choice.places], choice.probabilities)

    def learn(self, visit: Visit, slate: Slate, outcome: VisitOutcome) -> None:
        self._clicks *= 0.5 ** ((visit.time - self._counted) / (self.options.half_life * DAY))
        self._clicks[outcome.read] += 1
        self._counted = visit.time
        self._skips[visit.reader, slate.articles[~outcome.clicked]] += 1


class Popular(Central):
    """What is trending. With a long memory it shows the same few articles until they expire."""

    defaults: ClassVar[Mapping[str, float]] = {"half_life": 0.1, "explore": 0.0}
    search_space: ClassVar[Mapping[str, Any]] = {
        "half_life": (0.02, 4.0),
        "explore": [0.0, 0.05, 0.15],
        "skip_penalty": (0.3, 10.0),
    }

    def scores(self, visit: Visit) -> Array:
        return self._clicks[visit.eligible]


class Oracle(Central):
    """It knows each chance of a click, and is greedy: a yardstick, not a rival."""

    defaults: ClassVar[Mapping[str, float]] = {"explore": 0.0, "skip_penalty": 0.0}
    readers: Readers  # which the loop gives to no other policy

    def scores(self, visit: Visit) -> Array:
        return self.readers.chances(*visit)


class FarSightedOracle(Oracle):
    """It also knows what each click does to the reader's later ones, and when the run ends."""

    def scores(self, visit: Visit) -> Array:
        scores: Array = super().scores(visit) * self.readers.worths(*visit)
        return scores


class Bandit(Central):
    """LinUCB with one model for all articles, on the paper's state and the recent click count."""

    search_space: ClassVar[Mapping[str, Any]] = {
        "alpha": (0.02, 2.0),
        "ridge": (1.0, 100.0),
        "half_life": (0.25, 8.0),
        "explore": [0.0, 0.05],
        "skip_penalty": (0.3, 3.0),
    }

    def __init__(self, site: Dataset, options: CentralOptions, seed: int) -> None:
        super().__init__(site, options, seed)
        catalog, fields = catalog_of(site, click_counts=False)
        encoder = Encoder.fit(fields.model_copy(update={"context": {}}), catalog)
        self._builder, self._items = StateBuilder(encoder), ItemTable.build(catalog, encoder)
        self._profiles = encoder.users(records_of(site.users)).dense()
        self._histories = [np.empty(0, np.int64) for _ in self._profiles]
        # Most hashed columns are zero for everyone, and the cost is the width squared.
        content, cosines = self._items.content.dense().any(0), self._builder.field_of_column.any(0)
        self._used = np.r_[self._profiles.any(0), content, content, cosines]
        self._model = Ridge(int(self._used.sum()) + 1, options.ridge)

    def scores(self, visit: Visit) -> Array:
        return self._model.upper_bounds(self._states(visit, visit.eligible), self.options.alpha)

    def learn(self, visit: Visit, slate: Slate, outcome: VisitOutcome) -> None:
        articles = np.r_[slate.articles[~outcome.clicked], outcome.read]
        self._model.update(self._states(visit, articles), np.isin(articles, outcome.read) * 1.0)
        self._histories[visit.reader] = np.r_[self._histories[visit.reader], outcome.read]
        super().learn(visit, slate, outcome)

    def _states(self, visit: Visit, articles: Ints) -> Floats:
        read = self._histories[visit.reader]
        context = np.zeros((len(read), 0), np.float32)
        log = Log(read, read >= 0, np.zeros(len(read)), context, self._profiles[visit.reader])
        query = Query(log, visit.time, context.sum(0), articles)
        states = candidate_states(self._builder, self._items, query)[:, self._used]
        return np.column_stack([states, np.log1p(self._clicks[articles], dtype=np.float32)])


CENTRAL: dict[str, type[Central]] = {
    "linucb": Bandit,
    "popularity": Popular,
    "random": Central,
    "oracle": Oracle,
    "far-sighted-oracle": FarSightedOracle,
}
