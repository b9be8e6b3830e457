import pandas as pd
import pytest

from dares.shared.data.dataset import Dataset
from dares.shared.data.reading import engine


@pytest.fixture
def write(tmp_path):
    """Write text or bytes to a file under `tmp_path`, and return its path."""

    def write(name, content, encoding="utf-8"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
        return path

    return write


@pytest.fixture
def small_batches(monkeypatch):
    """Make a few rows take the path of data that is larger than memory."""
    monkeypatch.setattr(engine, "BATCH_ROWS", 16)


@pytest.fixture(scope="session")
def shop():
    log = pd.DataFrame(
        [
            ("ann", "tea", 10, 5.0, "phone", 1.5),
            ("bob", "tea", 20, 3.0, "desk", 2.0),
            ("ann", "jam", 30, 2.0, "desk", 0.5),
            ("196", "oat", 40, 4.0, "it's, new", None),
            ("ann", "oat", 50, 4.0, "phone", 3.0),
            ("bob", "jam", 60, 1.0, "phone", 1.0),
            ("ann", "tea", 70, 3.0, "phone", 2.0),
        ],
        columns=["user", "item", "timestamp", "rating", "device", "hours"],
    )
    items = pd.DataFrame(
        {"item": ["tea", "rye", "jam"], "title": ["Tea", "Rye", "Jam"], "price": [2.5, None, 4]}
    )
    users = pd.DataFrame({"user": ["bob", "ann"], "age": [30, 41]})
    return Dataset.from_pandas(log, items, users, name="shop")
