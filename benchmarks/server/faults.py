"""Kill servers, the keyholder, Redis and real clients under load, and check that nothing is lost.

    python -m benchmarks.server.faults [--kills 100] [--seed 0] [--queue redis|sqlite]

Prints one JSON object, or fails at the first broken promise. The seed fixes the order of the
kills and the pauses between them. tests/rig/storm.py has the checks.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path


def main():
    from rig.storm import storm

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--queue", default="redis", choices=["redis", "sqlite"])
    options, started = parser.parse_args(), time.perf_counter()
    with tempfile.TemporaryDirectory(prefix="dares-") as folder:
        figures = storm(Path(folder), options.kills, options.seed, redis=options.queue == "redis")
    seconds = round(time.perf_counter() - started)
    print(json.dumps({"queue": options.queue, "seed": options.seed, "seconds": seconds} | figures))


if __name__ == "__main__":
    main()
