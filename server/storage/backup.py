"""Backing up, restoring and rolling back a server. All three work while it runs."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from dares.server.storage.archive import Archive, decompressed, origin_of
from dares.server.storage.catalog import CatalogLog
from dares.server.storage.checkpoint import Checkpoint
from dares.server.storage.head import CHECKPOINT, HEAD, Head, WorkingCopy, status_after
from dares.server.storage.queue import Queue
from dares.server.storage.recovery import publish, succeed
from dares.shared.agents.registry import named_agent
from dares.shared.catalog.features import Record
from dares.shared.errors import DamagedError, ProtocolError, SettingsError
from dares.shared.io.files import write_private
from dares.shared.io.parsing import pack, unpack
from dares.shared.protocol.update import Receipt, discarded

FORMAT = "dares server 1"
NOTHING_HERE = "there is no federation here: check --state, --redis and --namespace"


def back_up(queue: Queue, file: Path) -> int:
    """The checkpoint and the catalogue, and no update. Gives the model's version."""
    stored, catalog = queue.read(CHECKPOINT), CatalogLog(queue)
    if not stored.revision:
        raise SettingsError(NOTHING_HERE)
    version = Checkpoint.from_bytes(stored.body).facts.version
    catalog.refresh()
    parts = {"checkpoint": stored.body, "catalog": catalog.compressed()}
    tensors = {name: np.frombuffer(part, np.uint8) for name, part in parts.items()}
    write_private(file, pack(tensors, {"format": FORMAT}))
    return version


def restore(queue: Queue, archive: Archive, file: Path, agent: str | None = None) -> int:
    """Gives the new version that the backup's weights are published as."""
    parts, catalog = _parts(file), CatalogLog(queue)
    checkpoint, records = Checkpoint.from_bytes(parts["checkpoint"]), decompressed(parts["catalog"])
    version = _go_back(queue, archive, checkpoint, agent, "restored")
    with suppress(DamagedError):
        catalog.refresh()
    current = catalog.records() if catalog.version else archive.catalog() or []
    catalog.start_again(_still_blocked(records, current))
    archive.keep_catalog(catalog.compressed())
    return version


def backed_up_origin(file: Path) -> str:
    return origin_of(_parts(file)["catalog"])


def roll_back(queue: Queue, archive: Archive, version: int, agent: str | None = None) -> int:
    """Publish a kept checkpoint's weights as a new version, and give that. The catalogue stays."""
    if not queue.read(HEAD).revision:
        raise SettingsError(NOTHING_HERE)
    for kept in archive.checkpoints():
        if kept.version == version:
            checkpoint = Checkpoint.from_bytes(kept.path.read_bytes())
            return _go_back(queue, archive, checkpoint, agent, "rolled back to")
    raise SettingsError(f"version {version} is not kept: `dares rollback` lists those that are")


def _parts(file: Path) -> dict[str, bytes]:
    tensors, metadata = unpack(file.read_bytes(), str(file))
    if metadata.get("format") != FORMAT or tensors.keys() != {"checkpoint", "catalog"}:
        raise ProtocolError(f"{file} is not a server's backup, or is from a later release")
    return {name: part.tobytes() for name, part in tensors.items()}


def _still_blocked(restored: list[Record], current: list[Record]) -> list[Record]:
    """An article that was taken down since the backup must not come back with it."""
    blocked = [record for record in current if record.get("blocked") is True]
    return [*{record["item"]: record for record in [*restored, *blocked]}.values()]


def _go_back(queue: Queue, archive: Archive, old: Checkpoint, agent: str | None, verb: str) -> int:
    def prepare() -> WorkingCopy:
        seen = max([old.facts.version, *(kept.version for kept in archive.checkpoints())])
        stored_head, current = queue.read_all(HEAD, CHECKPOINT)
        head, settings = None, {}
        with suppress(DamagedError):
            head = Head.from_bytes(stored_head.body)
        with suppress(ProtocolError):  # today's settings stay: earlier ones may be less private
            facts = Checkpoint.from_bytes(current.body).facts
            settings = facts.settings | {"agent": named_agent(facts.card.agent, agent)}
        learner = old.learner(agent, settings)
        status = status_after(head, queue)
        status.note(f"{verb} the weights of version {learner.version}")
        succeed(learner, status, head, seen)
        return WorkingCopy(learner, status, stored_head.revision)

    def abandon() -> dict[str, Receipt]:
        """Queued gradients are for the weights that are being given up."""
        queued = queue.window(max(1, queue.counts().get("queued", 0)))
        return dict.fromkeys((ticket.label.id for ticket in queued), discarded("rolled_back"))

    learner = publish(queue, prepare, abandon)
    archive.keep(learner.version, Checkpoint.of(learner).to_bytes())
    return learner.version
