"""Asynchronous against synchronous training, when devices straggle and drop out.

One event loop in virtual time serves every schedule, with the real agent and learner.
"""

import heapq
from collections import Counter, deque
from collections.abc import Generator
from itertools import count
from typing import NamedTuple

import numpy as np

from dares.shared.counters import in_arm
from dares.shared.episodes import Episode
from dares.shared.privacy.rounding import add, to_payloads
from dares.shared.protocol.model import Model
from dares.shared.protocol.update import Label
from dares.simulator.federation.turns import check_enough_devices, cuts_for, turns_for
from dares.simulator.training import Job, Progress

TIMEOUT = 5.0  # median delays until a device that has dropped out is replaced


class Attempt(NamedTuple):
    ends: float
    number: int
    device: int
    model: Model
    lost: bool


class Race:
    """A driver. `concurrency` devices work at once, and `batch_size` answers make a step.

    A synchronous step ends a round: whoever has not answered is cut off, and tries again later.
    """

    def __init__(self, *, synchronous: bool, dropout: float) -> None:
        self._synchronous, self._dropout = synchronous, dropout
        self.now = 0.0  # in median delays of a device

    def __call__(self, job: Job) -> Generator[Progress, None, None]:
        learner, people = job.learner, job.population
        settings, terms, items = (
            learner.settings,
            learner.terms,
            job.items.with_slots(learner.slots),
        )
        rng, delays = np.random.default_rng([settings.simulation.seed, 4]).spawn(2)
        cuts = cuts_for(people, settings.episodes, rng)
        check_enough_devices(sum(map(bool, cuts)), terms.batch_size)
        turns = deque(turns_for(cuts, people, learner.card, rng, by_time=False))
        spread, planned = settings.simulation.delay_spread, len(turns)
        slowness, sent = delays.lognormal(0, spread, len(people)), np.zeros(len(people), np.int64)
        updates, numbers = Counter(sent=0, applied=0, discarded=0, wasted=0), count()
        working: list[Attempt] = []  # a heap
        answered: list[Attempt] = []
        busy: set[int] = set()
        model = learner.model(ranking=False)

        def give_back(attempt: Attempt) -> None:
            updates["wasted"] += 1
            busy.remove(attempt.device)
            turns.insert(int(delays.integers(len(turns) + 1)), attempt.device)

        while True:
            while len(busy) < settings.concurrency:
                if (device := next((d for d in turns if d not in busy), None)) is None:
                    break
                turns.remove(device)
                busy.add(device)
                lost = bool(delays.random() < self._dropout)
                delay = TIMEOUT if lost else slowness[device] * delays.lognormal(0, spread / 2)
                heapq.heappush(
                    working, Attempt(self.now + delay, next(numbers), device, model, lost)
                )
            if len(busy) < terms.batch_size:
                break
            attempt = heapq.heappop(working)
            self.now = attempt.ends
            if attempt.lost or learner.step - attempt.model.step > settings.batching.max_staleness:
                give_back(attempt)
                continue
            answered.append(attempt)
            if len(answered) < terms.batch_size:
                continue

            payloads, labels = [], []
            for used in dict.fromkeys(attempt.model for attempt in answered):
                episodes = []
                for device in (attempt.device for attempt in answered if attempt.model is used):
                    cut = cuts[device][sent[device] % len(cuts[device])]
                    episodes.append(Episode(people.log(device), cut, int(rng.integers(2**63))))
                    labels.append(Label(id="0" * 32, version=used.version, step=used.step))
                    sent[device] += 1
                    busy.remove(device)
                gradients, counts = learner.agent.gradients(used.training, items, episodes)
                payloads += to_payloads(
                    gradients, in_arm(counts, terms), terms, [rng] * len(counts)
                )
            updates["sent"] += len(labels)
            updates[learner.apply(add(payloads, terms), labels).state] += len(labels)
            model, answered = learner.model(ranking=False), []
            while self._synchronous and working:
                give_back(working.pop())
            yield Progress(planned, updates, learner.totals(), learner.model)
        yield Progress(planned, updates, learner.totals(), learner.model)
