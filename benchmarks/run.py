"""Run the benchmarks, one at a time, and write bench.json. Nothing else should be running.

    make bench                       # all of them
    make bench ONLY="client server"

Each name maps to its figures and a `ratio`, where higher is better. Those that need MovieLens-100k
take it from ML100K if that names a folder, and otherwise download it. `simulator-private` takes
the news log in NEWS_LOG, and otherwise the synthetic `news`.
"""

import argparse
import json
import os
import sys
from collections.abc import Callable
from typing import NamedTuple

from peers import ROOT, install_peers, run_json

RESULTS = ROOT / "bench.json"


def _beside(name):
    folder = ROOT.parent / "shared" / "data" / name
    return folder if folder.is_dir() else None


def movielens():
    from dares.shared.data.formats.downloads import fetch

    return os.environ.get("ML100K") or _beside("ml-100k") or fetch("ml-100k")


def news_log():
    return os.environ.get("NEWS_LOG") or _beside("globo-news") or "news"


class Benchmark(NamedTuple):
    target: float
    script: str
    arguments: tuple = ()
    data: Callable | None = None
    peer: bool = False


BENCHMARKS = {
    "simulator-private": Benchmark(
        10, "simulator.throughput", ("--race", "private"), news_log, True
    ),
    "simulator-batched": Benchmark(
        10, "simulator.throughput", ("--race", "batched"), movielens, True
    ),
    "simulator-single": Benchmark(3, "simulator.throughput", ("--race", "single"), movielens, True),
    "time-to-quality": Benchmark(4, "simulator.time_to_quality", data=movielens),
    "verify": Benchmark(0.33, "shared.verify"),
    "server": Benchmark(0.1, "server.throughput"),
    "client": Benchmark(0.33, "client.ranking"),
    "toolkit": Benchmark(4, "simulator.toolkit_lenskit", data=movielens, peer=True),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BENCHMARKS))
    names = parser.parse_args().names or list(BENCHMARKS)
    if unknown := set(names) - BENCHMARKS.keys():
        parser.error(f"unknown benchmark {min(unknown)!r}: choose from {', '.join(BENCHMARKS)}")
    if any(BENCHMARKS[name].peer for name in names):
        install_peers()
    results = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    for name in names:
        target, script, arguments, find_data, _ = BENCHMARKS[name]
        data = [find_data()] if find_data else []
        figures = run_json(sys.executable, "-m", f"benchmarks.{script}", *data, *arguments)
        results[name] = figures | {"target": target}
        RESULTS.write_text(json.dumps(results, indent=2) + "\n")
        verdict = "meets" if figures["ratio"] >= target else "MISSES"
        print(f"{name:<18}{figures['ratio']:>6.2f}x  {verdict} its target of {target}x", flush=True)


if __name__ == "__main__":
    main()
