"""A store of version 1 keeps its episodes."""

import json

import pytest

from dares.client.storage import store


@pytest.mark.parametrize(("ending", "sent"), [([], 1), ([False], 1), ([True], 0)])
def test_a_stored_episode_is_sent_unless_it_needs_noise(federation, monkeypatch, ending, sent):
    running = federation()
    with monkeypatch.context() as earlier:
        earlier.setattr(store, "MIGRATIONS", store.MIGRATIONS[:1])
        old = running.reader(store=running.folder / "old.db")
        history = [*old._events.everything()]
        old.store.run("UPDATE events SET planned = 1")
        cut = json.dumps([[1, 2, 3], [], [], *ending])
        old.store.run("INSERT INTO episodes (cut) VALUES (?)", cut)
        assert old.store.run("PRAGMA user_version") == [(1,)]
        old.close()
    client = running.client(store=running.folder / "old.db")
    assert client.store.run("PRAGMA user_version") == [(4,)]
    assert [*client._events.everything()] == history
    assert client.sync().sent == sent


def test_a_store_of_version_1_stays_in_the_arm_of_its_latest_event(federation, monkeypatch):
    running = federation()
    with monkeypatch.context() as earlier:
        earlier.setattr(store, "MIGRATIONS", store.MIGRATIONS[:1])
        old = running.reader(store=running.folder / "old.db")
        old.store.run("UPDATE events SET arm = iif(id < 3, 'agent', 'control') WHERE id < 5")
        old.close()
    assert running.client(store=running.folder / "old.db").arm == "control"
