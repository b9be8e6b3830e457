"""The virtual-time driver: a whole federation in one process, exactly repeatable from a seed.

It uses the real agent, rounding, keyholder's ledger and learner. Only the network is simulated,
and masks are skipped because they cancel. Staleness arises from the devices' simulated delays.
"""

import hashlib
import heapq
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count, islice

import numpy as np

from dares.server.keyholder.ledger import Ledger
from dares.server.learning.learner import Learner, is_stale
from dares.shared.catalog.items import ItemTable
from dares.shared.episodes import Episode
from dares.shared.io.database import MEMORY
from dares.shared.privacy.envelope import Claim
from dares.shared.privacy.masks import expand_noise
from dares.shared.privacy.rounding import Payload, subtract
from dares.shared.protocol.model import Model
from dares.shared.protocol.update import Label, Receipt
from dares.simulator.federation.turns import TurnQueue, check_enough_devices, cuts_for, turns_for
from dares.simulator.federation.uploads import Intercept, PendingUpdate, uploads_for
from dares.simulator.population import Population


@dataclass(frozen=True)
class Batch:
    """One step of the learner."""

    members: list[PendingUpdate]
    total: Payload  # all that a server learns from masked updates
    model: Model  # before the step
    receipt: Receipt


class VirtualFederation:
    def __init__(
        self,
        learner: Learner,
        items: ItemTable,
        population: Population,
        intercept: Intercept | None = None,
    ) -> None:
        """`intercept` is handed each device's payload, and returns what arrives in its place."""
        self.learner, self.population = learner, population
        self._settings = settings = learner.settings
        streams = np.random.default_rng([settings.simulation.seed, 1]).spawn(4)
        cutting, ordering, self._delays, self._seeds = streams
        self.cuts = cuts_for(population, settings.episodes, cutting)
        check_enough_devices(sum(map(bool, self.cuts)), learner.terms.batch_size)
        by_time = settings.simulation.order == "time"
        self.turns = turns_for(self.cuts, population, learner.card, ordering, by_time=by_time)
        # A device is slow or fast for life, and each episode varies around that.
        spread = settings.simulation.delay_spread
        self.slowness = self._delays.lognormal(0, spread, len(population))
        self.updates: Counter[str] = Counter(sent=0, applied=0, discarded=0, recomputed=0)
        self._sent = np.zeros(len(population), np.int64)
        self._ledger = Ledger(MEMORY)
        self._numbers = count()
        self._now = 0.0
        self._travelling: list[tuple[float, str, PendingUpdate]] = []  # a heap, by time of arrival
        self._model = learner.model(ranking=False)
        self._uploads = uploads_for(
            learner, items.with_slots(learner.slots), self._seeds, intercept
        )
        self._queue: dict[str, PendingUpdate] = {}

    @property
    def now(self) -> float:
        """Virtual time, in units of the median delay of a device."""
        return self._now

    def run(self, until: Callable[[], bool] = lambda: False) -> Iterator[Batch]:
        """Yield each step until every episode is sent, or too few devices are left for a batch.

        Once `until` is true, updates in flight finish and no more start.
        """
        turns, size = TurnQueue(self.turns), self.learner.terms.batch_size
        while True:
            while len(self._travelling) + len(self._queue) < self._settings.concurrency:
                if until() or (device := turns.take()) is None:
                    break
                self._start(device)
            if not self._travelling:
                break
            self._arrive()
            if len(self._queue) >= size:
                batch = self._step()
                for member in batch.members:
                    turns.release(member.device)
                yield batch
        self.updates["discarded"] += len(self._queue)  # they would expire, waiting for a batch
        self._ledger.close()

    def _start(self, device: int) -> None:
        """The device fetches the model now, and its update arrives after a heavy-tailed delay."""
        turn, cuts = int(self._sent[device]), self.cuts[device]
        seed = int(self._seeds.integers(2**63))
        episode = Episode(self.population.log(device), cuts[turn % len(cuts)], seed)
        name = f"{next(self._numbers):032x}"
        label = Label(id=name, version=self.learner.version, step=self.learner.step)
        member = PendingUpdate(device, turn, episode, label)
        spread = self._settings.simulation.delay_spread / 2
        arrival = self._now + self.slowness[device] * self._delays.lognormal(0, spread)
        heapq.heappush(self._travelling, (arrival, name, member))
        self._uploads.begin(member, self._model)

    def _arrive(self) -> None:
        self._now, name, member = heapq.heappop(self._travelling)
        if is_stale(member.label, self.learner.step, self._settings.batching.max_staleness):
            self.updates["recomputed"] += 1
            self._uploads.abandon(member)
            self._start(member.device)
        else:
            self.updates["sent"] += 1
            self._sent[member.device] += 1
            self._queue[name] = member

    def _step(self) -> Batch:
        terms, model = self.learner.terms, self._model
        names, batch = list(islice(self._queue, terms.batch_size)), b""
        if terms.masked:
            agreed = terms.digest()
            claims = {name: _claim(member, agreed) for name, member in self._queue.items()}
            decision = self._ledger.decide(claims, terms, now=0)
            if not decision.members:
                raise RuntimeError(f"the keyholder refused honest devices: {decision}")
            names, batch = decision.members, decision.batch
        members = [self._queue.pop(name) for name in names]
        total = self._uploads.total(members)
        if terms.noise:
            secret = str(self._settings.simulation.seed).encode()
            total = subtract(total, expand_noise(hashlib.sha256(secret + batch).digest(), terms))
        receipt = self.learner.apply(total, [member.label for member in members])
        self.updates[receipt.state] += len(members)
        self._model = self.learner.model(ranking=False)
        return Batch(members, total, model, receipt)


def _claim(member: PendingUpdate, agreed: bytes) -> Claim:
    device, turn = member.device.to_bytes(8), member.turn.to_bytes(8)
    return Claim(b"", device, device + turn, 1, member.label.version, b"", agreed)
