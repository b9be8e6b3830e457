"""Train DMF under the protocol of the DRecPy thesis's figure 5.2.

    python examples/thesis_dmf.py path/to/ml-100k

Each user's last row in the file is ranked among 100 sampled items. That row is in effect a random
one, so these figures are far above those of a split in time.
"""

import argparse

import pandas as pd

from dares import load_dataset
from dares.shared.data.splits import leave_k_out
from dares.shared.evaluation.protocols import evaluate_ranking
from dares.simulator.toolkit.dmf import DMF

PUBLISHED = {"nce": (0.672, 0.421), "ce": (0.696, 0.430)}


def figures(source, **settings):
    train, test = leave_k_out(load_dataset(source, order="file"), 1)
    rows = {}
    for objective, (hr, ndcg) in PUBLISHED.items():
        model = DMF(layers=(128, 64), objective=objective, **settings).fit(train)
        result = evaluate_ranking(model, train, test, negatives=100)
        rows[objective] = {**result, "thesis hr@10": hr, "thesis ndcg@10": ndcg}
    return pd.DataFrame(rows).T


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", nargs="?", default="ml-100k")
    print(figures(parser.parse_args().data).round(3).to_string())
