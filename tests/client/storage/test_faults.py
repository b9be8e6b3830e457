"""A store that is damaged, full, being read, or about to lose its power."""

import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from harness import JOIN

import dares
from dares.client.storage.damage import SHAPES
from dares.shared.io import database

GARBAGE = "'{\"half'", "x'fffe'", "'[[[]]]'", "NULL"
TRACED = """
import os, sys, dares
client = dares.Client(sys.argv[1], sys.argv[2], key=sys.argv[3], plain=True)
for step in sys.argv[4:]:
    os.access("step " + step, os.F_OK)
    exec(step)
os._exit(0)
"""


@pytest.fixture
def solo(federation):
    return federation(plain=True, batch_size=1, width=4, slots=64, arms={"agent": 1})


def used_store(running):
    path = running.folder / "used.db"
    with running.client(path, profile={"age": 40}, contribute=True, arm="agent") as client:
        client.import_history(["item-9"])
        client.sync(30)
        client.record("item-1", context={"screen": "phone"})
        client.sync(30)
        client.hide("item-2")
        client.store.mark_rewritten()
    return path


def spoiled_copy(path, statement):
    (copy := path.with_name("copy.db")).write_bytes(path.read_bytes())
    with closing(sqlite3.connect(copy)) as db, db:
        assert db.execute(statement).rowcount
    return copy


def test_a_damaged_row_costs_only_itself(solo, caplog):
    path = used_store(solo)
    with closing(sqlite3.connect(path)) as db:
        facts = [name for (name,) in db.execute("SELECT name FROM facts")]
    assert all(any(f"'{name}'" in shape.values for shape in SHAPES) for name in facts)
    edits = [f"facts SET value = {{}} WHERE name = '{name}'" for name in facts]
    edits += [f"events SET {name} = {{}} WHERE id = 1" for name in ("context", "time")]
    edits += ["episodes SET cut = {}, passes = 0", "catalog SET record = {} WHERE item = 'item-7'"]
    edits += ["downloads SET value = {} WHERE name = 'model'"]
    for number, edit in enumerate(edits):
        for garbage in GARBAGE[0], GARBAGE[1 + number % 3]:
            caplog.clear()
            with solo.client(spoiled_copy(path, "UPDATE " + edit.format(garbage))) as client:
                assert len(client.recommend(3, shown=False)) == 3
                assert "item-1" in [event["item"] for event in client.export()["events"]]
                assert client.contribute == ("contribute" not in edit)
                assert caplog.records or (garbage == "NULL" and "model" in edit), edit
                client.record("item-3")
                client.sync(limit=0)
                assert client.item("item-7")


def test_an_attempt_does_not_outlive_the_secret_that_tagged_it(solo):
    path = spoiled_copy(used_store(solo), "UPDATE episodes SET passes = 0, expires = 4e9")
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("UPDATE facts SET value = '' WHERE name = 'secret'")
    assert solo.client(path).sync(30).sent == 0


def test_a_store_that_cannot_be_written_still_gives_lists(solo, caplog):
    client = solo.client(used_store(solo))
    client.store.run("DELETE FROM facts WHERE name = 'trial'")
    client.store.run("PRAGMA query_only=ON")
    assert [len(client.recommend(3)) for _ in range(2)] == [3, 3]
    assert ["not remembered" in record.message for record in caplog.records] == [True]
    with pytest.raises(dares.ServiceError, match="readonly"):
        client.record("item-3")


def test_a_store_that_another_is_writing_can_be_opened_and_ranked(solo, monkeypatch):
    monkeypatch.setattr(database, "BUSY_SECONDS", 0.05)
    with closing(sqlite3.connect(path := used_store(solo))) as other:
        other.execute("BEGIN IMMEDIATE")
        assert len(solo.client(path, profile={"age": 40}).recommend(3)) == 3


def test_an_erasure_that_a_reader_holds_up_says_so(solo, monkeypatch):
    monkeypatch.setattr(database, "BUSY_SECONDS", 0.05)
    client = solo.client(path := solo.folder / "person.db", profile={"town": "Quexbury"})
    with closing(sqlite3.connect(path)) as other:
        other.execute("BEGIN")
        other.execute("SELECT * FROM facts").fetchall()
        with pytest.raises(dares.ServiceError, match="erase again"):
            client.erase()
        assert client.export()["profile"] == {}
        other.rollback()
        client.erase()
        assert b"Quexbury" not in b"".join(f.read_bytes() for f in solo.folder.glob("person.db*"))


def test_only_an_upload_a_refusal_and_an_erasure_wait_for_the_disk(solo, program):
    steps = ["client.sync()", "client.record(1)", "client.recommend()", "client.sync(limit=1)"]
    steps += ["client.contribute = False", "client.erase()"]
    trace = solo.folder / "trace"
    command = [program("strace"), "-f", "--seccomp-bpf", "-y", "-s", "40", "-o", trace]
    command += ["-e", "trace=fsync,fdatasync,sendto,/access", sys.executable, "-c", TRACED]
    subprocess.run([*command, solo.url, solo.folder / "person.db", JOIN, *steps], check=True)
    parts = trace.read_text().split('"step ')[1:]
    before_upload = [part.partition("POST /v1/updates")[0] for part in parts]
    assert ["person.db-wal>" in part for part in before_upload[1:]] == [0, 0, 1, 1, 1]
    assert "POST /v1/updates" in parts[3]
