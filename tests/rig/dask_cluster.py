"""A Dask scheduler and two workers on loopback, each in a folder of its own."""

import subprocess
import sys
from contextlib import contextmanager

from harness import clean_environment, free_port


@contextmanager
def dask_cluster(folder, **variables):
    """Gives the scheduler's address and the workers' processes."""
    address, started = f"tcp://127.0.0.1:{(port := free_port())}", []

    def start(role, *arguments):
        (home := folder / f"{role}-{len(started)}").mkdir()
        options = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
        line = [sys.executable, "-m", f"distributed.cli.dask_{role}", *options, *arguments]
        scratch = {"DASK_TEMPORARY_DIRECTORY": str(home), "TMPDIR": str(home)}
        started.append(
            subprocess.Popen(line, cwd=home, env=clean_environment(**scratch | variables))
        )

    try:
        start("scheduler", "--port", str(port))
        for _ in range(2):
            start("worker", address, "--nthreads", "1", "--no-nanny")
        yield address, started[1:]
    finally:
        for process in started:
            process.kill()
            process.wait()
