"""Numbered migrations."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from dares.shared.errors import ServiceError
from dares.shared.io.database import Database

STEPS = [
    "CREATE TABLE notes (text TEXT); INSERT INTO notes VALUES ('a')",
    "UPDATE notes SET text = text || 'b'",
    "ALTER TABLE notes ADD COLUMN size INTEGER; UPDATE notes SET size = length(text)",
]


def opened(path, migrations, kind=7):
    with closing(Database(path, "the file", migrations, kind=kind)) as db:
        return db.run("PRAGMA user_version")[0][0], db.run("SELECT * FROM notes")


@pytest.mark.parametrize("written", [0, 1, 2, 3])
def test_a_file_of_any_version_ends_as_a_new_one_does(tmp_path, written):
    if written:
        opened(tmp_path / "file.db", STEPS[:written])
    for _ in range(2):
        assert opened(tmp_path / "file.db", STEPS) == (3, [("ab", 2)])


def test_a_failed_migration_leaves_the_file_as_it_was(tmp_path):
    before = opened(tmp_path / "file.db", STEPS[:1])
    with pytest.raises(ServiceError, match="no such table"):
        opened(tmp_path / "file.db", [*STEPS, "DELETE FROM notes; DELETE FROM absent"])
    assert opened(tmp_path / "file.db", STEPS[:1]) == before


def test_programs_that_open_a_file_together_migrate_it_once(tmp_path):
    opened(tmp_path / "file.db", STEPS[:1])
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda _: opened(tmp_path / "file.db", STEPS), range(8)))
    assert found == 8 * [(3, [("ab", 2)])]


def test_a_later_or_foreign_file_is_refused_and_left_alone(tmp_path):
    opened(path := tmp_path / "file.db", STEPS)
    with closing(sqlite3.connect(foreign := tmp_path / "foreign.db")) as db:
        db.execute("CREATE TABLE accounts (name TEXT)")
    for file, migrations, kind in [(path, STEPS[:2], 7), (path, STEPS, 8), (foreign, STEPS, 7)]:
        before = file.read_bytes()
        with pytest.raises(ServiceError, match="another kind of file, or from a later release"):
            opened(file, migrations, kind)
        assert file.read_bytes() == before
