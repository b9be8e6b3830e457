"""Load, split and sample a generated log that is larger than the memory allowed for it.

    python -m benchmarks.shared.large_data [--rows 100000000] [--limit-mb 2000] [--folder DIR]

The CSV file is written by a child process, so the peak reported is that of reading it alone. For
100 million rows, TMPDIR needs about 20 GB free. The exit status is 1 if the peak is over the limit.
"""

import argparse
import json
import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb

from dares.shared.data.loading import load_dataset
from dares.shared.data.samplers import ListSampler, PointSampler
from dares.shared.data.splits import temporal

ROWS_PER_USER = 100
ITEMS = 100_000
BATCHES, BATCH_SIZE = 100, 10_000


def write_log(path: Path, rows: int) -> None:
    """Rows in no order, with text ids and a few items far more popular than the rest."""
    users = max(1, rows // ROWS_PER_USER)
    with duckdb.connect() as database:
        database.execute("SET enable_progress_bar = false")
        database.execute(
            f"""COPY (SELECT
                'u' || hash(range) % {users} AS user,
                'i' || floor({ITEMS} * pow(hash(range + {rows}) / 2 ** 64, 3))::INTEGER AS item,
                1 + hash(range + {2 * rows}) % 5 AS rating,
                1500000000 + hash(range + {3 * rows}) % 100000000 AS timestamp
            FROM range({rows})) TO ? (FORMAT csv)""",
            [str(path)],
        )


def peak_mb() -> int:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit // 10**6


@contextmanager
def step(name: str, seconds: dict[str, float]) -> Iterator[None]:
    started = time.perf_counter()
    yield
    seconds[name] = round(time.perf_counter() - started, 1)
    print(f"{name:<14}{seconds[name]:>8} s   peak so far {peak_mb():>6} MB", file=sys.stderr)


def measure(path: Path) -> dict[str, object]:
    seconds: dict[str, float] = {}
    with step("load", seconds):
        data = load_dataset(path)
    with step("split", seconds):
        train, test = temporal(data)
    with step("sample points", seconds):
        sampler = PointSampler(train, negative_ratio=4)
        points = sum(len(sampler.sample(BATCH_SIZE)) for _ in range(BATCHES))
        del sampler
    with step("sample lists", seconds):
        windows = ListSampler(train, length=5, targets=3, negative_ratio=3)
        lists = sum(len(windows.sample_codes(BATCH_SIZE).group) for _ in range(BATCHES))
    return {
        "rows": len(data),
        "users": len(data.users),
        "items": len(data.items),
        "train": len(train),
        "test": len(test),
        "points": points,
        "lists": lists,
        "seconds": seconds,
        "peak_mb": peak_mb(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rows", type=int, default=100_000_000)
    parser.add_argument("--limit-mb", type=int, default=2000)
    parser.add_argument("--folder", type=Path, help="where to write the CSV file")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=args.folder) as folder:
        path = Path(folder, "interactions.csv")
        context = multiprocessing.get_context("spawn")
        writer = context.Process(target=write_log, args=(path, args.rows))
        writer.start()
        writer.join()
        if writer.exitcode != 0:
            sys.exit("could not write the log")
        print(json.dumps(measure(path)))
    if peak_mb() > args.limit_mb:
        sys.exit(f"the peak of {peak_mb()} MB is over the limit of {args.limit_mb} MB")


if __name__ == "__main__":
    main()
