"""The vectors of docs/protocol.md hold for the package, and for a client built from that page."""

import hashlib
import json
from types import SimpleNamespace

import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from rig import second_chance, second_client, second_features, second_proof, second_worth
from rig.desk import Desk, make_terms

from dares.shared.agents.agent import Query
from dares.shared.agents.sequence.agent import SequenceAgent, SequenceOptions
from dares.shared.catalog.counts import ClickCounts
from dares.shared.catalog.features import Encoder
from dares.shared.catalog.items import ItemTable, item_keys
from dares.shared.catalog.text import TOKENIZERS
from dares.shared.episodes import Cut, Episode, Log
from dares.shared.privacy.consent import Attempt, Consent, expiry
from dares.shared.privacy.envelope import LAYOUT, key_id, unseal
from dares.shared.privacy.masks import as_payload, pine_for
from dares.shared.privacy.scheme import scheme_for
from dares.shared.protocol.terms import LONGEST, MAX_PARAMETERS, Terms
from dares.shared.protocol.update import Label, Update

VECTORS = json.loads(second_client.VECTORS.read_bytes())
GIVEN, EXPECTED = VECTORS["given"], VECTORS["expected"]
UPDATES = [*zip(GIVEN["updates"], EXPECTED["updates"], strict=True)]
ENCODER = Encoder(**GIVEN["encoder"], version=2)


def close_to(sparse, size):
    dense = np.zeros(size)
    dense[[int(index) for index in sparse]] = [*sparse.values()]
    return pytest.approx(dense, abs=1e-4)


@pytest.fixture(scope="module")
def device():
    agent, events = SequenceAgent(SequenceOptions(**GIVEN["options"]), ENCODER), GIVEN["events"]
    owners = [item_keys([item])[0] if item else 0 for item in GIVEN["slot_owners"]]
    levels, totals, time = GIVEN["counts"].values()
    counted = item_keys([*levels]), np.array([*levels.values()], np.uint8), np.array(totals), time
    items = ItemTable.build(GIVEN["catalog"], ENCODER)
    items = items.with_slots(np.array(owners, np.uint64), ClickCounts(*counted))
    log = Log(
        items=np.array([items.positions[event["item"]] for event in events]),
        clicked=np.array([event["clicked"] for event in events]),
        times=np.array([event["time"] for event in events], float),
        context=ENCODER.contexts([event["context"] for event in events]).dense(),
        profile=ENCODER.users([GIVEN["profile"]]).dense()[0],
        seconds=np.array([event.get("seconds") for event in events], np.float32),
        places=np.array([event["place"] or 0 for event in events]),
    )
    weights = second_client.weights_of(GIVEN).astype(np.float32)
    return SimpleNamespace(agent=agent, items=items, log=log, weights=weights)


def test_the_page_is_enough_to_build_a_client():
    def numbers(value):
        if isinstance(value, dict | list):
            pairs = value.items() if isinstance(value, dict) else enumerate(value)
            return {f"{k}/{path}": x for k, part in pairs for path, x in numbers(part).items()}
        return {"": value}

    found = numbers(second_client.expected(GIVEN))
    assert found == pytest.approx(numbers(EXPECTED), abs=1e-4)


def test_tokens():
    assert [TOKENIZERS[2].tokens(*case) for case in GIVEN["tokens"]] == EXPECTED["tokens"]


def test_the_pages_sets_of_characters_are_the_packages():
    for start in [*range(0, 0x20100, 40), *range(0x2F800, 0x2FB00, 40), 0xE0100, 0xE01E0]:
        codes = range(start, start + 40)
        for kind, mark in (("text", ""), ("tags", "|")):
            text = mark.join(map(chr, codes))
            assert second_features.tokens(kind, text) == TOKENIZERS[2].tokens(kind, text), codes


def test_features(device):
    keys = dict(zip(device.items.ids, map(str, device.items.keys), strict=True))
    assert keys == EXPECTED["item_keys"]
    contexts = ENCODER.contexts([query["context"] for query in GIVEN["queries"]]).dense()
    found = [*device.items.content.dense(), device.log.profile, *contexts]
    wanted = EXPECTED["item_features"] + [EXPECTED["profile_features"]]
    for vector, sparse in zip(found, wanted + EXPECTED["context_features"], strict=True):
        assert vector == close_to(sparse, len(vector))


def test_scores(device):
    score = device.agent.scorer(device.agent.tensors(device.weights), device.items)
    for query, wanted in zip(GIVEN["queries"], EXPECTED["scores"], strict=True):
        history = device.log.take(np.flatnonzero(device.log.clicked[: query["events"]]))
        context = ENCODER.contexts([query["context"]]).dense()[0]
        skips = np.array([device.items.positions[item] for item in query["skips"]], np.int64)
        scores = score(Query(history, query["time"], context, skips=skips))
        shown = np.flatnonzero(device.items.available(query["time"]))
        assert {device.items.ids[n]: scores[n] for n in shown} == pytest.approx(wanted, abs=1e-4)


def test_gradient_and_its_layout(device, monkeypatch):
    draws = "dares.shared.agents.sequence.depth.secret_gaussians"
    monkeypatch.setattr(draws, lambda *_: np.zeros((1, 2)))  # as the vectors have them
    shapes = [(name, list(shape)) for name, shape in device.agent.layout.shapes.items()]
    assert shapes == sorted(GIVEN["shapes"].items())
    given = GIVEN["episode"]
    cut = Cut(np.arange(given["first"], given["end"]), given["end"], np.empty(0, np.int64))
    episode = Episode(device.log, cut, given["seed"])
    (gradient,), _ = device.agent.gradients(device.weights, device.items, [episode])
    assert gradient == close_to(EXPECTED["gradient"], len(gradient))


