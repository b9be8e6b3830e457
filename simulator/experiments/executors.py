"""Where cells run: in this process, in several, or on a Dask cluster."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from multiprocessing.connection import Connection, wait
from typing import Any

from dares.shared.errors import ServiceError, SettingsError


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Processes(ThreadPoolExecutor):
    """Each job has a process of its own, so one that dies takes only its current task with it."""

    def __init__(self, jobs: int) -> None:
        super().__init__(jobs)
        self._own = threading.local()
        self._pools: list[ProcessPoolExecutor] = []
        self._lifeline, self._held = multiprocessing.Pipe(duplex=False)

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        return super().submit(self._run, function, *args, **kwargs)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = True) -> None:
        """Tasks under way are abandoned."""
        super().shutdown(wait=False, cancel_futures=True)
        self._held.close()
        super().shutdown(wait=wait)
        for pool in self._pools:
            pool.shutdown(wait=wait)

    def _run(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if getattr(self._own, "pool", None) is None:
            spawn = multiprocessing.get_context("spawn")  # DuckDB does not survive a fork
            self._own.pool = ProcessPoolExecutor(1, spawn, _tether, (self._lifeline,))
            self._pools.append(self._own.pool)
        try:
            return self._own.pool.submit(function, *args, **kwargs).result()
        except BrokenProcessPool:
            self._own.pool = None
            raise ServiceError("its process died, perhaps for want of memory") from None


def _tether(lifeline: Connection) -> None:
    """End this process when the parent closes the pipe, or dies."""

    def watch() -> None:
        wait([lifeline])
        os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def executor_for(jobs: int | None, scheduler: str | None) -> Iterator[Executor | None]:
    """None stands for this process."""
    if scheduler is None:
        if (jobs := jobs or cores()) == 1:
            yield None
        else:
            with Processes(jobs) as processes:
                yield processes
        return
    if jobs:
        raise SettingsError("--jobs is for this machine; with --scheduler, the cluster decides")
    from dares.simulator.federation.cluster import connected  # with the fleet and its clients

    with connected(scheduler) as client:
        yield client.get_executor(pure=False)
