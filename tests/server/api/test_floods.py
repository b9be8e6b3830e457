"""Whatever one address does with its connections, honest devices are served."""

import select
import socket
from collections import Counter
from contextlib import ExitStack, suppress

import numpy as np
import pytest
from harness import JOIN, eventually
from rig.devices import TINY, Forger

from dares.server.api import updates
from dares.server.hosting import connections
from dares.server.hosting.guards import Bodies
from dares.server.hosting.shares import Room
from dares.server.storage.catalog import CatalogLog
from dares.shared.io.compression import PIECE
from dares.shared.protocol.terms import Terms

KEY = f"Authorization: Bearer {JOIN}"
HEALTH = b"GET /healthz HTTP/1.1\r\n\r\n"


@pytest.fixture
def connect():
    with ExitStack() as stack:

        def opened(running, *lines, source="127.0.0.1"):
            connection = stack.enter_context(socket.socket())
            connection.settimeout(30)
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            connection.bind((source, 0))
            connection.connect(("127.0.0.1", running.host.port))
            if lines:
                connection.sendall("\r\n".join([*lines, "", ""]).encode())
            return connection

        yield opened


def status_of(connection):
    """Of the next answer, whose body is one JSON object."""
    answer = b""
    while not answer.endswith(b"}"):
        answer += connection.recv(4096) or pytest.fail("it hung up")
    return int(answer[9:12])


def held(running):
    return running.host._server.server_state.connections


def large_catalog(size=8000):
    rng = np.random.default_rng(0)
    links = (f"https://site.example/{rng.bytes(700).hex()}" for _ in range(size))
    return [{"item": str(n), "link": link} for n, link in enumerate(links)]


def test_a_room_is_never_overdrawn_and_evicts_only_from_whoever_holds_most():
    rng, room, claims = np.random.default_rng(0), Room(100), {}

    def totals():
        return sum((Counter({owner: size}) for owner, size in claims.values()), Counter())

    def new_claim(owner):
        def evict():
            assert totals().total() > 100 and totals()[owner] == max(totals().values())
            assert evict is next(claim for claim, (whose, _) in claims.items() if whose == owner)
            del claims[evict]

        claims[evict] = owner, 0
        return evict

    for _ in range(2000):
        older = claims and rng.random() < 0.5
        claim = rng.choice([*claims]) if older else new_claim(int(rng.zipf(1.5)))
        (owner, size), more = claims[claim], int(rng.integers(1, 30))
        if older and rng.random() < 0.3:
            room.release(owner, claim)
            del claims[claim]
        else:
            claims[claim] = owner, size + more
            room.take(owner, claim, more)
        assert totals().total() <= 100


@pytest.mark.parametrize("source", ["127.0.0.1", "127.0.0.2"], ids=["same address", "another"])
def test_uploads_that_hold_back_their_last_byte_give_way(federation, connect, monkeypatch, source):
    size, fitting = 3000, 10
    monkeypatch.setattr(updates, "Bodies", lambda: Bodies(room=fitting * size))
    running = federation(plain=True, **TINY)
    head = "POST /v1/updates HTTP/1.1", KEY, f"Content-Length: {size + 1}"
    stalled = [connect(running, *head, source=source) for _ in range(50)]
    for connection in stalled:
        connection.sendall(bytes(size))
    eventually(lambda: len(select.select(stalled, [], [], 0)[0]) == len(stalled) - fitting)
    assert {status_of(each) for each in select.select(stalled, [], [], 0)[0]} == {429}

    forger = Forger(Terms(**running.request("GET", "/v1/card").json()["terms"]))
    for _ in range(8):
        reply = running.request("POST", "/v1/updates", JOIN, content=forger.update().to_bytes())
        assert reply.status_code == 202
    eventually(lambda: running.status()["applied"] == 8)


def test_whoever_has_most_connections_loses_them(federation, connect, monkeypatch):
    monkeypatch.setattr(connections, "MAX_CONNECTIONS", 20)
    running = federation(plain=True, **TINY)
    honest = [connect(running) for _ in range(5)]
    flood = [connect(running, source="127.0.0.2") for _ in range(100)]
    assert flood[0].recv(1) == b""
    for connection in [*honest, connect(running)]:
        connection.sendall(HEALTH)
        assert status_of(connection) == 200
    eventually(lambda: len(held(running)) <= 20)


