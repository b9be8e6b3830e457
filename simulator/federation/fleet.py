"""Many real clients against a server, spread over processes."""

import secrets
import tempfile
import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from dares.shared.data.dataset import Dataset
from dares.shared.errors import ServiceError
from dares.shared.io.connection import Connection
from dares.shared.protocol.status import Status, fetch_status
from dares.simulator.federation import worker
from dares.simulator.federation.cluster import STOP, cluster_shards
from dares.simulator.federation.processes import Child
from dares.simulator.federation.worker import Orders, Report

POLL_SECONDS = 0.25


class Shard(Protocol):
    """A running worker."""

    @property
    def latest(self) -> Report: ...

    def has_finished(self) -> bool: ...

    def tell(self, line: str) -> None: ...


class FleetProgress(NamedTuple):
    planned: int
    sent: int
    status: Status | None  # None while the server is away


@dataclass(frozen=True)
class Fleet:
    """One device for each user of a data set, which imports that user's rows as its history."""

    server: str
    key: str = field(repr=False)
    client: Mapping[str, Any]  # options of each `Client`
    workers: int = 2
    concurrency: int = 64
    seed: int = 0
    by_time: bool = False
    agent: str | None = None
    scheduler: str | None = None  # of a Dask cluster, to run the workers on

    def run(
        self, data: Dataset, watching: Connection, until: Callable[[], bool] = lambda: False
    ) -> Generator[FleetProgress, None, None]:
        """Report until every episode is settled, or the rest wait for devices that are not here."""
        orders = self._orders()
        shards: AbstractContextManager[Sequence[Shard]] = (
            cluster_shards(self.scheduler, orders, data) if self.scheduler else _local(orders, data)
        )
        with shards as children:
            stopping, stuck_at = False, None
            while True:
                finished = [child.has_finished() for child in children]
                reports = [child.latest for child in children]
                status = _status(watching)
                planned, sent = (sum(r[name] for r in reports) for name in ("planned", "sent"))
                yield FleetProgress(planned, sent, status)
                # A worker says "blocked" a moment before another may free it: look twice.
                idle = status and status.need and all(r["state"] != "working" for r in reports)
                moment = (status.accepted, status.queued, reports) if idle and status else None
                if all(finished) or (moment and moment == stuck_at):
                    return
                if until() and not stopping:
                    stopping = True
                    for child in children:
                        child.tell(STOP)
                stuck_at = moment
                time.sleep(POLL_SECONDS * (4 if moment else 1))

    def _orders(self) -> list[Orders]:
        shards, secret = min(self.workers, self.concurrency), secrets.token_hex(16)
        return [
            Orders(
                server=self.server,
                key=self.key,
                client=dict(self.client),
                agent=self.agent,
                secret=secret,
                shard=shard,
                shards=shards,
                concurrency=(self.concurrency + shard) // shards,
                seed=self.seed,
                by_time=self.by_time,
            )
            for shard in range(shards)
        ]


@contextmanager
def _local(orders: Sequence[Orders], data: Dataset) -> Iterator[list[Child]]:
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="dares-"))
        inside = {"TMPDIR": folder}  # a worker that is stopped cannot tidy up
        children = [
            stack.enter_context(Child("a device process", worker.__name__, [folder], inside))
            for _ in orders
        ]
        data.save(Path(folder, "data"))
        for child, each in zip(children, orders, strict=True):
            child.tell(each.model_dump_json())
        for child in children:
            child.first_report()
        yield children


def _status(server: Connection) -> Status | None:
    try:
        return fetch_status(server)
    except ServiceError:  # the workers give up, and say so, if it stays away
        return None
