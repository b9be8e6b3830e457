"""The catalogue as the clock moves, and the part of it that devices hold."""

from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np

from dares.shared.agents.agent import Agent
from dares.shared.agents.ranker import Ranker
from dares.shared.arrays import Flags, Ints
from dares.shared.catalog.features import Encoder, Record
from dares.shared.catalog.items import ItemTable, find
from dares.shared.catalog.shortlist import CatalogIndex, shortlist
from dares.shared.protocol.model import Model
from dares.simulator.replay.clicks import ClickLog

CHOICE_SECONDS = 900.0  # a server chooses each minute, which would be most of a replay's time
MAX_RETIRED = 1000  # kept in a table for other readers' histories, to spare building it again


class Listing:
    """One shortlist, and an item table of it."""

    def __init__(self, whole: ItemTable, listed: Flags, retired: Ints) -> None:
        self._whole, self.listed, self.retired = whole, listed, retired  # `listed` is by article
        self._built: tuple[ItemTable, Ints] | None = None

    def table(self, read: Ints) -> tuple[ItemTable, Ints]:
        """The table, and each row's article, in rising order.

        As on a device, articles that were `read` and have left the shortlist are there as retired.
        """
        left = read[~self.listed[read]]
        if len(left) and not np.isin(left, self.retired).all():
            self.retired, self._built = np.r_[self.retired[-MAX_RETIRED:], np.unique(left)], None
        if self._built is None:
            held = self.listed.copy()
            held[self.retired] = True
            table = self._whole.take(articles := np.flatnonzero(held))
            table.expires[~self.listed[articles]] = -np.inf
            self._built = table, articles
        return self._built


@dataclass(eq=False)
class Download:
    """What a sync gives a device."""

    model: Model
    listing: Listing
    share: float  # of devices that are asked for updates
    _ranking: tuple[ItemTable, Ranker] | None = None

    def ranker(self, agent: Agent, table: ItemTable) -> Ranker:
        """For the listing's table. All devices with this download share it."""
        if self._ranking is None or self._ranking[0] is not table:
            self._ranking = table, Ranker(agent, self.model, self.model.placed(table))
        return self._ranking[1]


class Shortlists:
    """Between two choices, an article joins at once if it is published, or the model names it."""

    def __init__(self, log: ClickLog, encoder: Encoder) -> None:
        self._log = log
        self.records: list[Record] = [*map(encoder.trimmed, log.catalog.records)]
        self.whole = ItemTable.build(self.records, encoder)
        self._index = replace(log.catalog, records=np.fromiter(self.records, object))
        self._key_order = self.whole.keys.argsort()
        self._listing = Listing(self.whole, np.zeros(len(self.whole), bool), np.empty(0, np.int64))
        self._chosen: list[str] = []
        self._chosen_at, self._chosen_for = -np.inf, (-1, -1)  # articles, and the model's version
        self._listed_for = 0, -1

    @cached_property
    def standing(self) -> Ints:
        """Scores for want of a model, as on a device. But equals tie, as in every other list."""
        pairs = np.stack([self._index.priority, self._index.published], axis=1)
        return np.unique(pairs, axis=0, return_inverse=True)[1].ravel()

    def at(self, now: float, model: Model) -> Listing:
        published, last = self._log.published_by(now), self._listing
        occasion = published, model.version
        if occasion != self._chosen_for and now >= self._chosen_at + CHOICE_SECONDS:
            listed = self._choose(now, published, model)
            self._chosen_at, self._chosen_for = now, occasion
        elif occasion != self._listed_for:
            listed = last.listed.copy()
            listed[self._listed_for[0] : published] = True
            if self._chosen and model.version != self._listed_for[1]:
                named = find(
                    self.whole.keys, np.r_[model.slots, model.counts.keys], self._key_order
                )
                listed[named[named >= 0]] = True
        else:
            return last
        self._listed_for = occasion
        if not np.array_equal(listed, last.listed):
            self._listing = Listing(self.whole, listed, last.retired)
        return self._listing

    def _choose(self, now: float, published: int, model: Model) -> Flags:
        columns = (getattr(self._index, column.name)[:published] for column in fields(CatalogIndex))
        index, read = CatalogIndex(*columns), model.counts.keys
        chosen = shortlist(index, now, model.slots, read, self._chosen, lambda trimmed: trimmed)
        self._chosen = [record["item"] for record in chosen or ()]
        listed, positions = np.zeros(len(self.whole), bool), self.whole.positions
        listed[[positions[item] for item in self._chosen] if chosen else slice(published)] = True
        return listed
