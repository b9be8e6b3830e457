"""A small compressed-row matrix, so that a device needs no SciPy."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from dares.shared.arrays import Array, Floats, Ints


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
        order = np.argsort(rows, kind="stable")
        offsets = np.searchsorted(rows[order], np.arange(shape[0] + 1))
        return cls(offsets, columns[order], values[order].astype(np.float32), shape[1])

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def take(self, rows: Array) -> Self:
        starts = self.offsets[rows]
        sizes = self.offsets[rows + 1] - starts
        offsets = np.concatenate([[0], np.cumsum(sizes)])
        cells = np.repeat(starts - offsets[:-1], sizes) + np.arange(offsets[-1])
        return type(self)(offsets, self.columns[cells], self.values[cells], self.width)

    def append(self, below: Self) -> Self:
        return type(self)(
            np.concatenate([self.offsets, below.offsets[1:] + self.offsets[-1]]),
            np.concatenate([self.columns, below.columns]),
            np.concatenate([self.values, below.values]),
            self.width,
        )

    def row(self, row: int) -> Floats:
        cells, vector = slice(*self.offsets[row : row + 2]), np.zeros(self.width, np.float32)
        vector[self.columns[cells]] = self.values[cells]
        return vector

    def dense(self, rows: slice = slice(None)) -> Floats:
        start, stop, _ = rows.indices(len(self))
        offsets = self.offsets[start : stop + 1]
        cells = slice(offsets[0], offsets[-1])
        matrix = np.zeros((stop - start, self.width), np.float32)
        if cells.stop > cells.start:
            row_of_cell = np.repeat(np.arange(stop - start), offsets[1:] - offsets[:-1])
            matrix[row_of_cell, self.columns[cells]] = self.values[cells]
        return matrix
