"""Which items share rare words: sequels, variants of a product, articles on one story.

Item vectors are too narrow to tell such small families apart. This similarity has no weights to
learn, so it also holds for items and words that training has never seen.
"""

import numpy as np

from dares.shared.arrays import Floats, Ints
from dares.shared.catalog.items import ItemTable
from dares.shared.catalog.sparse import SparseRows

MAX_HOLDERS = 256  # a word that more items have is left to the learned vectors


class WordIndex:
    """An inverted index of the catalogue's tf-idf vectors."""

    def __init__(self, table: ItemTable) -> None:
        words, n = table.words, len(table)
        items = np.repeat(np.arange(n), np.diff(words.offsets))
        _, word, holders = np.unique(words.columns, return_inverse=True, return_counts=True)
        weights = np.log((1 + n) / holders)[word]
        weights /= np.sqrt(np.bincount(items, weights**2))[items]
        rare = (holders[word] > 1) & (holders[word] <= MAX_HOLDERS)
        items, word, weights = items[rare], word[rare], weights[rare]
        self._words = SparseRows.from_cells(items, word, weights, (n, len(holders)))
        self._holders = self._words.transposed()

    def matches(self, asked: Ints) -> tuple[Ints, Ints, Floats]:
        """One entry for each rare word that one of `asked` shares with an item.

        An entry is the place in `asked`, the item, and the word's part of their cosine.
        """
        words, counts = self._words.cells(asked)
        holders, sizes = self._holders.cells(self._words.columns[words])
        products = self._words.values[words].repeat(sizes) * self._holders.values[holders]
        rows = np.arange(len(asked)).repeat(counts).repeat(sizes)
        return rows, self._holders.columns[holders], products
