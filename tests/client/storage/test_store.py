"""A store of version 1 keeps its episodes, and its arm."""

import json
import sqlite3
from contextlib import closing

import pytest

from dares.client.history import Event
from dares.client.storage import store
from dares.shared.io.database import Database

HISTORY = [Event(f"item-{n}", 0.0, True, source="imported") for n in range(6)]


def first_version(path, arms=(None,) * 6, cut=None):
    Database(path, "the store", store.MIGRATIONS[:1], kind=0x64724356).close()
    with closing(sqlite3.connect(path)) as db, db:
        assert db.execute("PRAGMA user_version").fetchone() == (1,)
        rows = [(*event[:7], arm) for event, arm in zip(HISTORY, arms, strict=True)]
        db.executemany("INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, -1, 1, 1)", rows)
        db.executemany("INSERT INTO episodes (cut) VALUES (?)", [[json.dumps(cut)]] if cut else [])
    return path


@pytest.mark.parametrize(("ending", "sent"), [([], 1), ([False], 1), ([True], 0)])
def test_a_stored_episode_is_sent_unless_it_needs_noise(federation, ending, sent):
    running = federation()
    old = first_version(running.folder / "old.db", cut=[[1, 2, 3], [], [], *ending])
    client = running.client(store=old)
    assert client.store.run("PRAGMA user_version") == [(7,)]
    assert [*client._events.everything()] == HISTORY
    assert client.sync().sent == sent


@pytest.mark.parametrize(("latest", "in_trial"), [("control", "control"), ("agent", "newest")])
def test_only_a_chosen_arm_outlasts_a_trials_draw(federation, latest, in_trial):
    running, arms = federation(arms={"newest": 1}), ["agent", "control", latest, None, None, None]
    client = running.client(store=first_version(running.folder / "old.db", arms))
    assert client.arm == latest
    client.sync()
    assert client.arm == in_trial
