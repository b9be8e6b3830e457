"""Next-item accuracy of the toolkit's models on each user's last click in time.

    python -m benchmarks.simulator.toolkit_models path/to/ml-100k [--models Dares EASE] [--seeds 3]

Prints one JSON object. A neural model first stops early on each user's last training click, then
is trained afresh on all training clicks for that many epochs. SASRec's defaults, its epochs too,
were tuned on that same click, and Dares has its defaults. The test clicks choose nothing. With
Dares among the models, each of the others has `dares_minus`: tests paired over users.
"""

import argparse
import json
import sys
import time

import pandas as pd

from dares import Dares, load_dataset
from dares.shared.data.splits import leave_k_out
from dares.shared.evaluation.protocols import evaluate_ranking
from dares.shared.evaluation.results import compare_seeds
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
    "Dares": Dares(),
}
CHECK_EVERY = {"DMF": 5, "CDAE": 10, "Caser": 1}  # epochs
MAX_EPOCHS = 200
PROTOCOLS = {"sampled": 99, "full": None}  # negatives


def variant(model, **settings):
    return type(model)(**model.settings() | settings)


def best_epochs(model, train, every):
    fitting, validation = leave_k_out(train, 1)
    trial = variant(model, epochs=MAX_EPOCHS).fit(
        fitting,
        callbacks=[lambda model: evaluate_ranking(model, fitting, validation, negatives=99)],
        every=every,
        stopping=EarlyStopping("ndcg@10", patience=4),
    )
    return trial.log.best_epoch


def measure(name, train, test, seeds):
    """Means over seeds with their standard deviations, and each figure's values by seed and user.

    The epochs are chosen once.
    """
    model, chosen = MODELS[name], {}
    if name in CHECK_EVERY:
        chosen["epochs"] = best_epochs(model, train, CHECK_EVERY[name])
    seeded = "seed" in model.settings()
    runs, by_user = [], {}
    for copy in [variant(model, seed=s, **chosen) for s in range(seeds)] if seeded else [model]:
        started = time.process_time()
        copy.fit(train)
        runs.append({"fit_cpu_s": time.process_time() - started})
        for protocol, negatives in PROTOCOLS.items():
            result = evaluate_ranking(copy, train, test, negatives=negatives)
            for metric in ("hr", "ndcg"):
                key, values = f"{metric}10_{protocol}", result.contributions(f"{metric}@10")
                runs[-1][key] = result[f"{metric}@10"]
                by_user.setdefault(key, []).extend([values] * (1 if seeded else seeds))
    table = pd.DataFrame(runs)
    spread = {"std": table.std().round(4).to_dict()} if len(runs) > 1 else {}
    return table.mean().round(4).to_dict() | chosen | spread, by_user


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", nargs="?", default="ml-100k")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--seeds", type=int, default=1)
    args = parser.parse_args()
    train, test = leave_k_out(load_dataset(args.data, duplicates="first"), 1)
    figures, by_user = {}, {}
    for name in args.models:
        figures[name], by_user[name] = measure(name, train, test, args.seeds)
        print(name, figures[name], file=sys.stderr)
    if ours := by_user.pop("Dares", None):
        for name, theirs in by_user.items():
            tests = {key: compare_seeds(ours[key], theirs[key])._asdict() for key in ours}
            figures[name]["dares_minus"] = tests
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
