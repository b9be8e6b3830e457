"""Damage to what is stored, backups, and rolling back."""

import os
import time

import numpy as np
import pytest
from rig.devices import ITEMS, forged_steps, ticket_of

from dares.server.storage import checkpoint
from dares.server.storage.archive import Archive
from dares.server.storage.backup import back_up, restore, roll_back
from dares.server.storage.catalog import CatalogLog
from dares.server.storage.location import Storage
from dares.server.storage.queue import Commit
from dares.shared.catalog.schema import Schema
from dares.shared.errors import DamagedError, DaresError, ServiceError, SettingsError
from dares.shared.io.parsing import pack

DOCUMENTS = "head", "model", "checkpoint"


def flipped(data):
    return data[:-9] + bytes([data[-9] ^ 1]) + data[-8:]


def overwrite(queue, **documents):
    for name, body in documents.items():
        assert queue.commit(Commit(name, queue.read(name).revision, {name: body}))


def lose_the_queue(running):
    running.queue.close()
    running.queue = Storage(running.folder / f"queue-{time.time_ns()}").open()


def items_of(queue):
    catalog = CatalogLog(queue)
    catalog.refresh()
    return {record["item"] for record in catalog.records()}


@pytest.mark.parametrize("damage", [flipped, lambda data: data[:100], lambda data: b""])
def test_the_last_good_checkpoint_is_used_and_reported(bench, backend, damage):
    running = bench(backend)
    running.train()
    good = running.weights()
    running.train()
    overwrite(running.queue, checkpoint=damage(running.queue.read("checkpoint").body))
    newest = running.archive.checkpoints()[0].path
    newest.write_bytes(damage(newest.read_bytes()))
    running.send(4)
    running.establish()
    head = running.head()
    assert np.array_equal(running.weights(), good)
    assert (head.version, head.status.floor) == (3, 3)
    assert "damaged: went back to the weights of version 1" in head.status.notices[0]
    assert newest.name in head.status.notices[0]
    running.restart()
    running.drain()
    assert running.counts() == {"applied": 12}


def test_with_no_good_checkpoint_it_stops_rather_than_starts_afresh(bench):
    running = bench()
    overwrite(running.queue, checkpoint=b"ruined")
    with pytest.raises(DamagedError, match="dares restore server"):
        running.establish()


def test_a_damaged_file_is_reported_once_even_when_it_is_not_needed(bench):
    running = bench()
    running.train()
    running.archive.checkpoints()[0].path.write_bytes(b"ruined")
    running.establish()
    running.establish()
    (notice,) = running.head().status.notices
    assert "damaged checkpoint 0000000000000001.safetensors" in notice
    assert running.head().version == 1


@pytest.mark.parametrize("name", ["head", "model"])
def test_other_damaged_documents_cost_no_training(bench, name):
    running = bench()
    running.train()
    before = running.weights()
    overwrite(running.queue, **{name: running.queue.read(name).body[:-3]})
    running.establish()
    assert running.head().names(running.queue.read("model").body)
    assert running.head().version > 1
    assert np.array_equal(running.weights(), before)


def test_a_damaged_catalogue_is_replaced_by_the_kept_one(bench):
    running = bench()
    CatalogLog(running.queue).edit([{"item": "added"}], [], Schema())
    running.drain()
    overwrite(running.queue, **{"catalog/1": b"{ruined"})
    running.establish()
    assert "added" in items_of(running.queue)
    assert "catalogue was damaged" in running.head().status.notices[0]


def test_a_checkpoint_from_a_later_release_is_not_taken_for_damage(bench):
    running = bench()
    running.train()
    stored = running.checkpoint()
    facts = stored.facts.model_dump_json().replace('"format":2', '"format":3')
    metadata = {"dares": facts, "crc32": checkpoint._checksum(facts, stored.arrays)}
    overwrite(running.queue, checkpoint=(later := pack(stored.arrays, metadata)))
    with pytest.raises(ServiceError, match="later release"):
        running.establish()
    assert running.queue.read("checkpoint").body == later


def test_a_lost_queue_is_rebuilt_from_the_state_folder_with_ever_higher_versions(bench):
    running = bench()
    CatalogLog(running.queue).edit([{"item": "added"}], [], Schema())
    running.train()
    weights, versions = running.weights(), [running.head().version]
    for _ in range(2):
        lose_the_queue(running)
        versions.append(running.establish().version)
        assert np.array_equal(running.weights(), weights)
        assert "added" in items_of(running.queue)
    assert versions[0] + 10**9 < versions[1] < versions[2] < 2**53


def test_a_standby_keeps_its_own_files(bench, tmp_path):
    running = bench()
    running.train()
    weights, running.archive = running.weights(), Archive(tmp_path / "another host")
    assert not running.new_trainer("standby").work()
    lose_the_queue(running)
    running.establish()
    assert np.array_equal(running.weights(), weights)


