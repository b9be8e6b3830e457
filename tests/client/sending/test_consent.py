"""A server cannot talk a client into less privacy."""

import pytest
from harness import FIELDS, JOIN, small_catalog

import dares
from dares.server.learning.learner import Learner
from dares.shared.agents.registry import BUILT_IN
from dares.shared.errors import PrivacyError, SettingsError
from dares.shared.protocol.update import Update
from dares.shared.settings import Settings

USUAL, STRICT = Settings.of().flat(), {"weak_episodes": False}
WEAK = {"row_noise": 0, "episode_length": 4}


@pytest.mark.parametrize(
    ("server", "client", "words"),
    [
        ({"row_noise": 0.99 * USUAL["row_noise"]}, STRICT, "row_noise to"),
        ({"episode_length": USUAL["episode_length"] - 1}, STRICT, "episode_length to"),
        ({"negatives": USUAL["negatives"] + 1}, STRICT, "clicks per episode to"),
        ({"visit_gap": 1}, STRICT, "visit_gap to 1,"),
        (WEAK | {"epsilon": 1000}, STRICT, "episode_length to"),
        ({"agent": "paper", "episode_length": 2}, STRICT, "of the paper agent"),
    ],
)
def test_a_client_sends_nothing_on_weaker_episodes(federation, server, client, words):
    running = federation(**server)
    reader = running.reader(**client)
    with pytest.raises(PrivacyError, match=words):
        reader.sync()
    assert running.status()["accepted"] == 0
    assert len(reader.recommend(3)) == 3


@pytest.mark.parametrize(
    ("server", "client"),
    [
        ({}, STRICT),
        ({"visit_gap": 1800, "episode_length": 2 * USUAL["episode_length"]}, STRICT),
        (WEAK, {"weak_episodes": True}),
        (WEAK | {"epsilon": 4}, STRICT | {"max_epsilon": 4}),
        (WEAK | {"plain": True}, STRICT),
    ],
)
def test_episodes_may_be_weak_only_with_noise_or_agreement(federation, server, client):
    assert federation(**server).reader(**client).sync(limit=1).sent == 1


def test_an_agent_declares_its_own_floors():
    class Own(BUILT_IN["sequence"]):
        privacy_floors = ("memory",)

    def weakness(**settings):
        learner = Learner.start(Settings.of(agent=Own, **settings), FIELDS, small_catalog())
        return learner.agent.weakness(learner.card.episodes)

    assert weakness(row_noise=0, memory=65) is None
    assert weakness(memory=8) == "memory to 8, below the 64 of the sequence agent"


def test_episodes_are_strict_by_default(federation):
    running = federation(**WEAK)
    options = {"key": JOIN, "keyholder": running.public_key, "min_batch_size": 4}
    with (
        dares.Client(running.url, running.folder / "own.db", **options) as client,
        pytest.raises(PrivacyError, match="weak_episodes=True"),
    ):
        client.sync()


def test_a_seeded_client_still_masks_afresh(federation):
    running, bodies = federation(), []
    running.http.event_hooks["request"].append(lambda request: bodies.append(request.content))
    for _ in range(2):
        twin = running.client(seed=0, http=running.http)
        twin.import_history(["item-1", "item-2", "item-3"])
        twin.sync()
    first, second = (Update.from_bytes(body).payload.gradient for body in bodies if body)
    spread = 2**32 / 12**0.5  # of a uniform number
    assert first.std() == pytest.approx(spread, rel=0.02)
    assert (first - second).std() == pytest.approx(spread, rel=0.02)


@pytest.mark.parametrize("key", ["not a key", "ab" * 31, "00" * 32])
def test_a_bad_public_key_is_refused_at_once(tmp_path, key):
    with pytest.raises(SettingsError, match="64 hexadecimal digits"):
        dares.Client("http://127.0.0.1", tmp_path / "history.db", keyholder=key)
