"""The virtual-time driver: a whole federation in one process, exactly repeatable from a seed.

It uses the real agent, rounding, batcher, keyholder's selection and learner. Only the network is
simulated, masks are skipped because they cancel, and a proof is replaced by measuring the update.
Staleness arises from the devices' delays.
"""

import hashlib
import heapq
from collections import Counter, defaultdict
from collections.abc import Generator, Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import chain, count
from typing import NamedTuple

import numpy as np

from dares.server.keyholder.selection import Records, Standing, select
from dares.server.learning.batching import Batcher, Ticket
from dares.shared.agents.contract import bad_private
from dares.shared.agents.private import adapted
from dares.shared.episodes import Episode
from dares.shared.privacy.envelope import Claim
from dares.shared.protocol.keyholder import Answer, Offer
from dares.shared.protocol.model import Model
from dares.shared.protocol.update import Payload
from dares.simulator.federation.turns import TurnQueue, check_enough_devices, cuts_for, turns_for
from dares.simulator.federation.uploads import Intercept, PendingUpdate, uploads_for
from dares.simulator.population import NEVER
from dares.simulator.training import Job, Progress


class Batch(NamedTuple):
    """One step of the learner."""

    members: list[PendingUpdate]
    total: Payload  # all that a server learns from masked updates
    model: Model  # before the step


