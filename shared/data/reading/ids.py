"""From ids as people type them to row positions."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
import pandas as pd

from dares.shared.arrays import Ints
from dares.shared.data.reading.raw import cell_text
from dares.shared.errors import DataError, UnknownIdError

Id = str | int | np.integer
MODELS_HINT = ": it is not in the training data; pass skip_unknown=True to leave it out"


class Ids:
    """The users, or the items, of a data set in the order of its table."""

    def __init__(self, kind: str, ids: Iterable[str], hint: str = MODELS_HINT) -> None:
        self.kind, self._hint = kind, hint
        self.ids: list[str] = ids.tolist() if isinstance(ids, pd.Series) else list(ids)

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.ids)}

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, position: int) -> str:
        return self.ids[position]

    def __contains__(self, name: object) -> bool:
        return cell_text(name) in self._positions

    def at(self, positions: Ints) -> list[str]:
        return [self.ids[position] for position in positions.tolist()]

    def positions(self, ids: Iterable[object], *, skip_unknown: bool = False) -> Ints:
        """One position per id. An unknown id raises, or gives -1 when skipped."""
        if isinstance(ids, str | bytes) or not isinstance(ids, Iterable):
            raise DataError(f"expected a list of {self.kind} ids, such as [{ids!r}]")
        names = [cell_text(name) for name in ids]
        found = np.array([self._positions.get(name, -1) for name in names], np.int64)
        if not skip_unknown and (found < 0).any():
            raise UnknownIdError(f"unknown {self.kind} {names[found.argmin()]!r}{self._hint}")
        return found
