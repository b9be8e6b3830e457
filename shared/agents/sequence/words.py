"""Which items share rare words: sequels, variants of a product, articles on one story.

Item vectors are too narrow to tell such small families apart. This similarity has no weights to
learn, so it also holds for items and words that training has never seen.
"""

from typing import NamedTuple

import numpy as np

from dares.shared.arrays import Floats, Ints
from dares.shared.catalog.items import ItemTable
from dares.shared.catalog.sparse import SparseRows

MAX_HOLDERS = 256  # a word that more items have is left to the learned vectors


class Overlap(NamedTuple):
    items: Ints  # [related] positions in the item table, ascending
    cosines: Floats  # [asked, related]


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
        self._holders = SparseRows.from_cells(word, items, weights, (len(holders), n))

    def overlap(self, asked: Ints, columns: Ints | None = None) -> Overlap:
        """The items that share a rare word with any of `asked`, and how alike they are.

        `columns` gives items other numbers, and leaves out those that have -1.
        """
        words, counts = self._words.cells(asked)
        holders, sizes = self._holders.cells(self._words.columns[words])
        items, rows = (
            self._holders.columns[holders],
            np.arange(len(asked)).repeat(counts).repeat(sizes),
        )
        products = self._words.values[words].repeat(sizes) * self._holders.values[holders]
        if columns is not None:
            kept = np.flatnonzero((items := columns[items]) >= 0)
            items, rows, products = items[kept], rows[kept], products[kept]
        found = np.zeros(items.max(initial=-1) + 1, bool)  # several times faster than np.unique
        found[items] = True
        related, column = found.nonzero()[0], np.empty(len(found), np.int64)
        column[related] = np.arange(len(related))
        sums = np.zeros(len(asked) * len(related), np.float32)
        np.add.at(sums, rows * len(related) + column[items], products)
        return Overlap(related, sums.reshape(len(asked), len(related)))
