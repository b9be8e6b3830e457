"""Bad and excessive requests get a clear refusal, and never reach the model."""

import asyncio
import json
import socket

import httpx
import numpy as np
import pytest
import safetensors.numpy
from fastapi import HTTPException, Request
from harness import ADMIN, JOIN, eventually
from hypothesis import given, settings
from hypothesis import strategies as st
from rig.devices import TINY, Forger

from dares.server.hosting import connections, guards, keys
from dares.server.hosting.guards import Bodies, RateLimit
from dares.server.hosting.keys import Keys, role_of
from dares.server.storage.queue import Limits
from dares.shared.errors import ProtocolError, SettingsError
from dares.shared.privacy.scheme import max_update_bytes, scheme_for
from dares.shared.protocol.terms import Terms
from dares.shared.protocol.update import Update

SMALL = {"batch_size": 2, "size": 6, "clip": 1, "arms": ("a",), "counter_norm": 8, "lifetime": 9}
SAMPLE = Forger(Terms(masked=False, **SMALL)).update().to_bytes()
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3)
    ),
    max_leaves=6,
)


def forger_for(running):
    terms = Terms(**running.request("GET", "/v1/card").json()["terms"])
    return Forger(terms, running.public_key)


def upload(running, body, **options):
    content = body.to_bytes() if isinstance(body, Update) else body
    return running.request("POST", "/v1/updates", JOIN, content=content, **options)


def exchange(running, sent):
    """Raw bytes to the server, and the first line of its answer; empty if it just hangs up."""
    with socket.create_connection(("127.0.0.1", running.host.port), timeout=60) as connection:
        try:
            connection.sendall(sent)
            return connection.makefile("rb").readline()
        except ConnectionError:
            return b""


def malformed(update):
    gradient, counters = update.payload
    body = update.to_bytes()
    tensors, label = safetensors.numpy.load(body), {n: str(value) for n, value in update.label}

    def changed(metadata=None, **parts):
        kept = {name: part for name, part in (tensors | parts).items() if part is not None}
        return safetensors.numpy.save(kept, label | (metadata or {}))

    yield from [(422, b""), (422, b"{}"), (422, body[:-1]), (422, body[:50]), (422, body + b"x")]
    yield 422, changed(gradient=gradient[:-1])
    yield 422, changed(gradient=gradient.reshape(1, -1))
    yield 422, changed(gradient=gradient.view(np.int32))
    yield 422, changed(counters=counters.astype(np.float32))
    yield 422, changed(counters=None)
    yield 422, changed(user=np.zeros(1))
    yield 422, changed(envelope=np.zeros(7, np.uint8))
    yield 422, changed(proof=np.zeros(7, np.uint8))
    for metadata in ({"id": "x"}, {"version": "-1"}, {"step": "1e99"}, {"user": "196"}):
        yield 422, changed(metadata)
    for metadata in ({"version": "5"}, {"step": "5"}, {"terms": "0" * 16}):
        yield 409, changed(metadata)
    yield 413, body + bytes(5000)
    if not update.envelope:
        for number in (np.nan, np.inf, -np.inf):
            yield 422, changed(gradient=np.r_[gradient[1:], np.float32(number)])
        yield 422, changed(counters=np.full_like(counters, -(2**31)))


@pytest.mark.parametrize("plain", [False, True])
def test_malformed_updates_are_refused(federation, plain):
    running = federation(plain=plain, **TINY)
    good = forger_for(running).update()
    for status, body in malformed(good):
        reply = upload(running, body)
        assert (reply.status_code, type(reply.json()["detail"])) == (status, str), reply.text
    for wait in ("nan", "-1", "31", "soon"):
        assert upload(running, good, params={"wait": wait}).status_code == 422
    assert running.status()["accepted"] == 0
    assert upload(running, good).status_code == 202


