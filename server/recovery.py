"""Getting a learner from what is stored: on first start, on restart, and after damage."""

import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from dares.server.catalog import CatalogLog
from dares.server.checkpoint import Checkpoint, CheckpointFiles
from dares.server.head import CHECKPOINT, HEAD, Head, Situation, publication
from dares.server.learner import Learner
from dares.server.queue import Queue
from dares.shared.errors import ProtocolError, ServiceError
from dares.shared.features import Record
from dares.shared.parsing import parse

# When the queue is lost, so is the last version published. This puts the next one safely past it.
VERSION_LEAP = 1_000_000
log = logging.getLogger(__name__)


class Resumed(NamedTuple):
    learner: Learner | None  # None if nothing was ever stored
    revision: int  # of the head that it was read with
    situation: Situation
    unpublished: bool  # whether it differs from what is stored


class Seed(NamedTuple):
    """How a federation begins. Neither is called once it has begun."""

    catalog: Callable[[], list[Record]]
    learner: Callable[[list[Record]], Learner]


def resume(queue: Queue, files: CheckpointFiles, changes: Mapping[str, Any]) -> Resumed:
    """`changes` are settings to adopt; their `agent` is the only one that may be imported."""
    # The head is read first: if a commit comes between the two, the next one here is fenced out.
    stored_head, stored = queue.read(HEAD), queue.read(CHECKPOINT)
    head, own = None, changes.get("agent")
    with suppress(ProtocolError):
        head = parse(Head, stored_head.body, "the head")
    situation = head.situation if head else Situation()
    try:
        checkpoint = Checkpoint.from_bytes(stored.body)
    except ProtocolError as error:
        fault = str(error) if stored.revision else "the queue has no checkpoint"
        if (fallback := files.newest_good()) is None:
            if stored.revision:
                raise ServiceError(f"{fault}, and {files.folder} has no good one") from error
            return Resumed(None, stored_head.revision, situation, unpublished=True)
        learner = fallback.learner(own, changes)
        notice = f"{fault}: went back to the weights of version {learner.version}"
        log.warning(notice)
        learner.rename(head.version + 1 if head else learner.version + VERSION_LEAP)
        learner.step = max(learner.step, head.step if head else 0)
        situation.notices = [*situation.notices[-4:], notice]
        return Resumed(learner, stored_head.revision, situation, unpublished=True)
    learner = checkpoint.learner(own, changes)
    changed = learner.settings.flat() != checkpoint.facts.settings
    learner.version += changed
    return Resumed(learner, stored_head.revision, situation, changed or head is None)


def establish(
    queue: Queue,
    files: CheckpointFiles,
    catalog: CatalogLog,
    seed: Seed,
    changes: Mapping[str, Any],
) -> Learner:
    """Make sure that the queue holds a catalogue and a model with these settings."""
    while True:
        learner, revision, situation, unpublished = resume(queue, files, changes)
        catalog.refresh()
        records = catalog.records() if catalog.version else seed.catalog()
        learner = learner or seed.learner(records)
        if not catalog.version:
            catalog.replace(records, learner.card.encoder.fields)
        if not unpublished:
            return learner
        if queue.commit(publication(learner, situation, revision, {}, new_model=True)):
            return learner
