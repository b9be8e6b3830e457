"""A server cannot talk a client into less privacy."""

import numpy as np
import pytest

import dares
from dares.shared.errors import PrivacyError, SettingsError
from dares.shared.update import Update


@pytest.mark.parametrize(
    ("server", "client", "words"),
    [
        ({"plain": True}, {"plain": False}, "plain=True"),
        ({}, {"min_batch_size": 5}, "min_batch_size=5"),
        ({}, {"max_epsilon": 3}, "budget is none"),
        ({"epsilon": 4}, {"max_epsilon": 3}, "max_epsilon=3"),
        ({"epsilon": 1, "delta": 0.01}, {"max_epsilon": 3}, "delta"),
        ({}, {"keyholder": None}, "public key"),
    ],
)
def test_a_client_sends_nothing_on_weaker_terms(federation, server, client, words):
    running = federation(**server)
    reader = running.reader(**client)
    with pytest.raises(PrivacyError, match=words):
        reader.sync()
    assert running.status()["accepted"] == 0
    assert len(reader.recommend(3)) == 3


def test_a_batch_size_that_is_lowered_later_is_refused(federation):
    running = federation(batch_size=4, policy={"min_batch_size": 2})
    reader = running.reader()
    reader.sync(limit=0)
    running.host.stop()
    running.start_server(batch_size=2)
    with pytest.raises(PrivacyError, match="batches of 2"):
        reader.sync()
    assert running.status()["accepted"] == 0


def test_a_seeded_client_still_masks_afresh(federation):
    running, bodies = federation(), []
    running.http.event_hooks["request"].append(lambda request: bodies.append(request.content))
    for _ in range(2):
        twin = running.client(seed=0, http=running.http)
        twin.import_history(["item-1", "item-2", "item-3"])
        twin.sync()
    first, second = (Update.from_bytes(body).payload.gradient for body in bodies if body)
    spread = np.iinfo(first.dtype).max / 3**0.5  # of a uniform number
    assert first.std() == pytest.approx(spread, rel=0.02)
    assert (first - second).std() == pytest.approx(spread, rel=0.02)


@pytest.mark.parametrize("key", ["not a key", "ab" * 31, "00" * 32])
def test_a_bad_public_key_is_refused_at_once(tmp_path, key):
    with pytest.raises(SettingsError, match="64 hexadecimal digits"):
        dares.Client("http://127.0.0.1", tmp_path / "history.db", keyholder=key)
