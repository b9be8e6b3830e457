"""Reproduce the UserKNN tables 5.1 to 5.4 of the DRecPy thesis.

    python examples/thesis_knn.py path/to/ml-100k

The thesis's protocol has quirks that the library does not share. They are all in this file.
"""

import argparse
import random

import numpy as np
import pandas as pd

from dares import Dataset, load_dataset
from dares.shared.evaluation.metrics import Rankings, ndcg, recall
from dares.simulator.toolkit.knn import UserKNN

KS = (1, 5, 10)
COLUMNS = [f"{metric}@{k}" for metric in ("P", "R", "NDCG") for k in KS]
# The tables' "Obtained" rows, to four decimals as DRecPy 0.2.2 computes them.
PUBLISHED = {
    "cosine": [0.2787, 0.2462, 0.2407, 0.1052, 0.2392, 0.2514, 0.5290, 0.4513, 0.3914],
    "jaccard": [0.3838, 0.3405, 0.3099, 0.1336, 0.4473, 0.5825, 0.6413, 0.6744, 0.6833],
    "msd": [0.2889, 0.2558, 0.2422, 0.0976, 0.2477, 0.2623, 0.5538, 0.4513, 0.3968],
    "pearson": [0.3115, 0.2551, 0.2509, 0.1110, 0.2810, 0.3088, 0.5580, 0.4848, 0.4284],
}


class ThesisMSD(UserKNN):
    """DRecPy's code has this in place of the thesis's formula 2.10."""

    def similarities(self, pairs):
        return 1 - pairs.mean_squared_difference / 5**2


def split(log):
    """A row is test if both its user and its item were drawn."""
    rng = random.Random(0)
    users, items = (list(log[column].unique()) for column in ("user", "item"))
    users, items = rng.sample(users, len(users) // 5), rng.sample(items, len(items) // 5)
    is_test = log["user"].isin(users) & log["item"].isin(items)
    return log[~is_test], log[is_test]


def latest_first(rows, column):
    """DRecPy gives a tie to the id that first appears later; dares, to the earlier in its table."""
    return rows[[column]].drop_duplicates()[::-1]


def ranked_lists(model, test):
    """Each user's test items. Without a fallback, `rank` drops those that no neighbour rated."""
    lists, ratings = [], []
    for user, rows in test.groupby("user"):
        tested = set(rows["item"])
        candidates = [item for item in model.items.ids if item in tested]
        lists.append([item for item, _ in model.rank(user, candidates)])
        ratings.append(dict(zip(rows["item"], rows["rating"], strict=True)))
    return lists, ratings


def figures(lists, ratings):
    fives = [[item for item, rating in rated.items() if rating == 5] for rated in ratings]
    found = {}
    for k in KS:
        binary = Rankings.from_lists(lists, fives, k)
        lengths = (binary.items >= 0).sum(axis=1)
        # Precision divides by the list's length, and users without a value are skipped.
        found[f"P@{k}"] = np.mean(binary.hits.sum(axis=1)[lengths > 0] / lengths[lengths > 0])
        found[f"R@{k}"] = recall(binary)[binary.n_relevant > 0].mean()
        found[f"NDCG@{k}"] = ndcg(Rankings.from_lists(lists, ratings, k), exponential=True).mean()
    return found


def tables(source):
    """A row per similarity, and the largest gap between its cells and the thesis's."""
    train, test = split(load_dataset(source, order="file").to_pandas())
    data = Dataset.from_pandas(train, latest_first(train, "item"), latest_first(train, "user"))
    settings = {"k": 10, "scoring": "explicit", "fallback": "none"}
    models = {
        "cosine": UserKNN(similarity="corated_cosine", **settings),
        "jaccard": UserKNN(similarity="jaccard", **settings),
        "msd": ThesisMSD(**settings),
        "pearson": UserKNN(similarity="pearson", **settings),
    }
    rows = {name: figures(*ranked_lists(m.fit(data), test)) for name, m in models.items()}
    table = pd.DataFrame(rows).T[COLUMNS]
    gaps = table - pd.DataFrame(PUBLISHED, index=COLUMNS).T
    return table.assign(largest_gap=gaps.abs().max(axis=1))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", nargs="?", default="ml-100k")
    print(tables(parser.parse_args().data).round(4).to_string())
