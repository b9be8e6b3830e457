"""The model on the wire: small, the same for every device, and bounded when it is inflated."""

import gzip
import hashlib
import tracemalloc

import httpx
import numpy as np
import pytest
from harness import JOIN, eventually

from dares.server.api import published
from dares.server.storage.checkpoint import Checkpoint
from dares.shared.catalog.items import ItemTable
from dares.shared.episodes import Cut, Episode, Log
from dares.shared.errors import ProtocolError, ServiceError
from dares.shared.io.compression import compressed
from dares.shared.io.connection import Connection
from dares.shared.protocol.model import Model


@pytest.mark.parametrize(("news", "steps"), [(False, 254), (True, 14)])
def test_the_download_gives_exact_gradients_and_close_ranking_weights(federation, news, steps):
    running = federation(news=news)
    running.train(batches=3)
    learner = Checkpoint.from_bytes(running.queue.read("checkpoint").body).learner()
    exact, reply = learner.model(), running.request("GET", "/v1/model")
    served = Model.from_bytes(reply.content)

    def used(weights):
        tensors = exact.layout.split(weights)
        return tensors | {"rows": tensors["rows"][exact.slots != 0]}

    gaps, errors = used(exact.ranking - exact.training), used(exact.ranking - served.ranking)
    assert gaps["rows"].any()
    for name, gap in gaps.items():
        assert used(served.training)[name].tobytes() == used(exact.training)[name].tobytes()
        assert np.abs(errors[name]).max() <= np.abs(gap).max() / steps + 1e-6
    assert not served.layout.split(served.training)["rows"][exact.slots == 0].any()
    assert reply.num_bytes_downloaded < (0.4 if news else 0.3) * len(exact.to_bytes())

    encoder, events = exact.card.encoder, np.arange(9)
    items = ItemTable.build(running.catalog, encoder).with_slots(served.slots)
    context, profile = encoder.contexts([{}] * 9).dense(), encoder.users([{}]).dense()[0]
    log = Log(events * 5, events % 3 > 0, events * 60.0, context, profile)
    episodes = [Episode(log, Cut(events[2:], None, events[:0]), seed=0)]
    ours, theirs = (
        learner.agent.gradients(m.training, items, episodes)[0] for m in (served, exact)
    )
    assert ours.any() and np.array_equal(ours, theirs)


def test_the_model_is_gzipped_once_for_those_who_ask(federation, monkeypatch):
    calls = []
    monkeypatch.setattr(
        published, "compressed", lambda data, **how: calls.append(1) or compressed(data, **how)
    )
    running = federation()
    for accepted, coding in [
        ("gzip", "gzip"),
        ("br, GZIP;q=0.5", "gzip"),
        ("gzip;q=0, br", None),
        ("identity", None),
        ("", None),
    ]:
        reply = running.request("GET", "/v1/model", headers={"Accept-Encoding": accepted})
        assert reply.headers.get("Content-Encoding") == coding
        assert reply.headers["Vary"] == "Accept-Encoding, Authorization"
        digest = f'"{hashlib.sha256(reply.content).hexdigest()}"'
        assert reply.headers["ETag"] == ("W/" if coding else "") + digest
    assert len(calls) == 1
    fetched = Connection(running.url, JOIN).request("GET", "/v1/model")
    assert (fetched.headers["Content-Encoding"], fetched.body) == ("gzip", reply.content)
    running.train()
    assert Model.from_bytes(running.request("GET", "/v1/model").content).step == 1


def answering(body):
    def answer(_):
        return httpx.Response(200, headers={"Content-Encoding": "gzip"}, content=iter([body]))

    http = httpx.Client(transport=httpx.MockTransport(answer))
    return Connection("http://localhost", None, http=http)


def test_a_reply_is_bounded_as_it_inflates():
    assert answering(gzip.compress(bytes(2**20))).request("GET", "/").body == bytes(2**20)
    bomb = answering(gzip.compress(bytes(2**25), 1))
    tracemalloc.start()
    try:
        with pytest.raises(ServiceError, match="more than the 1,048,576 bytes"):
            bomb.request("GET", "/")
        assert tracemalloc.get_traced_memory()[1] < 2**23
    finally:
        tracemalloc.stop()


WHOLE = gzip.compress(b"weights", mtime=0)


@pytest.mark.parametrize("body", [b"weights", WHOLE[:-1], WHOLE + b"x", WHOLE[:-8] + bytes(8)])
def test_bad_gzip_is_a_clear_error(body):
    with pytest.raises(ProtocolError, match="not valid gzip"):
        answering(body).request("GET", "/")


def test_the_models_answer_names_the_keyholders_keys_and_the_time(federation):
    running = federation(origins=["https://news.example"])

    def names_every_key(**headers):
        reply = running.request("GET", "/v1/model", JOIN, headers)
        keys = ",".join(key.hex() for key in running.keyholder.keyring.private_keys())
        return reply.headers.get("X-Dares-Keyholder") == keys and reply

    etag = eventually(names_every_key).headers["ETag"]
    running.keyholder.keyring.add_key()
    asked = {"If-None-Match": etag, "Origin": "https://news.example"}
    reply = eventually(lambda: names_every_key(**asked))
    assert (reply.status_code, reply.headers["X-Dares-Keyholder"].count(",")) == (304, 1)
    exposed = reply.headers["Access-Control-Expose-Headers"].split(", ")
    assert {"Date", "X-Dares-Keyholder"} <= set(exposed) and "Date" in reply.headers
    assert "X-Dares-Keyholder" not in federation(plain=True).request("GET", "/v1/model").headers
