"""Which items share rare words: sequels, variants of a product, articles on one story.

Item vectors are too narrow to tell such small families apart. This similarity has no weights to
learn, so it also holds for items and words that training has never seen.
"""

import numpy as np

from dares.shared.arrays import Floats, Ints
from dares.shared.catalog.items import ItemTable
from dares.shared.catalog.likeness import TfIdf
from dares.shared.catalog.sparse import SparseRows

MAX_HOLDERS = 256  # a word that more items have is left to the learned vectors
Matches = tuple[Ints, Ints, Floats]


class WordIndex:
    """An inverted index of the catalogue's tf-idf vectors."""

    def __init__(self, table: ItemTable) -> None:
        cells = TfIdf(table)
        holders, shape = cells.holders[cells.words], (len(table), len(cells.holders))
        rare = (holders > 1) & (holders <= MAX_HOLDERS)
        kept = cells.items[rare], cells.words[rare], cells.weights[rare]
        self._words = SparseRows.from_cells(*kept, shape)
        self._holders = self._words.transposed()

    def matches(self, asked: Ints) -> Matches:
        """One entry for each rare word that one of `asked` shares with an item.

        An entry is the place in `asked`, the item, and the word's part of their cosine.
        """
        words, counts = self._words.cells(asked)
        holders, sizes = self._holders.cells(self._words.columns[words])
        products = self._words.values[words].repeat(sizes) * self._holders.values[holders]
        rows = np.arange(len(asked)).repeat(counts).repeat(sizes)
        return rows, self._holders.columns[holders], products
