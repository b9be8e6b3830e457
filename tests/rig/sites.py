"""One site, read with the Python client or the JavaScript one, behind the same calls."""

import json
import secrets
import subprocess
import time
from contextlib import ExitStack, closing
from functools import partialmethod
from pathlib import Path
from types import SimpleNamespace

import pytest
from harness import JOIN
from pydantic.alias_generators import to_camel

import dares
from dares.shared.protocol.update import Update
from rig.gateway import Gateway

SMALL = {"width": 4, "slots": 64, "units": 2, "episode_length": 10, "negatives": 0}
ALONE = {"plain": True, "batch_size": 1}  # so that a test can read one device's counters
UNLIMITED = {"daily_updates": None, "daily_bytes": None}


def agreed(running):
    """The options of a device that agrees to a federation's terms."""
    batching = running.settings.batching
    keys = {"key": JOIN, "keyholder": running.public_key, "weak_episodes": True}
    return keys | {"plain": batching.plain, "min_batch_size": max(2, batching.batch_size)}


def in_camel_case(options):
    return {to_camel(name): value for name, value in options.items()}


class SystemClock:
    """Stands in for that of both kinds of device, while the services keep the true one."""

    wrong_by = 0.0

    @classmethod
    def time(cls):
        return time.time() + cls.wrong_by


class NodeClient:
    """The JavaScript client, called like the Python one."""

    def __init__(self, node, server, store, *, clock, consent="contribute", **options):
        self._node, self._clock, self._number = node, clock, None
        options = in_camel_case(options) | {"store": str(store), "consent": consent}
        options["simulated"] = clock is not None
        self._number = self.call("new", server, options)

    def call(self, method, *given, **options):
        given += (in_camel_case(options),) if options else ()
        call = {"client": self._number, "method": method, "given": given}
        call |= {"now": self._clock and self._clock(), "wrongBy": SystemClock.wrong_by}
        line = json.dumps(call, default=lambda value: getattr(value, "item", None) or list(value))
        print(line, file=self._node.stdin, flush=True)
        reply = json.loads(self._node.stdout.readline())
        if "error" in reply:
            assert hasattr(dares, reply["error"]) or reply["error"] == "BusyError", reply["stack"]
            raise getattr(dares, reply["error"], dares.ServiceError)(reply["message"])
        return reply["value"]

    def recommend(self, n=10, **options):
        found = self.call("recommend", n, **options)
        shown = (SimpleNamespace(**result) for result in found["shown"])
        return dares.Recommendations(
            shown, found["fallback"] and dares.Fallback(**found["fallback"])
        )

    def sync(self, wait=0, limit=None):
        counts = self.call("sync", wait=wait, limit=limit)
        held, discarded = counts.pop("held"), tuple(counts.pop("discarded"))
        report = dares.SyncReport(**counts)
        report.held, report.discarded = held, discarded
        return report

    def hide(self, item, hidden=True):
        self.call("hide", item, hidden)

    record = partialmethod(call, "record")
    end_visit = partialmethod(call, "endVisit")
    settle = partialmethod(call, "settle")
    item = partialmethod(call, "item")
    import_history = partialmethod(call, "importHistory")
    export = partialmethod(call, "export")
    erase = partialmethod(call, "erase")
    close = partialmethod(call, "close")
    set_consent = partialmethod(call, "setConsent")
    consent = property(lambda self: self.call("consent"))
    arm = property(lambda self: self.call("arm"))
    contribute = property(
        lambda self: self.call("contributes"), lambda self, to: self.call("setContribute", to)
    )


class Site(Gateway):
    """The way to a real server, with a clock. Its devices run in `node`, or else in Python."""

    def __init__(self, running, node=None):
        super().__init__(running)
        self.node, self.now, self._stack = node, float(int(time.time())), ExitStack()

    def client(self, store=None, **options):
        """Those with one `store` are one device."""
        path = self.running.folder.parent / f"{store or secrets.token_hex(6)}.db"
        options = agreed(self.running) | {"clock": lambda: self.now} | options
        if self.node:
            return NodeClient(self.node, self.url, path, **options)
        return self._stack.enter_context(dares.Client(self.url, path, **options))

    def synced(self, store=None, **options):
        (client := self.client(store, **options)).sync()
        return client

    def reader(self, store=None, clicks=6, **options):
        """With imported history."""
        (client := self.client(store, **options)).import_history(items(*range(clicks)))
        return client

    def counters(self):
        """Of each plain upload."""
        return [Update.from_bytes(body).payload.counters for body in self.uploads]

    def steps(self):
        return [int(counters[::4].sum()) for counters in self.counters()]

    def counted(self, arm="agent"):
        return self.running.status()["arms"][arm]

    def close(self):
        self._stack.close()
        self.stop()


def items(*numbers):
    return [f"item-{number}" for number in numbers]


def click(client, *numbers, wait=30):
    for item in items(*numbers):
        client.record(item)
        report = client.sync(wait)
    return report


@pytest.fixture(scope="module")
def node(program):
    command = [program("node"), Path(__file__).with_name("device_driver.mjs")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as run:
        yield run


@pytest.fixture(params=["python", "javascript"])
def site(request, federation):
    """Starts a `Site` with a small model, for each kind of client in turn."""
    runner = request.getfixturevalue("node") if request.param == "javascript" else None
    with ExitStack() as stack:
        yield lambda **given: stack.enter_context(
            closing(Site(federation(**SMALL | given), runner))
        )


@pytest.fixture
def system_clock(monkeypatch):
    """For devices with `clock=None`."""
    monkeypatch.setattr("dares.client.storage.clock.time", SystemClock)
    monkeypatch.setattr(SystemClock, "wrong_by", 0.0)
    return SystemClock


@pytest.fixture
def solo(site):
    return site(**ALONE)
