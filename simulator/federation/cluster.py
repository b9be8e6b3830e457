"""A fleet's shards as tasks on a Dask cluster, whose workers share no file system."""

import logging
import secrets
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from dares.shared.data.dataset import Dataset
from dares.shared.errors import DaresError, ServiceError, SettingsError
from dares.simulator.federation.shard import worker_for
from dares.simulator.federation.worker import Orders, Report

CONNECT_SECONDS = 10
WORK, STOP, QUIT = "work", "stop", "quit"


class _QuitError(Exception):
    pass


def _distributed() -> Any:
    try:
        return import_module("distributed")
    except ImportError:
        raise SettingsError("--scheduler needs Dask: install the `cluster` extra") from None


@contextmanager
def connected(scheduler: str) -> Iterator[Any]:
    """A Dask client."""
    connect = _distributed().Client
    try:
        client = connect(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ServiceError(f"cannot reach the Dask scheduler at {scheduler}: {error}") from None
    with client:
        if not client.nthreads():
            logging.getLogger(__name__).warning("waiting for a worker to join %s", scheduler)
        yield client


class ClusterShard:
    """If its Dask worker dies, the shard starts again on another, from the beginning."""

    def __init__(self, client: Any, orders: Orders, data: Dataset) -> None:
        self._name, variable = f"dares-{secrets.token_hex(8)}", _distributed().Variable
        self._report = variable(f"{self._name}-report", client)
        self._wish = variable(f"{self._name}-wish", client)
        self._report.set({"state": "working"})
        self._wish.set(WORK)
        self._task = client.submit(_run, self._name, orders.model_dump_json(), data, pure=False)

    @property
    def latest(self) -> Report:
        report: Report = self._report.get()
        return report

    def has_finished(self) -> bool:
        if not self._task.done():
            return False
        if (error := self._task.exception()) is not None:
            cause = error if isinstance(error, DaresError) else repr(error)
            raise ServiceError(f"a shard of the fleet stopped: {cause}")
        return True

    def tell(self, line: str) -> None:
        self._wish.set(line)

    def stop(self) -> None:
        self._wish.set(QUIT)
        with suppress(TimeoutError):
            self._task.exception(CONNECT_SECONDS)
            self._report.delete()
            self._wish.delete()


@contextmanager
def cluster_shards(
    scheduler: str, orders: Sequence[Orders], data: Dataset
) -> Iterator[list[ClusterShard]]:
    with connected(scheduler) as client:
        shards = [ClusterShard(client, each, data) for each in orders]
        try:
            yield shards
        finally:
            for shard in shards:
                shard.stop()


def _run(name: str, orders: str, data: Dataset) -> None:
    distributed = _distributed()
    # Shards wait for each other's updates, so none may hold a thread that another needs to start.
    distributed.secede()
    reports, wishes = (distributed.Variable(f"{name}-{part}") for part in ("report", "wish"))

    def report(latest: Report) -> None:
        reports.set(latest)
        if (wish := wishes.get(CONNECT_SECONDS)) == QUIT:
            raise _QuitError
        worker.stopping = wish == STOP

    with tempfile.TemporaryDirectory(prefix="dares-") as stores, suppress(_QuitError):
        worker = worker_for(Orders.model_validate_json(orders), data, Path(stores), report)
        worker.run()
