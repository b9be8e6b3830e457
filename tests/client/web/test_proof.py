"""The browser's rounding, proof, envelope and update file, against the Python parties."""

import hashlib
import json

import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from rig import second_client
from rig.desk import Desk, make_terms
from rig.web_trainer import web_trainer

from dares.shared.catalog.items import item_keys
from dares.shared.errors import SettingsError
from dares.shared.privacy.envelope import LAYOUT, key_id, unseal
from dares.shared.privacy.masks import pine_for
from dares.shared.privacy.pine import HELPER, LEADER, RAND_BYTES
from dares.shared.privacy.scheme import scheme_for
from dares.shared.protocol.terms import LONGEST, Budget
from dares.shared.protocol.update import Label, Payload, Update

VECTORS = json.loads(second_client.VECTORS.read_bytes())
SENDER = VECTORS["given"]["sender"]
UPDATES = [*zip(VECTORS["given"]["updates"], VECTORS["expected"]["updates"], strict=True)]
# Around each size at which the table of the length gets more rows, and a model for MovieLens.
SIZES = [5, 11, 12, 13, 59, 60, 251, 252, 1019, 1020, 4091, 4092, 16_129, 16_380, 70_001, 243_210]


@pytest.fixture(scope="module")
def js(program):
    with web_trainer(program("node")) as call:
        yield call


def found_in(gradient, counters, clicks=()):
    return {"gradient": gradient, "counters": counters, "clicks": [*map(str, item_keys(clicks))]}


def model_of(terms):
    known = {"version": SENDER["version"], "step": SENDER["step"], "digest": SENDER["model_sha256"]}
    return known | {"card": {"terms": terms}}


def attempt_of(js, terms, **changes):
    return {
        "secret": bytes.fromhex(SENDER["secret"]),
        "name": f"{SENDER['episode']} {SENDER['pass']}",
        "expires": js("expiry", SENDER["now"], terms),
        "keyholder": SENDER["keyholder_public"],
    } | changes


@pytest.mark.parametrize(("given", "wanted"), UPDATES)
def test_the_protocols_vectors(js, given, wanted):
    terms, rand = given["terms"], bytes.fromhex("".join(SENDER["seeds"]))
    ephemeral = X25519PrivateKey.from_private_bytes(bytes.fromhex(SENDER["ephemeral_private"]))
    draws = {"id": bytes.fromhex(SENDER["id"]), "seeds": rand, "rounding": given["draws"]}
    draws["keyPair"] = ephemeral.private_bytes_raw(), ephemeral.public_key().public_bytes_raw()
    found = found_in(given["gradient"], given["counters"], given.get("clicks", []))
    made = js("update", model_of(terms), attempt_of(js, terms), found, draws)
    update = Update.from_bytes(made["body"])

    assert made["gradient"] + made["counters"] == wanted["x"]
    assert np.concatenate(update.payload).tolist() == wanted["share_start"]
    assert hashlib.sha256(update.proof).hexdigest() == wanted["proof_sha256"]
    assert update.envelope.hex() == wanted["envelope"]
    label = {name: SENDER[name] for name in ("id", "version", "step")}
    assert update.label == Label(**label, terms=wanted["terms_label"])
    assert made["body"] == update.to_bytes()  # so the server cannot tell the two clients apart
    key = X25519PrivateKey.from_private_bytes(bytes.fromhex(SENDER["keyholder_private"]))
    keys, public = {key_id(key.public_key()): key}, bytes.fromhex(wanted["public"])
    claim, seeds = unseal(update.envelope, made["id"], public, keys)
    assert (LAYOUT.pack(*claim).hex(), seeds) == (wanted["claim"], rand[:128])


@pytest.mark.parametrize("number", range(8))
def test_the_drafts_vectors(js, real_data, number):
    path = real_data / "pine-vectors" / f"Pine32HmacSha256Aes128_{number}.json"
    given = json.loads(path.read_text())
    names = {
        "bound": "l2_norm_bound",
        "chunk": "chunk_length",
        "normChunk": "chunk_length_norm_equality",
        "proofs": "proofs",
        "normProofs": "proofs_norm_equality",
        "checks": "num_wr_checks",
        "successes": "num_wr_successes",
    }
    pine = {ours: given[theirs] for ours, theirs in names.items()}
    assert given["prep"]
    for report in given["prep"]:
        numbers = np.rint(np.multiply(report["measurement"], 2 ** given["num_frac_bits"]))
        made = js("shard", pine, numbers, *(bytes.fromhex(report[n]) for n in ("nonce", "rand")))
        shares = [made[name].hex() for name in ("public", "leader", "helper")]
        assert shares == [report["public_share"], *report["input_shares"]]


