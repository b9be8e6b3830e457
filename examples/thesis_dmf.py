"""Train DMF under the protocol of the DRecPy thesis's figure 5.2, as briefly as it did, and fully.

    python examples/thesis_dmf.py path/to/ml-100k [--seeds 3]

Each user's last row in the file is ranked among 100 sampled items. That row is in effect a random
one, so these figures are far above those of a split in time.
"""

import argparse

import numpy as np
import pandas as pd

from dares import load_dataset
from dares.shared.data.splits import leave_k_out
from dares.shared.evaluation.protocols import evaluate_ranking
from dares.simulator.toolkit.baselines import Popularity
from dares.simulator.toolkit.dmf import DMF
from dares.simulator.toolkit.ease import EASE

PUBLISHED = {"nce": (0.672, 0.421), "ce": (0.696, 0.430)}


class ThesisDMF(DMF):
    """DRecPy's "epoch" is one batch of 256 points, each of a user drawn at random."""

    def batches(self, rng):
        clicks, users = self.histories, rng.integers(len(self.users), size=256)
        entries = clicks.starts[users] + rng.integers(clicks.lengths[users])
        negative = rng.random(len(users)) > 1 / (1 + self.negatives)
        others = [clicks.negatives(user, 1, rng)[0, 0] for user in users]
        items = np.where(negative, others, clicks.items[entries])
        yield self.batch(users, np.arange(len(users)), items, np.where(negative, -1, entries))


def figures(source, seeds=1, **settings):
    """Means over seeds. `settings` are for the fully trained DMF."""
    train, test = leave_k_out(load_dataset(source, order="file"), 1)

    def mean(models):
        results = [dict(evaluate_ranking(m.fit(train), train, test, negatives=100)) for m in models]
        return pd.DataFrame(results).mean().tolist()

    rows = {"Popularity": mean([Popularity()]), "EASE": mean([EASE()])}
    for objective, published in PUBLISHED.items():
        runs = [{"objective": objective, "seed": seed} for seed in range(seeds)]
        rows[f"{objective}, thesis"] = published
        rows[f"{objective}, 50 batches"] = mean(ThesisDMF(epochs=50, **run) for run in runs)
        rows[f"{objective}, trained"] = mean(DMF(**run, **settings) for run in runs)
    return pd.DataFrame.from_dict(rows, orient="index", columns=["hr@10", "ndcg@10"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", nargs="?", default="ml-100k")
    parser.add_argument("--seeds", type=int, default=1)
    args = parser.parse_args()
    print(figures(args.data, args.seeds).round(3).to_string())
