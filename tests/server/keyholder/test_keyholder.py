"""What the keyholder refuses, and what it must not."""

import subprocess
import sys
from contextlib import ExitStack
from dataclasses import replace

import httpx
import numpy as np
import pytest
from harness import Hosted

from dares.server.keyholder import ledger
from dares.server.keyholder.api import keyholder_app
from dares.server.keyholder.selection import MOST_WAITING
from dares.shared.errors import PrivacyError
from dares.shared.privacy.envelope import ENVELOPE_BYTES
from dares.shared.protocol.keyholder import Answer, Offer

ALICE, TAG = b"a" * 16, b"t" * 16


def ids(updates):
    return [update.label.id for update in updates]


def flipped(update, place):
    envelope = bytearray(update.envelope)
    envelope[place] ^= 1
    return replace(update, envelope=bytes(envelope))


@pytest.fixture(params=["running", "restarted"])
def meanwhile(request):
    return lambda desk: desk.restart() if request.param == "restarted" else None


def test_it_unmasks_exactly_one_batch_of_the_oldest(desk):
    desk = desk()
    updates = desk.updates(7)
    assert desk.offer(updates).verdict.members == ids(updates[:4])
    assert desk.unmasks(updates[:4])


def test_a_small_batch_is_refused_and_nothing_is_used_up(desk, meanwhile):
    desk = desk()
    updates = desk.updates(4)
    meanwhile(desk)
    answer = desk.offer(updates[:3])
    assert (answer.masks, answer.verdict.members, answer.verdict.need) == (None, [], 1)
    assert desk.unmasks(updates)


@pytest.mark.parametrize("changes", [{"batch_size": 3}, {"masked": False}])
def test_terms_below_its_policy_are_refused(desk, terms_of, meanwhile, changes):
    desk = desk()
    meanwhile(desk)
    with pytest.raises(PrivacyError, match="batches of 4 or more"):
        desk.offer([], terms_of(**changes))


@pytest.mark.parametrize("agreed", [{"batch_size": 8}, {"clip": 2.0}, {"lifetime": 80_000}])
def test_a_server_cannot_change_the_terms_that_a_device_sealed(desk, terms_of, agreed):
    desk = desk()
    updates = desk.updates(8, terms_of(**agreed))
    assert {desk.verify(update).fault for update in updates} == {"other_terms"}
    vouchers = desk.vouchers(updates, terms_of(**agreed))
    answer = desk.keyholder.answer(Offer(terms=desk.terms, vouchers=vouchers))
    assert answer.masks is None
    assert answer.verdict.unusable == dict.fromkeys(ids(updates), "other_terms")


def test_a_batch_from_too_few_devices_is_refused(desk, meanwhile):
    desk = desk()
    updates = desk.updates(5, device=ALICE) + desk.updates(2)
    meanwhile(desk)
    answer = desk.offer(updates)
    assert (answer.masks, answer.verdict.need, answer.verdict.unusable) == (None, 1, {})
    updates += desk.updates()
    assert desk.offer(updates).verdict.members == ids(updates[:1] + updates[5:])


def test_a_device_may_have_only_so_many_updates_waiting(desk):
    desk = desk()
    updates = desk.updates(MOST_WAITING + 5, device=ALICE)
    verdict = desk.offer(updates).verdict
    assert verdict.unusable == dict.fromkeys(ids(updates[MOST_WAITING:]), "crowded_out")


def test_a_server_of_release_0_1_0_is_refused(desk, terms_of):
    with pytest.raises(PrivacyError, match="same release"):
        desk().offer([], terms_of(proof_version=0))


def test_an_episode_sent_again_under_a_new_id_is_refused(desk, meanwhile):
    desk = desk()
    assert desk.unmasks(desk.updates(device=ALICE, tag=TAG) + desk.updates(3))
    meanwhile(desk)
    again = desk.updates(device=ALICE, tag=TAG)
    answer = desk.offer(again + desk.updates(3))
    assert (answer.masks, answer.verdict.unusable) == (None, {again[0].label.id: "replayed"})


def test_an_envelope_opens_only_under_its_own_id(desk, meanwhile):
    desk = desk()
    updates = desk.updates(4)
    assert desk.unmasks(updates)
    meanwhile(desk)
    copy = replace(updates[0], label=updates[0].label.model_copy(update={"id": "0" * 32}))
    assert desk.verify(copy).fault == "unreadable"


def test_no_member_of_a_batch_is_unmasked_in_another(desk, meanwhile):
    """Two sums that differ in one member would give that member away."""
    desk = desk()
    first, fresh = desk.updates(4), desk.updates(4)
    assert desk.unmasks(first)
    meanwhile(desk)
    assert desk.offer(first[:3] + fresh[:3]).masks is None
    assert desk.offer(first[:3] + fresh).verdict.members == ids(fresh)
    assert desk.offer(first[:2] + fresh[:2]).masks is None


def test_a_repeated_offer_gets_the_same_answer(desk, meanwhile):
    desk = desk()
    updates = desk.updates(4)
    desk.offer(updates)
    meanwhile(desk)
    assert desk.offer(desk.updates(4) + updates).verdict.members == ids(updates)
    assert desk.unmasks(updates[::-1])
    assert desk.keyholder.ledger.batches() == 1


def test_an_expired_envelope_is_refused(desk, meanwhile):
    desk = desk()
    old = desk.updates(4)
    verified = Offer(terms=desk.terms, vouchers=desk.vouchers(old))
    desk.now += 1.1 * desk.terms.lifetime
    meanwhile(desk)
    assert desk.verify(old[0]).fault == "expired"
    answer = desk.keyholder.answer(verified)
    assert (answer.masks, answer.verdict.unusable) == (None, dict.fromkeys(ids(old), "expired"))