@pytest.mark.parametrize("count", SIZES)
def test_random_vectors_pass_both_verifiers(js, count):
    rng, pine = np.random.default_rng(count), pine_for(count)
    direction, lone = rng.standard_t(3, count), np.zeros(count, int)
    lone[-1] = -LONGEST
    spread = (direction * LONGEST / np.linalg.norm(direction)).astype(int)
    for numbers in [spread, lone, 0 * lone][: 3 if count < 20_000 else 1]:
        key, nonce, rand = map(rng.bytes, (32, 16, RAND_BYTES))
        made = js("shard", js("pineFor", count), numbers, nonce, rand)
        public, *own = shares = made["public"], made["leader"], made["helper"]
        assert shares == pine.shard(numbers, nonce, rand)
        leader, helper = (pine.prepare(n, key, nonce, public, own[n]) for n in (LEADER, HELPER))
        assert pine.decide(leader.share, helper.share) == leader.seeds == helper.seeds


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"size": 20_000, "cells": 1536},
        {"arms": ("replay", "b", "a"), "shares": {"a": 1, "b": 3}},
    ],
    ids=["small", "cells", "trial"],
)
def test_a_keyholder_unmasks_a_batch_to_its_numbers(js, tmp_path, changes):
    terms, rng = make_terms(**changes), np.random.default_rng(0)
    desk, updates, agreed = Desk(tmp_path, terms), [], terms.model_dump(mode="json")
    for _ in range(terms.batch_size):
        key = desk.keyholder.keyring.public_key()
        attempt = attempt_of(js, agreed, keyholder=key, secret=rng.bytes(32))
        numbers = rng.normal(size=terms.size - terms.cells), rng.integers(-99, 99, terms.n_counters)
        made = js("update", model_of(agreed), attempt, found_in(*numbers, "abcde"))
        updates.append(update := Update.from_bytes(made["body"]))
        scheme_for(terms).check(update)
        assert len(made["body"]) <= js("maxUpdateBytes", agreed)
        desk.payloads[made["id"]] = Payload(*map(np.array, (made["gradient"], made["counters"])))
    assert desk.unmasks(updates)


def test_every_update_has_fresh_secrets(js):
    agreed = make_terms().model_dump(mode="json")
    given = model_of(agreed), attempt_of(js, agreed), found_in([0] * 300, [0] * 4)
    first, second = (Update.from_bytes(js("update", *given)["body"]) for _ in range(2))
    assert first.label.id != second.label.id
    assert first.envelope[8:40] != second.envelope[8:40]
    assert not (first.payload.gradient == second.payload.gradient).any()


@pytest.mark.parametrize("clip", [None, 0.5, 1000.0])
@pytest.mark.parametrize("cells", [0, 12, 1536, 4000])
def test_plain_updates_are_pythons(js, clip, cells):
    terms, rng = (
        make_terms(masked=False, clip=clip, cells=cells, size=cells + 50),
        np.random.default_rng(cells),
    )
    agreed = terms.model_dump(mode="json")
    for many in (0, 1, 4, 39, 100):
        clicks = [str(item) for item in rng.integers(80, size=many)]
        gradient, counters = (
            rng.normal(size=(1, 50)).astype("f"),
            rng.integers(-many, many + 1, (1, 4)),
        )
        (wanted,) = scheme_for(terms).payloads(gradient, counters, rng, [item_keys(clicks)])
        found = found_in(gradient[0], counters[0], clicks)
        body = js("update", model_of(agreed), attempt_of(js, agreed, keyholder=None), found)["body"]
        update = Update.from_bytes(body)
        scheme_for(terms).check(update)
        assert (body, update.label.terms) == (update.to_bytes(), terms.short_digest)
        assert update.payload.gradient == pytest.approx(wanted.gradient, rel=1e-5)
        assert update.payload.counters.tolist() == wanted.counters.tolist()


@pytest.mark.parametrize("broken", ["NaN", "Infinity", 1e30])
def test_a_gradient_that_is_not_finite_becomes_zeros(js, broken):
    agreed = make_terms(size=15, cells=12).model_dump(mode="json")
    (payload,) = js("payloads", agreed, found_in([1, broken, 2], [1, 0, 0, 0], ["a"]), 1)
    assert payload["gradient"][:3] == [0, 0, 0]
    assert np.count_nonzero(payload["gradient"]) == 4 and payload["counters"][0]


def test_rounding_has_pythons_distribution(js):
    """Each number goes up as often as its fraction says, whatever the others do."""
    terms, tries = make_terms(size=60, budget=Budget(epsilon=1)), 4000
    scheme, rng = scheme_for(terms), np.random.default_rng(0)
    gradient = (rng.uniform(-3, 3, 60) / scheme.scale).astype("f")
    payloads = js("payloads", terms.model_dump(mode="json"), found_in(gradient, [0] * 4), tries)
    theirs = scheme.payloads(np.tile(gradient, (tries, 1)), np.zeros((tries, 4), int), rng)
    below, fraction = np.divmod(gradient * scheme.scale, 1)
    for sent in ([each["gradient"] for each in payloads], [each.gradient for each in theirs]):
        up = np.array(sent) - below
        assert set(np.unique(up)) == {0, 1}
        assert np.abs(up.mean(0) - fraction).max() < 6 * 0.5 / tries**0.5
        assert (
            np.abs(np.cov(up.T) - np.diag(fraction * (1 - fraction))).max() < 6 * 0.4 / tries**0.5
        )


def test_a_long_gradient_is_rounded_evenly_and_within_the_bound(js):
    """The secure generator is asked in pieces, and the last must be as random as the first."""
    terms = make_terms(size=200_000)
    found = found_in([1] * terms.size, [80, 80, 80, 80])
    (payload,) = js("payloads", terms.model_dump(mode="json"), found, 1)
    means = np.reshape(payload["gradient"], (20, -1)).mean(1)
    assert means == pytest.approx(scheme_for(terms).scale / terms.size**0.5, abs=0.03)
    assert 0.97 * LONGEST < np.linalg.norm(payload["gradient"] + payload["counters"]) <= LONGEST


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        *(({"keyholder": key}, "64 hexadecimal") for key in (None, "ab", "zz" * 32, "00" * 32)),
        *(({"identity": token}, "dares identity issue") for token in ("ab", "-1" * 80)),
    ],
)
def test_a_bad_key_or_identity_is_refused(js, changes, message):
    agreed = make_terms().model_dump(mode="json")
    with pytest.raises(SettingsError, match=message):
        js("update", model_of(agreed), attempt_of(js, agreed, **changes), found_in([], []))
