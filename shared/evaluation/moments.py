"""When each test row happened, for a catalogue whose items come and go."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from dares.shared.arrays import Flags, Ints, Times
from dares.shared.catalog.features import Record
from dares.shared.data.dataset import Dataset
from dares.shared.data.loading import records_of


@dataclass(frozen=True, eq=False)
class Moments:
    """A time and a context for each case, and the span in which each item is available."""

    times: Times
    contexts: pd.DataFrame
    published: Times
    expires: Times

    @classmethod
    def of(cls, train: Dataset, test: Dataset) -> Self | None:
        """One for each row of `test`, or None unless both its rows and the items have times."""
        items, times = train.contents.items, test.codes().timestamp
        if times is None or ("published" not in items and "expires" not in items):
            return None
        spans = items.reindex(columns=["published", "expires"]).to_numpy(float)
        if np.isnan(spans).all():
            return None
        published, expires = np.where(np.isnan(spans), [-np.inf, np.inf], spans).T.copy()
        fields = list(test.schema.context)
        contexts = test.to_pandas()[fields] if fields else pd.DataFrame(index=range(len(times)))
        return cls(times, contexts, published, expires)

    def take(self, rows: Ints) -> Self:
        return type(self)(self.times[rows], self.contexts.iloc[rows], self.published, self.expires)

    def changes(self) -> Flags:
        """Whether each one's time or context differs from that of the one before."""
        table = pd.DataFrame(dict(enumerate([self.times, *self.contexts.to_numpy().T])))
        groups = table.groupby(list(table), dropna=False, sort=False).ngroup().to_numpy()
        return np.diff(groups, prepend=-1).astype(bool)

    def records(self, cases: Ints) -> list[Record]:
        return records_of(self.contexts.iloc[cases])

    def absent(self, case: int) -> Flags:
        """Which items were not yet published then, or had expired."""
        time = self.times[case]
        return np.asarray((time < self.published) | (self.expires <= time))

    def count_available(self) -> Ints:
        come, gone = np.sort(self.published), np.sort(np.maximum(self.published, self.expires))
        return come.searchsorted(self.times, "right") - gone.searchsorted(self.times, "right")