def test_a_huge_plain_gradient_costs_its_batch_nothing(federation):
    for clip, status in [(1.0, 202), (None, 422)]:
        running = federation(plain=True, clip=clip, **TINY)
        forger = forger_for(running)
        huge = forger.honest()._replace(gradient=np.full(forger.terms.size, 1e15, np.float32))
        assert upload(running, forger.update(payload=huge)).status_code == status
        replies = [upload(running, forger.update()) for _ in range(4)]
        first = eventually(
            lambda r=running, u=replies[0]: upload(r, u.request.content).json()["version"]
        )
        assert (first, running.status()["discarded"]) == (1, 0)


def survives(data):
    try:
        update = Update.from_bytes(data)
        scheme_for(Terms(masked=False, **SMALL)).check(update)
    except ProtocolError:
        return
    assert update.payload.gradient.shape == (6,)
    assert np.isfinite(update.payload.gradient).all()


@settings(max_examples=500, deadline=None, derandomize=True, database=None)
@given(st.lists(st.tuples(st.integers(0, len(SAMPLE)), st.integers(0, 3), st.binary(max_size=3))))
def test_the_decoder_survives_spliced_bytes(splices):
    data = bytearray(SAMPLE)
    for start, length, new in splices[:4]:
        data[start : start + length] = new
    survives(bytes(data))


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(st.data())
def test_the_decoder_survives_any_header(data):
    end = 8 + int.from_bytes(SAMPLE[:8], "little")
    header = json.loads(SAMPLE[8:end])
    part = data.draw(st.sampled_from([header, *(header[name] for name in sorted(header))]))
    kinds = st.sampled_from(["BF16", "F8_E4M3", "F4", "BOOL", "C64", "I32", [], [0, 2**62], [2, 3]])
    part[data.draw(st.sampled_from(sorted(part)))] = data.draw(kinds | JSON_VALUES)
    text = json.dumps(header).encode()
    survives(len(text).to_bytes(8, "little") + text + SAMPLE[end:])


def test_a_retry_gets_its_receipt_however_old_and_a_stale_update_is_refused(federation, backend):
    running = federation(redis_url=backend, plain=True, max_staleness=1, **TINY | {"batch_size": 1})
    forger = forger_for(running)
    updates = [forger.update(step, step) for step in range(3)]
    receipts = [upload(running, update, params={"wait": 30}).json() for update in updates]
    assert [receipt["version"] for receipt in receipts] == [1, 2, 3]
    assert upload(running, updates[0]).json() == receipts[0]
    assert upload(running, forger.update(1, 1)).status_code == 409
    assert running.status()["accepted"] == 3


def test_a_label_cannot_pair_a_step_with_another_version(federation):
    running = federation(plain=True, max_staleness=2, **TINY | {"batch_size": 1})
    forger = forger_for(running)
    for step in range(3):
        upload(running, forger.update(step, step), params={"wait": 30})
    for version, step in [(0, 3), (3, 2)]:
        assert upload(running, forger.update(version, step)).status_code == 409
    assert upload(running, forger.update(1, 1)).status_code == 202


def test_a_full_queue_answers_429_and_raises_an_alert(federation, backend):
    running = federation(redis_url=backend, **TINY)
    forger = forger_for(running)
    running.queue.limits = Limits(bytes=2 * len(forger.update().to_bytes()))
    replies = [upload(running, forger.update()) for _ in range(3)]
    assert [reply.status_code for reply in replies] == [202, 202, 429]
    assert replies[-1].headers["Retry-After"] == "1"
    assert running.status()["alerts"] == {"queue": "the queue is 100% full"}


def test_sizes_are_refused_before_the_body_arrives(federation):
    running = federation(plain=True, **TINY)
    limit = max_update_bytes(forger_for(running).terms)

    def head(route, key, length):
        lines = f"{route} HTTP/1.1", "Host: x", f"Authorization: Bearer {key}", length, "", ""
        return "\r\n".join(lines).encode()

    huge = "Content-Length: 999999999999"
    assert b" 413 " in exchange(running, head("POST /v1/updates", JOIN, huge))
    assert b" 413 " in exchange(running, head("PUT /v1/catalog", ADMIN, huge))
    assert b" 403 " in exchange(running, head("PUT /v1/catalog", JOIN, huge))
    endless = head("POST /v1/updates", JOIN, "Transfer-Encoding: chunked") + b"ffffff\r\n"
    assert b" 413 " in exchange(running, endless + bytes(limit + 1))
    assert exchange(running, b"GET / HTTP/1.1\r\nX: " + b"x" * 70_000)[9:12] in (b"400", b"")


