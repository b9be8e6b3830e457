"""A sealed update, a check or a voucher that was altered gets nothing into a batch."""

import secrets
from dataclasses import replace

import numpy as np
import pytest
from rig.desk import VERIFY_KEY
from rig.devices import Forger

from dares.shared.privacy.envelope import ENVELOPE_BYTES, KEY_ID_BYTES
from dares.shared.privacy.field import MODULUS
from dares.shared.privacy.masks import as_payload
from dares.shared.privacy.pine import PUBLIC_BYTES, SEED
from dares.shared.privacy.scheme import scheme_for
from dares.shared.protocol.keyholder import Finding, Offer
from dares.shared.protocol.terms import LONGEST

BAD_PROOF, UNREADABLE = Finding(fault="bad_proof"), Finding(fault="unreadable")
ELEMENTS = ["gradient", "cells", "counters", "square", "rest", "checks"]
ELEMENTS += ["norm seeds", "norm polynomial", "last norm proof"]
ELEMENTS += ["main seeds", "main polynomial", "other main proofs"]
BLINDS, SEALED = ["wr blind", "vf blind"], ["public share", "envelope"]


@pytest.fixture
def rng(monkeypatch):
    """Also behind the ids and the shares."""
    monkeypatch.setattr(secrets, "token_bytes", np.random.default_rng(1).bytes)
    return np.random.default_rng(0)


@pytest.fixture
def at(rng, desk):
    return desk(cells=16)


def flat(update):
    return b"".join([*(part.tobytes() for part in update.payload), update.proof, update.envelope])


def region(terms, name):
    """The places of a part's bytes in `flat`."""
    pine = scheme_for(terms).pine
    counts = [terms.size - terms.cells, terms.cells, terms.n_counters]
    counts += [pine._norm_bits, pine._norm_bits, pine.checks * (pine._wr_bits + 1)]
    for gadget in pine._gadgets:
        each = gadget.proof_length // gadget.proofs
        counts += [gadget.arity, each - gadget.arity, gadget.proof_length - each]
    ends = np.cumsum([0, *np.multiply(counts, 4), SEED, SEED, PUBLIC_BYTES, ENVELOPE_BYTES])
    index = [*ELEMENTS, *BLINDS, *SEALED].index(name)
    return range(ends[index], ends[index + 1])


def overwritten(update, terms, start, new):
    """Still of the form that the server takes."""
    old, count = flat(update), terms.size + terms.n_counters
    data = old[:start] + new + old[start + len(new) :]
    assert data != old
    payload = as_payload(np.frombuffer(data, "<u4", count), terms)
    proof, envelope = data[4 * count : -ENVELOPE_BYTES], data[-ENVELOPE_BYTES:]
    altered = replace(update, payload=payload, proof=proof, envelope=envelope)
    scheme_for(terms).check(altered)
    return altered


def flipped(data, place, rng):
    return data[:place] + bytes([data[place] ^ 1 << int(rng.integers(8))]) + data[place + 1 :]


def some(places, rng):
    return [places[0], places[-1], *rng.choice(places, 6).tolist()]


def renamed(update, name):
    return replace(update, label=update.label.model_copy(update={"id": name}))


def check_of(at, update):
    """What the server asks the keyholder."""
    asked = []
    scheme_for(at.terms).verify(update, VERIFY_KEY, lambda check: asked.append(check) or BAD_PROOF)
    return asked[0]


def unusable(at, vouchers):
    answer = at.keyholder.answer(Offer(terms=at.terms, vouchers=vouchers))
    assert not answer.verdict.members
    assert answer.masks is None
    return answer.verdict.unusable


def test_untouched_updates_are_summed_and_the_regions_cover_them(at):
    updates = at.updates(4)
    assert region(at.terms, "envelope").stop == len(flat(updates[0]))
    assert at.unmasks(updates)


@pytest.mark.parametrize("name", ELEMENTS)
def test_another_element_is_a_bad_proof(at, rng, name):
    (update,) = at.updates()
    for place in some(region(at.terms, name)[::4], rng):
        old = int.from_bytes(flat(update)[place : place + 4], "little")
        for step in 1, -1, int(rng.integers(2, MODULUS)):
            new = ((old + step) % MODULUS).to_bytes(4, "little")
            assert at.verify(overwritten(update, at.terms, place, new)) == BAD_PROOF


@pytest.mark.parametrize("name", ELEMENTS)
def test_a_number_outside_the_field_fails_before_the_keyholder_is_asked(at, rng, name):
    (update,), scheme = at.updates(), scheme_for(at.terms)
    for place in some(region(at.terms, name)[::4], rng):
        for number in MODULUS, MODULUS + 1, 2**32 - 1:
            altered = overwritten(update, at.terms, place, number.to_bytes(4, "little"))
            assert scheme.verify(altered, VERIFY_KEY, lambda _: pytest.fail("asked")) == BAD_PROOF


@pytest.mark.parametrize("name", BLINDS + SEALED)
def test_no_byte_after_the_elements_may_change(at, rng, name):
    (update,), places = at.updates(), region(at.terms, name)
    for place in places if name in SEALED else some(places, rng):
        altered = overwritten(update, at.terms, 0, flipped(flat(update), place, rng))
        assert at.verify(altered) == (UNREADABLE if name in SEALED else BAD_PROOF)


def test_an_envelope_with_a_point_of_small_order_is_unreadable(at):
    (update,), start = at.updates(), region(at.terms, "envelope").start + KEY_ID_BYTES
    assert at.verify(overwritten(update, at.terms, start, bytes(32))) == UNREADABLE


