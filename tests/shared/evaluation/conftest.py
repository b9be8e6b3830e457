import numpy as np
import pandas as pd
import pytest

from dares.shared.data.dataset import Dataset


class Table:
    """A model with a fixed score for each user and item, which notes what it is asked."""

    def __init__(self, scores):
        self.scores, self.asked = np.asarray(scores, float), []

    def predict(self, user, items):
        self.asked.append((user, items))
        return self.scores[int(user), [int(item) for item in items]]


@pytest.fixture
def table():
    return Table


@pytest.fixture
def make_split():
    """Train and test sets from rows of (user, item, *extra), over items 0 to `n_items` - 1."""

    def make(train, test, n_items, extra=()):
        rows = pd.DataFrame([*train, *test], columns=["user", "item", *extra])
        data = Dataset.from_pandas(rows, pd.DataFrame({"item": range(n_items)}))
        held = np.arange(len(rows)) >= len(train)
        return data.take(~held), data.take(held)

    return make
