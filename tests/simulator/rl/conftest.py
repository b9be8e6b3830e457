import numpy as np
import pandas as pd
import pytest

import dares
from dares.shared.data.splits import temporal


@pytest.fixture(scope="session")
def tastes():
    """Each user clicks only items of one topic, and rates by a number in the catalogue."""
    rng = np.random.default_rng(0)
    items = pd.DataFrame({"item": range(120), "topic": list("abcd") * 30})
    items["quality"] = rng.integers(1, 6, len(items))
    rows = [
        (user, item, items["quality"][item], time)
        for user in range(80)
        for time, item in enumerate(rng.choice(range(user % 4, 120, 4), 15, replace=False))
    ]
    log = pd.DataFrame(rows, columns=["user", "item", "rating", "timestamp"])
    kinds = {"topic": "category", "quality": "number"}
    return dares.Dataset.from_pandas(log, items, synthetic=True, kinds=kinds)


@pytest.fixture(scope="session")
def split(tastes):
    return temporal(tastes)