def test_a_slow_request_is_given_up(federation, monkeypatch):
    running = federation(plain=True, **TINY)
    monkeypatch.setattr(guards, "BODY_SECONDS", 0.05)
    start = f"POST /v1/updates HTTP/1.1\r\nAuthorization: Bearer {JOIN}\r\nContent-Length: 9\r\n"
    assert b" 408 " in exchange(running, f"{start}\r\nhalf".encode())
    monkeypatch.setattr(connections, "HEAD_SECONDS", 0.05)
    assert exchange(running, start.encode()) == exchange(running, b"") == b""


def test_bodies_share_a_bounded_room():
    async def receive():
        return {"type": "http.request", "body": bytes(60)}

    async def scenario():
        bodies = Bodies(room=100)
        requests = (Request({"type": "http", "headers": []}, receive) for _ in range(3))

        async def hold():
            async with bodies.read(next(requests), 100):
                await asyncio.Event().wait()

        older = asyncio.create_task(hold())
        await asyncio.sleep(0)
        async with bodies.read(next(requests), 100):
            with pytest.raises(HTTPException, match="429"):
                await older
        async with bodies.read(next(requests), 100) as body:
            return body

    assert asyncio.run(scenario()) == bytes(60)


def test_each_address_has_its_own_rate_and_none_is_kept():
    now = [1000.0]
    limit = RateLimit(None, rate=2, clock=lambda: now[0])
    assert sum(limit.allows("192.0.2.1") for _ in range(50)) == 2 * guards.BURST_SECONDS
    assert not limit.allows("::ffff:192.0.2.1")
    assert sum(limit.allows(f"198.51.100.{number}") for number in range(100)) >= 98
    now[0] += 3
    assert sum(limit.allows("192.0.2.1") for _ in range(50)) in (5, 6)
    assert sum(limit.allows(f"2001:db8::{n}") for n in range(50)) <= 2 * guards.BURST_SECONDS
    assert "192.0.2.1" not in repr(vars(limit))


def test_the_rate_limit_answers_429_whatever_address_is_claimed(federation):
    running = federation(plain=True, rate=0.001, **TINY)
    claims = ({"X-Forwarded-For": f"192.0.2.{number}"} for number in range(2))
    first, second = (running.request("GET", "/v1/status", headers=claim) for claim in claims)
    assert (first.status_code, second.status_code) == (200, 429)
    assert "Retry-After" in second.headers
    assert httpx.get(f"{running.url}/healthz", trust_env=False, timeout=60).is_success


def test_keys_rotate_without_a_restart(tmp_path, monkeypatch):
    monkeypatch.setattr(keys, "REREAD_SECONDS", -1)
    roles = {role: Keys(None, tmp_path / role) for role in ("admin", "join")}
    (admin,), (old,) = roles.values()
    assert len(old) >= 32 and old != admin
    assert (tmp_path / "join").stat().st_mode & 0o077 == 0

    def roles_of(*offered):
        return [role_of(roles, f"Bearer {key}") for key in offered]

    (tmp_path / "join").write_text(f"the-new-key,{old}")
    assert roles_of("the-new-key", old, admin) == ["join", "join", "admin"]
    (tmp_path / "join").write_text("the-new-key")
    assert roles_of("the-new-key", old) == ["join", None]
    (tmp_path / "join").write_text("")
    assert roles_of("the-new-key", "", "é") == ["join", None, None]
    (tmp_path / "admin").write_text("the-new-key")
    assert roles_of("the-new-key") == ["join"]
    with pytest.raises(SettingsError, match="at least 8"):
        Keys("short", tmp_path / "join")
