"""The client against a network, and a server, that misbehave."""

import json
import sys
import time

import httpx
import numpy as np
import pytest

import dares
from dares.client.storage import episodes
from dares.shared.errors import ProtocolError, ServiceError
from dares.shared.io import connection
from dares.shared.io.parsing import pack, unpack


class Meddler(httpx.HTTPTransport):
    """Passes requests to the real server, through `meddle(request, send)`."""

    def __init__(self):
        super().__init__(verify=False)
        self.uploads = []
        self.meddle = lambda request, send: send()

    def handle_request(self, request):
        if request.method == "POST":
            self.uploads.append(request.content)

        def send():
            response = httpx.HTTPTransport.handle_request(self, request)
            response.read()
            return response

        return self.meddle(request, send)


@pytest.fixture
def solo(federation):
    return federation(plain=True, batch_size=1, max_staleness=1)


@pytest.fixture
def network():
    return Meddler()


@pytest.fixture
def pauses(monkeypatch):
    taken = []
    clock = type("Time", (), {"sleep": taken.append, "monotonic": connection.time.monotonic})
    monkeypatch.setattr(connection, "time", clock)
    return taken


def test_pauses_between_tries_are_jittered(solo, network, pauses):
    network.meddle = lambda request, send: httpx.Response(503)
    for _ in range(2):
        with pytest.raises(ServiceError, match="503"):
            solo.client(http=httpx.Client(transport=network)).sync()
    assert len(set(pauses)) == 4


def test_the_outbox_is_bounded(federation, monkeypatch):
    monkeypatch.setattr(episodes, "MAX_EPISODES", 5)
    client = federation(episode_length=1).reader(clicks=20)
    assert client.sync(limit=0).waiting == 5
    assert len(client.export()["events"]) == 20


def _spoil(change):
    def spoiled(body):
        tensors, metadata = unpack(body, "the model")
        tensors = {name: np.array(tensor) for name, tensor in tensors.items()}
        header = json.loads(metadata["dares"])
        change(tensors, header)
        return pack(tensors, {"dares": json.dumps(header)})

    return spoiled


SPOILED_MODELS = {
    "truncated": lambda body: body[:-10],
    "a web page": lambda body: b"<html>Sign in to the network</html>",
    "nan": _spoil(lambda tensors, _: tensors["rows"].fill(np.nan)),
    "shape": _spoil(lambda t, _: t.update({k: v.T for k, v in t.items() if k.endswith("rows")})),
    "scales": _spoil(lambda t, _: t.update(offset_scales=t["offset_scales"][1:])),
    "infinite offsets": _spoil(lambda tensors, _: tensors["offset_scales"].fill(np.inf)),
    "slots": _spoil(lambda tensors, _: tensors.update(slots=tensors["slots"][:-1])),
    "format": _spoil(lambda _, header: header.update(format=0)),
    "import": _spoil(lambda _, header: header["card"].update(agent="os:system")),
    "enormous": _spoil(lambda _, h: h["card"]["options"].update(slots=1_000_000, width=512)),
}


@pytest.mark.parametrize("fault", [*SPOILED_MODELS, "catalogue"])
def test_a_bad_download_is_refused_and_the_last_good_one_stays(solo, network, fault):
    http, now = httpx.Client(transport=network), time.time()  # scores move with the clock
    client = solo.reader(http=http, explore=0, contribute=False, clock=lambda: now)
    solo.train()
    client.sync()
    before = client.recommend(shown=False)
    solo.train()
    solo.request("PATCH", "/v1/catalog", json={"items": [{"item": "new"}]})

    def spoil(request, send):
        response = send()
        if request.url.path == "/v1/catalog":
            change = response.json() | {"items": [{"item": "new", "expires": "soon"}]}
            return httpx.Response(200, json=change)
        body = SPOILED_MODELS.get(fault, bytes)(response.content)
        return httpx.Response(200, content=body, headers={"X-Dares-Catalog": "changed.2"})

    network.meddle = spoil
    with pytest.raises(ProtocolError, match="catalogue" if fault == "catalogue" else "model"):
        client.sync()
    assert client.recommend(shown=False) == before


@pytest.mark.parametrize("scheme", ["socks5", "socks4"])
def test_a_proxy_that_cannot_be_used_is_named_when_it_is_needed(tmp_path, monkeypatch, scheme):
    monkeypatch.setitem(sys.modules, "socksio", None)
    monkeypatch.setattr("httpx._utils.getproxies", lambda: {"all": f"{scheme}://me:pw@127.0.0.1:1"})
    with dares.Client("https://recs.invalid", tmp_path / "store.db") as client:
        client.record("item-1")
        with pytest.raises(dares.SettingsError, match="ALL_PROXY") as raised:
            client.sync()
    assert "pw" not in str(raised.value)
