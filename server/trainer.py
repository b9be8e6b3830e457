"""The loop that feeds the learner from the queue: offer, sum, unmask, step, commit."""

import logging
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from dares.server.catalog import CatalogLog
from dares.server.checkpoint import Checkpoint, CheckpointFiles
from dares.server.head import Situation, publication
from dares.server.keyholder.messages import MAX_OFFERED, Answer, Offer, Verdict
from dares.server.keyholder.remote import AnyKeyholder
from dares.server.learner import Learner
from dares.server.queue import Queue, Ticket
from dares.server.recovery import resume
from dares.shared.errors import DaresError, ProtocolError, ServiceError
from dares.shared.privacy.rounding import Payload, add, subtract
from dares.shared.update import Receipt, Update

LEASE_SECONDS = 5.0
CHORE_SECONDS = 0.5  # between renewals of the lease, and looks at the catalogue and the keyholder
IDLE_SECONDS = 0.05  # between looks at the queue, when no update arrives at this process
FILE_SECONDS = 60.0  # between checkpoint files
GROUP = 256  # updates that may share a commit
log = logging.getLogger(__name__)


@dataclass
class _Term:
    """A spell as the learner. It ends, and all of this is read again, if anything fails."""

    learner: Learner
    revision: int
    situation: Situation
    published: tuple[int, Situation] | None  # the version and situation that the queue holds
    catalog: str = ""  # the stamp of the catalogue that the slots follow
    fruitless: list[str] = field(default_factory=list)  # the last window that held no batch


