"""Next-item accuracy of the toolkit's models on each user's last click in time.

    python -m benchmarks.simulator.toolkit_models path/to/ml-100k [--models SASRec EASE] [--seeds 3]

Prints one JSON object. A neural model first stops early on each user's last training click, then
is trained afresh on all training clicks for that many epochs. The test clicks choose nothing.
"""

import argparse
import json
import sys
import time
from dataclasses import replace

import pandas as pd

from dares import load_dataset
from dares.shared.data.splits import leave_k_out
from dares.shared.evaluation.protocols import evaluate_ranking, next_item
from dares.simulator.toolkit.baselines import Popularity, Random
from dares.simulator.toolkit.caser import Caser
from dares.simulator.toolkit.cdae import CDAE
from dares.simulator.toolkit.dmf import DMF
from dares.simulator.toolkit.ease import EASE
from dares.simulator.toolkit.knn import ItemKNN, UserKNN
from dares.simulator.toolkit.sasrec import SASRec
from dares.simulator.toolkit.training import EarlyStopping

MODELS = {
    "Random": Random(),
    "Popularity": Popularity(),
    "UserKNN": UserKNN(),
    "ItemKNN": ItemKNN(),
    "EASE": EASE(),
    "EASE-recent": EASE(decay=0.9),
    "DMF": DMF(),
    "CDAE": CDAE(),
    "Caser": Caser(),
    "SASRec": SASRec(),
}
CHECK_EVERY = {"DMF": 5, "CDAE": 10, "Caser": 1, "SASRec": 3}  # epochs
MAX_EPOCHS = 200


def best_epochs(model, train, every):
    fitting, validation = leave_k_out(train, 1)
    trial = replace(model, epochs=MAX_EPOCHS).fit(
        fitting,
        callbacks=[lambda model: evaluate_ranking(model, fitting, validation, negatives=99)],
        every=every,
        stopping=EarlyStopping("ndcg@10", patience=4),
    )
    return trial.log.best_epoch


def measure(name, train, test, seeds):
    """Means over seeds, with their standard deviations. The epochs are chosen once."""
    model, chosen = MODELS[name], {}
    if name in CHECK_EVERY:
        chosen["epochs"] = best_epochs(model, train, CHECK_EVERY[name])
    seeded = hasattr(model, "seed")
    runs = []
    for copy in [replace(model, seed=s, **chosen) for s in range(seeds)] if seeded else [model]:
        started = time.process_time()
        copy.fit(train)
        runs.append({"fit_cpu_s": time.process_time() - started} | next_item(copy, train, test))
    table = pd.DataFrame(runs)
    spread = {"std": table.std().round(4).to_dict()} if len(runs) > 1 else {}
    return table.mean().round(4).to_dict() | chosen | spread


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", nargs="?", default="ml-100k")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--seeds", type=int, default=1)
    args = parser.parse_args()
    train, test = leave_k_out(load_dataset(args.data, duplicates="first"), 1)
    figures = {}
    for name in args.models:
        figures[name] = measure(name, train, test, args.seeds)
        print(name, figures[name], file=sys.stderr)
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
