"""Redis as it is run elsewhere: failing over, short of memory, locked down, and in a cluster."""

import re
import socket
import socketserver
import threading
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import pytest
import redis
from harness import ROOT, RedisServer, eventually, free_port
from rig.devices import TINY

from dares.server import trainer
from dares.server.learning.batching import Ticket
from dares.server.storage import queue_redis
from dares.server.storage.location import Storage
from dares.server.storage.queue import QUEUED, Commit
from dares.shared.errors import BusyError, ServiceError
from dares.shared.protocol.terms import Terms
from dares.shared.protocol.update import Label, Receipt

APPLIED = Receipt(state="applied", version=1)
TERMS = Terms(
    masked=False, clip=None, arms=("a",), batch_size=4, size=10_000, counter_norm=8, lifetime=9
)
MEGABYTE = 2**20


def ticket(number):
    return Ticket(label=Label(id=f"{number:032x}", version=0, step=0), envelope="ab", expires=9)


def settle(queue, *numbers):
    receipts = {ticket(number).label.id: APPLIED for number in numbers}
    assert queue.commit(Commit("head", queue.read("head").revision, {"head": b"."}, [], receipts))


def assert_it_works(queue, number=1):
    assert queue.put(ticket(number), b"x") is None
    assert queue.lease("a", 60) and queue.has_learner()
    assert queue.window(9) == [ticket(number)]
    assert queue.bodies([ticket(number).label.id]) == [b"x"]
    settle(queue, number)
    assert queue.receipts([ticket(number).label.id]) == [APPLIED]
    assert queue.trouble() is None


def fill(queue, size):
    """Gives how many updates it took."""
    for number in range(1000):
        try:
            queue.put(ticket(number), bytes(size))
        except BusyError:
            return number
    raise AssertionError("it never filled up")


@pytest.fixture
def stack(monkeypatch):
    monkeypatch.setattr(queue_redis, "HEALTH_SECONDS", 0)
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def start(stack, program, tmp_path_factory):
    """Starts a Redis, whose `admin` is a connection to it."""
    program("redis-server")

    def start(*options):
        server = RedisServer(tmp_path_factory.mktemp("redis"), *map(str, options))
        stack.callback(server.kill)
        server.admin = stack.enter_context(redis.Redis.from_url(server.url))
        return server

    return start


@pytest.fixture
def connect(stack):
    return lambda url, **options: stack.enter_context(
        closing(Storage(Path(), url, **options).open())
    )


class StableAddress(socketserver.ThreadingTCPServer):
    """New connections go to the port `target`. Earlier ones stay where they are."""

    daemon_threads = True

    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), None)
        self.target, self.url = target, f"redis://127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def finish_request(self, near, _):
        def copy(source, sink):
            with suppress(OSError):
                while data := source.recv(2**16):
                    sink.sendall(data)
                sink.shutdown(socket.SHUT_RDWR)

        with socket.create_connection(("127.0.0.1", self.target)) as far:
            threading.Thread(target=copy, args=(far, near), daemon=True).start()
            copy(near, far)

    def close(self):
        self.shutdown()
        self.server_close()


def test_writes_follow_a_failover_behind_a_stable_address(start, connect, stack):
    first = start("--repl-diskless-sync-delay", 0)
    second = start("--replicaof", "127.0.0.1", first.port)
    address = stack.enter_context(closing(StableAddress(first.port)))
    queue, standby = (connect(address.url, volatile=True) for _ in range(2))
    assert_it_works(queue)
    eventually(lambda: second.admin.get("{dares}:revision:head"))
    with pytest.raises(ServiceError, match=r"failover to its replica .* --volatile"):
        connect(address.url)
    second.admin.replicaof("no", "one")
    first.admin.replicaof("127.0.0.1", free_port())
    assert "it is a replica" in standby.trouble()
    address.target = second.port
    assert_it_works(queue, 2)
    assert queue.put(ticket(1), b"x") == APPLIED
    assert standby.trouble() is None
    assert standby.counts()["applied"] == 2