def test_a_clock_that_goes_back_revives_no_forgotten_envelope(desk, meanwhile):
    desk = desk()
    then, old = desk.now, desk.updates(4)
    assert desk.unmasks(old)
    desk.now += 2 * desk.terms.lifetime
    assert desk.unmasks(desk.updates(4))  # which forgets the old tags
    desk.now = then
    meanwhile(desk)
    assert desk.offer(old).verdict.unusable == dict.fromkeys(ids(old), "clock_went_back")


@pytest.mark.parametrize("days", [2, 27_000])
def test_it_works_again_after_a_spell_in_the_future_and_repeats_nothing(desk, meanwhile, days):
    desk = desk(policy={"rate": 5})
    start, unmasked = desk.now, []
    # There long enough to forget tags of that time too, then back, and all of it once more.
    for hours in (0, 24 * days, 24 * days + 30, 2, 24 * days + 60, 4):
        desk.now = start + 3600 * hours
        meanwhile(desk)
        updates = desk.updates(4)
        assert desk.unmasks(updates)
        unmasked.append((desk.now, updates))
    for desk.now, updates in unmasked:
        fresh = desk.updates(3, expires=int(desk.now) + 2 * desk.terms.lifetime // 3)
        assert not desk.offer(updates[:1] + fresh).verdict.members
        assert not set(desk.offer(updates[1:] + fresh).verdict.members) & set(ids(updates))


def test_a_ledger_of_an_earlier_release_revives_nothing_that_it_forgot(desk, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr(ledger, "MIGRATIONS", ledger.MIGRATIONS[:2])
        desk = desk()
    old = desk.updates(4)
    desk.keyholder.ledger._db.run("UPDATE facts SET clock = ?", desk.now + 2 * desk.terms.lifetime)
    desk.restart()
    assert desk.offer(old).verdict.unusable == dict.fromkeys(ids(old), "clock_went_back")


def test_a_change_to_any_byte_of_an_envelope_is_noticed(desk, meanwhile):
    desk = desk()
    (update,) = desk.updates()
    assert desk.verify(update).voucher
    meanwhile(desk)
    faults = {desk.verify(flipped(update, place)).fault for place in range(ENVELOPE_BYTES)}
    assert faults == {"unreadable"}


def test_one_bad_envelope_does_not_cost_the_others_theirs(desk):
    desk = desk()
    tampered, short, empty = desk.updates(3)
    bad = [flipped(tampered, 50), replace(short, envelope=short.envelope[:20])]
    bad += [replace(empty, envelope=b""), *desk.updates(expires=1), *desk.updates(expires=2**63)]
    good = desk.updates(4)
    verdict = desk.offer(bad[:2] + good[:2] + bad[2:] + good[2:]).verdict
    assert (verdict.members, set(verdict.unusable)) == (ids(good), set(ids(bad)))
    assert desk.unmasks(good)


def test_a_device_that_was_served_another_model_joins_no_batch(desk):
    desk = desk()
    singled_out, others = desk.updates(model=b"x" * 32), desk.updates(4)
    assert desk.offer(singled_out + others[:3]).masks is None
    assert desk.offer(singled_out + others).verdict.members == ids(others)


def test_keys_rotate_without_a_restart(desk):
    desk = desk()
    old = desk.keyholder.keyring.public_key()
    assert desk.keyholder.keyring.add_key() != old
    assert len(set(desk.keyholder.status().key_ids)) == 2
    assert desk.unmasks(desk.updates(2, key=old) + desk.updates(2))

    pinned = desk.updates(key=old)
    earlier = Offer(terms=desk.terms, vouchers=desk.vouchers(pinned))
    (desk.state / "keys" / "0001.secret").unlink()
    assert desk.verify(pinned[0]).fault == "unreadable"
    assert desk.keyholder.answer(earlier).verdict.unusable == {pinned[0].label.id: "unreadable"}
    assert desk.unmasks(desk.updates(4))


def test_it_serves_only_the_holder_of_its_token(desk):
    desk = desk()
    updates = desk.updates(4)
    offer = Offer(terms=desk.terms, vouchers=desk.vouchers(updates))
    body, token = offer.model_dump_json(), "the-right-token"
    with ExitStack() as stack:
        stack.callback((host := Hosted(keyholder_app(desk.keyholder, [token]))).stop)
        http = stack.enter_context(httpx.Client(base_url=host.url, trust_env=False, timeout=60))
        for headers in ({}, {"Authorization": "Bearer the-wrong-token"}):
            assert http.post("/v1/offers", content=body, headers=headers).status_code == 401
            assert http.post("/v1/checks", content=body, headers=headers).status_code == 401
            assert http.get("/v1/status", headers=headers).status_code == 401
        assert desk.keyholder.ledger.batches() == 0
        reply = http.post("/v1/offers", content=body, headers={"Authorization": f"Bearer {token}"})
    assert not np.concatenate(desk.error(updates, Answer.from_bytes(reply.content, offer))).any()


def test_the_command_never_imports_torch(tmp_path):
    command = [sys.executable, "-P", "-X", "importtime", "-m", "dares", "keyholder"]
    command += ["--state", str(tmp_path / "state"), "--port", "0", "--epsilon", "1"]
    with (log := tmp_path / "imports").open("w") as errors:
        process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, text=True)
        with process:
            announced = process.stdout.readline()
            process.terminate()
    imported = {line.rpartition("|")[2].strip() for line in log.read_text().splitlines()}
    assert "the keyholder serves" in announced
    assert "dares.server.keyholder.keyholder" in imported
    assert not {"torch", "pandas", "duckdb"} & imported
