"""Item vectors: a learned row, if the item has a slot, plus a projection of its content."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from dares.shared.agents.sequence.state import CONTENT_SCALE
from dares.shared.arrays import Ints
from dares.shared.catalog.items import ItemTable
from dares.shared.catalog.sparse import SparseRows


@dataclass(frozen=True, eq=False)
class Selection:
    """Some items, with the map from weights to their vectors, and its transpose."""

    positions: Ints  # in the item table
    slots: Ints
    content: SparseRows

    @classmethod
    def of(cls, items: ItemTable, positions: Ints) -> Self:
        return cls(positions, items.slots[positions], items.content.take(positions))

    def vectors(self, rows: Tensor, content: Tensor) -> Tensor:
        """[items, width], from one device's `rows` [slots, width] and `content` weights."""
        vectors = _multiply(self.content, CONTENT_SCALE * content)
        if self._aligned:
            return vectors.add_(rows[: len(vectors)])
        own = rows.index_select(0, torch.from_numpy(self.slots.clip(min=0)))
        return vectors.add_(own.index_fill_(0, torch.from_numpy(np.flatnonzero(self.slots < 0)), 0))

    def backward(self, d_logits: Tensor, states: Tensor, d_rows: Tensor, d_content: Tensor) -> None:
        """Fill `d_rows` and `d_content`, given the gradient of `states @ vectors.T`."""
        if self._aligned:
            d_vectors = torch.mm(d_logits.T, states, out=d_rows[: len(self.slots)])
            d_rows[len(self.slots) :] = 0
        else:
            d_vectors, slotted = d_logits.T @ states, np.flatnonzero(self.slots >= 0)
            d_rows.zero_()[self.slots[slotted]] = d_vectors[slotted]
        torch.mul(_multiply(self._transposed, d_vectors), CONTENT_SCALE, out=d_content)

    @cached_property
    def _aligned(self) -> bool:
        """Whether item i has slot i, as it does until a catalogue changes. That saves a copy."""
        return np.array_equal(self.slots, np.arange(len(self.slots)))

    @cached_property
    def _transposed(self) -> SparseRows:
        content, n = self.content, len(self.content)
        items = np.repeat(np.arange(n), np.diff(content.offsets))
        return SparseRows.from_cells(content.columns, items, content.values, (content.width, n))


def everything(items: ItemTable) -> Selection:
    return Selection(np.arange(len(items)), items.slots, items.content)


def trainable_vectors(rows: Tensor, content: Tensor, items: ItemTable, positions: Ints) -> Tensor:
    """Vectors [devices, n, width] of `positions` [devices, n], with each device's gradient."""
    slots = torch.from_numpy(items.slots[positions])[..., None]
    index = slots.clamp(min=0).expand(-1, -1, rows.shape[2])
    features = items.content.take(positions.ravel()).dense()
    projected = torch.from_numpy(features).view(*positions.shape, items.content.width) @ content
    return rows.gather(1, index, sparse_grad=True) * (slots >= 0) + CONTENT_SCALE * projected


def _multiply(matrix: SparseRows, dense: Tensor) -> Tensor:
    if not len(matrix.columns):
        return torch.zeros(len(matrix), dense.shape[1])
    columns, offsets, values = map(
        torch.from_numpy, (matrix.columns, matrix.offsets, matrix.values)
    )
    return embedding_bag(columns, dense, offsets[:-1], mode="sum", per_sample_weights=values)
