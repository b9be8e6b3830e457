"""Real parts for tests: Redis, services on sockets, the command line, and a small catalogue."""

import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, closing
from pathlib import Path

import httpx
import psutil
import redis

import dares
from dares.server.api.app import server_app
from dares.server.hosting import web
from dares.server.keyholder.api import keyholder_app
from dares.server.keyholder.keyholder import Keyholder
from dares.server.keyholder.remote import RemoteKeyholder
from dares.server.learning.learner import Learner
from dares.server.storage.catalog import CatalogLog
from dares.server.storage.location import Storage
from dares.server.storage.recovery import FirstStart, establish
from dares.server.trainer import Trainer
from dares.shared.catalog.schema import Schema
from dares.shared.io.connection import Connection
from dares.shared.protocol.keyholder import KeyholderPolicy
from dares.shared.settings import Settings

ROOT = Path(__file__).parent.parent
JOIN, ADMIN, TOKEN = "join-key-for-tests", "admin-key-for-tests", "token-for-tests"
FIELDS = Schema(
    item={"title": "text", "topic": "category"},
    user={"age": "number", "town": "category"},
    context={"screen": "category"},
)


def small_catalog(size=60, prefix="item"):
    topics = ["sport", "science", "cooking"]
    return [
        {
            "item": f"{prefix}-{n}",
            "title": f"{prefix} {topics[n % 3]} story {prefix}{n}",
            "topic": topics[n % 3],
            "link": f"https://example.com/{prefix}/{n}",
        }
        for n in range(size)
    ]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def eventually(condition, seconds=60):
    """The first true value of `condition`. The limit is only there to end a failing test."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


def clean_environment(**variables):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("DARES_")}
    return inherited | variables


def run_dares(*arguments, cwd=None, **variables):
    command = [sys.executable, "-P", "-m", "dares", *map(str, arguments)]
    environment = clean_environment(**variables)
    return subprocess.run(
        command, capture_output=True, text=True, cwd=cwd, env=environment, timeout=600
    )


class RedisServer:
    def __init__(self, folder, *options):
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self._command = ["redis-server", "--bind", "127.0.0.1", "--port", str(self.port)]
        self._command += ["--dir", str(folder), "--save", "", "--appendonly", "yes"]
        self._command += ["--appendfsync", "always", *options]
        self.start()

    def start(self):
        self.process = subprocess.Popen(self._command, stdout=subprocess.DEVNULL)
        eventually(self._answers)

    def kill(self):
        """With the child that rewrites its log, which would go on writing into the folder."""
        if self.process.poll() is None:
            (server := psutil.Process(self.process.pid)).suspend()
            for child in server.children():
                child.kill()
        self.process.kill()
        self.process.wait()

    def _answers(self):
        try:
            with redis.Redis.from_url(self.url) as connection:
                return connection.ping()
        except redis.RedisError:
            return False


class Hosted:
    """An app on a real socket, served by a thread of this process."""

    def __init__(self, app, port=0, **address):
        self._listener = web.listen(web.Address(port=port))
        self.port = self._listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self._server = web.Server(app, web.Address(**address))
        self._thread = threading.Thread(
            target=self._server.run, args=([self._listener],), daemon=True
        )
        self._thread.start()
        eventually(lambda: self._server.started)

    def stop(self):
        self._server.should_exit = True
        self._thread.join()
        self._listener.close()


class Federation:
    """A server and, unless updates are plain, a keyholder. Batches are of four unless set."""

    def __init__(
        self, folder, *, redis_url=None, catalog=None, policy=None, origins=(), rate=0, **settings
    ):
        self.folder, self._stack, self._devices = folder, ExitStack(), 0
        self.settings = Settings.of(**{"batch_size": 4} | settings)
        self.catalog, self._access = catalog or small_catalog(), (origins, rate)
        self.storage = Storage(folder / "server", redis_url, namespace=folder.name)
        self.host = self.keyholder = self.keyholder_host = self.public_key = None
        try:
            if not self.settings.batching.plain:
                size, budget = self.settings.batching.batch_size, self.settings.budget
                self.policy = KeyholderPolicy(
                    **{"min_batch_size": size, "budget": budget} | (policy or {})
                )
                self.start_keyholder()
            self.start_server()
        except BaseException:
            self.close()
            raise
        self.http = self._stack.enter_context(httpx.Client(verify=False, trust_env=False))

    def start_keyholder(self):
        self.keyholder = Keyholder(self.folder / "keyholder", self.policy)
        port = self.keyholder_host.port if self.keyholder_host else 0
        self.keyholder_host = Hosted(keyholder_app(self.keyholder, [TOKEN]), port)
        self.public_key = self.keyholder.keyring.public_key()

    def start_server(self, **changes):
        self.queue = self._stack.enter_context(closing(self.storage.open()))
        catalog, files = CatalogLog(self.queue), self.storage.checkpoints
        seed = FirstStart(
            lambda: self.catalog, lambda items: Learner.start(self.settings, FIELDS, items)
        )
        establish(self.queue, files, catalog, seed, changes)
        remote = None
        if self.keyholder_host:
            remote = RemoteKeyholder(Connection(self.keyholder_host.url, TOKEN, "the keyholder"))
        trainer = Trainer(self.queue, files, catalog, remote)
        roles = {"admin": [ADMIN], "join": [JOIN]}
        app = server_app(self.queue, catalog, trainer, roles, *self._access)
        self.host = Hosted(app, self.host.port if self.host else 0)
        self.url = self.host.url

    def request(self, method, path, key=ADMIN, headers=None, **options):
        headers = ({"Authorization": f"Bearer {key}"} if key else {}) | (headers or {})
        return self.http.request(method, self.url + path, headers=headers, timeout=60, **options)

    def status(self):
        return self.request("GET", "/v1/status").json()

    def client(self, store=None, **options):
        """A new device that agrees to this federation's terms."""
        self._devices += 1
        agreed = {
            "key": JOIN,
            "keyholder": self.public_key,
            "plain": self.settings.batching.plain,
            "min_batch_size": max(2, self.settings.batching.batch_size),
            "weak_episodes": True,
        }
        store = store or self.folder / f"device-{self._devices}.db"
        return self._stack.enter_context(dares.Client(self.url, store, **agreed | options))

    def reader(self, clicks=6, **options):
        """A new device with a history, on one topic, that makes one episode."""
        client, first = self.client(**options), self._devices
        ids = [record["item"] for record in self.catalog]
        client.import_history([ids[(first + 3 * n) % len(ids)] for n in range(clicks)])
        return client

    def train(self, batches=1):
        """Have new devices fill so many batches, and wait until those are applied."""
        for _ in range(batches):
            readers = [self.reader() for _ in range(self.settings.batching.batch_size)]
            for reader in readers:
                reader.sync()
            assert all(reader.settle(30) for reader in readers)

    def close(self):
        for host in filter(None, [self.host, self.keyholder_host]):
            host.stop()
        self._stack.close()
