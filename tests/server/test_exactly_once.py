"""The learner's loop, with a fault placed at each point between an offer and its commit."""

from contextlib import suppress

import numpy as np
import pytest
from rig.devices import forged_steps

from dares.server import rounds
from dares.server.storage.queue import Limits
from dares.server.tickets import ticket_for
from dares.shared.errors import BusyError, ServiceError


class Faulty:
    """Calls `fault` once, just before or just after the `nth` call of one method."""

    def __init__(self, real, method, fault, *, after, nth=1):
        self._real, self._plan, self.left = real, (method, fault, after), nth

    def __getattr__(self, name):
        method, fault, after = self._plan
        if name != method:
            return getattr(self._real, name)

        def call(*arguments):
            self.left -= 1
            if self.left == 0 and not after:
                fault()
            result = getattr(self._real, name)(*arguments)
            if self.left == 0 and after:
                fault()
            return result

        return call


def cut_off():
    raise ServiceError("the connection broke")


def expected_weights(running, payloads):
    """What a learner that nothing disturbs makes of these gradients."""
    for payload in payloads:
        running.send(payload=payload)
    running.drain()
    return running.weights()


@pytest.mark.parametrize("after", [False, True], ids=["request lost", "reply lost"])
@pytest.mark.parametrize(
    ("part", "method", "nth"),
    [("keyholder", "answer", 1), ("keyholder", "answer", 3), ("queue", "commit", 1)],
)
def test_a_lost_message_and_a_restart_change_nothing(bench, backend, part, method, nth, after):
    running = bench(backend)
    payloads = [running.forger.honest() for _ in range(12)]
    for payload in payloads:
        running.send(payload=payload)
    faulty = Faulty(getattr(running, part), method, cut_off, after=after, nth=nth)
    running.restart(**{part: faulty})
    with suppress(ServiceError):
        running.trainer.work()
    assert faulty.left <= 0
    running.restart()
    running.drain()
    assert running.counts() == {"applied": 12}
    assert (running.head().version, forged_steps(running.head().arms)) == (3, 12)
    assert running.keyholder.ledger.batches() == 3
    assert np.array_equal(running.weights(), expected_weights(bench(), payloads))


@pytest.mark.parametrize("method", ["window", "commit"])
def test_a_learner_that_was_only_paused_writes_nothing(bench, backend, method):
    running = bench(backend)
    second, seen = running.new_trainer("second"), []

    def pause():
        running.queue.lease("second", 3600, force=True)  # as when the first one's runs out
        running.send(4)
        assert second.work()
        seen.append(running.queue.read_all("head", "model", "checkpoint"))

    running.send(4)
    running.restart(queue=Faulty(running.queue, method, pause, after=method == "window"))
    assert not running.trainer.work() and not running.trainer.work()
    assert seen == [running.queue.read_all("head", "model", "checkpoint")]
    assert running.counts() == {"applied": 8}
    assert forged_steps(running.head().arms) == 8


def test_a_second_learner_stands_by(bench, backend):
    running = bench(backend)
    running.drain()
    second = running.new_trainer("second")
    running.send(4)
    assert not second.work()
    running.queue.lease("first", 0)
    assert second.work()


def test_new_settings_are_published_over_a_busy_learner(bench, backend):
    running = bench(backend, plain=True)
    running.drain()
    queue = running.queue

    class Overtaken(Faulty):
        def commit(self, commit):
            running.queue = queue
            running.train()
            running.queue = self
            return queue.commit(commit)

    running.queue = Overtaken(queue, None, None, after=False)
    assert running.establish(batch_size=2).terms.batch_size == 2
    running.queue = queue
    running.drain()
    assert running.head().terms.batch_size == 2
    assert running.counts() == {"applied": 4, "other_terms": 4}


def test_deferred_updates_do_not_block_those_behind_them(bench, monkeypatch):
    monkeypatch.setattr(rounds, "GROUP", 8)
    running = bench()
    running.send(15, device=b"the same device!")
    running.drain()
    assert running.head().status.need == 3
    running.send(3)
    running.drain()
    assert running.counts() == {"applied": 4, "queued": 14}


def test_one_device_cannot_keep_the_queue_full(bench, backend):
    running = bench(backend)
    running.queue.limits = Limits(updates=10)
    with pytest.raises(BusyError):
        running.send(11, device=b"the same device!")
    running.drain()
    running.send(3)
    running.drain()
    assert running.counts() == {"crowded_out": 5, "applied": 4, "queued": 4}


def test_a_full_queue_is_left_alone_while_the_keyholder_is_away(bench):
    running = bench()
    running.queue.limits = Limits(updates=8)
    running.send(8)
    running.restart(keyholder=Faulty(running.keyholder, "answer", cut_off, after=False))
    running.trainer.work()
    assert running.counts() == {"queued": 8}
    running.drain()
    assert running.counts() == {"applied": 8}


def test_a_keyholder_with_other_rules_is_reported_before_any_update_waits(bench):
    running = bench(policy={"min_batch_size": 8})
    running.drain()
    assert "batches of 8 or more" in running.head().status.keyholder_trouble


def test_an_update_that_cannot_be_read_back_costs_only_its_batch(bench, backend):
    running = bench(backend)
    body = (update := running.forger.update()).to_bytes()
    ticket = ticket_for(update, body, 0, running.head(), running.keyholder)
    running.queue.put(ticket, body[:900] + bytes([body[900] ^ 1]) + body[901:])
    running.send(7)
    running.drain()
    assert running.counts() == {"damaged": 4, "applied": 4}


def test_updates_held_in_memory_give_the_same_model_as_those_read_back(bench, monkeypatch):
    monkeypatch.setattr("dares.server.rounds.HELD_SECONDS", 3600)
    running = bench()
    running.drain()
    payloads = [running.forger.honest() for _ in range(8)]
    for number, payload in enumerate(payloads):
        update = running.forger.update(payload=payload)
        ticket = ticket_for(update, update.to_bytes(), 0, running.head(), running.keyholder)
        running.queue.put(ticket, b"unread" if number % 3 else update.to_bytes())
        if number % 3:
            running.trainer.notice_update(ticket, update.payload)
    running.drain()
    assert np.array_equal(running.weights(), expected_weights(bench(), payloads))
