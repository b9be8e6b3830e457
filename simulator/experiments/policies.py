"""What can choose a reader's slate in the closed loop: a federation, or a central policy."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import httpx
import numpy as np
from pydantic import Field

from dares.client.client import Client
from dares.client.public.mirror import Mirror
from dares.client.ranking.choosing import choose
from dares.client.storage.store import Store
from dares.server.learning.learner import Learner
from dares.shared.agents.agent import Options, Query
from dares.shared.agents.paper_state import StateBuilder
from dares.shared.arrays import Array, Floats, Ints
from dares.shared.catalog.features import Encoder
from dares.shared.catalog.items import ItemTable
from dares.shared.data.dataset import Dataset
from dares.shared.data.loading import records_of
from dares.shared.data.news import DAY, START
from dares.shared.episodes import Log
from dares.shared.io.database import MEMORY
from dares.shared.settings import Settings
from dares.simulator.experiments.loopback import URL, Loopback
from dares.simulator.experiments.readers import Readers
from dares.simulator.federation.audience import SLATE, Reaction
from dares.simulator.federation.device import SimulatedClient
from dares.simulator.population import catalog_of
from dares.simulator.rl.linucb import Ridge
from dares.simulator.rl.replay import candidate_states


class Visit(NamedTuple):
    reader: int
    time: float
    eligible: Ints  # articles, in ascending order


class Slate(NamedTuple):
    articles: Ints
    probabilities: Array  # that each would be shown


class Policy(ABC):
    @abstractmethod
    def show(self, visit: Visit) -> Slate: ...

    @abstractmethod
    def learn(self, visit: Visit, slate: Slate, reaction: Reaction) -> None: ...


class Federation(Policy):
    """A real client for each reader, which syncs as each visit ends. They share one model file."""

    def __init__(self, site: Dataset, settings: Settings, **options: Any) -> None:
        catalog, fields = catalog_of(site, click_counts=False)
        self.learner = Learner.start(settings, fields.model_copy(update={"context": {}}), catalog)
        self._ids = [record["item"] for record in catalog]
        self._positions = {item: position for position, item in enumerate(self._ids)}
        self._now = float(START)
        http = httpx.Client(transport=Loopback(self.learner, catalog), trust_env=False)
        self._mirror = Mirror(mirrored := Store(MEMORY), settings.agent)
        seeds = np.random.default_rng([settings.optimizer.seed, 5]).integers(
            2**62, size=len(site.users)
        )
        self._clients = [
            SimulatedClient(
                URL,
                MEMORY,
                key="none",
                profile={name: user[name] for name in fields.user},
                http=http,
                mirror=self._mirror,
                clock=lambda: self._now,
                plain=True,
                seed=seed,
                max_passes=settings.episodes.passes,
                **options,
            )
            for user, seed in zip(records_of(site.users), seeds.tolist(), strict=True)
        ]
        self._opened: list[Client | Store] = [*self._clients, mirrored]
        self._clients[0].sync()

    def show(self, visit: Visit) -> Slate:
        self._now = visit.time
        shown = self._clients[visit.reader].recommend(SLATE)
        articles = np.array([self._positions[one.item] for one in shown], np.int64)
        return Slate(articles, np.array([one.probability for one in shown]))

    def learn(self, visit: Visit, slate: Slate, reaction: Reaction) -> None:
        client = self._clients[visit.reader]
        for article in np.r_[slate.articles[reaction.clicked], reaction.found].tolist():
            client.record(self._ids[article])
        client.end_visit()
        client.sync()

    def close(self) -> None:
        for opened in self._opened:
            opened.close()


class CentralOptions(Options):
    explore: float = Field(0.05, ge=0, le=1)
    skip_penalty: float = Field(1.0, ge=0, le=100)  # off the log of a score, for each earlier skip
    half_life: float = Field(3.0, gt=0)  # days, of a click's weight in popularity
    alpha: float = Field(0.2, ge=0, le=100)  # of LinUCB
    ridge: float = Field(10.0, ge=1e-3, le=1e6)


class Central(Policy):
    """It sees every reaction at once. By itself it is random.

    As a client does, it explores, and holds back what the reader has skipped.
    """

    defaults: ClassVar[Mapping[str, float]] = {}  # where they differ from `CentralOptions`

    def __init__(self, site: Dataset, readers: Readers, options: CentralOptions, seed: int) -> None:
        self._readers, self._options = readers, options
        self._rng = np.random.default_rng([seed, 5])
        self._clicks, self._counted = np.zeros(len(site.items)), float(START)
        self._skips = np.zeros((len(site.users), len(site.items)), np.int32)

    def scores(self, visit: Visit) -> Array:
        return np.zeros(len(visit.eligible))

    def show(self, visit: Visit) -> Slate:
        skips = self._skips[visit.reader, visit.eligible]
        scores = self.scores(visit) * np.exp(-self._options.skip_penalty * skips)
        scores += 1e-9 * self._rng.random(len(scores))  # breaks ties
        choice = choose(scores, len(scores), SLATE, self._options.explore, self._rng)
        return Slate(visit.eligible[choice.places], choice.probabilities)

    def learn(self, visit: Visit, slate: Slate, reaction: Reaction) -> None:
        self._clicks *= 0.5 ** ((visit.time - self._counted) / (self._options.half_life * DAY))
        self._clicks[np.r_[slate.articles[reaction.clicked], reaction.found]] += 1
        self._counted = visit.time
        self._skips[visit.reader, slate.articles[~reaction.clicked]] += 1


class Popular(Central):
    """What is trending. With a long memory it shows the same few articles until they expire."""

    defaults: ClassVar[Mapping[str, float]] = {"half_life": 0.1, "explore": 0.0}

    def scores(self, visit: Visit) -> Array:
        return self._clicks[visit.eligible]


class Oracle(Central):
    """It knows each chance of a click, and is greedy: a yardstick, not a rival."""

    defaults: ClassVar[Mapping[str, float]] = {"explore": 0.0, "skip_penalty": 0.0}

    def scores(self, visit: Visit) -> Array:
        return self._readers.chances(*visit)


class Bandit(Central):
    """LinUCB with one model for all articles, on the paper's state and the recent click count."""

    def __init__(self, site: Dataset, readers: Readers, options: CentralOptions, seed: int) -> None:
        super().__init__(site, readers, options, seed)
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
        return self._model.upper_bounds(self._states(visit, visit.eligible), self._options.alpha)

    def learn(self, visit: Visit, slate: Slate, reaction: Reaction) -> None:
        articles = np.r_[slate.articles, reaction.found]
        clicked = np.r_[reaction.clicked, np.ones(len(reaction.found), bool)]
        self._model.update(self._states(visit, articles), clicked.astype(float))
        self._histories[visit.reader] = np.r_[self._histories[visit.reader], articles[clicked]]
        super().learn(visit, slate, reaction)

    def _states(self, visit: Visit, articles: Ints) -> Floats:
        read = self._histories[visit.reader]
        context = np.zeros((len(read), 0), np.float32)
        log = Log(read, read >= 0, np.zeros(len(read)), context, self._profiles[visit.reader])
        query = Query(log, visit.time, context.sum(0), articles)
        states = candidate_states(self._builder, self._items, query)[:, self._used]
        return np.column_stack([states, np.log1p(self._clicks[articles], dtype=np.float32)])


CENTRAL = {"linucb": Bandit, "popularity": Popular, "random": Central, "oracle": Oracle}