class VirtualFederation:
    def __init__(self, job: Job, intercept: Intercept | None = None) -> None:
        """`intercept` is handed each device's payload, and returns what arrives in its place."""
        self._job, learner, people, simulation = job, job.learner, job.population, job.simulation
        streams = np.random.default_rng([simulation.seed, 1]).spawn(4)
        cutting, ordering, self._delays, self._seeds = streams
        self._by_time = by_time = simulation.order == "time"
        as_they_go = by_time and not learner.terms.budget
        if people.sent is not None:
            people = replace(people, times=people.sent)
        self.cuts = cuts_for(people, learner.card.episodes, cutting, as_they_go=as_they_go)
        for start, own in zip(people.starts, self.cuts, strict=False):
            while own and people.times[start + max(last := own[-1].steps[-1], ~last)] == NEVER:
                own.pop()
        check_enough_devices(sum(map(bool, self.cuts)), learner.terms.batch_size)
        self.turns = turns_for(self.cuts, people, learner.card, ordering, by_time=by_time)
        # A device is slow or fast for life, and each episode varies around that.
        self.slowness = self._delays.lognormal(0, simulation.delay_spread, len(people))
        self.updates: Counter[str] = Counter(sent=0, applied=0, discarded=0, recomputed=0)
        self._turn_queue, self._sent = TurnQueue(self.turns), np.zeros(len(people), np.int64)
        self._adapted: dict[int, int] = {}  # device -> the latest turn that its vector has learned
        self._batcher = Batcher(learner, self._answer)
        self._numbers, self._now, self._stepped = count(), 0.0, 0.0
        self._clock = 0.0  # of the log, if the run follows it
        self._travelling: list[tuple[float, str, PendingUpdate]] = []  # a heap, by time of arrival
        self._admitted: dict[str, PendingUpdate] = {}
        self._model = learner.model(ranking=False)
        self._placed = lru_cache(1)(lambda model: model.placed(job.items))
        kind = uploads_for(learner.terms, intercepted=bool(intercept))
        self._uploads = kind(learner, job.items, self._seeds, intercept)

    def run(self) -> Iterator[Batch]:
        """Yield each step until every episode is sent, or too few devices are left for a batch."""
        learner, size = self._job.learner, self._job.learner.terms.batch_size
        in_flight = self._job.simulation.in_flight(size)
        while True:
            while len(self._travelling) + len(self._admitted) < in_flight:
                if self._job.stop or (device := self._turn_queue.take()) is None:
                    break
                self._start(device)
            if not self._travelling:
                break
            self._now, _, pending = heapq.heappop(self._travelling)
            self._arrive(pending)
            if len(self._admitted) >= size:
                tickets, receipt, total = next(self._batcher.settle(self._summed, self._clock))
                assert total is not None, f"honest devices were refused: {receipt}"
                members = [self._admitted.pop(ticket.label.id) for ticket in tickets]
                for member in members:
                    self._turn_queue.release(member.device)
                self.updates[receipt.state] += len(members)
                batch = Batch(members, total, self._model)
                self._model, self._stepped = learner.model(ranking=False), self._now
                yield batch
        self.updates["discarded"] += len(self._admitted)  # they would expire, waiting for a batch

    def reports(self) -> Generator[Progress, None, None]:
        """Run as a driver: report after each step, and at the end."""
        learner, planned = self._job.learner, len(self.turns)
        for _ in chain(self.run(), [None]):
            yield Progress(planned, self.updates, learner.sums.arms, learner.model, self._stepped)

    def _start(self, device: int) -> None:
        """The device fetches the model now, and its update arrives after a heavy-tailed delay."""
        turn, cuts = int(self._sent[device]), self.cuts[device]
        seed, name = int(self._seeds.integers(2**63)), f"{next(self._numbers):032x}"
        log, private = self._job.population.log(device), self._job.private.get(device)
        episode = Episode(log, cuts[turn % len(cuts)], seed, private)
        if self._job.learner.agent.private_size and self._adapted.get(device) != turn:
            episode, self._adapted[device] = self._adapt(device, episode), turn
        pending = PendingUpdate(device, turn, episode, self._model.label(name))
        heapq.heappush(self._travelling, (self._now + self._delay(pending), name, pending))
        self._uploads.begin(pending, self._model)

    def _adapt(self, device: int, episode: Episode) -> Episode:
        agent, model = self._job.learner.agent, self._model
        learned = adapted(agent, model.training, self._placed(model), episode)
        if learned is None or learned.private is None:
            raise bad_private(agent)
        self._job.private[device] = learned.private
        return learned

    def _delay(self, pending: PendingUpdate) -> float:
        spread = self._job.simulation.delay_spread / 2
        return float(self.slowness[pending.device] * self._delays.lognormal(0, spread))

    def _arrive(self, pending: PendingUpdate) -> None:
        if self._batcher.admit(Ticket(label=pending.label)):
            self.updates["sent"] += 1
            self._sent[pending.device] += 1
            if not self._uploads.is_valid(pending):
                del self._batcher.waiting[pending.label.id]
                self.updates["discarded"] += 1
                self._turn_queue.release(pending.device)
                return
            self._admitted[pending.label.id] = pending
            if self._by_time:
                episode = pending.episode
                last = int(episode.cut.steps[-1])
                self._clock = max(self._clock, episode.log.times.item(max(last, ~last)))
        else:
            self.updates["recomputed"] += 1
            self._uploads.abandon(pending)
            self._start(pending.device)

    def _summed(self, tickets: list[Ticket]) -> Payload:
        return self._uploads.total([self._admitted[ticket.label.id] for ticket in tickets])

    def _answer(self, offer: Offer) -> Answer:
        """As the keyholder would if no update were masked: only its noise is left to take off."""
        claims, agreed = {}, offer.terms.digest()
        for name in offer.vouchers:
            own = self._admitted[name]
            device, turn = own.device.to_bytes(8), own.turn.to_bytes(8)
            claims[name] = Claim(b"", device, device + turn, 1, own.label.version, b"", agreed)
        # No ledger is kept: the turns repeat no episode, and stay within any budget.
        verdict, _ = select(claims, Records({}, defaultdict(Standing)), offer.terms, 0, None)
        secret = str(self._job.simulation.seed).encode()
        noise = hashlib.sha256(secret + bytes.fromhex(verdict.batch)).digest()
        return Answer(verdict, self._job.learner.scheme.masks([], noise))


def virtual_driver(job: Job) -> Generator[Progress, None, None]:
    return VirtualFederation(job).reports()
