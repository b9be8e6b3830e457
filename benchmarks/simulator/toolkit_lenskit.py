"""Race LensKit on ml-100k: load, hold out each user's last rating, fit UserKNN, rank 101 items.

    make bench ONLY=toolkit

Prints one JSON object. Each run is a new process with one thread, and the two sides alternate.
`ratio` is LensKit's median CPU time over that of dares, imports excluded.

Both use implicit cosine UserKNN with 50 neighbours. LensKit picks the 50 anew for each item and
dares once per user, so each side's accuracy is printed too.
"""

import argparse
import json
import os
import statistics
import sys
import time
import warnings
from itertools import pairwise
from pathlib import Path

from benchmarks.peers import PEER_PYTHON, run_json

NEIGHBOURS, NEGATIVES = 50, 100
STAGES = ("load", "split", "fit", "rank")


def run_dares(folder, mark):
    import dares
    from dares.shared.data.loading import load_dataset
    from dares.shared.data.splits import leave_k_out
    from dares.shared.evaluation.protocols import evaluate_ranking
    from dares.simulator.toolkit.knn import UserKNN

    mark()
    data = load_dataset(folder)
    mark()
    train, test = leave_k_out(data, 1)
    mark()
    model = UserKNN(k=NEIGHBOURS).fit(train)
    mark()
    result = evaluate_ranking(model, train, test, negatives=NEGATIVES)
    mark()
    return dares.__version__, len(result.users), result["hr@10"], result["ndcg@10"]


def run_lenskit(folder, mark):
    """Calls the scorer directly and ranks in NumPy, which spares LensKit its pipeline's cost."""
    import lenskit
    import numpy as np
    from lenskit.data import ItemList, load_movielens
    from lenskit.knn import UserKNNScorer
    from lenskit.splitting import LastN, sample_users

    mark()
    data = load_movielens(folder)
    mark()
    split = sample_users(data, data.user_count, LastN(1), rng=0)
    mark()
    model = UserKNNScorer(max_nbrs=NEIGHBOURS, feedback="implicit")
    model.train(split.train)
    mark()
    rng, ids, above = np.random.default_rng(0), data.items.ids(), []
    ratings = data.interactions().matrix().csr_structure()
    for key, held in split.test:
        untouched = np.delete(ids, ratings.row_cs(data.users.number(key.user_id)))
        candidates = np.append(held.ids(), rng.choice(untouched, NEGATIVES, replace=False))
        scores = np.nan_to_num(model(key.user_id, ItemList(item_ids=candidates)).scores())
        above.append((scores[1:] >= scores[0]).sum())
    hits = np.array(above) < 10
    ndcg = hits / np.log2(np.array(above) + 2)
    mark()
    return lenskit.__version__, len(hits), float(hits.mean()), float(ndcg.mean())


SIDES = {"dares": run_dares, "lenskit": run_lenskit}


def run_here(side, folder):
    marks = []
    warnings.filterwarnings("ignore", module="lenskit")  # about its own use of pandas
    version, users, hr, ndcg = SIDES[side](
        folder, lambda: marks.append((time.process_time(), time.perf_counter()))
    )
    cpu, wall = zip(*marks, strict=True)
    stages = {f"{s}_cpu_s": b - a for s, (a, b) in zip(STAGES, pairwise(cpu), strict=True)}
    totals = {"cpu_s": cpu[-1] - cpu[0], "wall_s": wall[-1] - wall[0], "with_imports_s": cpu[-1]}
    return {"version": version, "users": users, "hr10": hr, "ndcg10": ndcg} | stages | totals


def medians(runs):
    numbers = [name for name in runs[0] if name != "version"]
    return runs[0] | {n: round(statistics.median(run[n] for run in runs), 4) for n in numbers}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", help="the ml-100k folder")
    parser.add_argument("--peer", default=PEER_PYTHON)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--side", choices=SIDES, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.side:
        print(json.dumps(run_here(args.side, args.data)))
        return
    if not Path(args.peer).exists():
        sys.exit(f"{args.peer} does not exist: install LensKit as the top of this file says")
    os.environ.update(RAYON_NUM_THREADS="1", LK_NUM_THREADS="1")  # LensKit's own pools
    runs = {side: [] for side in SIDES}
    for _ in range(args.repeats):
        for side, python in (("dares", sys.executable), ("lenskit", args.peer)):
            runs[side].append(run_json(python, __file__, args.data, "--side", side))
    ours, theirs = (medians(runs[side]) for side in SIDES)
    ratios = {"ratio": "cpu_s", "ratio_wall": "wall_s", "ratio_with_imports": "with_imports_s"}
    figures = {name: round(theirs[key] / ours[key], 2) for name, key in ratios.items()}
    print(json.dumps({"dares": ours, "lenskit": theirs} | figures))


if __name__ == "__main__":
    main()
