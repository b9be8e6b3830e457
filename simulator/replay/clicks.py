"""A log as a replay reads it: the clicks by time, and the articles by publication."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from dares.client.options import ClientOptions
from dares.shared.arrays import Flags, Ints, Times
from dares.shared.catalog.features import Record
from dares.shared.catalog.shortlist import CatalogIndex
from dares.shared.data.dataset import Dataset
from dares.shared.errors import DataError
from dares.shared.protocol.catalog import checked_items
from dares.shared.sorting import stable_order
from dares.simulator.population import catalog_of

TOP = 10  # the length of a list. An article's place in one counts from 0, and `TOP` is a miss


@dataclass(frozen=True, eq=False)
class ClickLog:
    """Arrays have an entry for each click, oldest first. An article is a position in `catalog`."""

    data: Dataset  # with these clicks as its only rows
    catalog: CatalogIndex  # oldest first, so that the catalogue of any moment is a prefix
    articles: Ints
    readers: Ints
    times: Times
    previous: Ints  # the click before it in the same visit, or -1

    @classmethod
    def of(cls, data: Dataset) -> Self:
        """It leaves out skips, and clicks from before there was any article to start a server."""
        codes = data.codes()
        if codes.timestamp is None:
            raise DataError(
                "a replay follows the log's clock, and this log has no timestamp column: "
                "`dares simulate` needs none"
            )
        listed = [*checked_items(catalog_of(data, click_counts=False)[0], data.schema).values()]
        order = np.argsort(CatalogIndex.of(listed).published, kind="stable")
        catalog = CatalogIndex.of([listed[position] for position in order.tolist()])

        kept = codes.timestamp >= catalog.published.min(initial=np.inf)
        rows = np.flatnonzero(kept if codes.clicked is None else kept & codes.clicked)
        if not len(rows):
            raise DataError("the log has no click after its first article was published")
        visits = _visits(codes.user[rows], codes.timestamp[rows])
        # A device records an article once in a visit, however often its page is opened.
        once = np.sort(np.unique(visits * len(listed) + codes.item[rows], return_index=True)[1])
        rows, visits = rows[once], visits[once]
        return cls(
            data=data.take(np.isin(np.arange(len(data)), rows)),
            catalog=catalog,
            articles=order.argsort()[codes.item[rows]],
            readers=codes.user[rows],
            times=codes.timestamp[rows],
            previous=_previous(visits),
        )

    def __len__(self) -> int:
        return len(self.times)

    def published_by(self, time: float) -> int:
        return int(self.catalog.published.searchsorted(time, side="right"))

    def records(self, time: float) -> list[Record]:
        """The catalogue at that time."""
        records: list[Record] = self.catalog.records[: self.published_by(time)].tolist()
        return records

    @cached_property
    def rankable(self) -> Flags:
        """The clicks that a list could have had: on an available article, new to its reader."""
        catalog, new = self.catalog, np.zeros(len(self), bool)
        pairs = self.readers * len(catalog.keys) + self.articles
        new[np.unique(pairs, return_index=True)[1]] = True
        published, expires = catalog.published[self.articles], catalog.expires[self.articles]
        return new & (published <= self.times) & (self.times < expires)

    def sample(self, most: int, rng: np.random.Generator) -> Flags:
        """The clicks to rank: all that are rankable, or so many of them."""
        rows, chosen = np.flatnonzero(self.rankable), np.zeros(len(self), bool)
        if not len(rows):
            raise DataError(
                "no click is on an article that was available then: check that `published`, "
                "`expires` and `timestamp` are on one clock"
            )
        chosen[rng.permutation(rows)[:most]] = True
        return chosen


def _previous(groups: Ints) -> Ints:
    """For each entry, the one before it in its group, or -1."""
    order, previous = stable_order(groups), np.full(len(groups), -1)
    same = groups[order[1:]] == groups[order[:-1]]
    previous[order[1:][same]] = order[:-1][same]
    return previous


def _visits(readers: Ints, times: Times) -> Ints:
    """A number for each click's visit, which ends when a client's would."""
    before, order = _previous(readers), stable_order(readers)
    begins = (before < 0) | (times - times[before] > ClientOptions().idle_seconds)
    visits = np.empty(len(readers), np.int64)
    visits[order] = begins[order].cumsum()
    return visits
