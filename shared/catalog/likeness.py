"""How alike items are by their content. Nothing here is learned, so it holds for new items too."""

import numpy as np

from dares.shared.arrays import Floats
from dares.shared.catalog.items import ItemTable, find
from dares.shared.catalog.sparse import SparseRows


class TfIdf:
    """Each item's distinct words, tags and categories, as a vector of length 1."""

    def __init__(self, table: ItemTable) -> None:
        words, n = table.words, len(table)
        self.items = np.repeat(np.arange(n), np.diff(words.offsets))  # of each cell
        self.vocabulary, self.words, self.holders = np.unique(
            words.columns, return_inverse=True, return_counts=True
        )
        self.idf = np.log((1 + n) / self.holders)
        weights = self.idf[self.words]
        self.weights = weights / np.sqrt(np.bincount(self.items, weights**2))[self.items]


class Likeness:
    def __init__(self, table: ItemTable) -> None:
        cells, self._table = TfIdf(table), table
        self._vocabulary, self._idf = cells.vocabulary, cells.idf
        shape = len(cells.vocabulary), len(table)
        self._holders = SparseRows.from_cells(cells.words, cells.items, cells.weights, shape)
        embedded = table.embeddings.any(1, keepdims=True)
        self._embeddings = _unit((table.embeddings - table.derived(typical_embedding)) * embedded)

    def to(self, item: ItemTable) -> Floats:
        """Each item's cosine with this table's one: of words, or embeddings if that is higher."""
        words = find(self._vocabulary, item.words.columns, np.arange(len(self._vocabulary)))
        cells, sizes = self._holders.cells(words := words[words >= 0])
        products = _unit(self._idf[words]).repeat(sizes) * self._holders.values[cells]
        cosines = np.bincount(self._holders.columns[cells], products, len(self._table))
        if item.embeddings.any() and self._embeddings.size:
            own = _unit(item.embeddings[0] - self._table.derived(typical_embedding))
            cosines = np.maximum(cosines, self._embeddings @ own)
        return cosines.astype(np.float32)


def typical_embedding(items: ItemTable) -> Floats:
    """What all embeddings share says nothing about an item or a taste."""
    mean: Floats = items.embeddings.sum(0) / np.float32(max(1, items.embeddings.any(1).sum()))
    return mean


def _unit(vectors: Floats) -> Floats:
    unit: Floats = vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(min=1e-6)
    return unit
