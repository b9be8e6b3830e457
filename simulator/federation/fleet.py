"""Many real clients against a server, spread over processes."""

import secrets
import tempfile
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dares.shared.arrays import Floats
from dares.shared.data.dataset import Dataset
from dares.shared.errors import ServiceError
from dares.shared.io.connection import Connection
from dares.shared.protocol.status import Status, fetch_status
from dares.simulator.federation import shard
from dares.simulator.federation.cluster import STOP, ClusterShard, cluster_shards
from dares.simulator.federation.processes import SCRATCH, Child
from dares.simulator.federation.worker import Orders

POLL_SECONDS = 0.25


class FleetProgress(NamedTuple):
    status: Status | None  # None while the server is away
    sent: int  # updates
    planned: int  # updates of replayed rows
    readers: int  # who have come so far
    visits: int
    unserved: int  # workers whose latest newcomer had nothing to read


class Fleet(Orders):
    """One device for each user of a data set, which imports that user's rows as its history.

    With a `visit_rate`, readers with those users' tastes come and go instead, and never finish.
    """

    scheduler: str | None = None  # of a Dask cluster, to run the workers on

    def run(
        self,
        data: Dataset,
        watching: Connection,
        until: Callable[[], bool] = lambda: False,
        private: dict[int, Floats] | None = None,
    ) -> Generator[FleetProgress, None, None]:
        """Report until every episode is settled, or the rest wait for devices that are not here.

        At the end, `private` is given each device's own vector, by the workers and not the server.
        """
        orders = self._orders()
        with ExitStack() as stack:
            children: Sequence[Child | ClusterShard] = (
                stack.enter_context(cluster_shards(self.scheduler, orders, data))
                if self.scheduler
                else _local(stack, orders, data)
            )
            stopping, stuck_at = False, None
            while True:
                finished = [child.has_finished() for child in children]
                reports = [child.latest for child in children]
                status = _status(watching)
                counts = (sum(r.get(n, 0) for r in reports) for n in FleetProgress._fields[1:])
                yield FleetProgress(status, *counts)
                # A worker says "blocked" a moment before another may free it: look twice.
                idle = status and status.need and all(r["state"] != "working" for r in reports)
                moment = (status.accepted, status.queued, reports) if idle and status else None
                if all(finished) or (moment and moment == stuck_at):
                    if private is not None:
                        pairs = (pair for report in reports for pair in report.get("private", ()))
                        private |= {device: np.array(own, np.float32) for device, own in pairs}
                    return
                if until() and not stopping:
                    stopping = True
                    for child in children:
                        child.tell(STOP)
                stuck_at = moment
                time.sleep(POLL_SECONDS * (4 if moment else 1))

    def _orders(self) -> list[Orders]:
        n = min(self.workers, self.concurrency)
        shared = vars(self) | {"workers": n, "secret": secrets.token_hex(16)}
        own = ({"shard": at, "concurrency": (self.concurrency + at) // n} for at in range(n))
        return [Orders.model_validate(shared | each) for each in own]


def _local(stack: ExitStack, orders: Sequence[Orders], data: Dataset) -> list[Child]:
    folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="dares-"))
    inside = {"TMPDIR": folder, SCRATCH: folder}  # a worker that is stopped cannot tidy up
    start = partial(Child, "a device process", shard.__name__, [folder], inside)
    children = [stack.enter_context(start()) for _ in orders]
    data.save(Path(folder, "data"))
    for child, each in zip(children, orders, strict=True):
        child.tell(each.model_dump_json())
    for child in children:
        child.first_report()
    return children


def _status(server: Connection) -> Status | None:
    with suppress(ServiceError):  # the workers give up, and say so, if it stays away
        return fetch_status(server)
    return None