@pytest.mark.parametrize(
    ("head", "status", "later"),
    [
        (["GET /healthz HTTP/1.1"], 200, b"\r\n"),
        (["POST /v1/updates HTTP/1.1", "Content-Length: 9"], 401, b"x"),
        (["POST /v1/updates HTTP/1.1", "Transfer-Encoding: chunked"], 401, b"1\r\nx\r\n"),
    ],
)
def test_stray_bytes_do_not_keep_a_connection(
    federation, connect, monkeypatch, head, status, later
):
    running = federation(plain=True, **TINY)
    monkeypatch.setattr(connections, "IDLE_SECONDS", 0.5)
    connection = connect(running, *head)
    assert status_of(connection) == status
    connection.sendall(later)
    assert select.select([connection], [], [], 20)[0]  # it was closed


@pytest.mark.parametrize("encoding", ["gzip", "identity"])
def test_a_download_that_is_never_read_is_not_buffered_and_ends(
    federation, connect, monkeypatch, encoding
):
    running = federation(plain=True, catalog=large_catalog(), **TINY)
    assert len(running.request("GET", "/v1/catalog", JOIN).json()["items"]) == 8000
    monkeypatch.setattr(connections, "EXCHANGE_SECONDS", 3)
    before = set(held(running))
    connect(running, "GET /v1/catalog HTTP/1.1", KEY, f"Accept-Encoding: {encoding}")
    eventually(lambda: held(running) - before)
    (served,) = held(running) - before
    eventually(lambda: served.flow.write_paused)
    assert served.transport.get_write_buffer_size() < 3 * PIECE
    eventually(lambda: served not in held(running))


@pytest.mark.parametrize("earlier", [b"", HEALTH], ids=["alone", "behind another"])
@pytest.mark.parametrize(("size", "status"), [(65_000, b"200"), (70_000, b"400")])
def test_the_limit_on_headers_holds_however_they_arrive(federation, connect, earlier, size, status):
    connection = connect(federation(plain=True, **TINY))
    head = b"GET /healthz HTTP/1.1\r\nConnection: close\r\nX: " + b"x" * size + b"\r\n\r\n"
    connection.sendall(earlier + head)
    assert connection.makefile("rb").read().rpartition(b"HTTP/1.1 ")[2][:3] == status


@pytest.mark.parametrize(("sent", "answered"), [(10, 10), (2000, 0)])
def test_only_a_few_requests_may_wait_on_one_connection(federation, connect, sent, answered):
    connection = connect(federation(plain=True, **TINY))
    connection.sendall(HEALTH * sent + b"GET /none HTTP/1.1\r\nConnection: close\r\n\r\n")
    answers = b""
    with suppress(ConnectionResetError):
        while more := connection.recv(4096):
            answers += more
    assert answers.count(b"HTTP/1.1 200") == answered


def test_asking_for_every_version_makes_few_answers_and_each_once(federation, monkeypatch):
    catalog = [{"item": str(n), "link": "/0"} for n in range(1000)]
    running, made, compressed = (
        federation(plain=True, catalog=catalog, **TINY),
        [],
        CatalogLog.compressed,
    )
    versions = []
    for n in range(60):
        edits = [{"item": str(10 * n + k), "link": "/1"} for k in range(10)]
        versions.append(
            running.request("PATCH", "/v1/catalog", json={"items": edits}).json()["version"]
        )

    def counted(log, since, trim):
        made.append(since)
        return compressed(log, since, trim)

    monkeypatch.setattr(CatalogLog, "compressed", counted)
    for n, version in 2 * [*enumerate(versions, 1)]:
        change = running.request("GET", "/v1/catalog", JOIN, params={"since": version}).json()
        sent, needed = {int(item["item"]) for item in change["items"]}, set(range(10 * n, 600))
        assert needed <= sent and len(sent) <= 1.2 * len(needed)
    assert len(made) == len(set(made)) <= 22