@pytest.mark.parametrize("read_only", ["yes", "no"])
def test_a_replica_is_refused_but_can_be_backed_up(start, connect, read_only):
    server = start("--replica-read-only", read_only)
    assert_it_works(connect(server.url))
    server.admin.replicaof("127.0.0.1", free_port())
    with pytest.raises(ServiceError, match="it is a replica: give the primary's address"):
        connect(server.url, volatile=True)
    with closing(Storage(Path(), server.url).open(writing=False)) as queue:
        assert queue.read("head").body == b"."


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("appendonly", "no", "--appendonly yes"),
        ("appendfsync", "everysec", "appendfsync always"),
        ("no-appendfsync-on-rewrite", "yes", "no-appendfsync-on-rewrite no"),
    ],
)
def test_a_redis_that_can_lose_updates_needs_a_choice(start, connect, name, value, cause):
    server = start()
    running = connect(server.url)
    server.admin.config_set(name, value)
    assert cause in running.trouble()
    with pytest.raises(ServiceError, match=f"{cause}, or accept that risk with --volatile"):
        connect(server.url)
    assert_it_works(connect(server.url, volatile=True))


@pytest.mark.parametrize("hidden", ["CONFIG", "INFO"])
def test_so_does_one_that_does_not_say(start, connect, hidden):
    server = start("--rename-command", hidden, "")
    with pytest.raises(ServiceError, match=f"{hidden}( GET)? does not say .* --volatile"):
        connect(server.url)
    assert server.admin.keys() == []
    assert_it_works(connect(server.url, volatile=True))


def test_acls(start, connect):
    server = start()

    def user(*rules):
        server.admin.execute_command("ACL", "SETUSER", "dares", "reset", *rules, "on", ">secret")
        return server.url.replace("//", "//dares:secret@")

    documented = re.search("ACL SETUSER dares (.*)", (ROOT / "docs/redis.md").read_text())[1]
    assert_it_works(connect(user(*documented.split())))
    url = user("~{dares}:*", "+@all", "-@dangerous")
    with pytest.raises(ServiceError, match="allow INFO and CONFIG GET"):
        connect(url)
    assert_it_works(connect(url, volatile=True), 2)
    keys = set(server.admin.keys())
    for command in ("rpush", "xdel", "eval", "multi"):  # or a script would stop halfway
        with pytest.raises(ServiceError, match=f"(?i){command}.*docs/redis.md"):
            connect(user("~*", "+@all", f"-{command}"))
    assert set(server.admin.keys()) == keys


def test_scripts_touch_only_the_keys_that_they_declare(start, connect):
    server, declared, touched = start(), [], 0
    with server.admin.monitor() as monitor:
        assert_it_works(queue := connect(server.url))
        assert queue.commit(Commit("a", 0, {"a": b"", "b": b""}, ["head"]))
        assert not queue.commit(Commit("a", 0, {"a": b"", "b": b""}))
        server.admin.echo("end")
        while (seen := monitor.next_command())["command"] != "ECHO end":
            keys = re.findall(r"\{dares\}:[\w:]+", seen["command"])
            if seen["client_type"] == "lua":
                assert keys and set(keys) <= set(declared), seen
                touched += 1
            else:
                declared = keys
    assert touched > 30


