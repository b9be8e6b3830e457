"""Wrong clocks are named, cost no queued update, and need no restart once they are right."""

import time

import pytest
from harness import JOIN, eventually
from rig.devices import TINY, Forger
from rig.processes import WrongClock

from dares.server import trainer
from dares.server.storage.catalog import CatalogLog
from dares.server.storage.head import HEAD, Head
from dares.server.storage.heartbeats import Heartbeats
from dares.server.tickets import ticket_for
from dares.shared.catalog.schema import Schema

HOUR, DAY = 3600, 86_400


def upload(running, count, ahead=0):
    head = Head.from_bytes(running.queue.read(HEAD).body)
    forger = Forger(head.terms, running.public_key, clock=lambda: time.time() + ahead)
    for _ in range(count):
        body = forger.update(head.version, head.step).to_bytes()
        assert running.request("POST", "/v1/updates", JOIN, content=body).status_code == 202


def named(status):
    return eventually(lambda: "clock" in (found := status())["alerts"] and found)


def recovered(status, applied):
    found = eventually(lambda: (now := status())["applied"] == applied and now["ready"] and now)
    return (found["discarded"], found["alerts"], found["clock_skew"]) == (0, {}, 0)


@pytest.mark.parametrize(
    ("ahead", "words"), [(-3 * HOUR, "3 hours behind"), (2 * DAY, "2 days ahead of")]
)
def test_a_keyholders_wrong_clock(federation, caplog, ahead, words):
    running = federation(**TINY)
    upload(running, 3)
    running.keyholder.clock = lambda: time.time() + ahead
    upload(running, 5)  # before the learner's next look at it
    status, said = named(running.status), f"the keyholder's clock is {words} this server's"
    assert said in status["alerts"]["clock"] and said in status["waiting"]
    assert (status["ready"], status["queued"]) == (False, 8)
    assert status["clock_skew"] == pytest.approx(ahead, abs=5)
    assert said in running.request("GET", "/readyz", None).json()["detail"]
    metrics = running.request("GET", "/metrics", JOIN).text
    assert f"dares_clock_skew_seconds {status['clock_skew']}" in metrics
    eventually(lambda: said in caplog.text)
    assert "X-Dares-Doubtful-Date" in running.request("GET", "/v1/model", JOIN).headers
    running.keyholder.clock = time.time
    assert recovered(running.status, 8)
    assert "X-Dares-Doubtful-Date" not in running.request("GET", "/v1/model", JOIN).headers


def test_no_judgement_of_a_clock_that_has_just_jumped_is_acted_on(federation, monkeypatch):
    monkeypatch.setattr(trainer, "CHORE_SECONDS", 3600)  # the learner looks once, at the start
    running = federation(**TINY)
    eventually(lambda: Head.from_bytes(running.queue.read(HEAD).body).status.key_ids)
    times = iter([time.time()] * 8)  # four updates are verified by then, and not yet offered
    running.keyholder.clock = lambda: next(times, time.time() + 2 * DAY)
    upload(running, 5)
    eventually(lambda: "2 days ahead" in (running.status()["waiting"] or ""))
    assert running.status()["queued"] == 5


def test_a_little_skew_stops_nothing_and_early_updates_are_explained(federation):
    running = federation(**TINY)
    running.keyholder.clock = lambda: time.time() - 200
    upload(running, 4)
    status = eventually(lambda: (now := running.status())["applied"] and now["clock_skew"] and now)
    assert (status["ready"], status["alerts"]) == (True, {})
    upload(running, 8, ahead=3 * HOUR)
    eventually(lambda: "8 update(s) were sealed by a clock" in (running.status()["waiting"] or ""))


@pytest.mark.parametrize("ahead", [2 * DAY, -2 * DAY])
def test_a_servers_wrong_clock_expires_nothing(cluster, ahead):
    running, clock = cluster(), WrongClock(0)
    server = running.add_server(target=clock.target)
    running.send(server, 3)
    clock.ahead.value = ahead
    assert "2 days" in named(lambda: running.status(server))["waiting"]
    running.send(server, 5)
    clock.ahead.value = 0
    assert recovered(lambda: running.status(server), 8)


@pytest.mark.parametrize("ahead", [2 * DAY, -2 * DAY])
def test_two_servers_that_disagree(cluster, redis_url, ahead):
    running, clock = cluster(redis_url, plain=True), WrongClock(0)
    learner = running.add_server(target=clock.target)
    eventually(lambda: running.status(learner)["ready"])
    other = running.add_server(target=WrongClock(0).target)
    clock.ahead.value = ahead
    for server, lead in (learner, -ahead), (other, ahead):
        status = named(lambda server=server: running.status(server))
        assert "another server process's clock is 2 days" in status["waiting"]
        assert not status["ready"] and status["clock_skew"] == pytest.approx(lead, abs=30)
        assert "another server process's clock" in server.log.read_text()
        running.send(server, 3)
    running.applied(other, 4)
    clock.ahead.value = 0
    eventually(lambda: running.status(learner)["ready"])
    running.send(other, 2)
    assert recovered(lambda: running.status(other), 8)


@pytest.mark.parametrize("ahead", [2 * DAY, -2 * DAY])
def test_a_clock_that_jumps_between_two_heartbeats_expires_nothing(bench, monkeypatch, ahead):
    running, true_time = bench(plain=True), time.time
    Heartbeats(running.queue).beat(learner=False)
    (others := running.trainer.others).beat(learner=True)
    running.send(2)
    update = running.forger.update()
    monkeypatch.setattr(time, "time", lambda: true_time() + ahead)
    ticket = ticket_for(update, update.to_bytes(), 0, running.head(), None, others.latest)
    assert ticket.expires > true_time()
    running.drain()
    assert running.counts() == {"queued": 2}


@pytest.mark.parametrize("news", ["another process is heard", "the clock is set right"])
def test_a_fast_learner_heeds_a_slower_clock_at_once(bench, monkeypatch, news):
    monkeypatch.setattr(trainer, "CHORE_SECONDS", 3600)  # the learner looks once, at the start
    running, true_time = bench(plain=True), time.time
    with monkeypatch.context() as wrong:
        wrong.setattr(time, "time", lambda: true_time() + 2 * DAY)
        running.drain()
    running.send(2)
    if news == "another process is heard":
        Heartbeats(running.queue).beat(learner=False)
        monkeypatch.setattr(time, "time", lambda: true_time() + 2 * DAY)
        running.trainer.others.beat(learner=True)
    running.send(2)
    running.drain()
    assert running.counts() == {"applied": 4}


def test_a_server_that_was_fast_is_restarted_on_another_port(cluster):
    running = cluster(plain=True)
    fast = running.add_server(target=WrongClock(2 * HOUR).target)
    running.send(fast, 6)
    running.applied(fast, 4)
    fast.kill()
    right = running.add_server(target=WrongClock(0).target)
    running.send(right, 2)
    assert recovered(lambda: running.status(right), 8)
    timeline = running.request(right, "GET", "/v1/status?span=hour").json()["timeline"]
    assert timeline["end"] == pytest.approx(time.time(), abs=60)


def test_embargoes_hold_again_after_a_clock_that_was_fast(bench):
    queue, now = bench(plain=True).queue, time.time()
    early, later = ({"item": name, "published": now + HOUR} for name in ("early", "later"))
    CatalogLog(queue, "own", lambda: now + 2 * DAY).edit([early], [], Schema())
    right = CatalogLog(queue, "own")
    assert right.edit([later], [], Schema()).withheld == 2
    (restarted := CatalogLog(queue, "own")).refresh()
    assert restarted.records(public=True) == []
