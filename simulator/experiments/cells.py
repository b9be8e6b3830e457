"""An experiment is a list of independent cells, and each result is kept as soon as it exists."""

import hashlib
import json
import logging
import re
import signal
import threading
import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import Executor, as_completed
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import torch
from threadpoolctl import threadpool_limits

from dares.shared.data.dataset import Dataset
from dares.shared.errors import DaresError
from dares.shared.io.files import write_private
from dares.simulator.experiments.sources import release_digest

Json = dict[str, Any]
log = logging.getLogger(__name__)


class Cell(NamedTuple):
    """`function(spec, data)` depends on nothing else, touches no file, and returns JSON values."""

    group: str  # the row that it belongs to; a group has one cell for each seed
    function: Callable[[Json, Dataset], Json]
    spec: Json

    @property
    def label(self) -> str:
        return f"{self.group}, seed {self.spec['seed']}"


class Outcome(NamedTuple):
    result: Json | None
    error: str = ""


@dataclass
class Sweep:
    """Runs cells on one data set. Whatever `folder` already holds is not run again."""

    data: Dataset
    folder: Path
    executor: Executor | None = None  # by default, this thread
    watch: Callable[[int, int], None] = lambda done, total: None
    failures: dict[str, str] = field(default_factory=dict)  # by cell; a rerun tries them again

    def run(self, cells: Sequence[Cell], *, here: bool = False) -> dict[str, list[Json]]:
        """Each group's results, in the order of the cells. `here` keeps them off the executor."""
        results = [self._saved(cell) for cell in cells]
        missing = {at: cell for at, cell in enumerate(cells) if results[at] is None}
        done = len(cells) - len(missing)
        if done:
            log.info("%d of %d cells are already in %s", done, len(cells), self.folder)
        self.watch(done, len(cells))
        outcomes = self._outcomes(missing, None if here else self.executor)
        with _interrupts() as stop_if_interrupted, closing(outcomes):
            for at, (result, error) in outcomes:
                stop_if_interrupted()  # the outcome may be that of half a run
                if result is None:
                    self.failures[cells[at].label] = error
                    log.warning("%s failed: %s", cells[at].label, error)
                else:
                    write_private(self._path(cells[at]), json.dumps(result).encode())
                results[at], done = result, done + 1
                self.watch(done, len(cells))
        groups: dict[str, list[Json]] = {}
        for cell, result in zip(cells, results, strict=True):
            if result is not None:
                groups.setdefault(cell.group, []).append(result)
        return groups

    def _outcomes(
        self, cells: Mapping[int, Cell], executor: Executor | None
    ) -> Generator[tuple[int, Outcome], None, None]:
        if executor is None:
            yield from ((at, attempt(cell, self.data)) for at, cell in cells.items())
            return
        futures = {executor.submit(attempt, cell, self.data): at for at, cell in cells.items()}
        try:
            for future in as_completed(futures):
                try:
                    outcome = future.result()
                except Exception as error:  # the worker died, or could not be given the cell
                    outcome = Outcome(None, _described(error))
                yield futures[future], outcome
        finally:
            for future in futures:
                future.cancel()

    def _path(self, cell: Cell) -> Path:
        identity = [release_digest(), self.data.fingerprint(), cell.function.__name__, cell.spec]
        digest = hashlib.sha256(json.dumps(identity, sort_keys=True, default=repr).encode())
        return self.folder / "cells" / f"{slug(cell.label)}-{digest.hexdigest()[:16]}.json"

    def _saved(self, cell: Cell) -> Json | None:
        try:
            saved = json.loads(self._path(cell).read_bytes())
        except (OSError, ValueError):
            return None
        return saved if isinstance(saved, dict) and "seed" in saved else None


def attempt(cell: Cell, data: Dataset) -> Outcome:
    """One thread does the arithmetic, so that every worker gets the same last bits."""
    torch.set_num_threads(1)
    started = time.thread_time()
    try:
        with threadpool_limits(1):
            result = cell.function(cell.spec, data)
        result |= {"seed": cell.spec["seed"], "cpu_seconds": time.thread_time() - started}
        return Outcome(json.loads(json.dumps(result, allow_nan=False)))
    except Exception as error:
        return Outcome(None, _described(error))


@contextmanager
def _interrupts() -> Iterator[Callable[[], None]]:
    """Gives a function that raises an interrupt again, if one has come.

    Libraries swallow it, or turn it into an error of their own: DuckDB's is a `RuntimeError`.
    """
    came, handlers = list[int](), {}

    def note(number: int, _: object) -> None:
        came.append(number)
        raise KeyboardInterrupt

    def raise_again() -> None:
        if came:
            raise KeyboardInterrupt

    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM):
            if signal.getsignal(number) is signal.default_int_handler:
                handlers[number] = signal.signal(number, note)
    try:
        yield raise_again
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        raise_again()


def slug(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")[:80]


def _described(error: Exception) -> str:
    text = str(error) if isinstance(error, DaresError) else f"{type(error).__name__}: {error}"
    return " ".join(text.split())[:500]