def test_a_cluster_is_followed_to_the_node_that_has_the_queue(start, connect):
    buses = [free_port(), free_port()]
    one, two = (start("--cluster-enabled", "yes", "--cluster-port", bus) for bus in buses)
    with pytest.raises(ServiceError, match="its cluster does not serve"):
        connect(one.url)
    two.admin.execute_command("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
    one.admin.execute_command("CLUSTER", "MEET", "127.0.0.1", two.port, buses[1])
    for node in (one, two):
        eventually(lambda n=node: b"state:ok" in n.admin.execute_command("CLUSTER", "INFO"))
    assert_it_works(queue := connect(one.url))
    assert two.admin.dbsize() and not one.admin.dbsize()
    queue.destroy()
    assert not two.admin.dbsize()


def test_eviction_is_refused_also_when_it_begins_later(start, connect):
    server = start("--maxmemory-policy", "allkeys-lru")
    queue = connect(server.url)
    server.admin.config_set("maxmemory", "1gb")
    assert "noeviction" in queue.trouble()
    for attempt in (lambda: queue.put(ticket(1), b"x"), lambda: connect(server.url, volatile=True)):
        with pytest.raises(ServiceError, match="noeviction"):
            attempt()
    server.admin.config_set("maxmemory-policy", "volatile-lru")  # it spares keys without an expiry
    assert queue.trouble() is None
    assert_it_works(queue)


def test_the_queue_is_full_before_redis_is(start, connect, caplog):
    server = start("--maxmemory", "8mb")
    queue = connect(server.url)
    queue.make_room(TERMS, 128)
    assert "leaves the queue 5 of its 1024 MB" in caplog.text
    count = fill(queue, 66_000)
    assert server.admin.info()["used_memory"] < 8 * MEGABYTE
    server.admin.config_set("maxmemory", "6mb")
    assert "raise its maxmemory of 6.0 MB" in queue.trouble()
    settle(queue, *range(count))
    assert queue.trouble() is None
    assert queue.limits.bytes < 4 * MEGABYTE and queue.limits.receipts < 10_000
    with pytest.raises(ServiceError, match=r"two batches and their receipts take .* raise that"):
        queue.make_room(TERMS.model_copy(update={"batch_size": 64}), 128)


@pytest.mark.parametrize("options", [[], ["--rename-command", "INFO", ""]], ids=["open", "silent"])
def test_a_redis_that_is_out_of_memory_refuses_uploads_and_still_drains(start, connect, options):
    server = start(*options)
    connect(server.url, volatile=True).put(ticket(1), b"x")
    server.admin.config_set("maxmemory", 1)
    queue = connect(server.url, volatile=True)
    assert "out of memory" in queue.trouble()
    with pytest.raises(BusyError):
        queue.put(ticket(2), b"x")
    assert queue.put(ticket(1), b"x") == QUEUED
    assert queue.lease("a", 60)
    settle(queue, 1)
    assert queue.read("head").body == b"."


def test_the_operator_hears_of_another_tenant_and_nothing_is_lost(start, federation):
    server = start("--maxmemory", "8mb")
    running = federation(redis_url=server.url, plain=True, **TINY)
    server.admin.setrange("tenant", 9 * MEGABYTE, "x")
    status = running.status()
    assert not status["ready"] and "raise its maxmemory" in status["alerts"]["storage"]
    server.admin.delete("tenant")
    eventually(lambda: running.status()["ready"])
    running.train()


def test_updates_that_make_no_batch_do_not_jam_a_small_redis(start, bench):
    server = start()
    running = bench(server.url, max_staleness=1)
    running.train()  # Redis takes memory for each command at its first use
    server.admin.config_set("maxmemory", int(server.admin.info()["used_memory"] / 0.9) + 250_000)
    running.queue.make_room(running.terms, 1)
    with pytest.raises(BusyError):
        running.send(5000, device=bytes(16))
    time.sleep(trainer.CHORE_SECONDS)
    running.drain()
    running.train()
    assert running.counts()["applied"] == 8


def test_receipts_shrink_to_a_lower_limit(start, connect):
    queue = connect(start().url)
    for number in range(12):
        queue.put(ticket(number), b"x")
    settle(queue, *range(6))
    queue.limits = queue.limits._replace(receipts=2)
    settle(queue, *range(6, 12))
    assert queue.receipts([ticket(n).label.id for n in range(12)]) == [None] * 10 + [APPLIED] * 2


def test_an_unreachable_redis_is_named_without_its_password(connect):
    with pytest.raises(ServiceError, match=r"Redis at 127\.0\.0\.1") as raised:
        connect(f"redis://:hunter2@127.0.0.1:{free_port()}")
    assert "hunter2" not in str(raised.value)
