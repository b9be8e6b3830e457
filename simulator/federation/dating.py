"""Serving an old data set's catalogue today."""

import numpy as np

from dares.shared.catalog.features import Record
from dares.shared.catalog.items import reserved_column
from dares.shared.data.dataset import Dataset

TIMES = {"published": -np.inf, "expires": np.inf}  # and what an item without one has


def lag_of(data: Dataset, catalog: list[Record], now: float) -> float:
    """Seconds since the log ended, if fewer than half as many items are live now; otherwise 0."""
    published, expires = (reserved_column(catalog, name, none) for name, none in TIMES.items())
    if "timestamp" in data.columns:
        end = float(data.max("timestamp"))
    else:
        end = min(published.max(), expires.max() - 1)
        end = end if np.isfinite(end) else expires.min() - 1
    then, today = (((published <= time) & (time < expires)).sum() for time in (end, now))
    return now - end if 2 * today < then and end < now else 0.0


def postponed(catalog: list[Record], seconds: float) -> list[Record]:
    return [{**row, **{at: row[at] + seconds for at in TIMES if at in row}} for row in catalog]
