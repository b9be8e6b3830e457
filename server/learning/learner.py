"""The learner: a state machine from sums of updates to model versions. It does no I/O."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from dares.server.learning.arms import ArmSums
from dares.server.learning.counting import ClickCounter
from dares.server.learning.optimizer import Optimizer
from dares.server.learning.slots import first_owners, hand_over
from dares.shared.arrays import Floats, Ints, Keys
from dares.shared.catalog.counts import NO_COUNTS
from dares.shared.catalog.features import Encoder, Record
from dares.shared.catalog.items import item_keys
from dares.shared.catalog.schema import Schema
from dares.shared.privacy.scheme import scheme_for
from dares.shared.privacy.sketch import TABLES
from dares.shared.protocol.model import Card, Model, to_half
from dares.shared.protocol.terms import Terms
from dares.shared.protocol.update import Label, Payload, Receipt
from dares.shared.settings import Settings

STRAGGLERS = 8  # one member in so many
COUNTED_WITHOUT_ROW = 192  # a model has the counts of so many more items than it has rows


class Learner:
    def __init__(self, settings: Settings, encoder: Encoder, stored: Card | None = None) -> None:
        """An untrained learner. `settings.options` are already sized for the catalogue.

        It keeps the formula and the cells of a `stored` card, until it is `upgraded`.
        """
        self.settings = settings
        self.agent = agent = settings.agent(settings.options, encoder)
        agent.formula = stored.agent_version if stored else agent.formula
        self.card = Card(
            agent=agent.name,
            agent_version=agent.formula,
            tokenizer_version=encoder.version,
            options=settings.options.model_dump(mode="json"),
            encoder=encoder,
            episodes=settings.episodes,
            terms=settings.terms(agent.layout.size, stored.terms.cells if stored else agent.cells),
        )
        self.scheme = scheme_for(self.card.terms)
        weights = agent.layout.join(agent.initial(np.random.default_rng(settings.optimizer.seed)))
        self.optimizer = Optimizer(settings.optimizer, agent, weights)
        self.version = 0
        self.step = 0
        self.slots: Keys = np.zeros(agent.capacity, np.uint64)
        self.slot_since: Ints = np.zeros(agent.capacity, np.int64)  # version of the last handover
        self.counter = ClickCounter(self.terms.cells, agent.capacity + COUNTED_WITHOUT_ROW)
        self.sums = ArmSums.under(self.terms)
        self.staleness = 0.0  # of recent batches, in steps

    @classmethod
    def start(cls, settings: Settings, fields: Schema, catalog: Sequence[Record]) -> Self:
        """Version 0 of a new federation. Only the public catalogue shapes it."""
        encoder = Encoder.fit(fields, catalog)
        options = settings.agent.fitted_to(settings.options, encoder, catalog)
        learner = cls(replace(settings, options=options), encoder)
        learner.slots = first_owners(len(learner.slots), catalog)
        learner.follow(catalog)
        return learner

    @property
    def terms(self) -> Terms:
        return self.card.terms

    def apply(self, total: Payload, members: Sequence[Label], now: float = 0.0) -> Receipt:
        """Take one step on the unmasked sum of a batch. Every member gets the same receipt.

        Counts fade by the clock `now`, in Unix seconds. It is 0 in a simulation that has none.
        """
        gradient = self.scheme.mean_gradient(total)
        # The oldest few count as no older than the next, or one device could slow every step.
        few = len(members) // STRAGGLERS
        version, steps = sorted(m.version for m in members)[few], sorted(m.step for m in members)
        staleness = self.step - sum(max(own, steps[few]) for own in steps) / len(steps)
        # A row that changed hands after a member's model was published is left alone: the member's
        # gradient there is for the previous owner.
        for name in self.agent.row_tensors:
            self.agent.layout.split(gradient)[name][self.slot_since > version] = 0
        cells, noise = self.scheme.clicks(total)
        clicks = float(cells.sum()) / TABLES / len(members) if len(cells) else math.inf
        clipped, seconds = self.terms.clip is not None, self.counter.elapsed(now)
        self.optimizer.step(gradient, staleness, clipped=clipped, clicks=clicks, seconds=seconds)
        self.sums = self.sums.plus(self.scheme.counters(total), self.terms)
        self.step += 1
        self.version += 1
        if self.terms.cells:
            self.counter.add(cells, noise, now)
            self._hand_over()
        self.staleness += max(0.05, 1 / self.step) * (staleness - self.staleness)
        return Receipt(state="applied", version=self.version)

    def follow(self, catalog: Sequence[Record]) -> None:
        """Count these items' clicks from now on. No weight changes, and no row moves."""
        if self.terms.cells:
            self.counter.follow(item_keys([record["item"] for record in catalog]))

    def adopt(self, model: Model) -> None:
        """Start from a trained model of the same shape."""
        self.optimizer.start_from(model.ranking)
        self.counter.start_from(model.counts)
        self.slots, self.step = model.slots, model.step

    @property
    def outdated(self) -> bool:
        """Whether its formula or its updates are still those of an earlier release."""
        agent = self.agent
        return agent.formula != agent.formula_version or (
            not self.terms.cells and bool(agent.cells)
        )

    def upgraded(self) -> Self:
        """The next version: it ranks alike, has other terms, and must `follow` a catalogue."""
        new = type(self)(self.settings, self.card.encoder)
        state = dict(self.optimizer.state)
        for name in state.keys() & {"weights", "average"}:
            earlier = self.agent.layout.split(state[name])
            state[name] = new.agent.layout.join(new.agent.migrated(earlier))
        new.optimizer.restore(state)
        new.slots, new.slot_since, new.sums = self.slots, self.slot_since, self.sums
        new.version, new.step, new.staleness = self.version + 1, self.step, self.staleness
        new.counter.state = self.counter.state
        return new

    def rename(self, version: int) -> None:
        """Give earlier weights a new, higher version. Updates under way may not touch any row."""
        self.version = self.slot_since[:] = version

    def model(self, *, ranking: bool = True) -> Model:
        """A snapshot, with exactly the numbers that a device would download.

        Without `ranking` it skips the averaged weights, which gradients do not need.
        """
        weights, average = self.optimizer.weights, self.optimizer.average
        training = weights.copy() if average is None else as_downloaded(weights)
        ranks = as_downloaded(average) if ranking and average is not None else training
        counts = self.counter.published() if self.terms.cells else NO_COUNTS
        numbers = self.agent.layout, ranks, training, self.slots, counts
        return Model(self.card, self.version, self.step, *numbers)

    def _hand_over(self) -> None:
        counter = self.counter
        owners = hand_over(self.slots, self.optimizer.row_sizes(), counter.keys, counter.use)
        if len(moved := np.flatnonzero(owners != self.slots)):
            self.slots, self.slot_since[moved] = owners, self.version
            self.optimizer.reset_rows(moved)


def as_downloaded(weights: Floats) -> Floats:
    return to_half(weights).astype(np.float32)
