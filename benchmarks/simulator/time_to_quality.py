"""CPU seconds until sampled NDCG@10 reaches 0.45: the default federation against SASRec.

    python -m benchmarks.simulator.time_to_quality path/to/ml-100k

Each user's last click is held out. Both sides run on one core with their default settings, from the
loaded training set; time spent on evaluation is not counted. `ratio` is SASRec's time over ours.
"""

import contextlib
import json
import sys
import time

import dares
from dares.shared.data.splits import leave_k_out
from dares.shared.evaluation.protocols import evaluate_ranking
from dares.simulator.toolkit.sasrec import SASRec

TARGET, EVERY = 0.45, 4


class ReachedError(Exception):
    pass


def ndcg(model, train, test):
    return evaluate_ranking(model, train, test, negatives=99)["ndcg@10"]


def time_dares(train, test):
    snapshots, started = [], time.process_time()

    def keep(progress):
        snapshots.append((time.process_time() - started, progress.model()))

    model = dares.Dares().fit(train, watch=keep)
    for seconds, snapshot in snapshots[EVERY - 1 : -1 : EVERY] + snapshots[-1:]:
        model.model = snapshot
        if (score := ndcg(model, train, test)) >= TARGET:
            return {"cpu_s": seconds, "ndcg10": score, "steps": snapshot.step}
    sys.exit(f"the federation ended at {score:.3f}")


def time_sasrec(train, test):
    checks, started = [], time.process_time()

    def check(model):
        nonlocal started
        paused = time.process_time()
        score = ndcg(model, train, test)
        checks.append({"cpu_s": paused - started, "ndcg10": score, "epochs": len(checks) + 1})
        started += time.process_time() - paused
        if score >= TARGET:
            raise ReachedError

    with contextlib.suppress(ReachedError):
        SASRec().fit(train, callbacks=[check])
        sys.exit(f"SASRec ended at {checks[-1]['ndcg10']:.3f}")
    return checks[-1]


def main():
    train, test = leave_k_out(dares.load_dataset(sys.argv[1]), 1)
    ours, theirs = time_dares(train, test), time_sasrec(train, test)
    print(json.dumps({"dares": ours, "sasrec": theirs, "ratio": theirs["cpu_s"] / ours["cpu_s"]}))


if __name__ == "__main__":
    main()