def test_the_vectors_reach_each_case_of_chance_and_worth():
    network, events, episode = second_client.Network(GIVEN), GIVEN["events"], GIVEN["episode"]
    runs = second_chance.showings(events, episode["first"], episode["end"])
    slopes = [network.chance_gradient(run.start, run.stop, 0) for run in runs]
    assert [np.count_nonzero(each) for each in slopes] == [6, 6, 0]  # the last has an absent item
    worths = {network.worth.worth(item, [], 0, []) for item in network.ids}
    assert (min(worths), max(worths)) == (second_worth.LEAST / second_worth.MOST, 1)
    assert len(worths) > 3


@pytest.mark.parametrize(("given", "wanted"), UPDATES)
def test_rounding(given, wanted):
    terms = Terms(**given["terms"])
    bits = (np.resize(given["draws"], 20) * 2**16).astype(np.uint16).view(np.uint64)
    rng = SimpleNamespace(bit_generator=SimpleNamespace(random_raw=lambda _: bits))
    numbers = np.array([given["gradient"]], np.float32), np.array([given["counters"]])
    (payload,) = scheme_for(terms).payloads(*numbers, rng, [item_keys(given.get("clicks", []))])
    assert np.concatenate(payload).tolist() == wanted["x"]


@pytest.mark.parametrize(("given", "wanted"), UPDATES)
def test_proof_envelope_and_update(monkeypatch, given, wanted):
    terms, sender = Terms(**given["terms"]), SimpleNamespace(**GIVEN["sender"])
    rand = bytes.fromhex("".join(sender.seeds))
    chosen = SimpleNamespace(token_bytes=lambda _: rand)
    monkeypatch.setattr("dares.shared.privacy.scheme.secrets", chosen)
    attempt = Attempt(
        Consent(keyholder=sender.keyholder_public),
        bytes.fromhex(sender.secret),
        f"{sender.episode} {GIVEN['sender']['pass']}",
        expiry(sender.now, terms),
        bytes.fromhex(sender.model_sha256),
    )
    label = Label(id=sender.id, version=sender.version, step=sender.step, terms=terms.short_digest)
    update = scheme_for(terms).seal(as_payload(np.array(wanted["x"]), terms), label, attempt)
    assert np.concatenate(update.payload).tolist() == wanted["share_start"]
    assert hashlib.sha256(update.proof).hexdigest() == wanted["proof_sha256"]
    assert (terms.digest().hex(), label.terms) == (wanted["terms_digest"], wanted["terms_label"])

    received = Update.from_bytes(second_client.update(GIVEN["sender"], given)[0])
    scheme_for(terms).check(received)
    assert (received.label, received.proof) == (update.label, update.proof)
    assert np.array_equal(np.concatenate(received.payload), np.concatenate(update.payload))

    key = X25519PrivateKey.from_private_bytes(bytes.fromhex(sender.keyholder_private))
    keys, public = {key_id(key.public_key()): key}, bytes.fromhex(wanted["public"])
    for envelope in (bytes.fromhex(wanted["envelope"]), update.envelope):
        claim, seeds = unseal(envelope, sender.id, public, keys)
        assert (LAYOUT.pack(*claim).hex(), seeds) == (wanted["claim"], rand[:128])


def test_the_vectors_catch_a_client_that_keeps_a_number_beyond_the_modulus():
    stream = second_proof.stream(bytes.fromhex(GIVEN["sender"]["seeds"][0]), 1, b"\1")
    assert np.frombuffer(stream(4 * 6), "<u4").max() >= second_proof.MODULUS


@pytest.mark.parametrize("count", [5, 11, 12, 59, 60, 1021, 16_380])
def test_both_provers_give_the_same_bytes(count):
    rng = np.random.default_rng(count)
    direction, nonce, seeds = rng.normal(size=count), rng.bytes(16), [*map(rng.bytes, [32] * 7)]
    x = (direction * LONGEST / np.linalg.norm(direction)).astype(int)
    public, leader, _ = pine_for(count).shard(x, nonce, b"".join(seeds))
    made = second_proof.prove(x.tolist(), nonce, seeds)
    assert second_proof.as_bytes(made.share[:count]) + made.proof == leader + public


def test_the_page_gives_the_proofs_shape_at_every_size():
    edges = [4**power + step for power in range(2, 12) for step in range(-6, 2)]
    for count in [*range(5, 300), *edges, MAX_PARAMETERS]:
        (points, chunk), pine = second_proof.length_table(count), pine_for(count)
        assert (pine.norm_chunk, pine.proof_bytes) == (chunk, 9600 + 8 * (chunk + 2 * points - 1))


def test_the_second_clients_updates_are_verified_and_unmask_to_their_numbers(tmp_path):
    terms, rng = make_terms(cells=12), np.random.default_rng(0)
    desk, updates = Desk(tmp_path, terms), []
    for episode in range(terms.batch_size):
        sender = GIVEN["sender"] | {
            "id": rng.bytes(16).hex(),
            "secret": rng.bytes(32).hex(),
            "seeds": [rng.bytes(32).hex() for _ in range(7)],
            "now": int(desk.now),
            "keyholder_public": desk.keyholder.keyring.public_key(),
        }
        case = {
            "terms": terms.model_dump(mode="json"),
            "gradient": rng.normal(size=terms.size - terms.cells),
            "clicks": ["a1", "b4", "007"],
            "draws": rng.random(terms.size),
            "counters": [40 * episode, -9, 30, 7],
        }
        body, steps = second_client.update(sender, case)
        updates.append(update := Update.from_bytes(body))
        scheme_for(terms).check(update)
        assert not desk.verify(update).fault
        desk.payloads[sender["id"]] = as_payload(np.array(steps["x"]), terms)
    assert desk.unmasks(updates)
