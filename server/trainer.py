"""The thread that holds the lease, runs rounds of learning, and commits each one."""

import logging
import secrets
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from dares.server.keyholder.remote import AnyKeyholder
from dares.server.learning.batching import Ticket
from dares.server.rounds import Rounds
from dares.server.storage.archive import Archive
from dares.server.storage.catalog import CatalogLog
from dares.server.storage.checkpoint import Checkpoint
from dares.server.storage.head import CHECKPOINT, Publication, WorkingCopy
from dares.server.storage.heartbeats import Heartbeats
from dares.server.storage.queue import Queue
from dares.server.storage.recovery import publish, resume
from dares.shared.errors import DamagedError, DaresError, ServiceError
from dares.shared.io.faults import log_once
from dares.shared.protocol.update import Payload

LEASE_SECONDS = 5.0
CHORE_SECONDS = 0.5  # between renewals of the lease, and looks at the catalogue and the keyholder
IDLE_SECONDS = 0.05  # between looks at the queue, when no update arrives at this process
FILE_SECONDS = 60.0  # between checkpoint files
log = logging.getLogger(__name__)


@dataclass
class _Leadership:
    """A spell as the learner. It ends, and all of this is read again, if anything fails."""

    working: WorkingCopy
    rounds: Rounds
    catalog: str = ""  # the stamp of the catalogue that the learner follows


class Trainer:
    """Every server process runs one. Whichever holds the lease learns; the others stand by."""

    def __init__(
        self,
        queue: Queue,
        archive: Archive,
        catalog: CatalogLog,
        keyholder: AnyKeyholder | None,
        agent: str | None = None,
        name: str | None = None,
    ) -> None:
        """A process that is restarted under the same `name` takes up its lease at once."""
        self._queue, self._archive, self._catalog = queue, archive, catalog
        self.keyholder, self._own_agent = keyholder, {"agent": agent} if agent else {}
        self._name = name or secrets.token_hex(8)
        self.on_commit: Callable[[Publication], object] = lambda _: None
        self.trouble: str | None = None  # why the last round failed
        self.others = Heartbeats(queue)
        self._leading: _Leadership | None = None
        self._wake, self._stopping = threading.Event(), threading.Event()
        self._next_chores, self._arrivals = 0.0, 0
        self._committed = self._repair_from = -1  # versions known to have been published
        self._next_file, self._filed_catalog = 0.0, ""

    def notice_update(self, ticket: Ticket, payload: Payload) -> None:
        """This process has just queued it."""
        if leading := self._leading:
            leading.rounds.hold(ticket, payload)
            self._arrivals += 1
            if self._arrivals >= leading.rounds.missing:
                self._wake.set()

    def request_repair(self, seen: int) -> None:
        """What is stored is damaged, or older than the version `seen`: have it repaired."""
        self._repair_from = seen

    def stop(self) -> None:
        self._stopping.set()
        self._wake.set()

    def run(self) -> None:
        while not self._stopping.is_set():
            self._wake.clear()
            self._arrivals = 0
            try:
                self.others.beat(learner=self._leading is not None)
                if not self.work():
                    self._wake.wait(IDLE_SECONDS)
                self.trouble = None
            except Exception as error:  # the thread must outlive any fault of the storage
                self.trouble = log_once(log, "training paused", error, self.trouble, logging.ERROR)
                self._resign()
                self._stopping.wait(CHORE_SECONDS)
        self._resign()
        self._keep_files()

    def work(self) -> bool:
        """One round, and at most one commit. True if it settled any update, or ran out of time."""
        if time.monotonic() >= self._next_chores:
            self._chores()
        busy = self._leading is not None and self._round(self._leading)
        if time.monotonic() >= self._next_file:
            self._keep_files()
        return busy

    def _round(self, leading: _Leadership) -> bool:
        settled = leading.rounds.learn(self.others.earliest)
        # Updates that wait for a model of an earlier release would be lost with its terms.
        if leading.working.learner.outdated and self._queue.counts().get("queued", 0) == len(
            settled
        ):
            working = leading.working._replace(learner=leading.working.learner.upgraded())
            leading = self._lead(working)
        if settled or leading.working.differs():
            publication = leading.working.publication(settled)
            if not self._queue.commit(publication.commit):
                log.info("the stored model has changed meanwhile: reading it again")
                self._leading, self._next_chores = None, 0.0
                return False
            self._adopt(leading, publication)
        return bool(settled) or leading.rounds.unfinished

    def _adopt(self, leading: _Leadership, publication: Publication) -> None:
        head, working = publication.head, leading.working
        trouble = head.status.keyholder_trouble
        before = working.stored.status.keyholder_trouble if working.stored else None
        if trouble:
            log_once(log, "training waits", ServiceError(trouble), before)
        elif before:
            log.info("the keyholder works again")
        leading.working = working._replace(revision=working.revision + 1, stored=head)
        self._committed = head.version
        self.on_commit(publication)

    def _chores(self) -> None:
        self._next_chores = time.monotonic() + CHORE_SECONDS
        if self._repair_from >= 0:
            publish(self._queue, self._resume)
            self._leading, self._repair_from = None, -1
        if not self._queue.lease(self._name, LEASE_SECONDS, force=self.others.no_learner):
            if self._leading:
                log.info("another process is the learner now: standing by")
            self._leading = None
            return
        if self._leading is None:
            working = self._resume()
            if not self.trouble:
                log.info("this process is the learner, from version %d", working.learner.version)
            self._lead(working)
        else:
            self._review(self._leading)

    def _lead(self, working: WorkingCopy) -> _Leadership:
        rounds = Rounds(self._queue, self.keyholder, working.learner, working.status)
        self._leading, self._next_file = _Leadership(working, rounds), 0.0
        self._review(self._leading)
        return self._leading

    def _review(self, leading: _Leadership) -> None:
        self._catalog.refresh()
        if leading.catalog != self._catalog.stamp:
            leading.catalog = self._catalog.stamp
            leading.working.learner.follow(self._catalog.records(public=True))
        leading.rounds.review()

    def _resume(self) -> WorkingCopy:
        seen = max(0, self._committed, self._repair_from)
        if (working := resume(self._queue, self._archive, self._own_agent, seen)) is None:
            raise DamagedError("the queue has lost the model: restart the server")
        return working

    def _resign(self) -> None:
        self._leading, self._next_chores = None, 0.0
        with suppress(ServiceError):  # then the lease runs out by itself
            self._queue.lease(self._name, 0)

    def _keep_files(self) -> None:
        """A standby does this too: its state folder may be the only one that is left."""
        self._next_file = time.monotonic() + FILE_SECONDS
        try:
            stored = self._queue.read(CHECKPOINT).body
            version = Checkpoint.from_bytes(stored).facts.version
            if all(kept.version != version for kept in self._archive.checkpoints()):
                self._archive.keep(version, stored)
            self._catalog.refresh()
            if (stamp := self._catalog.stamp) != self._filed_catalog:
                self._archive.keep_catalog(self._catalog.compressed())
                self._filed_catalog = stamp
        except (DaresError, OSError) as error:
            log.warning("no checkpoint file was kept: %s", error)
