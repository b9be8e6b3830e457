"""An agent's private vector on a real device, and gradients that are not finite."""

import copy
import json

import httpx
import numpy as np
import pytest
from rig.gateway import Gateway, passing

from dares.client.storage.store import Store
from dares.shared.agents.agent import Agent
from dares.shared.agents.factorization import FactorizationAgent
from dares.shared.agents.registry import BUILT_IN
from dares.shared.protocol.update import Update

MARK = np.float32(0.7654321)


class Counting(Agent):
    """Its vector counts the episodes that it has learned, and that is the score of every item."""

    name, private_size = "counting", 2

    def initial(self, rng):
        return {"bias": np.zeros(1, np.float32)}

    def adapt(self, weights, items, episode):
        return np.array([1 + (0 if episode.private is None else episode.private[0]), MARK])

    def loss(self, weights, items, episodes):
        return weights["bias"].sum(1), np.ones((len(episodes), 4), np.int64)

    def scorer(self, weights, items):
        return lambda query: np.full(len(items), 0.0 if query.private is None else query.private[0])


@pytest.fixture
def site(federation, monkeypatch):
    """Starts a server that applies each update alone, behind a gateway that clients go through."""
    gateways = []
    monkeypatch.setitem(BUILT_IN, Counting.name, Counting)

    def start(agent=Counting, **settings):
        running = federation(agent=agent, **{"plain": True, "batch_size": 1} | settings)
        gateways.append(gateway := Gateway(running))
        seen = copy.copy(running)
        seen.url = gateway.url
        return seen, gateway

    yield start
    for gateway in gateways:
        gateway.stop()


def read(client, *items, wait=30):
    for item in items:
        client.record(f"item-{item}")
    client.end_visit()
    return client.sync(wait)


def score(client):
    return client.recommend(1, shown=False)[0].score


def test_it_learns_once_for_each_episode_and_pass_and_outlives_a_restart(site, tmp_path):
    running, _ = site(passes=2)
    options = {"store": tmp_path / "own.db", "max_passes": 2}
    with running.client(**options) as client:
        assert "private" not in client.export()
        assert read(client, 1).sent + read(client, 2).sent == 4
    client = running.client(**options)
    assert (score(client), json.loads(json.dumps(client.export()))["private"]) == (4, [4, MARK])
    client.erase()
    assert (score(client), "private" in client.export()) == (0, False)
    assert all(b"0.76543" not in file.read_bytes() for file in tmp_path.glob("own.db*"))


def test_an_update_that_is_recomputed_or_resent_teaches_it_nothing_more(site):
    running, gateway = site()
    client = running.client()
    gateway.refuse_uploads(409)
    assert (read(client, 1).sent, len(set(gateway.uploads))) == (0, 3)
    gateway.on_upload(lambda request, send: httpx.Response(202, json={"state": "queued"}))
    assert client.sync().sent == 1
    lost = {"state": "discarded", "reason": "rolled_back"}
    gateway.meddle = lambda request, send: httpx.Response(200, json=lost)
    assert client.settle()
    gateway.meddle = passing
    assert (client.sync(30).sent, client.export()["private"][0]) == (1, 1)


def test_no_lesson_is_lost_to_another_process(site, tmp_path):
    running, _ = site()

    class Overtaken(Counting):
        def adapt(self, weights, items, episode):
            if episode.private is None:
                read(other, 2, wait=0)  # a live click goes before the import
            return super().adapt(weights, items, episode)

    slow = running.client(tmp_path / "own.db", agent=Overtaken)
    other = running.client(tmp_path / "own.db")
    other.sync = lambda wait, sync=other.sync: sync(wait, limit=1) and other.settle(30)
    slow.import_history(["item-1"])
    slow.sync(30)
    assert slow.export()["private"][0] == running.status()["applied"] == 2


@pytest.mark.parametrize("plain", [True, False])
def test_no_request_depends_on_it_but_through_the_gradient(site, plain):
    running, gateway = site(plain=plain, batch_size=2)
    client = running.client()
    assert read(client, 1, wait=0).sent + read(client, 2, wait=0).sent == 2
    assert client.export()["private"] == [2, MARK]
    sent = b"".join(
        f"{request.url} {request.headers.raw}".encode() + request.content
        for request in gateway.requests
    )
    for form in (b"0.76543", b"private", MARK.tobytes(), np.float64(MARK).tobytes()):
        assert form not in sent
    first, second = map(Update.from_bytes, gateway.uploads)
    assert first.payload.gradient.shape == (1,)  # the bias, with no room for more
    assert not plain or abs(int(first.payload.gradient[0]) - second.payload.gradient[0]) <= 1


def test_it_serves_a_person_who_refuses_and_takes_nothing_of_that_time_into_an_update(site):
    running, gateway = site()
    client = running.client()
    for item in range(3):
        read(client, item)
    client.contribute = False
    read(client, 4, 5)
    assert (score(client), "private" in client.export(), len(gateway.uploads)) == (1, False, 3)
    client.contribute = True
    read(client, 6)
    assert client.export()["private"][0] == 1


def test_it_is_dropped_for_a_model_of_another_shape_or_when_damaged(site, tmp_path):
    path, vectors = tmp_path / "own.db", []
    for settings in ({"width": 4}, {"width": 6}, {"width": 6, "slots": 70, "inertia": 1e4}):
        running, _ = site(FactorizationAgent, **settings)
        running.train()
        with running.client(path) as client:
            client.sync()
            assert len(client.recommend(3, shown=False)) == 3
            assert read(client, len(vectors)).sent == 1
            vectors.append(client.export()["private"])
    assert [*map(len, vectors)] == [5, 7, 7]
    assert np.linalg.norm(vectors[2]) < np.linalg.norm(vectors[1]) / 10  # it began again at zero

    store = Store(path)
    store.set_fact("private", [1, 2, 3])
    store.close()
    client = running.client(path)
    assert ("private" in client.export(), len(client.recommend(3))) == (False, 3)


def test_a_gradient_that_is_not_finite_goes_as_zeros_and_is_reported_once(site):
    class Broken(Counting):
        def loss(self, weights, items, episodes):
            losses, counters = super().loss(weights, items, episodes)
            return losses * np.nan, counters

    running, gateway = site()
    report = read(client := running.client(agent=Broken), 1)
    assert (report.sent, report.not_finite, client.sync().not_finite) == (1, 1, 0)
    assert not Update.from_bytes(gateway.uploads[0]).payload.gradient.any()
    assert read(running.client(), 1).not_finite == 0


def test_a_vector_that_is_not_finite_is_not_kept(site):
    class Broken(Counting):
        def adapt(self, weights, items, episode):
            first = episode.private is None
            return super().adapt(weights, items, episode) * (1 if first else np.inf)

    client = site()[0].client(agent=Broken)
    assert [read(client, item).not_finite for item in (1, 2)] == [0, 1]
    assert (client.export()["private"][0], score(client)) == (1, 1)
