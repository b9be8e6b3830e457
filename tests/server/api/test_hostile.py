"""Whatever one device uploads, honest ones lose nothing, and the operator hears of a standstill."""

import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace

import httpx
import numpy as np
import pytest
from harness import ADMIN, JOIN, clean_environment, eventually
from rig.devices import TINY, Forger
from rig.processes import KEYS

from dares.server.api import status
from dares.server.api.updates import WRITERS
from dares.server.keyholder.selection import MOST_WAITING
from dares.server.storage.head import Head
from dares.shared.protocol.terms import Terms


def forger_for(running):
    return Forger(Terms(**running.request("GET", "/v1/card").json()["terms"]), running.public_key)


@pytest.fixture
def at():
    """An HTTP client whose address is 127.0.0.`number`."""
    with ExitStack() as stack:

        def bound(number):
            transport = httpx.HTTPTransport(local_address=f"127.0.0.{number}", verify=False)
            headers = {"Authorization": f"Bearer {JOIN}"}
            return stack.enter_context(httpx.Client(transport=transport, headers=headers))

        yield bound


def upload(running, http, update):
    return http.post(f"{running.url}/v1/updates", content=update.to_bytes(), timeout=60)


class Overwriting(httpx.HTTPTransport):
    """One upload in seventeen has 6 kB of its numbers, envelope or proof overwritten."""

    def __init__(self):
        super().__init__(verify=False)
        self.uploads, self._rng = 0, np.random.default_rng(0)

    def handle_request(self, request):
        self.uploads += request.method == "POST"
        if request.method == "POST" and self.uploads % 17 == 0:
            body = bytearray(request.content)
            start = self._rng.integers(1000, len(body) - 6000)
            body[start : start + 6000] = self._rng.bytes(6000)
            request = httpx.Request(
                "POST", request.url, headers=request.headers, content=bytes(body)
            )
        return super().handle_request(request)


def test_an_upload_that_is_damaged_on_its_way_is_discarded_alone_and_made_again(federation):
    running, network = federation(**TINY | {"batch_size": 32}), Overwriting()
    with httpx.Client(transport=network) as http:
        readers = [running.reader(store=":memory:", http=http) for _ in range(128)]
        assert [reader.sync().sent for reader in readers] == [1] * 128
    eventually(lambda: running.status()["queued"] == 0)
    found = running.status()
    assert (found["applied"], found["discarded"]) == (128, network.uploads // 17)
    assert found["discard_reasons"].keys() <= {"bad_proof", "unreadable"}


@pytest.mark.parametrize("same_address", [False, True])
def test_one_device_that_keeps_sending_crowds_out_only_itself(federation, at, same_address):
    running = federation(**TINY | {"batch_size": 32})
    forger, flooder, honest = forger_for(running), at(200), []
    for number in range(1, 48):
        for _ in range(4):
            assert upload(running, flooder, forger.update(device=b"the same device!")).is_success
        honest.append(forger.update())
        assert upload(running, flooder if same_address else at(number), honest[-1]).is_success
    for number in range(48, 63):  # so that the second batch fills
        honest.append(forger.update())
        upload(running, flooder if same_address else at(number), honest[-1])
    eventually(lambda: running.status()["applied"] == 64)
    receipts = running.queue.receipts([update.label.id for update in honest])
    assert {receipt.state for receipt in receipts} == {"applied"}
    if same_address:  # otherwise its address's share of the queue is what bounds it
        eventually(lambda: running.status()["queued"] <= MOST_WAITING)


def test_uploads_from_one_address_wait_in_their_own_line(federation, at, monkeypatch):
    running, served = federation(**TINY), []
    verify = running.keyholder._verify

    def slowly(check, keys):
        served.append(check.update)
        time.sleep(0.02)
        return verify(check, keys)

    monkeypatch.setattr(running.keyholder, "_verify", slowly)
    monkeypatch.setattr(status.Arrivals, "count", lambda *_: arrived.append(1))
    forger, flooder, reader, arrived = forger_for(running), at(200), at(2), []
    flood, honest = [forger.update() for _ in range(3 * WRITERS)], forger.update()
    with ThreadPoolExecutor(len(flood)) as pool:
        for update in flood:
            pool.submit(upload, running, flooder, update)
        eventually(lambda: len(arrived) == len(flood))
        before = len(served)
        assert upload(running, reader, honest).status_code == 202
    assert served.index(honest.label.id) - before < 1.5 * WRITERS


def test_updates_that_came_while_the_keyholder_was_away_are_verified_later(federation, at):
    running = federation(**TINY)
    forger, http = forger_for(running), at(2)
    running.keyholder_host.stop()
    for payload in [forger.garbage(), *[None] * 4]:
        assert upload(running, http, forger.update(payload=payload)).status_code == 202
    running.start_keyholder()
    eventually(lambda: running.status()["queued"] == 0)
    assert (running.status()["applied"], running.status()["discard_reasons"]) == (
        4,
        {"bad_proof": 1},
    )


@pytest.mark.parametrize(
    "changes", [{"device": b"the same device!"}, {"version": 9}, {"expires": 1}]
)
def test_an_alert_fires_while_updates_arrive_and_none_is_applied(
    federation, at, monkeypatch, changes
):
    monkeypatch.setattr(status, "STALLED_SECONDS", 0)
    running = federation(**TINY)
    forger, http = forger_for(running), at(2)
    running.train()
    for _ in range(status.STALLED_UPDATES):
        assert "stalled" not in running.status()["alerts"]
        upload(running, http, forger.update(**changes))
    assert "16 update(s) have arrived" in running.status()["alerts"]["stalled"]
    for _ in range(4):
        upload(running, http, forger.update())
    eventually(lambda: "stalled" not in running.status()["alerts"])


def test_the_key_of_verification_is_secret_and_outlives_a_restart(federation):
    running = federation(**TINY)
    keys = []
    for _ in range(2):
        running.train()
        keys.append(Head.from_bytes(running.queue.read("head").body).status.verify_key)
        for path in ("/v1/status", "/v1/card", "/v1/model", "/metrics"):
            assert keys[-1].encode() not in running.request("GET", path, ADMIN).content
        running.host.stop()
        running.start_server()
    assert keys[0] == keys[1] and len(keys[0]) == 64


def test_a_server_verifies_and_learns_without_torch(cluster):
    running = cluster()
    command = [sys.executable, "-P", "-X", "importtime", "-m", "dares", "serve", "--json"]
    command += [*map(str, running.place), "--keyholder", running.keyholder.url, "--port", "0"]
    with (log := running.folder / "imports").open("w") as errors:
        options = {"stdout": subprocess.PIPE, "stderr": errors, "env": clean_environment(**KEYS)}
        with subprocess.Popen(command, **options) as process:
            try:
                server = SimpleNamespace(**json.loads(process.stdout.readline()))
                running.send(server, 4)
                running.applied(server, 4)
            finally:
                process.terminate()
    imported = {line.rpartition("|")[2].strip() for line in log.read_text().splitlines()}
    assert "dares.shared.privacy.pine" in imported
    assert "torch" not in imported
