"""Devices, server and keyholder together, over real sockets."""

import socket
import time

import numpy as np
import pytest
import safetensors.numpy
from harness import ADMIN, JOIN, eventually, small_catalog

from dares.server.trainer import CHORE_SECONDS
from dares.shared.catalog.items import item_keys
from dares.shared.protocol.model import Model


def model_of(running):
    return Model.from_bytes(running.request("GET", "/v1/model").content)


def test_a_masked_batch_moves_the_model(federation, backend):
    running = federation(redis_url=backend)
    before = model_of(running)
    running.train()
    status, after = running.status(), model_of(running)
    assert [status[n] for n in ("accepted", "applied", "discarded", "queued")] == [4, 4, 0, 0]
    assert (after.version, after.step, status["version"]) == (1, 1, 1)
    assert not np.array_equal(before.training, after.training)
    assert status["arms"]["replay"]["steps"] > 0


def test_at_batch_size_one_each_device_gets_the_model_with_its_gradient(federation, backend):
    running = federation(redis_url=backend, preset="paper", batch_size=1, passes=1)
    for version in (1, 2, 3):
        assert running.reader().sync(wait=30) == (version, 1, 0, False)


def test_a_stalled_device_delays_nobody(federation):
    running = federation()
    running.reader().sync(limit=0)  # has the model, and never sends
    with socket.create_connection(("127.0.0.1", running.host.port)) as stalled:
        head = f"POST /v1/updates HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {JOIN}\r\n"
        stalled.sendall(f"{head}Content-Length: 5000\r\n\r\nhalf an upload".encode())
        running.train(batches=2)
        assert running.status()["applied"] == 8


@pytest.mark.parametrize("devices", [1, 5, 31])
def test_too_few_devices_are_told_how_many_more(federation, devices):
    running = federation(batch_size=32)
    for _ in range(devices):
        assert running.reader().sync().outstanding
    status = running.status()
    assert (status["queued"], status["need"], status["version"]) == (devices, 32 - devices, 0)
    assert f"needs {32 - devices} more" in status["waiting"]


def test_training_pauses_and_loses_nothing_while_the_keyholder_is_down(federation, backend):
    running = federation(redis_url=backend)
    running.keyholder_host.stop()
    readers = [running.reader() for _ in range(4)]
    assert all(reader.sync().sent for reader in readers)
    eventually(lambda: "keyholder" in (running.status()["waiting"] or ""))
    assert running.request("GET", "/readyz").status_code == 503
    assert running.status()["queued"] == 4
    running.start_keyholder()
    assert all(reader.settle(30) for reader in readers)
    assert running.status()["applied"] == 4


def test_a_restart_keeps_model_queue_and_catalogue(federation, backend):
    running = federation(redis_url=backend)
    running.train()
    running.request("PATCH", "/v1/catalog", json={"items": [{"item": "item-0", "title": "New"}]})
    waiting = running.reader()
    waiting.sync()
    before = running.request("GET", "/v1/model").content
    running.host.stop()
    running.start_server()
    assert running.request("GET", "/v1/model").content == before
    assert running.request("GET", "/v1/catalog").json()["items"][0]["title"] == "New"
    for _ in range(3):
        running.reader().sync()
    assert waiting.settle(30)
    assert running.status()["applied"] == 8


def test_updates_that_find_no_batch_expire_and_are_counted(federation):
    running = federation(lifetime=1)
    lonely = running.reader()
    lonely.sync()
    assert lonely.settle(30)
    assert running.status()["discard_reasons"] == {"expired": 1}


def test_the_whole_catalogue_is_replaced_during_training(federation):
    running = federation(slots=60)
    running.train()
    early = running.reader()
    early.sync()  # queued, with a gradient for the old items' rows

    running.catalog = fresh = small_catalog(prefix="zeitung")
    assert running.request("PUT", "/v1/catalog", json={"items": fresh}).status_code == 200
    old, before = set(item_keys([f"item-{n}" for n in range(60)]).tolist()), model_of(running)
    assert (before.version, set(before.slots.tolist())) == (1, old)
    time.sleep(2 * CHORE_SECONDS)  # until the learner looks for the new items' clicks

    def new_rows():
        model = model_of(running)
        return model.layout.split(model.training)["rows"][model.slots != before.slots]

    for _ in range(3):
        running.reader().sync()
    assert early.settle(30)
    assert len(new_rows())
    assert not new_rows().any(), "a gradient for the old items landed on the new items' rows"
    running.train()
    assert new_rows().any()
    early.sync()
    assert {shown.item.split("-")[0] for shown in early.recommend(100)} == {"zeitung"}


def test_the_model_is_plain_safetensors_with_an_etag(federation):
    running = federation()
    reply = running.request("GET", "/v1/model", key=JOIN)
    assert "slots" in safetensors.numpy.load(reply.content)
    assert reply.headers["X-Dares-Version"] == "0"
    again = {"If-None-Match": reply.headers["ETag"]}
    assert running.request("GET", "/v1/model", headers=again).status_code == 304
    running.train()
    assert running.request("GET", "/v1/model", headers=again).status_code == 200


def test_every_route_but_the_probes_needs_a_key(federation):
    running = federation()
    paths = running.request("GET", "/openapi.json").json()["paths"]
    routes = [(m, p) for p, methods in paths.items() for m in methods if p.startswith("/v1")]
    assert len(routes) >= 8
    for method, path in routes:
        for key in (None, "not-the-right-key"):
            assert running.request(method, path.format(update="0" * 32), key).status_code == 401
    edit = {"json": {"retired": ["item-0"]}}
    assert running.request("PATCH", "/v1/catalog", JOIN, **edit).status_code == 403
    assert running.request("PATCH", "/v1/catalog", ADMIN, **edit).status_code == 200
    assert running.request("GET", "/v1/status", JOIN).json()["arms"] is None


def test_cors_is_off_unless_an_origin_is_set(federation):
    asking = {"Origin": "https://news.example", "Access-Control-Request-Method": "POST"}
    closed, opened = (
        federation(plain=True),
        federation(plain=True, origins=["https://news.example"]),
    )
    allowed = "access-control-allow-origin"
    assert allowed not in closed.request("OPTIONS", "/v1/updates", None, asking).headers
    assert (
        opened.request("OPTIONS", "/v1/updates", None, asking).headers[allowed] == asking["Origin"]
    )


def test_the_server_keeps_no_update_and_no_address(federation):
    running = federation()
    sent = []
    running.http.event_hooks["request"].append(lambda request: sent.append(request.content))
    readers = [running.reader(http=running.http) for _ in range(4)]
    for reader in readers:
        reader.sync()
    assert all(reader.settle(30) for reader in readers)
    assert running.queue.counts()["bytes"] == 0
    running.close()
    stored = b"".join(p.read_bytes() for p in running.storage.state.rglob("*") if p.is_file())
    uploads = [body for body in sent if body]
    assert len(uploads) == 4
    assert not any(body[5000:5064] in stored or body[-64:] in stored for body in uploads)
    assert b"127.0.0.1" not in stored
