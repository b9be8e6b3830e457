"""A worker whose readers come, are shown what their own devices recommend, click or skip, and go.

Readers live by a clock of their own, on which a day or two pass between visits. Devices, and the
ages of articles, follow the real one.
"""

import heapq
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from dares.client.client import Client
from dares.shared.arrays import Ints
from dares.shared.data.dataset import Dataset
from dares.shared.io.database import MEMORY
from dares.shared.privacy.scheme import scheme_for
from dares.shared.times import DAY
from dares.simulator.federation.audience import SLATE, Audience
from dares.simulator.federation.tastes import taste_of
from dares.simulator.federation.worker import PATIENCE, Orders, Report, Worker

STAY_DAYS = 14.0  # the mean time for which a reader keeps coming
UNKNOWN_CHANCE = 0.05  # of a click on an item that the data set does not have
NO_ARTICLES: Ints = np.empty(0, np.int64)


@dataclass
class Visitor:
    client: Client
    leaves: float  # by the readers' clock
    sent: int = 0


class VisitWorker(Worker):
    """A newcomer replaces each reader who leaves, and stores are in memory, so nothing grows."""

    def __init__(self, orders: Orders, data: Dataset, report: Callable[[Report], None]) -> None:
        super().__init__(orders, data, report)
        assert orders.visit_rate
        self._interval = orders.workers / orders.visit_rate
        self._rng = np.random.default_rng([orders.seed, 4, orders.shard])
        self._taste = taste_of(data, np.random.default_rng([orders.seed, 3]))  # in every shard
        self._audience = Audience(self._taste, orders.concurrency, self._rng)
        self._ids: list[str] = data.items["item"].tolist()
        self._positions = {item: position for position, item in enumerate(self._ids)}
        self._visitors: dict[int, Visitor] = {}
        self._due = sorted((self._audience.next_visit(r, 0), r) for r in range(orders.concurrency))
        self._catalog: object = None  # that `_times` is of
        self._times = np.zeros((2, len(self._ids)))
        self._readers, self._visits, self._unserved, self._next = 0, 0, False, 0.0

    def close(self) -> None:
        for visitor in self._visitors.values():
            visitor.client.close()

    def _counts(self) -> dict[str, int]:
        return {"readers": self._readers, "visits": self._visits, "unserved": self._unserved}

    def _advance(self) -> bool:
        if (wait := self._next - time.monotonic()) > 0:
            time.sleep(min(wait, PATIENCE))
        else:
            began, used = time.monotonic(), time.process_time()
            self._visit()
            # However high the rate or large the model, a worker takes at most half a core.
            self._next = began + max(self._interval, 2 * (time.process_time() - used))
        self._report_if_due()
        return not self.stopping

    def _visit(self) -> None:
        day, reader = self._due[0]
        new = reader not in self._visitors
        visitor = self._arrive(reader, day) if new else self._visitors[reader]
        client = visitor.client
        self._sync(visitor)
        self._follow_catalog(day)
        if new:  # an agent counts nothing until a reader has so many clicks
            for pick in self._rng.random(self._card.episodes.warmup):
                self._record(client, self._audience.find(reader, day, pick, NO_ARTICLES))
            client.end_visit()

        shown = [each.item for each in client.recommend(SLATE)]
        slate = np.array([self._positions[i] for i in shown if i in self._positions], np.int64)
        reaction = self._audience.react(reader, day, slate)
        self._record(client, np.r_[slate[reaction.clicked], reaction.found])
        for item in shown:
            if item not in self._positions and self._rng.random() < UNKNOWN_CHANCE:
                client.record(item)
        client.end_visit()
        self._visits, self._unserved = self._visits + 1, not shown if new else self._unserved
        heapq.heapreplace(self._due, (returns := self._audience.next_visit(reader, day), reader))

        self._sync(visitor)
        # What a reader does after spending a privacy budget is never counted.
        spent = visitor.sent >= scheme_for(self._card.terms).contributions
        if returns > visitor.leaves or spent or not shown:
            self._visitors.pop(reader).client.close()

    def _arrive(self, reader: int, day: float) -> Visitor:
        user, terms = int(self._rng.choice(self._taste.users)), self._card.terms
        self._audience.replace(reader, user)
        # Where arms have no shares, devices draw none, and the application chooses.
        arm = None if terms.shares else str(self._rng.choice(terms.arms[1:]))
        client = self._client(MEMORY, user, arm=arm, seed=int(self._rng.integers(2**62)))
        self._visitors[reader] = Visitor(client, day + DAY * self._rng.exponential(STAY_DAYS))
        self._readers += 1
        return self._visitors[reader]

    def _sync(self, visitor: Visitor) -> None:
        sent = visitor.client.sync().sent
        visitor.sent, self._sent = visitor.sent + sent, self._sent + sent
        self._card = self._mirror.view.loaded()[0].card

    def _record(self, client: Client, articles: Ints) -> None:
        for article in articles.tolist():
            client.record(self._ids[article])

    def _follow_catalog(self, day: float) -> None:
        """Make articles as old on that day as the server's are now. Those it lacks are expired."""
        view = self._mirror.view
        if view.records is not self._catalog:
            self._catalog, served = view.records, view.items
            places = [served.positions.get(item, -1) for item in self._ids]
            times = np.r_[served.published, -np.inf], np.r_[served.expires, -np.inf]
            self._times = np.array(times)[:, places]
        self._audience.published, self._audience.expires = self._times + (day - time.time())
