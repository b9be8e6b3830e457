"""An address's share of a batch and of the queue."""

import time
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest

from dares.server.learning import fairness
from dares.server.learning.batching import Ticket
from dares.server.learning.fairness import MEMORY_SECONDS, PATIENCE_SECONDS, Fairness
from dares.server.storage.queue import Limits
from dares.shared.protocol.update import Label

FLOODER = -1


def tickets(owners):
    labels = (Label(id=f"{n:032x}", version=0, step=0) for n in range(len(owners)))
    return [Ticket(label=own, owner=int(owner)) for own, owner in zip(labels, owners, strict=True)]


def held(queued):
    return Counter(ticket.owner for ticket in queued)


def after(addresses, room=1000):
    made = Fairness(1 / 8, 32, room, now=0)
    made.notice(tickets(range(addresses)), 0)
    return made


@pytest.mark.parametrize(
    ("addresses", "now", "seats"), [(7, 0, 100), (8, 0, 4), (8, PATIENCE_SECONDS, 100)]
)
def test_an_address_has_its_share_of_seats_only_among_many_and_not_for_ever(addresses, now, seats):
    assert len(after(addresses).seated(tickets([FLOODER] * 100), now)) == seats


def test_addresses_are_forgotten():
    made = after(8)
    made.notice(tickets([FLOODER]), MEMORY_SECONDS)
    assert not made.applies


def test_addresses_take_turns_and_each_keeps_its_order():
    queued = tickets([1, 1, 1, 2, 3, 2])
    assert after(3).seated(queued, 0) == [queued[n] for n in (0, 3, 4, 1, 5, 2)]


@pytest.mark.parametrize("seed", range(30))
def test_whoever_holds_most_loses_first(seed):
    rng = np.random.default_rng(seed)
    queued = tickets(rng.zipf(1.5, rng.integers(500, 1000)))
    lost = after(rng.integers(1, 10)).surplus(queued, stuck=bool(seed % 2))
    kept = held(queued) - held(lost)
    assert all(kept[owner] >= max(kept.values()) - 1 for owner in held(lost))
    assert lost or len(queued) < 800 or not seed % 2


def test_a_site_behind_one_address_loses_nothing_to_a_full_queue():
    assert after(1).surplus(tickets([0] * 1000), stuck=False) == []


def test_one_address_that_poses_as_many_devices_gets_its_share(bench, monkeypatch):
    running = bench(batch_size=16)
    running.queue.limits = Limits(updates=320)
    for address in range(8):
        running.send(owner=address)
    flood = running.send(100, owner=FLOODER)
    running.drain()
    assert running.counts() == {"queued": 8 + 40, "crowded_out": 60}
    assert running.head().status.need == 6
    for address in range(8, 14 + 14):
        running.send(owner=address)
        running.drain()
    receipts = running.queue.receipts([update.label.id for update in flood])
    assert Counter(own.version for own in receipts if own.version) == {1: 2, 2: 2}
    assert running.counts()["applied"] == 32

    monkeypatch.setattr(fairness, "PATIENCE_SECONDS", 0)
    running.trainer.work()
    assert running.counts()["applied"] == 48, "an office gets a batch once one is overdue"


def test_a_flood_that_is_not_used_does_not_lower_the_share_that_is_asked(bench, monkeypatch):
    now = [0]
    monkeypatch.setattr(
        "dares.server.rounds.time", SimpleNamespace(time=time.time, monotonic=lambda: now[0])
    )
    monkeypatch.setattr("dares.server.learning.throttle.PERIOD_UPDATES", 0)
    running = bench(updates_per_second=0.001)
    for now[0] in range(0, 1200, 100):
        running.send(4, device=b"the same device!")
        running.send(payload=running.forger.garbage())
        running.drain()
    assert running.head().status.share == 1
    for now[0] in range(1200, 2400, 100):
        running.train()
    assert running.head().status.share < 1
