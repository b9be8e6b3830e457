"""Working out what the devices of a virtual federation send, in stacks as large as terms allow."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from dares.server.learning.learner import Learner
from dares.shared.agents.agent import Deferred
from dares.shared.arrays import Floats, Ints
from dares.shared.catalog.items import ItemTable
from dares.shared.counters import in_arm
from dares.shared.episodes import Episode
from dares.shared.privacy.rounding import Payload, add, to_payloads
from dares.shared.protocol.model import Model
from dares.shared.protocol.update import Label

STACK_NUMBERS = 4_000_000  # gradient entries computed at once; more would fall out of the cache


@dataclass(eq=False)
class PendingUpdate:
    """An update, from the moment that its device fetches the model."""

    device: int
    turn: int  # how many episodes this device has sent before
    episode: Episode
    label: Label
    payload: Payload | None = None  # stays None if only sums are worked out
    deferred: Deferred | None = None


Intercept = Callable[[PendingUpdate, Payload], Payload]


class Uploads(ABC):
    def __init__(
        self,
        learner: Learner,
        items: ItemTable,
        rng: np.random.Generator,
        intercept: Intercept | None,
    ) -> None:
        self._agent, self._terms, self._items = learner.agent, learner.terms, items
        self._rng, self._intercept = rng, intercept
        self._fetched: dict[PendingUpdate, Model] = {}  # until the flight's gradient is computed

    def begin(self, pending: PendingUpdate, model: Model) -> None:
        self._fetched[pending] = model

    def abandon(self, pending: PendingUpdate) -> None:
        self._fetched.pop(pending, None)

    @abstractmethod
    def total(self, members: Sequence[PendingUpdate]) -> Payload:
        """The sum of a batch's payloads."""

    def _stacks(self, stacked: Sequence[PendingUpdate]) -> Iterator[Sequence[PendingUpdate]]:
        """Of equal lengths, as near as can be."""
        stacks = -(-len(stacked) // max(1, STACK_NUMBERS // self._terms.size))
        for stack in range(stacks):
            yield stacked[stack * len(stacked) // stacks : (stack + 1) * len(stacked) // stacks]

    def _load(
        self, stacked: Sequence[PendingUpdate], gradients: Floats, counts: Ints
    ) -> list[Payload]:
        terms, rngs = self._terms, [self._rng] * len(stacked)
        payloads = to_payloads(gradients, in_arm(counts, terms), terms, rngs)
        if self._intercept:
            payloads = [*map(self._intercept, stacked, payloads)]
        for pending, payload in zip(stacked, payloads, strict=True):
            pending.payload = payload
        return payloads


class SeparateUploads(Uploads):
    """Each device's own payload. All that fetched a version are stacked, before the next comes."""

    def total(self, members: Sequence[PendingUpdate]) -> Payload:
        for stacked in self._stacks([*self._fetched]):
            weights, episodes = self._fetched[stacked[0]].training, [f.episode for f in stacked]
            self._load(stacked, *self._agent.gradients(weights, self._items, episodes))
        self._fetched.clear()
        return add((pending.payload for pending in members if pending.payload), self._terms)


class SummedUploads(Uploads):
    """Plain, unclipped updates act only through their sum, so no device's own is ever formed."""

    def total(self, members: Sequence[PendingUpdate]) -> Payload:
        by_version = sorted(members, key=lambda pending: pending.label.version)
        return add(map(self._sum, self._stacks(by_version)), self._terms)

    def _sum(self, stacked: Sequence[PendingUpdate]) -> Payload:
        episodes: dict[Model, list[Episode]] = {}
        for pending in stacked:
            episodes.setdefault(self._fetched.pop(pending), []).append(pending.episode)
        cohorts = [(model.training, own) for model, own in episodes.items()]
        gradient, counts = self._agent.gradient_sum(cohorts, self._items)
        return Payload(gradient, in_arm(counts, self._terms).sum(0, np.int32).ravel())


class SingleUploads(Uploads):
    """A step for each update: no two share a version, but those in flight are prepared together."""

    def total(self, members: Sequence[PendingUpdate]) -> Payload:
        (member,) = members
        if not member.deferred:
            for stacked in self._stacks([f for f in self._fetched if not f.deferred]):
                deferred = self._agent.deferred_gradients(self._items, [f.episode for f in stacked])
                for pending, own in zip(stacked, deferred, strict=True):
                    pending.deferred = own
        gradients = cast(Deferred, member.deferred)
        return self._load(members, *gradients(self._fetched.pop(member).training))[0]


def uploads_for(
    learner: Learner, items: ItemTable, rng: np.random.Generator, intercept: Intercept | None
) -> Uploads:
    kind: type[Uploads] = SeparateUploads
    if not learner.terms.clip and not intercept:
        kind = SummedUploads if learner.terms.batch_size > 1 else SingleUploads
    return kind(learner, items, rng, intercept)
