"""Which servers may use a queue that they find in a Redis."""

import re
import shutil
from contextlib import closing

import pytest
import redis
from harness import ROOT, eventually
from rig.processes import Cluster

from dares.server.storage.backup import back_up, backed_up_origin, restore
from dares.server.storage.location import Storage
from dares.server.storage.membership import MEMBERS, Credentials, check_member
from dares.server.storage.queue import Commit
from dares.shared.errors import SettingsError

MASKED, PLAIN = {"plain": False}, {"plain": True}


def server(*keys, folder=None, given=True):
    return Credentials([folder.origin() if folder else ""], [keys], given)


def refusal(queue, credentials, changes=MASKED):
    try:
        check_member(queue, credentials, changes)
    except SettingsError as error:
        return str(error)
    return None


@pytest.fixture
def production(bench, redis_url):
    running = bench(redis_url)
    running.queue.commit(Commit(MEMBERS, 0, {MEMBERS: b"damaged"}))
    running.storage.join(running.queue, server("admin", "join"), MASKED)
    running.train()
    return running


def test_a_trial_changes_nothing_and_rotated_keys_are_learnt(redis_url, tmp_path):
    (items := tmp_path / "items.csv").write_text("item\na\nb\n")
    (keys := tmp_path / "keys").write_text("the-first-key")
    with Cluster(tmp_path / tmp_path.name, redis_url) as running:
        first = running.add_server("--admin-key", f"file:{keys}")
        keys.write_text("the-second-key")
        with closing(running.storage.open()) as queue:
            eventually(lambda: not refusal(queue, server("the-second-key")))
        assert first.stop() == 0
        with redis.Redis.from_url(redis_url) as connection:

            def stored():
                return {k: connection.dump(k) for k in connection.keys(f"{{{tmp_path.name}}}*")}

            before, trial = stored(), [*running.place, "--state", tmp_path / "trial"]
            own = "--join-key", "a-trial's-join", "--admin-key", "a-trial's-admin"
            code, said = running.run(
                "serve", *trial, *own, "--plain", "--catalog", items, "--port", 0
            )
            assert code == 1 and "another federation's queue" in said
            assert "another federation's queue" in running.run("rollback", 0, *trial)[1]
            assert stored() == before
        forgetful = running.run("serve", "--state", running.storage.state, "--plain", "--port", 0)
        assert forgetful[0] == 1 and f"--redis URL --namespace {tmp_path.name}" in forgetful[1]
        with pytest.raises(SettingsError, match="queue is in a Redis"):
            Storage(running.storage.state, redis_url).open()
        shutil.rmtree(running.storage.state)
        second = running.add_server(*own, *re.search(r"--federation \w+", said)[0].split())
        assert running.request(second, "GET", "/v1/card", own[1]).json()["terms"]["masked"]


def test_its_folder_or_one_of_its_keys_is_enough(production):
    queue, folder = production.queue, production.archive
    assert "another federation's" in refusal(queue, server("other"))
    assert not refusal(queue, server("other", folder=folder), PLAIN)
    assert not refusal(queue, server("other", "join"), MASKED | {"batch_size": 8})
    assert "may not switch" in refusal(queue, server("admin", "join"), PLAIN)
    assert b"admin" not in queue.read(MEMBERS).body


def test_folders_still_belong_after_a_restore_but_a_copy_does_not(production, redis_url, tmp_path):
    back_up(production.queue, file := tmp_path / "backup")
    own = server(folder=production.archive, given=False)

    def restored(name, namespace):
        storage = Storage(tmp_path / name, redis_url, namespace)
        with closing(storage.open()) as queue:
            storage.join(queue, Credentials([], backup=backed_up_origin(file)), {})
            restore(queue, storage.checkpoints, file)
            restorer = server(folder=storage.checkpoints, given=False)
            assert not refusal(queue, own) and not refusal(queue, restorer)
            assert refusal(queue, server("other"), PLAIN)
        return restorer

    restored("laptop", production.storage.namespace)
    assert refusal(production.queue, restored("staging", tmp_path.name))


def test_a_first_start_that_failed_has_no_claim(bench, redis_url, tmp_path):
    storage = Storage(tmp_path / "failed", redis_url, tmp_path.name)
    with closing(storage.open()) as queue:
        for key in ("failed", "production"):
            storage.join(queue, server(key), MASKED)
        running = bench()
        running.queue.close()
        running.queue = queue
        running.establish()
        assert refusal(queue, server("failed")) and not refusal(queue, server("production"))


def test_a_queue_of_the_release_knows_its_folder(tmp_path):
    shutil.unpack_archive(ROOT / "tests/formats/0.1.0.zip", tmp_path)
    released = Storage(tmp_path / "server")
    with closing(released.open()) as queue:
        assert not refusal(queue, server("new", folder=released.checkpoints, given=False), PLAIN)
        assert not refusal(queue, server("given, in a new folder"))
        assert refusal(queue, server("given"), PLAIN)
        assert refusal(queue, server("given"), MASKED | {"batch_size": 8})
        assert refusal(queue, server("generated", given=False))
