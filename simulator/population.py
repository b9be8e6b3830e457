"""A data set as devices hold it: one log per person."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from dares.shared.arrays import Array, Flags, Floats, Ints, Times
from dares.shared.catalog.features import Encoder, Record
from dares.shared.catalog.schema import Schema
from dares.shared.catalog.sparse import SparseRows
from dares.shared.data.dataset import Dataset
from dares.shared.data.loading import records_of
from dares.shared.episodes import Log
from dares.shared.errors import DataError
from dares.shared.sorting import stable_order

CLICK_COUNT = "click_count"
MAX_DENSE = 2**24  # numbers
SPARSE_PARTS = ("offsets", "columns", "values")
NEVER = 1e18  # a time


def catalog_of(train: Dataset, *, click_counts: bool) -> tuple[list[Record], Schema]:
    """The public catalogue. Click counts are the one thing in it that comes from people."""
    items, schema = train.items, train.schema
    if click_counts:
        if CLICK_COUNT in items:
            raise DataError(f"the catalogue has its own {CLICK_COUNT}: set click_counts=false")
        codes = train.codes()
        clicked = codes.item if codes.clicked is None else codes.item[codes.clicked]
        items = items.assign(**{CLICK_COUNT: np.bincount(clicked, minlength=len(items))})
        schema = schema.model_copy(update={"item": {**schema.item, CLICK_COUNT: "number"}})
    return records_of(items), schema


def rows_by_user(data: Dataset) -> tuple[Ints, Ints]:
    """User `u` has the rows `order[starts[u]:starts[u + 1]]`, oldest first."""
    users = data.codes().user
    sizes = np.bincount(users, minlength=len(data.users))
    return stable_order(users), np.r_[0, np.cumsum(sizes)]


@dataclass(frozen=True, eq=False)
class Population:
    """Device `d` is row `d` of the data set's users, and owns events `starts[d]:starts[d + 1]`."""

    starts: Ints
    items: Ints
    clicked: Flags
    times: Times
    contexts: SparseRows  # one row per event
    profiles: SparseRows  # one row per device
    ratings: Floats | None = None
    seconds: Floats | None = None  # of reading, where an update tells them
    sent: Times | None = None  # when each event is uploaded, or `NEVER`; None if all are at once

    @classmethod
    def of(cls, data: Dataset, encoder: Encoder) -> Self:
        order, starts = rows_by_user(data)
        codes = data.codes()
        return cls(
            starts=starts,
            items=codes.item[order],
            clicked=np.ones(len(order), bool) if codes.clicked is None else codes.clicked[order],
            times=np.zeros(len(order)) if codes.timestamp is None else codes.timestamp[order],
            contexts=_contexts(data, encoder, order),
            profiles=_encoded(data.users[list(encoder.fields.user)], encoder.users),
            ratings=None if codes.rating is None else codes.rating[order].astype(np.float32),
        )

    def __len__(self) -> int:
        return len(self.starts) - 1

    @cached_property
    def latest(self) -> float:
        """The time of the last event of all."""
        return float(self.times.max())

    def events(self, device: int) -> slice:
        return slice(int(self.starts[device]), int(self.starts[device + 1]))

    def log(self, device: int) -> Log:
        events = self.events(device)
        contexts, profiles = self._dense
        return Log(
            self.items[events],
            self.clicked[events],
            self.times[events],
            self.contexts.dense(events) if contexts is None else contexts[events],
            self.profiles.row(device) if profiles is None else profiles[device],
            None if self.ratings is None else self.ratings[events],
            None if self.seconds is None else self.seconds[events],
        )

    def arrays(self) -> dict[str, Array]:
        flat = {name: part for name, part in vars(self).items() if isinstance(part, np.ndarray)}
        rows = {"contexts": self.contexts, "profiles": self.profiles}
        return flat | {f"{name}.{p}": getattr(rows[name], p) for name in rows for p in SPARSE_PARTS}

    @classmethod
    def from_arrays(cls, flat: dict[str, Array], encoder: Encoder) -> Self:
        def sparse(name: str, width: int) -> SparseRows:
            offsets, columns, values = (flat[f"{name}.{part}"] for part in SPARSE_PARTS)
            return SparseRows(offsets, columns, values, width)

        events = flat["starts"], flat["items"], flat["clicked"], flat["times"]
        rows = sparse("contexts", encoder.context_width), sparse("profiles", encoder.user_width)
        return cls(*events, *rows, flat.get("ratings"))

    @cached_property
    def _dense(self) -> list[Floats | None]:
        """The contexts and the profiles, where they are small enough to keep that way."""
        both = self.contexts, self.profiles
        return [rows.dense() if len(rows) * rows.width <= MAX_DENSE else None for rows in both]


def _contexts(data: Dataset, encoder: Encoder, order: Ints) -> SparseRows:
    contexts, fields = encoder.contexts([]), list(encoder.fields.context)
    if not fields:
        return replace(contexts, offsets=np.zeros(len(order) + 1, np.int64))
    for frame in data.batches():
        contexts = contexts.append(_encoded(frame[fields], encoder.contexts))
    return contexts.take(order)


def _encoded(frame: pd.DataFrame, encode: Any) -> SparseRows:
    """Encode each distinct row once."""
    groups = np.zeros(len(frame), np.int64)
    if len(frame.columns):
        groups[:] = frame.groupby(list(frame), dropna=False, sort=False).ngroup()
    _, first, back = np.unique(groups, return_index=True, return_inverse=True)
    distinct: SparseRows = encode(records_of(frame.iloc[first]))
    return distinct.take(back)
