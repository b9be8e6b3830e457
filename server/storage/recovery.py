"""Getting a learner from what is stored: on first start, on restart, and after damage."""

import secrets
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from dares.server.learning.arms import ArmSums
from dares.server.learning.learner import Learner
from dares.server.learning.slots import FREE
from dares.server.storage.archive import Archive
from dares.server.storage.catalog import CatalogLog
from dares.server.storage.checkpoint import Checkpoint
from dares.server.storage.embargo import is_withheld
from dares.server.storage.head import (
    CHECKPOINT,
    HEAD,
    MODEL,
    Head,
    LearnerStatus,
    WorkingCopy,
    status_after,
)
from dares.server.storage.queue import Queue
from dares.shared.catalog.features import Record
from dares.shared.catalog.items import item_keys
from dares.shared.errors import DamagedError, ProtocolError
from dares.shared.protocol.update import Receipt

SEIZE_SECONDS = 5.0


class FirstStart(NamedTuple):
    """How a federation begins. Neither is called once it has begun."""

    catalog: Callable[[], list[Record]]
    learner: Callable[[list[Record]], Learner]


def resume(
    queue: Queue, archive: Archive, changes: Mapping[str, Any], seen: int = 0
) -> WorkingCopy | None:
    """None if nothing was ever stored. `seen` is a version known to have been published.

    `changes` are settings to adopt; their `agent` is the only one that may be imported.
    """
    seen = max([seen, *(kept.version for kept in archive.checkpoints())])
    stored_head, model, stored = queue.read_all(HEAD, MODEL, CHECKPOINT)
    head, own = None, changes.get("agent")
    with suppress(DamagedError):
        head = Head.from_bytes(stored_head.body)
    status = status_after(head, queue)
    try:
        checkpoint = Checkpoint.from_bytes(stored.body)
    except ProtocolError as error:
        fault = "the checkpoint is damaged" if stored.revision else "the queue was lost or damaged"
        fallback, damaged = archive.newest_good()
        if fallback is None:
            if not (stored.revision or stored_head.revision or damaged or seen):
                return None
            raise DamagedError(
                f"{fault}, and {archive.folder} has no good one: use `dares restore server`"
            ) from error
        learner = fallback.learner(own, changes)
        skipped = f", past the damaged {', '.join(damaged)}" if damaged else ""
        status.note(f"{fault}: went back to the weights of version {learner.version}{skipped}")
        succeed(learner, status, head, seen)
        return WorkingCopy(learner, status, stored_head.revision)

    learner = checkpoint.learner(own, changes)
    if learner.version < seen:
        status.note(f"the queue lost its latest writes: went back to version {learner.version}")
        succeed(learner, status, head, seen)
    elif head is None or not head.names(model.body):
        status.note("the published model was damaged, and was rebuilt from the checkpoint")
        learner.version += 1
        if head is None:  # with it went the key that earlier updates were verified under
            status.floor = learner.version
    elif (learner.settings.flat(), learner.terms) != (checkpoint.facts.settings, head.terms):
        learner.version += 1
    return WorkingCopy(learner, status, stored_head.revision, head)


def succeed(learner: Learner, status: LearnerStatus, head: Head | None, seen: int) -> None:
    """Give earlier weights a version that no other model has ever had."""
    if head and head.version >= seen:
        learner.rename(head.version + 1)
    else:  # the last version is unknown, but nobody publishes one every microsecond
        learner.rename(max(seen + 1, learner.version + 1, time.time_ns() // 1000))
    status.floor = learner.version
    if head:
        learner.step = max(learner.step, head.step)
        learner.sums = ArmSums.under(learner.terms, head, head.step)


def publish(
    queue: Queue,
    prepare: Callable[[], WorkingCopy],
    settle: Callable[[], Mapping[str, Receipt]] = dict,
) -> Learner:
    """Commit a working copy from outside the training loop, which another process may run."""
    name, seized = secrets.token_hex(8), False
    while (working := prepare()).differs() and not queue.commit(
        working.publication(settle()).commit
    ):
        # A busy learner would win every race. Without its lease, it stands by.
        seized = queue.lease(name, SEIZE_SECONDS, force=True)
    if seized:
        queue.lease(name, 0)
    return working.learner


def _first_learner(start: FirstStart, records: list[Record]) -> Learner:
    """The model is public, so an item that is withheld counts only towards its size."""
    now = time.time()
    withheld = [record["item"] for record in records if is_withheld(record, now)]
    blanks = {item: {"item": f"\0{n}", "published": 0.0} for n, item in enumerate(withheld)}
    learner = start.learner([blanks.get(record["item"], record) for record in records])
    learner.slots = np.where(np.isin(learner.slots, item_keys(withheld)), FREE, learner.slots)
    return learner


def establish(
    queue: Queue,
    archive: Archive,
    catalog: CatalogLog,
    start: FirstStart,
    changes: Mapping[str, Any],
    check: Callable[[], None] = lambda: None,
) -> Learner:
    """Make sure that the queue holds a catalogue and a model with these settings.

    `check` comes before each attempt, since another process may have begun a federation meanwhile.
    """

    def prepare() -> WorkingCopy:
        check()
        working, broken = resume(queue, archive, changes), False
        try:
            catalog.refresh()
        except DamagedError:
            broken = True
        kept = catalog.records() if catalog.version else archive.catalog() if working else None
        records = start.catalog() if kept is None else kept
        working = working or WorkingCopy(
            _first_learner(start, records), status_after(None, queue), 0
        )
        if not working.differs() and (damaged := archive.set_aside_damaged()):
            notice = f"set aside the damaged checkpoint {damaged}; the queue's is good"
            working.status.note(notice)
        if broken:
            working.status.note("the stored catalogue was damaged: push the current one again")
            catalog.start_again([])
        if broken or not catalog.version:
            catalog.replace(records, working.learner.card.encoder.fields)
        return working

    return publish(queue, prepare)
