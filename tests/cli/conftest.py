import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from harness import clean_environment

from dares.shared.data.news import generate_news


@pytest.fixture(scope="session")
def small_news(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data") / "news"
    generate_news(readers=70, articles=80).save(folder)
    return folder


class Shell:
    """Runs commands as a user would, with this environment's `dares` and `python` on the path."""

    def __init__(self, folder):
        self.folder, self.started = folder, []
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        (scratch := folder / "tmp").mkdir()
        self.environment = clean_environment(PATH=path, TMPDIR=str(scratch))

    def start(self, script, **variables):
        process = subprocess.Popen(
            ["bash", "-ec", script],
            cwd=self.folder,
            env=self.environment | variables,
            text=True,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
        self.started.append(process)
        return process

    def run(self, script, typed="", **variables):
        process = self.start(script, **variables)
        output, errors = process.communicate(typed)
        assert process.returncode == 0, errors
        return output

    def interrupt(self, process):
        """Press Ctrl-C. Gives the processes that were running below it."""
        below = psutil.Process(process.pid).children(recursive=True)
        os.killpg(process.pid, signal.SIGINT)
        return below

    def close(self):
        for process in self.started:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
            process.__exit__(None, None, None)


@pytest.fixture
def shell(tmp_path):
    shell = Shell(tmp_path)
    yield shell
    shell.close()
