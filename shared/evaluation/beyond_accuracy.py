"""Metrics of what the lists hold, measured against the training clicks."""

import numpy as np
import scipy.sparse

from dares.shared.errors import SettingsError
from dares.shared.evaluation.histories import Histories, Reals
from dares.shared.evaluation.metrics import Rankings, share

USERS_AT_ONCE = 256


def coverage(lists: Rankings) -> float:
    """The share of the catalogue that appears in at least one list."""
    return len(np.unique(lists.items[lists.items >= 0])) / _train(lists).n_items


def novelty(lists: Rankings) -> Reals:
    """The mean of -log2(share of users who clicked the item), in bits.

    An item that nobody clicked counts as clicked once.
    """
    train = _train(lists)
    audience = max(1, np.count_nonzero(train.lengths))
    surprise = -np.log2(np.maximum(train.item_counts, 1) / audience)
    listed = lists.items >= 0
    return share((surprise[lists.items] * listed).sum(axis=1), listed.sum(axis=1))


def diversity(lists: Rankings, vectors: Reals | scipy.sparse.sparray | None = None) -> Reals:
    """1 - the mean cosine between two listed items; 0 for a list of fewer than two.

    `vectors` has a row per catalogue item. By default an item's vector is who clicked it.
    """
    unit = _unit_rows(lists, vectors)
    listed = _listed(lists, lists.items >= 0, unit.shape[0])
    size = listed.sum(axis=1)
    pairs = size * (size - 1)
    # The squared length of a sum of vectors is the sum of their dot products, own ones included.
    alike = _summed_cosines(listed, listed, unit) - listed @ (unit * unit).sum(axis=1)
    return share(pairs - alike, pairs)


def serendipity(lists: Rankings, vectors: Reals | scipy.sparse.sparray | None = None) -> Reals:
    """Precision in which a hit counts 1 - its mean cosine with the user's training items."""
    unit = _unit_rows(lists, vectors)
    hits = _listed(lists, lists.hits, unit.shape[0])
    history = _train(lists).matrix()[lists.users]
    expected = share(_summed_cosines(hits, history, unit), history.sum(axis=1))
    return share(hits.sum(axis=1) - expected, lists.k)


def _train(lists: Rankings) -> Histories:
    if lists.train is None:
        raise SettingsError("this metric needs the training set: use it in evaluate_ranking")
    return lists.train


def _unit_rows(
    lists: Rankings, vectors: Reals | scipy.sparse.sparray | None
) -> scipy.sparse.csr_array:
    rows = scipy.sparse.csr_array(
        _train(lists).matrix().T if vectors is None else vectors, dtype=np.float64
    )
    if lists.train is not None and rows.shape[0] != lists.train.n_items:
        raise SettingsError(f"vectors needs a row for each of {lists.train.n_items} items")
    return scipy.sparse.diags_array(share(1, np.sqrt((rows * rows).sum(axis=1)))) @ rows


def _listed(lists: Rankings, chosen: np.ndarray, n_items: int) -> scipy.sparse.csr_array:
    """Users by items, with 1 for each chosen place in a list."""
    rows, places = np.nonzero(chosen)
    cells = (np.ones(len(rows)), (rows, lists.items[rows, places]))
    return scipy.sparse.csr_array(cells, shape=(len(lists.items), n_items))


def _summed_cosines(
    left: scipy.sparse.csr_array, right: scipy.sparse.csr_array, unit: scipy.sparse.csr_array
) -> Reals:
    """For each user, the sum of the cosines between their `left` and their `right` items."""
    rows, sums = np.flatnonzero(np.diff(left.indptr)), np.zeros(left.shape[0])
    ours = theirs = unit
    if np.diff(unit.indptr)[left.indices].sum() > left.nnz * unit.shape[0]:
        # Audiences outnumber the catalogue: adding them up for each user would be quadratic.
        listed = np.bincount(left.indices, minlength=unit.shape[0]) > 0
        ours = (scipy.sparse.diags_array(listed.astype(float)) @ unit @ unit.T).tocsr()
        theirs = scipy.sparse.eye_array(unit.shape[0], format="csr")
    for at in range(0, len(rows), USERS_AT_ONCE):
        block = rows[at : at + USERS_AT_ONCE]
        sums[block] = ((left[block] @ ours) * (right[block] @ theirs)).sum(axis=1)
    return sums
