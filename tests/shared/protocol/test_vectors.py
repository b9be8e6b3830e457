"""The vectors of docs/protocol.md hold for the package, and for a client built from that page."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.numpy
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from rig import second_client, second_features

from dares.shared.agents.agent import Query
from dares.shared.agents.sequence.agent import SequenceAgent, SequenceOptions
from dares.shared.catalog.counts import ClickCounts
from dares.shared.catalog.features import Encoder
from dares.shared.catalog.items import ItemTable, item_keys
from dares.shared.catalog.text import TOKENIZERS
from dares.shared.episodes import Cut, Episode, Log
from dares.shared.privacy.consent import Attempt, Consent, expiry
from dares.shared.privacy.envelope import LAYOUT, key_id, unseal
from dares.shared.privacy.scheme import scheme_for
from dares.shared.protocol.terms import Terms
from dares.shared.protocol.update import Label, Payload, Update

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
    )
    weights = (np.sin(np.arange(agent.layout.size) ** 2.0) / 2).astype(np.float32)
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
        scores = score(Query(history, query["time"], context))
        shown = np.flatnonzero(device.items.available(query["time"]))
        assert {device.items.ids[n]: scores[n] for n in shown} == pytest.approx(wanted, abs=1e-4)


def test_gradient_and_its_layout(device):
    shapes = [(name, list(shape)) for name, shape in device.agent.layout.shapes.items()]
    assert shapes == sorted(GIVEN["shapes"].items())
    given = GIVEN["episode"]
    cut = Cut(np.arange(given["first"], given["end"]), given["end"], np.empty(0, np.int64))
    episode = Episode(device.log, cut, given["seed"])
    (gradient,), _ = device.agent.gradients(device.weights, device.items, [episode])
    assert gradient == close_to(EXPECTED["gradient"], len(gradient))


@pytest.mark.parametrize(("given", "wanted"), UPDATES)
def test_rounding(given, wanted):
    terms = Terms(**given["terms"])
    bits = (np.resize(given["draws"], 20) * 2**16).astype(np.uint16).view(np.uint64)
    rng = SimpleNamespace(bit_generator=SimpleNamespace(random_raw=lambda _: bits))
    numbers = np.array([given["gradient"]], np.float32), np.array([given["counters"]])
    ((gradient, counters),) = scheme_for(terms).payloads(
        *numbers, rng, [item_keys(given.get("clicks", []))]
    )
    assert terms.limit == wanted["limit"]
    assert (gradient.tolist(), counters.tolist()) == (wanted["gradient"], wanted["counters"])


@pytest.mark.parametrize(("given", "wanted"), UPDATES)
def test_mask_envelope_and_update(monkeypatch, given, wanted):
    terms, sender = Terms(**given["terms"]), SimpleNamespace(**GIVEN["sender"])
    chosen = SimpleNamespace(token_bytes=lambda _: bytes.fromhex(sender.seed))
    monkeypatch.setattr("dares.shared.privacy.scheme.secrets", chosen)
    attempt = Attempt(
        Consent(keyholder=sender.keyholder_public),
        bytes.fromhex(sender.secret),
        f"{sender.episode} {GIVEN['sender']['pass']}",
        expiry(sender.now, terms),
        bytes.fromhex(sender.model_sha256),
    )
    numbers = np.array(wanted["gradient"], terms.dtype), np.array(wanted["counters"], np.int32)
    label = Label(id=sender.id, version=sender.version, step=sender.step, terms=terms.short_digest)
    update = scheme_for(terms).seal(Payload(*numbers), label, attempt)
    tensors = {
        "gradient": np.array(wanted["masked_gradient"], terms.dtype),
        "counters": np.array(wanted["masked_counters"], np.int32),
        "envelope": np.frombuffer(bytes.fromhex(wanted["envelope"]), np.uint8),
    }
    metadata = {name: str(getattr(sender, name)) for name in ("id", "version", "step")}
    body = safetensors.numpy.save(tensors, metadata | {"terms": wanted["terms_label"]})
    received = Update.from_bytes(body)
    scheme_for(terms).check(received)
    assert (received.label, terms.digest().hex()) == (update.label, wanted["terms_digest"])
    assert np.array_equal(np.concatenate(received.payload), np.concatenate(update.payload))

    key = X25519PrivateKey.from_private_bytes(bytes.fromhex(sender.keyholder_private))
    for envelope in (received.envelope, update.envelope):
        claim = unseal(envelope, sender.id, {key_id(key.public_key()): key})
        assert LAYOUT.pack(*claim).hex() == wanted["claim"]
