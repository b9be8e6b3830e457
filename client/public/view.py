"""A model and a catalogue that fit each other, and what a download makes of them."""

import hashlib
from collections.abc import Container
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from pydantic_core import to_json

from dares.client.public.records import HeldRecords, parsed
from dares.shared.agents.agent import Agent
from dares.shared.agents.ranker import Ranker
from dares.shared.agents.registry import agent_for
from dares.shared.arrays import Ints
from dares.shared.catalog.features import Encoder
from dares.shared.catalog.items import ItemTable
from dares.shared.catalog.schema import Schema
from dares.shared.errors import DataError, ProtocolError
from dares.shared.protocol.catalog import CatalogChange, checked_items
from dares.shared.protocol.model import Model

MIN_RETIRED_KEPT = 5000  # or as many as there are live items; a history may yet name them
NO_FIELDS = Encoder(fields=Schema())


class Edits(NamedTuple):
    moved: list[str]  # changed or newly retired, and now at the end of the table
    forgotten: list[str]


@dataclass(frozen=True, eq=False)
class View:
    """It never changes, so any thread may rank with one while a refresh makes the next."""

    items: ItemTable
    records: HeldRecords  # with recently retired ones
    encoder: Encoder = NO_FIELDS
    model: Model | None = None
    agent: Agent | None = None
    digest: bytes = b""  # the model file's SHA-256

    @classmethod
    def empty(cls) -> Self:
        return cls(ItemTable.build([], NO_FIELDS), HeldRecords({}))

    @cached_property
    def ranker(self) -> Ranker | None:
        """None until the model has been trained at all."""
        if self.model is None or self.agent is None or not self.model.step:
            return None
        return Ranker(self.agent, self.model, self.items)

    @cached_property
    def standing(self) -> Ints:
        """For want of a model: each item's rank by priority, then by publication time."""
        return np.lexsort((self.items.published, self.records.priorities)).argsort()

    def loaded(self) -> tuple[Model, Agent]:
        """Once a refresh has succeeded."""
        assert self.model is not None and self.agent is not None
        return self.model, self.agent

    def with_model(self, data: bytes, own_agent: str | type[Agent] | None) -> Self:
        model, before = Model.from_bytes(data), self.model
        same = before is not None and before.card == model.card
        agent = self.agent if same and self.agent else agent_for(model.card, own_agent)
        agent.check_fits(model)
        items, encoder = self.items, model.card.encoder
        if encoder != self.encoder:
            rebuilt = ItemTable.build(parsed(self.records.values()), encoder)
            items = replace(rebuilt, expires=items.expires)
        items = model.placed(items)
        digest = hashlib.sha256(data).digest()
        return replace(self, items=items, encoder=encoder, model=model, agent=agent, digest=digest)

    def with_catalog(self, items: ItemTable, records: dict[str, bytes]) -> Self:
        placed = self.model.placed(items) if self.model else items.with_slots(items.keys[:0])
        return replace(self, items=placed, records=HeldRecords(records))

    def with_change(
        self, change: CatalogChange, clicked: Container[str] = ()
    ) -> tuple[Self, Edits]:
        """Only items that differ are encoded.

        One that leaves the shortlist is kept like a retired one: it feeds the person's state, but
        is not shown, since nobody would tell the device of its withdrawal. The oldest of these are
        forgotten, unless they were `clicked`.
        """
        try:
            listed = checked_items(change.items, self.encoder.fields)
        except DataError as error:
            raise ProtocolError(f"the catalogue: {error}") from None
        old, held = self.items, self.records
        was_retired = {old.ids[p]: None for p in np.flatnonzero(old.expires == -np.inf).tolist()}
        leaving = held.keys() - listed.keys() if change.full else held.keys() & change.retired
        leaving -= was_retired.keys() | listed.keys()
        changed = {
            item: text
            for item, text in zip(listed, map(to_json, listed.values()), strict=True)
            if item in was_retired or held.get(item) != text
        }
        newly = sorted(leaving, key=lambda item: old.positions[item])
        retired = [*(item for item in was_retired if item not in changed), *newly]
        live = len(held) + sum(item not in held for item in changed) - len(retired)
        forgotten = dict.fromkeys(item for item in surplus(retired, live) if item not in clicked)
        retiring = {item: held[item] for item in newly if item not in forgotten}
        moved = retiring | changed

        records, kept = dict(held), np.ones(len(old), bool)
        for item in (*forgotten, *moved):
            if records.pop(item, None):
                kept[old.positions[item]] = False

        fresh = [*parsed(retiring.values()), *(listed[item] for item in changed)]
        added = ItemTable.build(fresh, self.encoder)
        added.expires[: len(retiring)] = -np.inf
        items = old.take(np.flatnonzero(kept)).append(added)
        return self.with_catalog(items, records | moved), Edits(list(moved), list(forgotten))


def surplus(retired: list[str], live: int) -> list[str]:
    """Of the retired items, oldest first, those that a device has no room for."""
    return retired[: max(0, len(retired) - max(MIN_RETIRED_KEPT, live))]
