"""The client against a network, and a server, that misbehave."""

import json

import httpx
import numpy as np
import pytest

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


def lose_replies(request, send):
    response = send()
    if request.method == "POST":
        raise httpx.ReadError("the reply was lost")
    return response


def test_a_retry_sends_the_same_bytes_and_counts_once(solo, network, pauses):
    network.meddle = lose_replies
    options = {"http": httpx.Client(transport=network), "store": solo.folder / "kept.db"}
    with pytest.raises(ServiceError, match="reply was lost"):
        solo.reader(**options).sync()
    assert len(set(pauses)) == 2  # jittered
    solo.train(batches=3)  # by now the update is too old to be admitted anew
    network.meddle = lambda request, send: send()
    assert solo.client(**options).sync(wait=30)[1:] == (1, 0, False)
    assert (len(network.uploads), len(set(network.uploads))) == (4, 1)
    assert solo.status()["accepted"] == 4


def test_a_stale_update_is_computed_again(solo, network):
    def dawdle(request, send):
        if len(network.uploads) == 1 and request.method == "POST":
            solo.train(batches=2)
        return send()

    network.meddle = dawdle
    assert solo.reader(http=httpx.Client(transport=network)).sync(wait=30) == (3, 1, 0, False)
    assert len(set(network.uploads)) == 2


def test_an_episode_is_not_sent_again_once_the_keyholder_could_have_forgotten_it(solo, network):
    now = 2e9
    network.meddle = lambda r, send: httpx.Response(409) if r.method == "POST" else send()
    client = solo.reader(http=httpx.Client(transport=network), clock=lambda: now)
    assert client.sync()[1:3] == (0, 1)
    attempts, now = len(network.uploads), now + 2 * 86_400
    assert client.sync()[1:3] == (0, 0)
    assert len(network.uploads) == attempts


@pytest.mark.parametrize("seconds", [1, 600])
def test_retry_after_is_honoured(solo, network, pauses, seconds):
    busy = httpx.Response(429, headers={"Retry-After": str(seconds)})
    network.meddle = lambda r, send: busy if len(network.uploads) == 1 and r.content else send()
    client = solo.reader(http=httpx.Client(transport=network))
    report = client.sync()
    if seconds == 1:
        assert (report.sent, len(network.uploads)) == (1, 2)
        assert pauses[0] > 0
    else:
        assert (report.sent, report.outstanding, pauses) == (0, True, [])
        assert not client.settle()
        assert len(network.uploads) == 1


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
    client = solo.reader(http=httpx.Client(transport=network), explore=0, contribute=False)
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
