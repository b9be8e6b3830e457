"""One process of a live fleet.

As a program, it takes a folder with the data, reads its orders from standard input, and reports as
JSON lines on standard output.
"""

import json
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from dares.shared.data.dataset import Dataset
from dares.shared.data.loading import load_dataset
from dares.shared.errors import DaresError
from dares.simulator.federation.histories import HistoryWorker
from dares.simulator.federation.processes import remove_scratch
from dares.simulator.federation.visits import VisitWorker
from dares.simulator.federation.worker import Orders, Report, Worker


def worker_for(
    orders: Orders, data: Dataset, stores: Path, report: Callable[[Report], None]
) -> Worker:
    if orders.visit_rate:
        return VisitWorker(orders, data, report)
    return HistoryWorker(orders, data, stores, report)


def main() -> None:
    orders, folder = sys.stdin.readline(), Path(sys.argv[1])
    asked_to_stop = threading.Event()

    def listen() -> None:
        for _ in sys.stdin:  # any line asks it to start no more episodes
            asked_to_stop.set()
        remove_scratch()  # the parent is gone
        os._exit(0)

    def report(latest: Report) -> None:
        worker.stopping = asked_to_stop.is_set()
        with suppress(BrokenPipeError):  # `listen` is about to end the process
            print(json.dumps(latest), flush=True)

    if not orders:
        listen()
    try:
        data = load_dataset(folder / "data")
        # Only now, or it could remove the folder while loading adds to it.
        threading.Thread(target=listen, daemon=True).start()
        worker = worker_for(Orders.model_validate_json(orders), data, folder / "stores", report)
        worker.run()
    except DaresError as error:
        print(f"error: {error}", file=sys.stderr, flush=True)
        os._exit(1)
    os._exit(0)  # the listening thread holds standard input, so a normal exit could hang


if __name__ == "__main__":
    main()
