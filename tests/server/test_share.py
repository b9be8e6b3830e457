"""A busy server asks for a share of devices, and says so with every model."""

from harness import eventually
from rig.devices import TINY, Forger

from dares.server.learning import throttle
from dares.shared.protocol.model import Model


def test_the_share_falls_is_published_outlives_a_restart_and_recovers(
    federation, backend, monkeypatch
):
    for name, brief in ("PERIOD_SECONDS", 0.3), ("PERIOD_UPDATES", 0), ("LAG_SECONDS", 0):
        monkeypatch.setattr(throttle, name, brief)
    site, busy = "https://news.example", {"updates_per_second": 1, "max_staleness": 1000}
    running = federation(redis_url=backend, origins=[site], plain=True, **TINY | busy)
    first = running.request("GET", "/v1/model")
    assert first.headers["X-Dares-Share"] == "1"
    forger = Forger(Model.from_bytes(first.content).card.terms)

    def flood():
        running.request("POST", "/v1/updates", content=forger.update().to_bytes())
        return running.status()["share"] < 1

    eventually(flood)
    monkeypatch.setattr(throttle, "PERIOD_SECONDS", 1e9)
    running.host.stop()
    running.start_server()
    eventually(lambda: (status := running.status())["ready"] and status["queued"] < 4)
    before, etag = running.status(), running.request("GET", "/v1/model").headers["ETag"]
    reply = running.request("GET", "/v1/model", headers={"If-None-Match": etag, "Origin": site})
    assert reply.status_code == 304
    assert float(reply.headers["X-Dares-Share"]) == before["share"] < 1
    assert "X-Dares-Share" in reply.headers["Access-Control-Expose-Headers"]

    monkeypatch.setattr(throttle, "PERIOD_SECONDS", 0.05)
    eventually(lambda: running.status()["share"] == 1)
    assert running.status()["step"] == before["step"]