def test_no_digit_of_the_id_may_change(at):
    (update,) = at.updates()
    for place in range(32):
        name = f"{int(update.label.id, 16) ^ 1 << 4 * place:032x}"
        assert at.verify(renamed(update, name)) == UNREADABLE


@pytest.mark.parametrize("name", ELEMENTS + BLINDS + SEALED)
def test_a_part_of_another_update_does_not_fit(at, name):
    updates, places = at.updates(2), region(at.terms, name)
    for update, other in updates, updates[::-1]:
        mixed = overwritten(update, at.terms, places.start, flat(other)[places.start : places.stop])
        assert at.verify(mixed) == (UNREADABLE if name in SEALED else BAD_PROOF)


def test_whole_shares_of_two_updates_do_not_fit(at):
    first, second = at.updates(2)
    assert at.verify(renamed(first, second.label.id)) == UNREADABLE
    assert at.verify(replace(first, proof=second.proof)) == UNREADABLE
    assert at.verify(replace(first, payload=second.payload)) == BAD_PROOF
    servers_share = flat(second)[: region(at.terms, "public share").start]
    assert at.verify(overwritten(first, at.terms, 0, servers_share)) == BAD_PROOF


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("name", ["gradient", "cells", "counters"])
def test_every_part_counts_towards_one_length(at, name, sign):
    forger = Forger(at.terms, at.keyholder.keyring.public_key(), clock=lambda: at.now)

    def finding(first, number):
        vector = np.zeros(at.terms.size + at.terms.n_counters, np.int64)
        vector[[0, region(at.terms, name)[-1] // 4]] = first, sign * number
        return at.verify(forger.update(payload=as_payload(vector, at.terms)))

    assert finding(0, LONGEST).voucher
    for too_long in (1, LONGEST), (LONGEST, 1), (0, LONGEST + 1), (0, 2**16 * 100), (0, 2**31 - 1):
        assert finding(*too_long) == BAD_PROOF


def test_an_update_for_other_terms_of_the_same_form_fails(at):
    (update,) = at.updates(terms=at.terms.model_copy(update={"clip": 2.0}))
    assert at.verify(update) == Finding(fault="other_terms")


def test_the_keyholder_refuses_an_altered_check(at, rng):
    check = check_of(at, *at.updates())
    assert at.keyholder.verify(check).voucher
    faults = {"share": BAD_PROOF, "key": BAD_PROOF, "public": UNREADABLE, "envelope": UNREADABLE}
    for name, fault in faults.items():
        data = getattr(check, name)
        changes = [flipped(data, place, rng) for place in some(range(len(data)), rng)]
        changes += [data[:size] for size in (0, 1, KEY_ID_BYTES, 31, -4, -1)]
        for changed in *changes, data + b"\1", data + data:
            assert at.keyholder.verify(check.model_copy(update={name: changed})) == fault


@pytest.mark.parametrize("place", [-2 * SEED, -SEED])
def test_the_keyholder_insists_on_the_joint_randomness_that_it_used(at, rng, place):
    check = check_of(at, *at.updates())
    altered = check.model_copy(update={"share": flipped(check.share, place, rng)})
    assert at.keyholder.verify(altered) == BAD_PROOF


def test_the_server_insists_on_the_joint_randomness_that_it_used(at, rng):
    (update,), scheme = at.updates(), scheme_for(at.terms)
    true = at.verify(update)
    for seeds in b"", flipped(true.seeds, 0, rng), flipped(true.seeds, SEED, rng):
        false = true.model_copy(update={"seeds": seeds})
        assert scheme.verify(update, VERIFY_KEY, lambda _, false=false: false) == BAD_PROOF


def test_an_altered_voucher_is_unreadable(at, rng):
    updates = at.updates(4)
    vouchers, name = at.vouchers(updates), updates[0].label.id
    true = bytes.fromhex(vouchers[name])
    changes = [flipped(true, place, rng) for place in range(len(true))]
    changes += [true[:size] for size in (0, 1, KEY_ID_BYTES, KEY_ID_BYTES + 16, -1)]
    texts = [*map(bytes.hex, changes), true.hex() + "00", true.hex()[:-1], "voucher", "é" * 8]
    for text in texts:
        assert unusable(at, vouchers | {name: text}) == {name: "unreadable"}
    assert at.unmasks(updates)


def test_a_voucher_under_another_id_is_unreadable(at):
    vouchers = at.vouchers(at.updates(4))
    names, texts = [*vouchers], [*vouchers.values()]
    rotated = dict(zip(names, texts[1:] + texts[:1], strict=True))
    assert unusable(at, rotated) == dict.fromkeys(names, "unreadable")
    copies = dict.fromkeys((secrets.token_hex(16) for _ in range(3)), texts[0])
    assert unusable(at, {names[0]: texts[0]} | copies) == dict.fromkeys(copies, "unreadable")


def test_an_envelope_is_no_voucher(at):
    updates = at.updates(4)
    envelopes = {update.label.id: update.envelope.hex() for update in updates}
    assert unusable(at, envelopes) == dict.fromkeys(envelopes, "unreadable")
    assert at.unmasks(updates)


def test_another_keyholders_voucher_is_unreadable(at, desk):
    other = desk(cells=16)
    vouchers = other.vouchers(other.updates(4))
    assert all(vouchers.values())
    assert unusable(at, vouchers) == dict.fromkeys(vouchers, "unreadable")
