"""CPU seconds until sampled NDCG@10 reaches 0.45: the default federation against SASRec.

    python -m benchmarks.simulator.time_to_quality path/to/ml-100k [--seeds 3]

Each user's last click is held out. The federation has its defaults. SASRec has the settings, of
about 30 tried, that were soonest on each user's last training click. They had to reach 0.47 there:
that click is easier, and the soonest to 0.45 level off just above the target on the test click.

Both run on one core from the loaded training set, after a warm-up, and are checked every 0.1 s, off
the clock. Each side's figures are those of its median seed; `ratio` is SASRec's time over ours.
"""

import argparse
import contextlib
import json
import sys
import time

import numpy as np
import torch

import dares
from dares.shared.data.splits import leave_k_out
from dares.shared.evaluation.protocols import evaluate_ranking
from dares.simulator.toolkit.sasrec import SASRec

TARGET, EVERY = 0.45, 0.1
SOONEST = {"blocks": 1, "heads": 1, "width": 24, "window": 5, "dropout": 0, "average": 0.995}
SOONEST |= {"batch_size": 128, "learning_rate": 0.015}


class ReachedError(Exception):
    pass


class Checks:
    """A model's figures on the way to the target, which the last of them reaches."""

    def __init__(self, train, test):
        self.split, self.latest = (train, test), {"cpu_s": 0, "ndcg10": 0}

    def add(self, model, seconds, steps):
        if seconds >= self.latest["cpu_s"] + EVERY:
            score = evaluate_ranking(model, *self.split, negatives=99)["ndcg@10"]
            self.latest = {"cpu_s": seconds, "ndcg10": score, "steps": steps}
            if score >= TARGET:
                raise ReachedError


def run_dares(train, seed, checks):
    snapshots, started = [], time.process_time()

    def keep(progress):
        snapshots.append((time.process_time() - started, progress.model()))

    model = dares.Dares(seed=seed).fit(train, watch=keep)
    for seconds, snapshot in snapshots:
        model.model = snapshot
        checks.add(model, seconds, snapshot.step)


def run_sasrec(train, seed, checks):
    steps, started = 0, time.process_time()

    class Checked(SASRec):
        def step(self, batch):
            nonlocal steps, started
            paused = time.process_time()
            checks.add(self, paused - started, steps)
            steps, started = steps + 1, started + time.process_time() - paused
            return super().step(batch)

    Checked(**SOONEST, epochs=5, seed=seed).fit(train)


def median(run, train, test, seeds):
    reached = []
    for seed in range(seeds):
        checks = Checks(train, test)
        with contextlib.suppress(ReachedError):
            run(train, seed, checks)
            sys.exit(f"{run.__name__} ended at {checks.latest['ndcg10']:.3f}")
        reached.append(checks.latest)
    times = [figures["cpu_s"] for figures in reached]
    return reached[np.argsort(times)[seeds // 2]] | {"cpu_s_by_seed": times}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data")
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    torch.set_num_threads(1)
    train, test = leave_k_out(dares.load_dataset(args.data), 1)
    few = train.take(np.arange(len(train)) < 3000)
    for model in (dares.Dares(), SASRec(**SOONEST, epochs=1)):
        evaluate_ranking(model.fit(few), train, test, negatives=99, max_users=1)  # lazy imports
    ours, theirs = (median(run, train, test, args.seeds) for run in (run_dares, run_sasrec))
    print(json.dumps({"dares": ours, "sasrec": theirs, "ratio": theirs["cpu_s"] / ours["cpu_s"]}))


if __name__ == "__main__":
    main()
