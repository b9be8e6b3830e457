"""A small compressed-row matrix, so that a device needs no SciPy."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from dares.shared.arrays import Array, Floats, Ints
from dares.shared.sorting import stable_order

BLOCK_NUMBERS = 2**18


@dataclass(frozen=True, eq=False)
class SparseRows:
    """Row `r` holds `values[a:b]` at `columns[a:b]`, where `a, b = offsets[r : r + 2]`."""

    offsets: Ints
    columns: Ints
    values: Floats
    width: int

    @classmethod
    def from_cells(cls, rows: Ints, columns: Ints, values: Array, shape: tuple[int, int]) -> Self:
        """Build from cells in any order. No cell may appear twice."""
        order = stable_order(rows)
        offsets = np.searchsorted(rows[order], np.arange(shape[0] + 1))
        return cls(offsets, columns[order], values[order].astype(np.float32), shape[1])

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def take(self, rows: Array) -> Self:
        cells, sizes = self.cells(rows)
        offsets = np.concatenate([[0], sizes.cumsum()])
        return type(self)(offsets, self.columns.take(cells), self.values.take(cells), self.width)

    def dense_rows(self, rows: Ints) -> Floats:
        """[rows, width]."""
        cells, sizes = self.cells(rows)
        matrix = np.zeros(len(rows) * self.width, np.float32)
        starts = (np.arange(len(rows)) * self.width).repeat(sizes)
        matrix[starts + self.columns.take(cells)] = self.values.take(cells)
        return matrix.reshape(len(rows), self.width)

    def sums(self, rows: Ints, groups: Ints, n_groups: int) -> Floats:
        """[n_groups, width]: each of `rows` is added to the sum of its group."""
        cells, sizes = self.cells(rows)
        places = (groups * self.width).repeat(sizes) + self.columns.take(cells)
        sums = np.bincount(places, self.values.take(cells), n_groups * self.width)
        return sums.astype(np.float32).reshape(n_groups, self.width)

    def append(self, below: Self) -> Self:
        return type(self)(
            np.concatenate([self.offsets, below.offsets[1:] + self.offsets[-1]]),
            np.concatenate([self.columns, below.columns]),
            np.concatenate([self.values, below.values]),
            self.width,
        )

    def transposed(self) -> Self:
        rows = np.arange(len(self)).repeat(np.diff(self.offsets))
        return self.from_cells(self.columns, rows, self.values, (self.width, len(self)))

    def row(self, row: int) -> Floats:
        start, stop = self.offsets[row : row + 2].tolist()
        vector = np.zeros(self.width, np.float32)
        vector[self.columns[start:stop]] = self.values[start:stop]
        return vector

    def dense(self, rows: slice = slice(None)) -> Floats:
        start, stop, _ = rows.indices(len(self))
        matrix = np.zeros((stop - start, self.width), np.float32)
        if len(self.values):
            offsets = self.offsets[start : stop + 1]
            cells = slice(offsets[0], offsets[-1])
            starts = (np.arange(stop - start) * self.width).repeat(offsets[1:] - offsets[:-1])
            matrix.ravel()[starts + self.columns[cells]] = self.values[cells]
        return matrix

    def times(self, matrix: Floats) -> Floats:
        """`dense() @ matrix`, in blocks that stay in the cache."""
        step = 1 + BLOCK_NUMBERS // max(self.width, 1)
        blocks = (self.dense(slice(at, at + step)) for at in range(0, len(self) or 1, step))
        return np.concatenate([block @ matrix for block in blocks])

    def cells(self, rows: Array) -> tuple[Ints, Ints]:
        """Where the cells of these rows are, and how many each row has."""
        stops = self.offsets[1:][rows]
        sizes = stops - self.offsets[rows]
        cells = (stops - sizes.cumsum()).repeat(sizes)
        cells += np.arange(len(cells))
        return cells, sizes
