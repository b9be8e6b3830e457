"""Run the benchmarks, one at a time, and write bench.json. Nothing else should be running.

    make bench                       # all of them
    make bench ONLY="client server"

Each name maps to its figures and a `ratio`, where higher is better. Those that need MovieLens-100k
take it from ML100K if that names a folder, and otherwise download it.
"""

import argparse
import json
import os
import sys
from typing import NamedTuple

from peers import ROOT, install_peers, run_json

RESULTS = ROOT / "bench.json"


class Benchmark(NamedTuple):
    target: float
    script: str
    arguments: tuple = ()
    movielens: bool = False
    peer: bool = False


BENCHMARKS = {
    "simulator-batched": Benchmark(10, "simulator.throughput", ("--batch", 100), True, True),
    "simulator-single": Benchmark(3, "simulator.throughput", ("--batch", 1), True, True),
    "time-to-quality": Benchmark(4, "simulator.time_to_quality", movielens=True),
    "server": Benchmark(0.5, "server.throughput"),
    "client": Benchmark(0.33, "client.ranking"),
    "toolkit": Benchmark(4, "simulator.toolkit_lenskit", movielens=True, peer=True),
}


def movielens_folder():
    from dares.shared.data.formats.downloads import fetch

    beside = ROOT.parent / "shared" / "data" / "ml-100k"
    return os.environ.get("ML100K") or (beside if beside.is_dir() else fetch("ml-100k"))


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
        target, script, arguments, movielens, _ = BENCHMARKS[name]
        data = [movielens_folder()] if movielens else []
        figures = run_json(sys.executable, "-m", f"benchmarks.{script}", *data, *arguments)
        results[name] = figures | {"target": target}
        RESULTS.write_text(json.dumps(results, indent=2) + "\n")
        verdict = "meets" if figures["ratio"] >= target else "MISSES"
        print(f"{name:<18}{figures['ratio']:>6.2f}x  {verdict} its target of {target}x", flush=True)


if __name__ == "__main__":
    main()
