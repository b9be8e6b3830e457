"""What earlier releases stored must still open, and mean the same. make.py writes the examples."""

import hashlib
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from harness import free_port

import dares
from dares.server.keyholder import backup as keyholder_backup
from dares.server.keyholder.keyholder import Keyholder
from dares.server.storage.backup import restore
from dares.server.storage.catalog import CatalogLog
from dares.server.storage.checkpoint import Checkpoint
from dares.server.storage.head import Head
from dares.server.storage.location import Storage
from dares.server.storage.recovery import establish
from dares.server.trainer import Trainer
from dares.shared.errors import ServiceError
from dares.shared.protocol.keyholder import KeyholderPolicy
from dares.shared.protocol.model import Model

RELEASES = sorted(Path(__file__).parent.glob("*.zip"))


@pytest.fixture(params=RELEASES, ids=[path.stem for path in RELEASES])
def facts(request, tmp_path):
    shutil.unpack_archive(request.param, tmp_path)
    return json.loads((tmp_path / "facts.json").read_text())


def digest(learner):
    return hashlib.sha256(learner.optimizer.weights).hexdigest()


def started(storage, queue):
    return establish(queue, storage.checkpoints, CatalogLog(queue), None, {})


def test_there_is_an_example():
    assert RELEASES


def test_a_queue_and_its_keyholder_carry_on(facts, tmp_path):
    storage = Storage(tmp_path / "server")
    keyholder = Keyholder(
        tmp_path / "keyholder", KeyholderPolicy(min_batch_size=4), lambda: facts["time"]
    )
    with closing(storage.open()) as queue, closing(keyholder.ledger):
        assert Model.from_bytes(queue.read("model").body).version == 1
        learner = started(storage, queue)
        assert digest(learner) == facts["weights"]
        assert Trainer(queue, storage.checkpoints, CatalogLog(queue), keyholder).work()
        counts = queue.counts()  # those of release 0.1.0 have no proof
        assert (counts["queued"], counts["applied"] + counts["discarded:other_terms"]) == (0, 8)
        assert Head.from_bytes(queue.read("head").body).status.notices == []
        assert keyholder.ledger.batches() == 1
        assert keyholder.ledger.revoked() == [bytes(16)]


def test_a_checkpoint_file(facts, tmp_path):
    archive = Storage(tmp_path / "server").checkpoints
    checkpoint = Checkpoint.from_bytes(archive.checkpoints()[0].path.read_bytes())
    assert digest(checkpoint.learner()) == facts["weights"]
    assert len(archive.catalog()) == 30


def test_backups(facts, tmp_path):
    storage = Storage(tmp_path / "new server")
    with closing(storage.open()) as queue:
        restore(queue, storage.checkpoints, tmp_path / "server.backup")
        assert digest(started(storage, queue)) == facts["weights"]
    keyholder_backup.restore(tmp_path / "new", tmp_path / "keyholder.backup", facts["time"])
    assert (
        Keyholder(tmp_path / "new", KeyholderPolicy()).keyring.public_key() == facts["public_key"]
    )


def test_a_clients_store(facts, tmp_path):
    away, options = f"http://127.0.0.1:{free_port()}", {"explore": 0, "key": "unused"}
    with dares.Client(
        away, tmp_path / "history.db", clock=lambda: facts["time"], **options
    ) as client:
        events = [event | {"seconds": None, "place": None} for event in facts["export"]["events"]]
        assert client.export() == facts["export"] | {"arm": "agent", "hidden": [], "events": events}
        assert [shown.item for shown in client.recommend(5, varied=False)] == facts["recommended"]


def test_a_saved_model_and_data_set(facts, tmp_path):
    assert dares.load_dataset(tmp_path / "data").fingerprint() == facts["fingerprint"]
    scores = dares.Dares.load(tmp_path / "model").predict("u0", ["i7", "i9"])
    assert scores == pytest.approx(facts["scores"], abs=1e-4)


def test_a_file_from_a_later_release_is_refused_and_left_alone(facts, tmp_path):
    storage = Storage(tmp_path / "server")
    with closing(sqlite3.connect(file := storage.state / "queue.db")) as db:
        db.execute("PRAGMA user_version=1000")
    before = file.read_bytes()
    with pytest.raises(ServiceError, match="later release"):
        storage.set_aside_damaged_queue()
    assert file.read_bytes() == before
