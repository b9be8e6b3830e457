"""The thread that holds the lease, runs rounds of learning, and commits each one."""

import logging
import secrets
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from dares.server.keyholder.remote import AnyKeyholder
from dares.server.rounds import Batches
from dares.server.storage.archive import Archive
from dares.server.storage.catalog import CatalogLog
from dares.server.storage.checkpoint import Checkpoint
from dares.server.storage.head import CHECKPOINT, Draft, Publication
from dares.server.storage.queue import Queue, Ticket
from dares.server.storage.recovery import publish, resume
from dares.shared.errors import DaresError, ServiceError
from dares.shared.io.database import DamagedError
from dares.shared.privacy.rounding import Payload

LEASE_SECONDS = 5.0
CHORE_SECONDS = 0.5  # between renewals of the lease, and looks at the catalogue and the keyholder
IDLE_SECONDS = 0.05  # between looks at the queue, when no update arrives at this process
FILE_SECONDS = 60.0  # between checkpoint files
log = logging.getLogger(__name__)


@dataclass
class _Term:
    """A spell as the learner. It ends, and all of this is read again, if anything fails."""

    draft: Draft
    batches: Batches
    catalog: str = ""  # the stamp of the catalogue that the slots follow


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
        self._keyholder, self._own_agent = keyholder, {"agent": agent} if agent else {}
        self._name = name or secrets.token_hex(8)
        self.on_commit: Callable[[Publication], object] = lambda _: None
        self.trouble: str | None = None  # why the last round failed
        self._term: _Term | None = None
        self._wake, self._stopping = threading.Event(), threading.Event()
        self._next_chores, self._arrivals = 0.0, 0
        self._committed = self._doubted = -1  # versions known to have been published
        self._next_file, self._filed_catalog = 0.0, ""

    def notice_update(self, ticket: Ticket, payload: Payload) -> None:
        """This process has just queued it."""
        if term := self._term:
            term.batches.payloads.hold(ticket, payload)
            self._arrivals += 1
            if self._arrivals >= term.batches.missing:
                self._wake.set()

    def doubt(self, seen: int) -> None:
        """What is stored is damaged, or older than the version `seen`: have it repaired."""
        self._doubted = seen

    def stop(self) -> None:
        self._stopping.set()
        self._wake.set()

    def run(self) -> None:
        while not self._stopping.is_set():
            self._wake.clear()
            self._arrivals = 0
            try:
                if not self.work():
                    self._wake.wait(IDLE_SECONDS)
                self.trouble = None
            except Exception as error:  # the thread must outlive any fault of the storage
                if str(error) != self.trouble:
                    foreseen = isinstance(error, DaresError)
                    log.error("training paused: %s", error, exc_info=not foreseen)
                self.trouble = str(error)
                self._resign()
                self._stopping.wait(CHORE_SECONDS)
        self._resign()
        self._keep_files()

    def work(self) -> bool:
        """One round, and at most one commit. True if it settled any update."""
        if time.monotonic() >= self._next_chores:
            self._chores()
        busy = self._term is not None and self._round(self._term)
        if time.monotonic() >= self._next_file:
            self._keep_files()
        return busy

    def _round(self, term: _Term) -> bool:
        settled = term.batches.learn()
        if settled or term.draft.differs():
            publication = term.draft.publication(settled)
            if not self._queue.commit(publication.commit):
                log.info("the stored model has changed meanwhile: reading it again")
                self._term, self._next_chores = None, 0.0
                return False
            self._adopt(term, publication)
        return bool(settled)

    def _adopt(self, term: _Term, publication: Publication) -> None:
        head, draft = publication.head, term.draft
        trouble = head.situation.keyholder_trouble
        before = draft.stored.situation.keyholder_trouble if draft.stored else None
        if trouble and trouble != before:
            log.warning("training waits: %s", trouble)
        elif before and not trouble:
            log.info("the keyholder works again")
        term.draft = draft._replace(revision=draft.revision + 1, stored=head)
        self._committed = head.version
        self.on_commit(publication)

    def _chores(self) -> None:
        self._next_chores = time.monotonic() + CHORE_SECONDS
        if self._doubted >= 0:
            publish(self._queue, self._resume)
            self._term, self._doubted = None, -1
        if not self._queue.lease(self._name, LEASE_SECONDS):
            if self._term:
                log.info("another process is the learner now: standing by")
            self._term = None
            return
        if self._term is None:
            draft = self._resume()
            batches = Batches(self._queue, self._keyholder, draft.learner, draft.situation)
            self._term, self._next_file = _Term(draft, batches), 0.0
            if not self.trouble:
                log.info("this process is the learner, from version %d", draft.learner.version)
        term = self._term
        self._catalog.refresh()
        if term.catalog != self._catalog.stamp:
            term.catalog = self._catalog.stamp
            term.draft.learner.follow(self._catalog.records())
        term.batches.review()

    def _resume(self) -> Draft:
        seen = max(0, self._committed, self._doubted)
        if (draft := resume(self._queue, self._archive, self._own_agent, seen)) is None:
            raise DamagedError("the queue has lost the model: restart the server")
        return draft

    def _resign(self) -> None:
        self._term, self._next_chores = None, 0.0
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
