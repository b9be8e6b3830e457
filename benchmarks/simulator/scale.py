"""Time and memory of `Dares().fit` as the number of devices grows, on one core.

    python -m benchmarks.simulator.scale [--devices 100000 1000000] [--set preset=paper]

The people are synthetic. Each clicks about eight of 1,000 items, mostly within one of 25 topics,
and the last click is held out. Each size runs in a process of its own, whose peak memory includes
making, loading and splitting the data. `growth` is each cost per click, over the first size's.
"""

import argparse
import json
import resource
import sys
import time

import numpy as np
import pandas as pd

from benchmarks.peers import run_json

ITEMS, TOPICS, LOYALTY = 1000, 25, 0.8


def clicks_of(devices):
    rng = np.random.default_rng(0)
    users = np.arange(devices).repeat(5 + rng.poisson(3, devices))
    loyal, favourite = rng.random(len(users)) < LOYALTY, rng.integers(TOPICS, size=devices)
    topics = np.where(loyal, favourite[users], rng.integers(TOPICS, size=len(users)))
    ranks = (ITEMS // TOPICS * rng.random(len(users)) ** 2).astype(int)
    times = 1e9 + 60 * np.arange(len(users))  # even ten million clicks are then in the past
    return pd.DataFrame({"user": users, "item": ranks * TOPICS + topics, "timestamp": times})


def measure(devices, settings):
    import dares
    from dares.shared.data.splits import leave_k_out
    from dares.shared.evaluation.protocols import next_item

    train, test = leave_k_out(dares.load_dataset(clicks_of(devices)), 1)
    started = time.process_time()
    model = dares.Dares(**settings).fit(train)
    seconds = time.process_time() - started
    return {
        "clicks": len(train),
        "updates": model.history.updates,
        "cpu_s": seconds,
        "ndcg10_full": next_item(model, train, test, max_users=2000)["ndcg10_full"],
        "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--devices", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        settings = dict(pair.split("=") for pair in args.set)
        return print(json.dumps(measure(args.devices[0], settings)))
    runs, settings = {}, [f"--set={pair}" for pair in args.set]
    for size in args.devices:
        run = runs[size] = run_json(
            sys.executable, __file__, "--child", "--devices", size, *settings
        )
        first = runs[args.devices[0]]
        more = run["clicks"] / first["clicks"]
        run["growth"] = {cost: run[cost] / first[cost] / more for cost in ("cpu_s", "peak_mb")}
    print(json.dumps(runs))


if __name__ == "__main__":
    main()
