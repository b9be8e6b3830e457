"""Child processes that report in JSON lines and never outlive their parent."""

import atexit
import json
import os
import queue
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping, Sequence
from typing import Any, Self

from dares.shared.errors import ServiceError

START_SECONDS = 300
STOP_SECONDS = 15
TETHERED = "DARES_TETHERED"
SCRATCH = "DARES_PARENT_SCRATCH"  # names a temporary folder that the parent shares with the child


def remove_scratch() -> None:
    """In a child whose parent is gone, and so cannot."""
    if folder := os.environ.get(SCRATCH):
        shutil.rmtree(folder, ignore_errors=True)


def exit_with_parent() -> None:
    """In a child: stop when standard input closes, which it does however the parent ends."""

    def watch() -> None:
        while os.read(sys.stdin.fileno(), 1):
            pass
        atexit.register(remove_scratch)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()


class Child:
    def __init__(
        self, what: str, module: str, arguments: Sequence[object], variables: Mapping[str, str]
    ) -> None:
        """Run `python -m module`. Secrets go by environment, where other users cannot see them."""
        self._what = what
        # The parent's own options must not reach a child, which reads the same variables.
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("DARES_") or name == "DARES_DATA_MEMORY"
        }
        one_thread = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")
        path = {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}  # for own agents
        self._errors = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", module, *map(str, arguments)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            env={**inherited, **one_thread, **variables, **path, TETHERED: "1"},
            start_new_session=True,  # Ctrl-C reaches the parent, which stops its children in order
        )
        self._reports: queue.SimpleQueue[dict[str, Any] | None] = queue.SimpleQueue()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        self.latest: dict[str, Any] = {}

    def first_report(self) -> dict[str, Any]:
        try:
            report = self._reports.get(timeout=START_SECONDS)
        except queue.Empty:
            raise ServiceError(f"{self._what} did not start in {START_SECONDS} seconds") from None
        if report is None:
            self.process.wait()
            raise self._failure()
        return report

    def has_finished(self) -> bool:
        """Raises, with the child's last words, if it has failed."""
        if (code := self.process.poll()) is None:
            return False
        self._reader.join()
        if code:
            raise self._failure()
        return True

    def tell(self, line: str) -> None:
        assert self.process.stdin is not None
        try:
            os.write(self.process.stdin.fileno(), f"{line}\n".encode())
        except BrokenPipeError:
            self.process.wait()

    def stop(self) -> None:
        self.process.terminate()
        try:
            self.process.wait(STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self.process.kill()
        self._reader.join()
        self.process.__exit__(None, None, None)
        self._errors.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _read(self) -> None:
        for line in self.process.stdout or ():
            if line.startswith(b'{"'):  # an agent of the user's own may print too
                first, self.latest = not self.latest, json.loads(line)
                if first:
                    self._reports.put(self.latest)
        self._reports.put(None)

    def _failure(self) -> ServiceError:
        self._errors.seek(0)
        lines = self._errors.read().strip().splitlines()
        last = lines[-1].removeprefix("error: ") if lines else f"exit {self.process.returncode}"
        return ServiceError(f"{self._what} stopped: {last}")
