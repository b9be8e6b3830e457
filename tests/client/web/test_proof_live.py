"""A running server and its keyholder verify and apply the updates of the browser's trainer."""

import secrets
import time

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from harness import JOIN, eventually
from rig.web_trainer import web_trainer

from dares.shared.catalog.items import item_keys
from dares.shared.privacy.identity import Identity
from dares.shared.protocol.model import Model

SMALL = {"width": 8, "units": 4, "slots": 64}
CLICKS = ["item-3", "item-6"]


@pytest.fixture(scope="module")
def js(program):
    with web_trainer(program("node")) as call:
        yield call


def model_of(running):
    return Model.from_bytes(running.request("GET", "/v1/model").content)


def send(js, running, changes, identity=None):
    """One update from a new device."""
    js(
        "load",
        running.request("GET", "/v1/model").content,
        [running.request("GET", "/v1/catalog").json()],
    )
    terms, now = model_of(running).card.terms.model_dump(mode="json"), time.time()
    events = [{"item": item, "time": now, "clicked": True} for item in CLICKS]
    attempt = {
        "secret": secrets.token_bytes(32),
        "name": "1 0",
        "expires": js("expiry", now, terms),
    }
    job = {
        "episode": {"events": events, "profile": {}, "steps": [~0, 0, ~1, 1], "following": None},
        "clicks": CLICKS,
        "counters": js("inArm", terms, [5, -1, 5, 2], "agent", 7),
        "attempt": attempt | {"keyholder": running.public_key, "identity": identity},
    }
    body = js("computeUpdate", job | changes)["body"]
    assert running.request("POST", "/v1/updates", JOIN, content=body).status_code in (200, 202)


def applied(running):
    eventually(lambda: running.status()["applied"] == 4)
    return running.status()


@pytest.mark.parametrize(
    "settings",
    [{}, {"arms": {"control": 1, "agent": 2}}, {"plain": True}],
    ids=["masked", "trial", "plain"],
)
def test_a_batch_moves_the_model_and_is_counted(js, federation, settings):
    running = federation(**SMALL | settings, row_noise=0)  # a secret draw could undo a gain
    before = model_of(running)
    for changes in ({}, {}, {"episode": None}, {"counters": None}):
        send(js, running, changes)
    status, after = applied(running), model_of(running)
    assert not status["discard_reasons"]
    assert (status["arms"]["agent"]["shown"], status["arms"]["agent"]["clicked"]) == (15, 6)
    assert status["arms"]["replay"]["steps"] == 4
    assert set(after.counts.keys) == set(item_keys(CLICKS))
    assert after.counts.totals[-1] == pytest.approx(8, abs=0.1)
    # The first coordinate of an item's row is its bias, and both clicked items gain the most.
    gains = after.layout.split(after.training - before.training)["rows"][:, 0]
    assert set(before.slots[gains.argsort()[-2:]]) == set(item_keys(CLICKS))


def test_with_differential_privacy(js, federation):
    running = federation(**SMALL, epsilon=4)
    for _ in range(4):
        send(js, running, {})
    assert not applied(running)["discard_reasons"]
    assert model_of(running).step == 1


def test_only_signed_identities_count(js, federation):
    issuer = Ed25519PrivateKey.generate()
    running = federation(**SMALL, policy={"issuer": issuer.public_key().public_bytes_raw().hex()})
    for token in (None, *(Identity.issue(name, issuer).token() for name in "abcd")):
        send(js, running, {}, token)
    assert applied(running)["discard_reasons"] == {"unsigned": 1}
