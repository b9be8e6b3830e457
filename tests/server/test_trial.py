"""A trial, from the operator's shares through real devices to the verdict in the status."""

import time
from collections import Counter

import numpy as np
import pytest
from harness import JOIN, eventually, small_catalog
from rig.devices import TINY, Forger

from dares import SettingsError
from dares.client.storage.arms import place_in
from dares.client.storage.store import Store
from dares.server.storage.head import Head
from dares.shared.io.database import MEMORY
from dares.shared.privacy.masks import expand_noise
from dares.shared.privacy.scheme import scheme_for
from dares.shared.protocol.terms import Terms
from dares.shared.settings import Settings
from dares.shared.trials import GROUPS

EVEN = {"agent": 0.5, "newest": 0.5}


def dated():
    return [
        record | {"published": time.time() - 60 * n} for n, record in enumerate(small_catalog())
    ]


def visit(client, clicks):
    client.sync()
    shown = client.recommend(5)
    for each in shown[:clicks]:
        client.record(each)
    client.end_visit()
    client.sync()
    return [each.item for each in shown]


def restart(running, **changes):
    running.host.stop()
    running.start_server(**changes)


def test_devices_draw_arms_by_their_shares_and_groups_evenly():
    terms, places = Settings.of(arms={"agent": 70, "most_read": 20, "newest": 10}).terms(1), []
    for number in range(1500):
        (store := Store(MEMORY)).set_fact("secret", f"{number:064x}")
        places.append(place_in(store, terms))
        store.close()
    arms = Counter(place.arm for place in places)
    assert [arms[arm] / 1500 for arm in terms.shares] == pytest.approx([0.7, 0.2, 0.1], abs=0.03)
    assert len({place[1:] for place in places}) == 3 * GROUPS


def test_a_device_keeps_its_draw_until_the_trial_changes(federation):
    running = federation(arms={"newest": 1}, plain=True)
    client = running.client(store := running.folder / "kept.db")
    assert client.arm == "agent"
    client.sync()
    client.erase()
    assert (running.client(store).arm, client.export()["arm"]) == ("newest", "newest")
    (chosen := running.client(arm="control")).sync()
    restart(running, arms=EVEN)
    client.sync()
    drawn = place_in(client.store)
    client.erase()  # and with it the secret that the draw came from
    restart(running, batch_size=2)
    client.sync()
    assert place_in(client.store) == drawn and drawn.shares == EVEN
    restart(running, arms=["agent"])
    client.sync()
    chosen.sync()
    assert (client.arm, chosen.arm, running.status()["trial"]) == ("agent", "control", None)


def test_the_status_compares_what_each_arm_really_saw(federation, backend):
    running = federation(arms=EVEN, catalog=dated(), redis_url=backend)
    running.train()
    clients, expected = [running.client() for _ in range(23)], Counter()
    for client in [*clients, running.client(arm="newest")]:
        client.sync()
        clicks = 3 if client.arm == "agent" else 1
        shown = visit(client, clicks)
        assert (shown == [f"item-{n}" for n in range(5)]) == (client.arm == "newest")
        expected += {(client.arm, "shown"): 5, (client.arm, "clicked"): clicks}
    eventually(lambda: running.status()["applied"] == 28)
    restart(running)
    status = running.status()
    assert {key: status["rates"][key[0]][key[1]] for key in expected} == expected
    assert [rate["ctr"] for rate in status["rates"].values()] == [0.6, 0.2]
    assert status["trial"]["shares"] == EVEN
    assert status["trial"]["lifts"][0]["verdict"].startswith("Too early")
    public = running.request("GET", "/v1/status", JOIN).json()
    assert public["rates"] is public["trial"] is None

    restart(running, arms={"agent": 9, "newest": 1})
    again = running.status()
    assert [rate["shown"] for rate in again["rates"].values()] == [0, 0]
    assert again["arms"] == status["arms"]


def test_one_readers_visits_all_land_in_one_group(federation):
    running = federation(arms={"agent": 1}, plain=True, batch_size=1)
    client = running.client()
    for _ in range(3):
        visit(client, 2)
        client.settle(30)
    groups = Head.from_bytes(running.queue.read("head").body).trial.arms["agent"].groups
    assert groups[place_in(client.store).group] == (15, 6) and np.sum(groups) == 21


def test_what_is_no_part_of_the_trial_is_not_counted(federation):
    """Lists from before it, and those that every arm gets alike."""
    running = federation(plain=True, batch_size=1)
    (client := running.client()).sync()
    earlier = client.recommend(7)
    restart(running, arms={"agent": 1})
    client.sync()
    client.record(earlier[0])
    client.record((newest := client.recommend(3, by="newest", exclude=earlier))[0])
    client.recommend(2, exclude=earlier + newest)
    client.end_visit()
    client.sync(30)
    assert client.settle(30)
    rate = running.status()["rates"]["agent"]
    assert (rate["shown"], rate["clicked"]) == (2, 0)


def test_a_winner_is_named_from_verified_updates(federation):
    running = federation(arms=EVEN, **TINY)
    terms = Terms(**running.request("GET", "/v1/card").json()["terms"])
    forger = Forger(terms, running.public_key)
    for group in range(GROUPS):
        for arm, clicks in (("agent", 30), ("newest", 20)):
            counters = terms.in_arm(np.array([[80, 0, 80, clicks]]), arm, group)
            payload = forger.honest()._replace(counters=counters[0] * terms.counter_unit)
            running.request(
                "POST", "/v1/updates", content=forger.update(payload=payload).to_bytes()
            )
    eventually(lambda: running.status()["applied"] == 2 * GROUPS)
    (lift,) = running.status()["trial"]["lifts"]
    assert (lift["winner"], lift["lift"]) == ("agent", pytest.approx(0.5))
    assert 0 < lift["low"] < 0.5 < lift["high"]


def test_the_noise_that_is_allowed_for_is_the_keyholders():
    terms = Settings.of(epsilon=8, arms=EVEN).terms(10)
    noise = [scheme_for(terms).counters(expand_noise(bytes([n]) * 32, terms)) for n in range(200)]
    assert np.var(noise) == pytest.approx(terms.counter_noise, rel=0.05)


def test_under_noise_a_young_trial_shows_no_ctr(federation):
    running = federation(arms=EVEN, epsilon=8, **TINY)
    for _ in range(4):
        visit(running.client(), 1)
    eventually(lambda: running.status()["applied"])
    status = running.status()
    assert status["trial"]["lifts"][0]["winner"] is None
    assert [rate["ctr"] for rate in status["rates"].values()] == [None, None]


@pytest.mark.parametrize(
    ("arms", "cause"),
    [
        ({"agent": 1, "newest": 0}, "greater than 0"),
        ({"agent": "half"}, "number"),
        ({"agent": 1, "replay": 1}, "replay"),
        (dict.fromkeys("abcde", 1), "at most 4"),
        ({}, "at least 1"),
        (["no spaces"], "pattern"),
    ],
    ids=str,
)
def test_bad_arms_are_refused_with_the_cause(arms, cause):
    with pytest.raises(SettingsError, match=cause):
        Settings.of(arms=arms)
