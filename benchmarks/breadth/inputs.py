"""Generated inputs for research.py: a shop's log, its files, and what later calls start from."""

from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

import dares
from dares.shared.data.splits import leave_k_out
from dares.shared.evaluation.protocols import evaluate_ranking
from dares.simulator.toolkit.baselines import Popularity

WORDS = np.array([f"w{n}" for n in range(3000)])


class Inputs:
    """Each attribute is made when a case first names it, and outside that case's time."""

    def __init__(self, scratch: Path, users: int, items: int, rows: int) -> None:
        self.scratch, self.shape = scratch, (users, items, rows)
        self.rng = np.random.default_rng(users)

    @cached_property
    def frame(self):
        """Every user has two rows or more; a few users and items have most of the rest."""
        (users, items, rows), rng = self.shape, self.rng
        more = (users * rng.random(rows - 2 * users) ** 1.5).astype(int)
        user = rng.permutation(np.r_[np.arange(2 * users) % users, more])
        item = (items * rng.random(rows) ** 2.5).astype(int)
        return pd.DataFrame(
            {
                "user": _ids("u", users)[user],
                "item": _ids("i", items)[item],
                "timestamp": 1_600_000_000 + rng.integers(10**7, size=rows),
                "rating": rng.integers(1, 6, rows),
                "device": rng.choice(["phone", "tablet", "desktop"], rows),
            }
        )

    @cached_property
    def folder(self):
        (users, items, _), rng, folder = self.shape, self.rng, self.scratch / "shop"
        catalog = {
            "item": _ids("i", items),
            "title": [" ".join(words) for words in rng.choice(WORDS, (items, 5))],
            "tags": ["|".join(words) for words in rng.choice(WORDS[:30], (items, 2))],
            "price": rng.lognormal(3, 1, items).round(2),
        }
        profiles = {"user": _ids("u", users), "age": rng.integers(18, 80, users)}
        folder.mkdir()
        for name, table in {
            "interactions": self.frame,
            "items": catalog,
            "users": profiles,
        }.items():
            pd.DataFrame(table).to_csv(folder / f"{name}.csv", index=False)
        return folder

    @cached_property
    def jsonl(self):
        self.frame.to_json(path := self.scratch / "log.jsonl", orient="records", lines=True)
        return path

    @cached_property
    def spreadsheet(self):
        """Semicolons, decimal commas and written dates."""
        times = pd.to_datetime(self.frame["timestamp"], unit="s").dt.strftime("%d.%m.%Y %H:%M")
        table = self.frame.assign(timestamp=times, rating=self.frame["rating"] / 2)
        table.to_csv(path := self.scratch / "log.csv", sep=";", decimal=",", index=False)
        return path

    @cached_property
    def saved(self):
        self.data.save(path := self.scratch / "saved")
        return path

    @cached_property
    def data(self):
        return dares.load_dataset(self.folder)

    @cached_property
    def split(self):
        return leave_k_out(self.data)

    @cached_property
    def train(self):
        return self.split.train

    @cached_property
    def popular(self):
        return Popularity().fit(self.train)

    @cached_property
    def result(self):
        return evaluate_ranking(self.popular, *self.split, negatives=20)

    @cached_property
    def lists(self):
        """Every user's ten best, as a metric gets them."""
        given = []

        def keep(lists):
            given.append(lists)
            return 0.0

        evaluate_ranking(self.popular, *self.split, negatives=20, metrics=[keep])
        return given[0]

    @cached_property
    def some_items(self):
        return _ids("i", 100).tolist()


def _ids(prefix, count):
    return np.array([f"{prefix}{n}" for n in range(count)], object)
