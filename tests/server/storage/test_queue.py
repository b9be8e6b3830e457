"""The contract that both queues keep."""

import secrets
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest
import redis
from harness import eventually

from dares.server.learning.batching import Ticket
from dares.server.storage.location import Storage
from dares.server.storage.queue import QUEUED, Commit, Limits
from dares.shared.errors import BusyError
from dares.shared.privacy.scheme import max_update_bytes
from dares.shared.protocol.terms import Terms
from dares.shared.protocol.update import Label, Receipt, discarded

APPLIED = Receipt(state="applied", version=1)


def name(number):
    return f"{number:032x}"


def ticket(number):
    return Ticket(label=Label(id=name(number), version=0, step=0), envelope="ab", expires=9)


def settle(queue, receipts):
    named = {name(number): receipt for number, receipt in receipts.items()}
    assert queue.commit(Commit("head", queue.read("head").revision, {"head": b"."}, settle=named))


@pytest.fixture
def connect(tmp_path, backend):
    """Each call is another process's connection to the same queue."""
    namespace = secrets.token_hex(6)
    with ExitStack() as stack:
        yield lambda **limits: stack.enter_context(
            closing(Storage(tmp_path, backend, namespace, True, Limits(**limits)).open())
        )


def test_updates_stay_queued_in_order_until_they_are_settled(connect):
    queue = connect()
    for number in (3, 1, 2):
        assert queue.put(ticket(number), bytes([0, 255, number])) is None
    assert queue.window(2) == queue.window(2) == [ticket(3), ticket(1)]
    settle(queue, {1: APPLIED})
    assert connect().window(9) == [ticket(3), ticket(2)]
    assert queue.bodies([name(2), name(1)]) == [bytes([0, 255, 2]), None]
    assert queue.receipts([name(1), name(2), name(9)]) == [APPLIED, QUEUED, None]
    assert queue.receipts([]) == queue.bodies([]) == []


def test_a_known_id_changes_nothing(connect):
    queue = connect()
    queue.put(ticket(1), b"first")
    assert queue.put(ticket(1), b"second") == QUEUED
    assert queue.bodies([name(1)]) == [b"first"]
    settle(queue, {1: APPLIED})
    assert queue.put(ticket(1), b"third") == APPLIED
    assert queue.counts() == {"accepted": 1, "applied": 1, "queued": 0, "bytes": 0}


def test_an_update_is_settled_only_once(connect):
    queue = connect()
    queue.put(ticket(1), b"x")
    settle(queue, {1: discarded("expired"), 2: APPLIED})
    settle(queue, {1: APPLIED})
    assert queue.receipts([name(1), name(2)]) == [discarded("expired"), None]
    assert queue.counts() == {"accepted": 1, "discarded:expired": 1, "queued": 0, "bytes": 0}


@pytest.mark.parametrize("limit", [{"updates": 2}, {"bytes": 29}])
def test_a_full_queue_refuses_and_drops_nothing(connect, limit):
    queue = connect(**limit)
    for number in (1, 2):
        queue.put(ticket(number), bytes(10))
    with pytest.raises(BusyError):
        queue.put(ticket(3), bytes(10))
    assert queue.put(ticket(1), bytes(10)) == QUEUED
    assert queue.counts() == {"accepted": 2, "queued": 2, "bytes": 20}
    settle(queue, {1: APPLIED})
    assert queue.put(ticket(3), bytes(10)) is None


def test_only_the_newest_receipts_are_remembered(connect):
    queue = connect(receipts=3)
    for number in range(7):
        queue.put(ticket(number), b"x")
    settle(queue, dict.fromkeys(range(1, 7), APPLIED))
    assert queue.receipts([name(n) for n in range(7)]) == [QUEUED] + [None] * 3 + [APPLIED] * 3


def test_a_commit_from_an_old_revision_changes_nothing(connect):
    first, second = connect(), connect()
    first.put(ticket(1), b"x")
    assert first.commit(Commit("head", 0, {"head": b"first", "other": b""}))
    late = Commit("head", 0, {"head": b"late", "new": b"late"}, ["other"], {name(1): APPLIED})
    assert not second.commit(late)
    assert second.read_all("head", "other", "new") == [(1, b"first"), (1, b""), (0, b"")]
    assert second.receipts([name(1)]) == [QUEUED]
    assert second.commit(Commit("head", 1, {"head": b"next"}, ["other"]))
    assert first.read_all("head", "other") == [(2, b"next"), (0, b"")]


def test_racing_processes_neither_lose_nor_repeat(connect):
    def race(queue):
        new = sum(queue.put(ticket(number), b"x") is None for number in range(20))
        for _ in range(10):
            while True:
                revision, body = queue.read("head")
                if queue.commit(Commit("head", revision, {"head": body + b"."})):
                    break
        return new

    with ThreadPoolExecutor() as pool:
        assert sum(pool.map(race, [connect() for _ in range(4)])) == 20
    assert connect().read("head") == (40, b"." * 40)


def test_one_process_holds_the_lease(connect):
    queue = connect()
    assert not queue.has_learner()
    assert queue.lease("a", 3600) and queue.lease("a", 3600) and queue.has_learner()
    assert not queue.lease("b", 3600) and not queue.lease("b", 0)
    assert queue.lease("b", 3600, force=True) and not queue.lease("a", 3600)
    assert queue.lease("b", 0) and not queue.has_learner()
    assert queue.lease("a", 0.01)
    eventually(lambda: queue.lease("b", 3600))


def test_limits_always_hold_two_batches_and_every_receipt_that_matters():
    large = {"batch_size": 4096, "size": 400_000, "counter_norm": 8, "lifetime": 9}
    terms = Terms(masked=False, clip=None, arms=("a",), **large)
    limits = Limits().widened_for(terms, max_staleness=1000)
    assert limits.bytes >= 2 * 4096 * max_update_bytes(terms)
    assert limits.receipts > 4096 * 1000


def test_redis_keeps_nothing_of_refused_writes(tmp_path, redis_url):
    with closing(Storage(tmp_path, redis_url, "leftovers", limits=Limits(1)).open()) as queue:
        queue.put(ticket(1), b"x")
        queue.put(ticket(1), b"x")
        with pytest.raises(BusyError):
            queue.put(ticket(2), b"x")
        assert not queue.commit(Commit("head", 7, {"head": b"x"}))
    with redis.Redis.from_url(redis_url) as connection:
        assert connection.keys("{leftovers}:staged*") == []
