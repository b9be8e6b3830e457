"""The sparse, blocked implementation against the formulas written out pair by pair."""

import numpy as np
import pandas as pd
import pytest

from dares.shared.data.dataset import Dataset
from dares.simulator.toolkit import knn, similarities
from dares.simulator.toolkit.knn import ItemKNN, UserKNN
from dares.simulator.toolkit.similarities import SIMILARITIES

RNG = np.random.default_rng(0)
RATINGS = np.where(RNG.random((12, 14)) < 0.55, RNG.uniform(-2, 5, (12, 14)).round(2), np.nan)
RATINGS[0, :3] = RATINGS[1, 0] = 0  # rated 0, which is not the same as unrated


@pytest.fixture(scope="module")
def data():
    users, items = np.nonzero(~np.isnan(RATINGS))
    log = pd.DataFrame({"user": users, "item": items, "rating": RATINGS[users, items]})
    tables = pd.DataFrame({"item": range(14)}), pd.DataFrame({"user": range(12)})
    return Dataset.from_pandas(log, *tables)


def cosine(a, b):
    return a @ b / (np.linalg.norm(a) * np.linalg.norm(b)) if a.any() and b.any() else 0


def similarity(name, a, b):
    both = ~np.isnan(a + b)
    x, y = a[both], b[both]
    if name == "cosine":
        return cosine(np.nan_to_num(a), np.nan_to_num(b))
    if name == "pearson":
        return np.corrcoef(x, y)[0, 1] if np.ptp(x) and np.ptp(y) else 0
    if name == "jaccard":
        return both.sum() / (~np.isnan(a) | ~np.isnan(b)).sum()
    return 1 / (1 + np.mean((x - y) ** 2)) if name == "msd" else cosine(x, y)


def weights(model):
    """[row, neighbour], from the public `neighbours`."""
    size = RATINGS.shape[not model.among_users]
    return np.array(
        [[model.neighbours(a).get(str(b), 0) for b in range(size)] for a in range(size)]
    )


@pytest.mark.parametrize("name", SIMILARITIES)
@pytest.mark.parametrize("kind", [UserKNN, ItemKNN])
def test_similarities_with_shrinkage_and_minimum_overlap(data, kind, name, monkeypatch):
    monkeypatch.setattr(knn, "PAIRS_AT_ONCE", 70)
    model = kind(similarity=name, scoring="explicit", shrinkage=2, min_overlap=3).fit(data)
    rows = RATINGS - np.nanmean(RATINGS, axis=1)[:, None] * (name == "adjusted_cosine")
    rows = rows if kind is UserKNN else rows.T
    expected = np.zeros((len(rows), len(rows)))
    for a, b in np.argwhere(~np.eye(len(rows), dtype=bool)):
        if (overlap := np.sum(~np.isnan(rows[a] + rows[b]))) >= 3:
            expected[a, b] = max(0, similarity(name, rows[a], rows[b]) * overlap / (overlap + 2))
    np.testing.assert_allclose(weights(model), expected, atol=1e-9)


@pytest.mark.parametrize(
    ("dense_cells", "weighted", "fallback"),
    [(0, True, "user"), (10**6, True, "item"), (0, False, "item"), (10**6, False, "none")],
)
@pytest.mark.parametrize("kind", [UserKNN, ItemKNN])
def test_implicit_and_explicit_scores(data, kind, dense_cells, weighted, fallback, monkeypatch):
    monkeypatch.setattr(similarities, "DENSE_CELLS", dense_cells)
    implicit, explicit = (
        kind(k=2, similarity="jaccard", weighted=weighted, **more).fit(data)
        for more in ({}, {"scoring": "explicit", "fallback": fallback})
    )
    nearest, fallbacks = weights(implicit) if weighted else np.sign(weights(implicit)), 0
    for user, item in np.ndindex(RATINGS.shape):
        alike = nearest[user] if kind is UserKNN else nearest[item]
        ratings = RATINGS[:, item] if kind is UserKNN else RATINGS[user]
        support = alike @ ~np.isnan(ratings)
        means = {"user": np.nanmean(RATINGS[user]), "item": np.nanmean(RATINGS[:, item])}
        mean = alike @ np.nan_to_num(ratings) / support if support else means.get(fallback, np.nan)
        fallbacks += not support
        assert implicit.predict(user, [item])[0] == pytest.approx(support)
        assert explicit.predict(user, [item])[0] == pytest.approx(mean, nan_ok=True)
        assert len(explicit.rank(user, [item])) == (not np.isnan(mean))
    assert fallbacks


def test_only_the_k_most_similar_are_kept(data):
    everyone = UserKNN(k=100).fit(data).neighbours(5)
    assert list(everyone.values()) == sorted(everyone.values(), reverse=True)
    assert list(UserKNN(k=3).fit(data).neighbours(5).items()) == list(everyone.items())[:3]


def test_a_constant_row_correlates_with_nothing():
    log = pd.DataFrame({"user": list("aaabbb"), "item": list("xyzxyz")})
    model = UserKNN(similarity="pearson").fit(log.assign(rating=[0.7, 0.7, 0.7, 0.1, 0.2, 0.4]))
    assert model.neighbours("a") == {}