def test_versions_that_the_queue_has_lost_are_never_used_again(bench, backend):
    running = bench(backend)
    running.train()
    earlier = running.queue.read_all(*DOCUMENTS)
    running.train()
    running.archive.checkpoints()[0].path.unlink()  # only the learner's memory knows of version 2
    overwrite(running.queue, **{n: d.body for n, d in zip(DOCUMENTS, earlier, strict=True)})
    running.train()
    running.drain()
    assert running.head().status.floor > 10**9
    assert "lost its latest writes" in running.head().status.notices[0]


def test_a_rollback_is_a_new_version_under_todays_terms(bench, backend):
    running = bench(backend, plain=True)
    running.train()
    good = running.weights()
    running.train(2)
    running.establish(clip=0.5)
    running.send(3)
    assert roll_back(running.queue, running.archive, 1) == 5
    running.drain()
    running.drain()
    head = running.head()
    assert np.array_equal(running.weights(), good)
    assert (head.version, head.step, head.terms.clip) == (5, 3, 0.5)
    assert running.counts() == {"applied": 12, "rolled_back": 3}
    assert forged_steps(head.arms) == 12
    with pytest.raises(SettingsError, match="not kept"):
        roll_back(running.queue, running.archive, 99)


def test_a_backup_restores_elsewhere_and_in_place(bench, backend, tmp_path):
    running, file = bench(backend), tmp_path / "backup"
    running.train()
    assert back_up(running.queue, file) == 1
    saved = running.checkpoint().arrays
    CatalogLog(running.queue).edit([{"item": "added"}], [], Schema())
    running.train()
    last = running.head().version
    assert restore(running.queue, running.archive, file) == last + 1
    assert items_of(running.queue) == {record["item"] for record in ITEMS}

    lose_the_queue(running)
    running.archive = Archive(tmp_path / "elsewhere")
    assert restore(running.queue, running.archive, file) > last + 10**9
    restored = running.checkpoint().arrays
    assert all(np.array_equal(saved[n], restored[n]) for n in saved if n != "slot_since")
    running.restart()
    running.train()
    assert running.counts() == {"applied": 4}


@pytest.mark.parametrize("lost", [False, True], ids=["in place", "after a lost queue"])
def test_a_restore_keeps_later_blocks(bench, tmp_path, lost):
    running, file = bench(), tmp_path / "backup"
    back_up(running.queue, file)
    blocks = [{"item": item, "blocked": True} for item in ("item-1", "later")]
    CatalogLog(running.queue).edit(blocks, [], Schema())
    running.drain()
    if lost:
        lose_the_queue(running)
    restore(running.queue, running.archive, file)
    (catalog := CatalogLog(running.queue)).replace([*ITEMS, {"item": "later"}], Schema())
    public = {record["item"] for record in catalog.records(public=True)}
    assert public == {record["item"] for record in ITEMS} - {"item-1"}


@pytest.mark.parametrize("share", [0.001, 0.3, 0.6, 0.99])
def test_a_damaged_backup_changes_nothing(bench, tmp_path, share):
    running, file = bench(), tmp_path / "backup"
    back_up(running.queue, file)
    data, before = bytearray(file.read_bytes()), running.queue.read_all("head", "catalog")
    data[int(share * len(data))] ^= 0xFF
    file.write_bytes(data)
    with pytest.raises(DaresError):
        restore(running.queue, running.archive, file)
    assert running.queue.read_all("head", "catalog") == before


def test_old_checkpoints_thin_out(tmp_path):
    archive, start = Archive(tmp_path), 20_000 * 86_400
    (abandoned := tmp_path / ".draft").mkdir()
    os.utime(abandoned, (0, 0))
    for version in range(0, 8 * 1440, 60):  # ten days, in minutes
        archive.keep(version, b"")
        os.utime(archive.checkpoints()[0].path, (start + 60 * version,) * 2)
    ages = [(version - kept.version) / 60 for kept in archive.checkpoints()]  # in hours
    assert len(ages) <= 18
    assert sum(age < 6 for age in ages) >= 6 and max(ages) > 5 * 24
    assert not abandoned.exists()


def test_no_update_is_verified_under_a_second_key(bench):
    """From two verifications of one update, the keyholder could work out part of it."""
    running = bench()
    update, first = running.forger.update(), running.head().status.verify_key
    running.queue.put(ticket_of(update), update.to_bytes())
    running.drain()
    running.queue.commit(Commit("head", running.queue.read("head").revision, {"head": b"damaged"}))
    running.establish()
    running.restart()
    running.drain()
    assert running.head().status.verify_key != first
    assert running.head().refusal(update.label) == "is too old"
    assert running.counts() == {"rolled_back": 1}
