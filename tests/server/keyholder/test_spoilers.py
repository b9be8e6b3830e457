"""Devices that spoil batches are shut out, and honest ones are not."""

import random

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from dares.server.keyholder.ledger import Ledger
from dares.server.keyholder.suspicion import DAY
from dares.shared.io.database import MEMORY
from dares.shared.privacy.identity import Identity


def device(number):
    return number.to_bytes(16)


class Court:
    """The keyholder's record of suspects, fed with batches and their fates."""

    def __init__(self):
        self.ledger, self.now, self._rng = Ledger(MEMORY), 1.0, random.Random(0)

    def hear(self, members, spoiled, times=1):
        batch = self._rng.randbytes(16)
        self.ledger.suspects.watch(batch, [device(number) for number in members], self.now)
        for _ in range(times):
            self.ledger.suspects.hear({batch: spoiled}, self.now)

    def out(self):
        with self.ledger._db.writing() as db:
            rows = db.execute("SELECT pseudonym FROM suspects WHERE until > ?", [self.now])
            return {int.from_bytes(pseudonym) for (pseudonym,) in rows}

    def run(self, devices, batches, is_spoiled):
        for _ in range(batches):
            members = self._rng.sample(sorted(set(range(devices)) - self.out()), 32)
            self.hear(members, is_spoiled(members))


def test_five_percent_of_spoilers_are_found_and_nobody_else():
    court = Court()
    court.run(400, 900, lambda members: min(members) < 20)
    assert court.out() == set(range(20))


def test_a_server_that_calls_every_batch_spoiled_convicts_nobody():
    court = Court()
    court.run(64, 400, lambda _: True)
    assert court.out() == set()


def test_always_sharing_a_spoilers_batch_convicts_nobody():
    court = Court()
    for _ in range(300):
        court.hear(range(32), spoiled=True)
    assert court.out() == set()


def test_a_batch_counts_once_and_only_if_it_was_unmasked():
    court = Court()
    court.hear([1, 2], spoiled=True, times=50)
    court.ledger.suspects.hear({bytes(16): True}, court.now)
    court.hear([1, 3], spoiled=True, times=50)
    assert court.out() == set()


def test_a_suspension_ends_by_itself_and_doubles_on_a_relapse():
    court = Court()
    for other in range(1, 7):
        court.hear([0, other], spoiled=True)
    assert court.out() == {0}
    court.now += DAY
    assert court.out() == set()
    court.hear([0, 9], spoiled=True)
    court.now += 1.5 * DAY
    assert court.out() == {0}
    court.ledger.reinstate(device(0))
    assert court.out() == set()


@pytest.mark.parametrize("signed", [True, False])
def test_training_recovers_only_under_signed_identities(bench, signed):
    issuer, rng = Ed25519PrivateKey.generate(), random.Random(0)
    public = issuer.public_key().public_bytes_raw().hex()
    running = bench(policy={"issuer": public} if signed else None)
    honest, spoiler = (
        [Identity.issue(str(n), issuer) for n in range(40)],
        Identity.issue("", issuer),
    )

    def visit():
        for pseudonym, signature in (spoiler, *rng.sample(honest, 3)):
            payload = running.forger.garbage() if pseudonym == spoiler.pseudonym else None
            running.send(payload=payload, device=pseudonym, signature=signature)
            running.drain()

    for _ in range(15):
        visit()
    before = running.counts()
    for _ in range(8):
        visit()
    counts, status = running.counts(), running.head().status
    if signed:
        assert counts["impossible_sum"] == before["impossible_sum"]
        assert counts["suspended"] - before["suspended"] == 8
        assert counts["applied"] - before["applied"] >= 20
        assert status.suspended == 1
    else:
        assert counts == {"impossible_sum": 4 * 23}
        assert status.discard_rate > 0.3
