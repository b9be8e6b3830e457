"""A keyholder that has lost its memory allows no replay, and refunds no budget."""

import shutil

import pytest
from rig.desk import vouchers_of

from dares.server.keyholder.backup import back_up, restore
from dares.server.keyholder.keyholder import Keyholder
from dares.server.keyholder.selection import CLOCK_SKEW, slack
from dares.shared.errors import PrivacyError, SettingsError
from dares.shared.protocol.keyholder import Offer

REVOKED = b"a revoked device"


def offer(running, updates, **news):
    vouchers = vouchers_of(updates, running.terms, running.keyholder)
    return running.keyholder.answer(Offer(terms=running.terms, vouchers=vouchers, **news)).verdict


def fresh(running, count=4, **options):
    return [running.forger.update(**options) for _ in range(count)]


def replace_keyholder(running, state):
    running.keyholder.ledger.close()
    running.keyholder = Keyholder(state, running.policy, running.now)
    running.restart()


def by_backup(running):
    file = running.folder / "backup"
    back_up(running.folder / "keyholder", file)
    yield
    restore(running.folder / "restored", file, running.now())
    replace_keyholder(running, running.folder / "restored")


def by_keys_alone(running):
    yield
    without_ledger = shutil.ignore_patterns("ledger.db*")
    shutil.copytree(running.folder / "keyholder", running.folder / "copy", ignore=without_ledger)
    replace_keyholder(running, running.folder / "copy")


def by_old_copy(running):
    shutil.copytree(running.folder / "keyholder", running.folder / "copy")
    yield
    replace_keyholder(running, running.folder / "copy")
    running.train()  # the server's next offer gives the copy away


WAYS = [by_backup, by_keys_alone, by_old_copy]


@pytest.mark.parametrize("way", WAYS)
def test_nothing_that_was_unmasked_can_be_unmasked_again(bench, way):
    running = bench()
    next(losing := way(running))
    running.ahead += CLOCK_SKEW
    early_clocks = fresh(running)
    running.ahead -= CLOCK_SKEW
    assert offer(running, early_clocks).members
    unmasked = running.train(2) + early_clocks
    next(losing, None)

    with pytest.raises(PrivacyError, match="resumes at"):
        offer(running, unmasked)
    running.ahead += slack(running.terms) + 1
    verdict = offer(running, unmasked[1:] + fresh(running, 3))
    assert not verdict.members
    assert list(verdict.unusable.values()) == ["before_restore"] * 11
    running.ahead += slack(running.terms)
    running.train()
    assert running.counts()["applied"] == 12


def test_an_envelope_from_a_fast_clock_waits_so_that_a_restore_can_rule_it_out(bench):
    running = bench()
    running.ahead = 86_400
    updates = fresh(running)
    running.ahead = 0
    verdict = offer(running, updates)
    assert (verdict.members, verdict.unusable) == ([], {})
    running.ahead = 86_400
    assert offer(running, updates).members


@pytest.mark.parametrize("way", WAYS)
def test_no_budget_is_refunded(bench, way):
    running = bench(epsilon=8, contributions=2)
    next(losing := way(running))
    running.train()
    assert running.keyholder.status().epsilon_spent < 7
    next(losing, None)
    running.ahead += 10 * 86_400
    running.train()
    assert running.counts()["applied"] == 4
    assert "privacy budget" in running.head().status.keyholder_trouble
    assert running.keyholder.status().epsilon_spent == pytest.approx(8, rel=1e-4)


def test_a_backup_keeps_keys_revocations_and_the_promised_budget(bench):
    running = bench(epsilon=8)
    running.keyholder.ledger.revoke(REVOKED)
    key = running.keyholder.keyring.add_key()
    for _ in by_backup(running):
        pass
    assert running.keyholder.keyring.public_key() == key
    assert len(running.keyholder.keyring.private_keys()) == 2
    assert running.keyholder.ledger.revoked() == [REVOKED]
    assert (running.folder / "backup").stat().st_mode & 0o077 == 0
    with pytest.raises(SettingsError, match="promised"):
        Keyholder(running.folder / "restored", running.policy.model_copy(update={"budget": None}))
    with pytest.raises(SettingsError, match="new folder"):
        restore(running.folder / "keyholder", running.folder / "backup", running.now())


def test_moving_a_keyholder_is_not_a_restore(bench):
    running = bench(epsilon=8)
    running.train()
    running.keyholder.ledger.close()
    replace_keyholder(running, shutil.move(running.folder / "keyholder", running.folder / "moved"))
    running.train()
    assert running.counts() == {"applied": 8}


@pytest.mark.parametrize("mark", ["99", "99.1." + "0" * 32, "٩.é", "9" * 64])
def test_a_server_cannot_make_up_a_loss(bench, mark):
    running = bench(epsilon=8)
    assert offer(running, fresh(running), mark=mark).members


@pytest.mark.parametrize("rate", [None, 5])
def test_the_ledger_forgets_what_has_expired(bench, rate):
    running = bench(policy={"rate": rate}, lifetime=60)
    for _ in range(3):
        running.ahead += 3600
        running.train(2)
    with running.keyholder.ledger._db.writing() as db:
        tags, devices = (db.execute(f"SELECT * FROM {t}").fetchall() for t in ("spent", "devices"))
    assert running.counts() == {"applied": 24}
    assert len(tags) == 8
    assert len(devices) in ((4, 8) if rate else (0,))  # 4 if an hour ended between two batches
