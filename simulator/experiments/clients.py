"""A federation as a policy of the closed loop: a real client for each reader."""

from typing import Any

import httpx
import numpy as np

from dares.client.client import Client
from dares.client.options import ClientOptions
from dares.client.public.mirror import Mirror
from dares.client.storage.store import Store
from dares.server.learning.learner import Learner
from dares.shared.agents.contract import with_checked_gradients
from dares.shared.data.dataset import Dataset
from dares.shared.data.loading import records_of
from dares.shared.data.news import START
from dares.shared.io.database import MEMORY
from dares.shared.settings import Settings
from dares.simulator.experiments.loopback import URL, Loopback
from dares.simulator.experiments.policies import Policy, Slate, Visit, VisitOutcome
from dares.simulator.federation.audience import SLATE
from dares.simulator.federation.device import SimulatedClient
from dares.simulator.population import catalog_of
from dares.simulator.training import check_own_agent


class LoopOptions(ClientOptions):
    browsers: bool = False  # sync as each read begins, as a page does


class Federation(Policy):
    """Each client syncs as each visit ends, as an app can. They share one model file."""

    def __init__(
        self, site: Dataset, settings: Settings, *, browsers: bool = False, **options: Any
    ) -> None:
        catalog, fields = catalog_of(site, click_counts=False)
        self.learner = Learner.start(settings, fields.model_copy(update={"context": {}}), catalog)
        self._ids = [record["item"] for record in catalog]
        self._positions = {item: position for position, item in enumerate(self._ids)}
        self._now, self._browsers = float(START), browsers
        check_own_agent(self.learner, site)

        def clock() -> float:
            return self._now

        http = httpx.Client(transport=Loopback(self.learner, catalog, clock), trust_env=False)
        self._mirror = Mirror(mirrored := Store(MEMORY), with_checked_gradients(settings.agent))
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
                clock=clock,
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

    def learn(self, visit: Visit, slate: Slate, outcome: VisitOutcome) -> None:
        client = self._clients[visit.reader]
        for article, seconds in zip(outcome.read.tolist(), outcome.seconds.tolist(), strict=True):
            if self._browsers:
                client.record(self._ids[article], seconds=0)
                client.sync()
            client.record(self._ids[article], seconds=seconds)
        if not self._browsers:  # which cannot know that it is over, and send the rest next time
            client.end_visit()
        client.sync()

    def close(self) -> None:
        for opened in self._opened:
            opened.close()
