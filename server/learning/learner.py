"""The learner: a state machine from sums of updates to model versions. It does no I/O."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Self

import numpy as np
import torch

from dares.server.learning.optimizer import Optimizer
from dares.server.learning.slots import assign_slots
from dares.shared.arrays import Floats, Ints, Keys
from dares.shared.catalog.features import Encoder, Record
from dares.shared.catalog.schema import Schema
from dares.shared.privacy.scheme import scheme_for
from dares.shared.protocol.model import Card, Model, to_half
from dares.shared.protocol.terms import COUNTERS, Terms
from dares.shared.protocol.update import Label, Payload, Receipt, discarded
from dares.shared.settings import Settings

IMPOSSIBLE = discarded("impossible_sum")


class Learner:
    def __init__(self, settings: Settings, encoder: Encoder) -> None:
        """An untrained learner. `settings.options` are already sized for the catalogue."""
        self.settings = settings
        self.agent = agent = settings.agent(settings.options, encoder)
        self.card = Card(
            agent=agent.name,
            agent_version=agent.formula_version,
            tokenizer_version=encoder.version,
            options=settings.options.model_dump(mode="json"),
            encoder=encoder,
            episodes=settings.episodes,
            terms=settings.terms(agent.layout.size),
        )
        self.scheme = scheme_for(self.card.terms)
        weights = agent.layout.join(agent.initial(np.random.default_rng(settings.optimizer.seed)))
        self.optimizer = Optimizer(settings.optimizer, agent, weights)
        self.version = 0
        self.step = 0
        self.slots: Keys = np.zeros(agent.capacity, np.uint64)
        self.slot_since: Ints = np.zeros(agent.capacity, np.int64)  # version of the last handover
        self.counters: Ints = np.zeros((len(self.terms.arms), len(COUNTERS)), np.int64)
        self.staleness = 0.0  # of recent batches, in steps

    @classmethod
    def start(cls, settings: Settings, fields: Schema, catalog: Sequence[Record]) -> Self:
        """Version 0 of a new federation. Only the public catalogue shapes it."""
        encoder = Encoder.fit(fields, catalog)
        options = settings.agent.sized_for(settings.options, encoder, len(catalog))
        learner = cls(replace(settings, options=options), encoder)
        learner.slots = assign_slots(learner.slots, catalog)
        return learner

    @property
    def terms(self) -> Terms:
        return self.card.terms

    def apply(self, total: Payload, members: Sequence[Label]) -> Receipt:
        """Take one step on the unmasked sum of a batch. Every member gets the same receipt."""
        gradient = self.scheme.mean_gradient(total)
        if gradient is None:
            return IMPOSSIBLE
        # A row that changed hands after a member's model was published is left alone: the member's
        # gradient there is for the previous owner.
        for name in self.agent.row_tensors:
            moved = self.slot_since > min(label.version for label in members)
            self.agent.layout.split(gradient)[name][moved] = 0
        staleness = self.step - sum(label.step for label in members) / len(members)
        self.optimizer.step(gradient, staleness, clipped=self.terms.clip is not None)
        self.counters += total.counters.reshape(self.counters.shape)
        self.step += 1
        self.version += 1
        self.staleness += max(0.05, 1 / self.step) * (staleness - self.staleness)
        return Receipt(state="applied", version=self.version)

    def follow(self, catalog: Sequence[Record]) -> None:
        """Hand rows over after a catalogue change. If any moves, that is a new version."""
        owners = assign_slots(self.slots, catalog)
        moved = np.flatnonzero(owners != self.slots)
        if len(moved):
            self.version += 1
            self.slots = owners
            self.slot_since[moved] = self.version
            self.optimizer.reset_rows(moved)

    def adopt(self, model: Model) -> None:
        """Start from a trained model of the same shape."""
        self.optimizer.start_from(model.ranking)
        self.slots, self.step = model.slots, model.step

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
        layout = self.agent.layout
        return Model(self.card, self.version, self.step, layout, ranks, training, self.slots)

    def set_totals(self, totals: Mapping[str, Mapping[str, int]]) -> None:
        for row, arm in zip(self.counters, self.terms.arms, strict=True):
            row[:] = [totals.get(arm, {}).get(name, 0) for name in COUNTERS]

    def totals(self) -> dict[str, dict[str, int]]:
        """The counters of each arm, over all applied updates."""
        return {
            arm: dict(zip(COUNTERS, row, strict=True))
            for arm, row in zip(self.terms.arms, self.counters.tolist(), strict=True)
        }


def as_downloaded(weights: Floats) -> Floats:
    return torch.from_numpy(to_half(weights)).float().numpy()
