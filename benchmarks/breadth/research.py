"""Time every research command and public call, on a generated input and on one ten times as large.

    python -m benchmarks.breadth.research [PATTERN ...] [--list] [--json]

A pattern is the start of a name, such as `split`, `EASE.fit` or `*.recommend`. The large input has
ten times the users, items and rows, so a growth of 10 is linear, and whatever scores every item for
every user grows by up to 100. Neural models train for one epoch, and federations get a fifth of the
data. A quick case is repeated, and its best time counts. Times are by the wall clock, on one
thread, and a command's includes its start-up.
"""

import argparse
import inspect
import json
import sys
import tempfile
import time
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

SCALES = {"small": 1, "large": 10}
SHAPE, FEDERATED_SHAPE = (1000, 500, 15_000), (200, 100, 3000)  # users, items, rows
FEDERATED = ("Dares.", "command.simulate", "command.recommend", "experiment.", "audit.")
REPEATS, PATIENCE = 5, 0.5  # seconds, after which a case is not run again


class Bench:
    """Runs cases on one input, and keeps what they return for the cases that need it."""

    def __init__(self, cases, inputs):
        self.cases, self.inputs, self.made = cases, inputs, {}

    def seconds(self, name):
        case = self.cases[name]
        call, needs = case if isinstance(case, tuple) else (case, {})
        arguments = [
            self.result_of(needs[wanted]) if wanted in needs else getattr(self.inputs, wanted)
            for wanted, parameter in inspect.signature(call).parameters.items()
            if parameter.kind is parameter.POSITIONAL_OR_KEYWORD
            and parameter.default is parameter.empty
        ]
        times = []
        while len(times) < REPEATS and sum(times) < PATIENCE:
            started = time.perf_counter()
            self.made[name] = call(*arguments)
            times.append(time.perf_counter() - started)
        return min(times)

    def result_of(self, name):
        if name not in self.made:
            self.seconds(name)
        return self.made[name]


def row(name, times):
    cells = [f"{1000 * times[size]:>12,.2f}" for size in SCALES if size in times]
    growth = f"{times['growth']:>8.1f}" if "growth" in times else ""
    return f"{name:<46}{''.join(cells)}{growth}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("patterns", nargs="*", metavar="PATTERN", default=[""])
    parser.add_argument("--list", action="store_true", help="print the names, and time nothing")
    parser.add_argument("--json", action="store_true", help="print seconds as one JSON object")
    args = parser.parse_args()
    from benchmarks.breadth.cases import ONE_SIZE, TWO_SIZES
    from benchmarks.breadth.inputs import Inputs

    cases = ONE_SIZE | TWO_SIZES
    names = [name for name in cases if any(fnmatchcase(name, f"{p}*") for p in args.patterns)]
    if not names:
        parser.error("no name matches: see --list")
    if args.list:
        return print(*names, sep="\n")
    table, figures = sys.stderr if args.json else sys.stdout, {}
    print(f"{'':<46}{'small, ms':>12}{'large, ms':>12}{'growth':>8}", file=table)
    with tempfile.TemporaryDirectory() as scratch:

        @cache
        def bench(shape, size):
            folder = Path(tempfile.mkdtemp(dir=scratch))
            return Bench(cases, Inputs(folder, *(SCALES[size] * count for count in shape)))

        for name in names:
            shape = FEDERATED_SHAPE if name.startswith(FEDERATED) else SHAPE
            figures[name] = times = {"small": bench(shape, "small").seconds(name)}
            if name in TWO_SIZES:
                times["large"] = bench(shape, "large").seconds(name)
                times["growth"] = times["large"] / times["small"]
            print(row(name, times), file=table, flush=True)
    if args.json:
        print(json.dumps(figures))


if __name__ == "__main__":
    main()