class Trainer:
    """Every server process runs one. Whichever holds the lease learns; the others stand by."""

    def __init__(
        self,
        queue: Queue,
        files: CheckpointFiles,
        catalog: CatalogLog,
        keyholder: AnyKeyholder | None,
        agent: str | None = None,
    ) -> None:
        self._queue, self._files, self._catalog = queue, files, catalog
        self._keyholder, self._own_agent = keyholder, {"agent": agent} if agent else {}
        self.on_commit: Callable[[], object] = lambda: None
        self._name = secrets.token_hex(8)
        self._term: _Term | None = None
        self._wake, self._stopping = threading.Event(), False
        self._next_chores = self._next_file = 0.0

    def wake(self) -> None:
        self._wake.set()

    def stop(self) -> None:
        self._stopping = True
        self.wake()

    def run(self) -> None:
        trouble = None
        while not self._stopping:
            self._wake.clear()
            try:
                busy, trouble = self.work(), None
            except Exception as error:  # the thread must outlive any fault of the storage
                if str(error) != trouble:
                    log.error(
                        "training paused: %s", error, exc_info=not isinstance(error, DaresError)
                    )
                self._term, trouble, busy = None, str(error), False
                time.sleep(CHORE_SECONDS)
            if not busy:
                self._wake.wait(IDLE_SECONDS)
        try:
            self._keep_file()
            self._queue.lease(self._name, 0)
        except ServiceError as error:
            log.warning("could not hand over: %s", error)

    def work(self) -> bool:
        """One round, and at most one commit. True if it settled any update."""
        if time.monotonic() >= self._next_chores:
            self._chores()
        if (term := self._term) is None:
            return False
        settled = self._learn(term)
        learner, published = term.learner, term.published
        if settled or published != (learner.version, term.situation):
            new = published is None or published[0] != learner.version
            commit = publication(learner, term.situation, term.revision, settled, new_model=new)
            if not self._queue.commit(commit):  # another process has written since
                self._term, self._next_chores = None, 0.0
                return False
            term.revision += 1
            term.published = learner.version, term.situation.model_copy()
            self.on_commit()
        if time.monotonic() >= self._next_file:
            self._keep_file()
        return bool(settled)

    def _chores(self) -> None:
        self._next_chores = time.monotonic() + CHORE_SECONDS
        if not self._queue.lease(self._name, LEASE_SECONDS):
            self._term = None
            return
        if self._term is None:
            learner, revision, situation, new = resume(self._queue, self._files, self._own_agent)
            if learner is None:
                raise ServiceError("the queue has lost the model: restart the server")
            stored = None if new else (learner.version, situation.model_copy())
            self._term = _Term(learner, revision, situation, stored)
        term = self._term
        term.fruitless = []
        self._catalog.refresh()
        if term.catalog != self._catalog.stamp:
            term.catalog = self._catalog.stamp
            term.learner.follow(self._catalog.records())
        term.situation.keyholder_trouble = None
        if term.learner.terms.masked:
            try:
                term.situation.epsilon_spent = self._reach_keyholder().status().epsilon_spent
            except DaresError as error:
                term.situation.keyholder_trouble = str(error)

    def _learn(self, term: _Term) -> dict[str, Receipt]:
        """Step on every batch in the oldest updates. Nothing is durable until the commit."""
        terms, settled = term.learner.terms, dict[str, Receipt]()
        limit = max(GROUP, 2 * terms.batch_size)
        window = self._queue.window(limit)
        if [ticket.label.id for ticket in window] == term.fruitless:
            return settled
        self._drain(term, window, settled)
        if not settled and len(window) == limit and term.situation.need:
            # Deferred updates fill the window. They must not block those behind them.
            self._drain(term, self._queue.window(MAX_OFFERED), settled)
        term.fruitless = [] if settled else [ticket.label.id for ticket in window]
        return settled

    def _drain(self, term: _Term, window: list[Ticket], settled: dict[str, Receipt]) -> None:
        learner, now = term.learner, time.time()
        terms, agreed = learner.terms, learner.terms.short_digest
        waiting: dict[str, Ticket] = {}
        for ticket in window:
            if ticket.expires <= now or ticket.label.terms != agreed:
                reason = "expired" if ticket.expires <= now else "other_terms"
                settled[ticket.label.id] = Receipt(state="discarded", reason=reason)
            else:
                waiting[ticket.label.id] = ticket
        while answer := self._next_batch(term, waiting):
            for name, reason in answer.verdict.unusable.items():
                settled[name] = Receipt(state="discarded", reason=reason)
                del waiting[name]
            term.situation.need = answer.verdict.need
            if not (members := answer.verdict.members):
                return
            labels = [waiting.pop(name).label for name in members]
            try:
                total = add(self._payloads(term, members), terms)
            except ProtocolError:
                receipt = Receipt(state="discarded", reason="damaged")
            else:
                total = subtract(total, answer.masks) if answer.masks else total
                receipt = learner.apply(total, labels)
            settled |= dict.fromkeys(members, receipt)

    def _next_batch(self, term: _Term, waiting: dict[str, Ticket]) -> Answer | None:
        terms = term.learner.terms
        term.situation.need = max(0, terms.batch_size - len(waiting))
        if term.situation.need or term.situation.keyholder_trouble:
            return None
        if not terms.masked:
            members = list(waiting)[: terms.batch_size]
            return Answer(Verdict(members=members, unusable={}, need=0), None)
        envelopes = {name: ticket.envelope for name, ticket in waiting.items()}
        try:
            return self._reach_keyholder().answer(Offer(terms=terms, envelopes=envelopes))
        except DaresError as error:  # it gives the same answer again, so nothing is lost
            term.situation.keyholder_trouble = str(error)
            return None

    def _payloads(self, term: _Term, members: list[str]) -> Iterator[Payload]:
        for body in self._queue.bodies(members):
            update = Update.from_bytes(body or b"")
            update.check_fits(term.learner.terms)
            yield update.payload

    def _reach_keyholder(self) -> AnyKeyholder:
        if self._keyholder is None:
            raise ServiceError("updates are masked, and this process has no --keyholder")
        return self._keyholder

    def _keep_file(self) -> None:
        self._next_file = time.monotonic() + FILE_SECONDS
        if term := self._term:
            try:
                self._files.keep(term.learner.version, Checkpoint.of(term.learner).to_bytes())
            except ServiceError as error:
                log.warning("no checkpoint file was kept: %s", error)
