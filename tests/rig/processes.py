"""Real processes that start in a fraction of a second: forks of one that has done the imports."""

import json
import multiprocessing
import os
import signal
import sys
import time
from contextlib import ExitStack, suppress
from functools import partial

import httpx
from harness import ADMIN, JOIN, TOKEN, clean_environment, eventually, free_port

from dares.server.storage import heartbeats
from dares.server.storage.catalog import CatalogLog
from dares.server.storage.location import Storage
from dares.server.storage.recovery import establish
from rig.devices import Forger, tiny_seed

FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(
    [
        "dares.cli.main",
        "dares.client.client",
        "dares.server.keyholder.api",
        "dares.server.storage.queue_redis",
        "dares.server.service",
        "dares.server.first_start",
        "dares.shared.agents.sequence.loss",
    ]
)
KEYS = {"DARES_JOIN_KEY": JOIN, "DARES_ADMIN_KEY": ADMIN, "DARES_KEYHOLDER_TOKEN": TOKEN}


def command_line(*arguments):
    from dares.cli.main import main

    sys.argv = ["dares", *map(str, arguments)]
    main()


class WrongClock:
    """A process with this `target` has a clock `ahead.value` seconds fast, which may change."""

    def __init__(self, seconds):
        self.ahead = FORKS.RawValue("d", seconds)
        self.target = partial(_by_clock, self.ahead)


def _by_clock(ahead, *arguments):
    true_time, heartbeats.BEAT_SECONDS = time.time, 0.2
    time.time = lambda: true_time() + ahead.value
    command_line(*arguments)


def _logged(log, environment, target, arguments):
    os.environ.clear()
    os.environ.update(environment)
    file = os.open(log, os.O_CREAT | os.O_WRONLY | os.O_APPEND, 0o600)
    for stream in (1, 2):
        os.dup2(file, stream)
    target(*arguments)


class Process:
    """Runs `dares` with these arguments, or another `target`. Its output is appended to `log`."""

    def __init__(self, log, *arguments, target=command_line, variables=KEYS):
        self.log, self._job = log, (log, clean_environment(**variables), target, arguments)
        log.touch()
        self.start()

    def start(self):
        self.process = FORKS.Process(target=_logged, args=self._job, daemon=True)
        self.process.start()

    def signal(self, number):
        os.kill(self.process.pid, number)

    def wait(self):
        self.process.join(120)
        return self.process.exitcode

    def kill(self):
        self.process.kill()
        self.wait()

    def stop(self):
        self.signal(signal.SIGTERM)
        return self.wait()


class Service(Process):
    def __init__(self, log, *arguments, **options):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self._before = 0
        super().__init__(log, *arguments, "--port", self.port, "--json", **options)

    def start(self):
        self._before = len(self._announcements())
        super().start()

    def announced(self):
        """What it printed when it began to serve."""

        def serving():
            assert self.process.is_alive(), self.log.read_text()
            return self._announcements()[self._before :]

        return json.loads(eventually(serving, 120)[0])

    def _announcements(self):
        lines = self.log.read_text().splitlines(keepends=True)
        return [line for line in lines if line.startswith('{"url"') and line.endswith("\n")]


class Cluster(ExitStack):
    """A keyholder, unless updates are plain, and server processes that share a queue."""

    def __init__(self, folder, redis_url=None, seed=None, **settings):
        super().__init__()
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.servers, self.keyholder, self.public_key = folder, [], None, None
        self.storage = storage = Storage(folder / "server", redis_url, folder.name, volatile=True)
        queue = storage.open()
        seed = seed or tiny_seed(**settings)
        self.first = establish(queue, storage.checkpoints, CatalogLog(queue), seed, {})
        queue.close()
        self.terms = self.first.terms
        self.place = ["--state", storage.state, "--namespace", storage.namespace]
        self.place += ["--redis", redis_url] if redis_url else []
        self.http = self.enter_context(httpx.Client(verify=False, trust_env=False, timeout=60))
        if self.terms.masked:
            options = "--state", folder / "keyholder", "--min-batch-size", self.terms.batch_size
            self.keyholder = self.own(Service(folder / "keyholder.log", "keyholder", *options))
            self.public_key = self.keyholder.announced()["public_key"]
        self.forger = Forger(self.terms, self.public_key)

    def own(self, process):
        self.callback(process.kill)
        return process

    def add_server(self, *arguments, **options):
        mode = ["--keyholder", self.keyholder.url] if self.keyholder else ["--plain"]
        mode += ["--volatile"] if self.storage.redis else []
        log = self.folder / f"server-{len(self.servers)}.log"
        server = self.own(Service(log, "serve", *self.place, *mode, *arguments, **options))
        self.servers.append(server)
        server.url = server.announced()["url"]
        return server

    def run(self, *arguments):
        """A command's exit code and output."""
        (log := self.folder / "command.log").unlink(missing_ok=True)
        return self.own(Process(log, *arguments)).wait(), log.read_text()

    def request(self, server, method, path, key=ADMIN, **options):
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        return self.http.request(method, server.url + path, headers=headers, **options)

    def status(self, server):
        def answered():
            with suppress(httpx.TransportError):
                reply = self.request(server, "GET", "/v1/status")
                return reply.is_success and reply.json()

        status = eventually(answered)
        assert status["accepted"] == status["applied"] + status["discarded"] + status["queued"]
        return status

    def upload(self, server, update, wait=0):
        content, params = update.to_bytes(), {"wait": wait}
        return self.request(server, "POST", "/v1/updates", JOIN, content=content, params=params)

    def send(self, server, count):
        status = self.status(server)
        updates = [self.forger.update(status["version"], status["step"]) for _ in range(count)]
        assert all(self.upload(server, update).is_success for update in updates)
        return updates

    def applied(self, server, count):
        """The status, once so many updates are in the model."""
        return eventually(lambda: (s := self.status(server))["applied"] >= count and s)
