"""Working out what the devices of a virtual federation send, in stacks as large as terms allow."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import cast

import numpy as np

from dares.server.learning.learner import Learner
from dares.shared.agents.agent import Deferred
from dares.shared.agents.contract import check_gradients
from dares.shared.arrays import Floats, Ints
from dares.shared.catalog.items import ItemTable
from dares.shared.episodes import Episode
from dares.shared.privacy.rounding import clip_factor
from dares.shared.protocol.model import Model
from dares.shared.protocol.terms import Terms
from dares.shared.protocol.update import Label, Payload

STACK_NUMBERS = 4_000_000  # gradient entries computed at once; more would fall out of the cache


@dataclass(eq=False)
class PendingUpdate:
    """An update, from the moment that its device fetches the model."""

    device: int
    turn: int  # how many episodes this device has sent before
    episode: Episode
    label: Label
    payload: Payload | None = None  # stays None if only sums are worked out


Intercept = Callable[[PendingUpdate, Payload], Payload]


@dataclass
class Uploads(ABC):
    learner: Learner
    items: ItemTable
    rng: np.random.Generator
    intercept: Intercept | None
    _fetched: dict[PendingUpdate, Model] = field(default_factory=dict)  # until it is computed

    def begin(self, pending: PendingUpdate, model: Model) -> None:
        self._fetched[pending] = model

    def abandon(self, pending: PendingUpdate) -> None:
        self._fetched.pop(pending, None)

    def is_valid(self, pending: PendingUpdate) -> bool:
        """Whether its proof would hold. Only an intercepted payload can exceed the bound."""
        return True

    @abstractmethod
    def total(self, members: Sequence[PendingUpdate]) -> Payload:
        """The sum of a batch's payloads."""

    def _stacks(self, stacked: Sequence[PendingUpdate]) -> Iterator[Sequence[PendingUpdate]]:
        """Of equal lengths, as near as can be."""
        stacks = -(-len(stacked) // max(1, STACK_NUMBERS // self.learner.terms.size))
        for stack in range(stacks):
            yield stacked[stack * len(stacked) // stacks : (stack + 1) * len(stacked) // stacks]

    def _load(
        self, stacked: Sequence[PendingUpdate], weights: Floats, gradients: Floats, counts: Ints
    ) -> None:
        check_gradients(self.learner.agent, weights, gradients)
        scheme = self.learner.scheme
        clicks = [self.items.keys[p.episode.clicks] for p in stacked if scheme.terms.cells]
        payloads = scheme.payloads(gradients, scheme.terms.in_arm(counts), self.rng, clicks)
        for pending, payload in zip(stacked, payloads, strict=True):
            pending.payload = self.intercept(pending, payload) if self.intercept else payload


class SeparateUploads(Uploads):
    """Each device's own payload. All that fetched a version are stacked, before the next comes."""

    def is_valid(self, pending: PendingUpdate) -> bool:
        if not self.intercept:
            return True
        if pending.payload is None:
            self._compute()
        return self.learner.scheme.is_provable(cast(Payload, pending.payload))

    def total(self, members: Sequence[PendingUpdate]) -> Payload:
        self._compute()
        return self.learner.scheme.add(pending.payload for pending in members if pending.payload)

    def _compute(self) -> None:
        for stacked in self._stacks([*self._fetched]):
            model, episodes = self._fetched[stacked[0]], [pending.episode for pending in stacked]
            items = model.placed(self.items)
            found = self.learner.agent.gradients(model.training, items, episodes)
            self._load(stacked, model.training, *found)
        self._fetched.clear()


class SummedUploads(Uploads):
    """Plain, unclipped updates act only through their sum, so no device's own is ever formed."""

    def total(self, members: Sequence[PendingUpdate]) -> Payload:
        by_version = sorted(members, key=lambda pending: pending.label.version)
        return self.learner.scheme.add(map(self._sum, self._stacks(by_version)))

    def _sum(self, stacked: Sequence[PendingUpdate]) -> Payload:
        episodes: dict[Model, list[Episode]] = {}
        for pending in stacked:
            episodes.setdefault(self._fetched.pop(pending), []).append(pending.episode)
        cohorts = [(model.training, own) for model, own in episodes.items()]
        agent = self.learner.agent
        gradient, counts = agent.gradient_sum(cohorts, self.items)
        if not clip_factor(gradient, None):  # work each one out, to count those at fault
            each = np.vstack([agent.gradients(flat, self.items, own)[0] for flat, own in cohorts])
            for suspects in (each, gradient[None]):
                check_gradients(agent, cohorts[-1][0], suspects)
        return Payload(gradient, self.learner.terms.in_arm(counts).sum(0, np.int32))


@dataclass
class SingleUploads(Uploads):
    """A step for each update: no two share a version, but those in flight are prepared together."""

    _deferred: dict[PendingUpdate, Deferred] = field(default_factory=dict)

    def abandon(self, pending: PendingUpdate) -> None:
        super().abandon(pending)
        self._deferred.pop(pending, None)

    def total(self, members: Sequence[PendingUpdate]) -> Payload:
        (member,), defer = members, self.learner.agent.deferred_gradients
        if member not in self._deferred:
            for stacked in self._stacks([p for p in self._fetched if p not in self._deferred]):
                jobs = defer(self.items, [pending.episode for pending in stacked])
                self._deferred.update(zip(stacked, jobs, strict=True))
        weights = self._fetched.pop(member).training
        self._load(members, weights, *self._deferred.pop(member)(weights))
        return cast(Payload, member.payload)


def uploads_for(terms: Terms, *, intercepted: bool) -> type[Uploads]:
    if terms.clip or terms.cells or intercepted:  # with cells, each version has its own items
        return SeparateUploads
    return SummedUploads if terms.batch_size > 1 else SingleUploads
