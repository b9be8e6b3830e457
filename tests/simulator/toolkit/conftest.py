import numpy as np
import pandas as pd
import pytest

from dares.shared.data.dataset import Dataset
from dares.shared.data.splits import leave_k_out


@pytest.fixture(scope="session")
def tastes():
    """80 users in 4 groups. Each walks round their own group's 15 items, and rates even ones 5."""
    rng = np.random.default_rng(0)
    rows = []
    for user in range(80):
        start = rng.integers(15)
        for step in range(10):
            item = user % 4 * 15 + (start + step) % 15
            rows.append((f"u{user}", f"i{item}", 2 if item % 2 else 5, step))
    return Dataset.from_pandas(pd.DataFrame(rows, columns=["user", "item", "rating", "timestamp"]))


@pytest.fixture(scope="session")
def split(tastes):
    return leave_k_out(tastes, 1)
