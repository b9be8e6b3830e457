"""Verifying an update, which gives its ticket a voucher or a fault."""

import time
import zlib
from contextlib import suppress
from dataclasses import dataclass, field
from math import inf

from dares.server.keyholder.remote import AnyKeyholder
from dares.server.learning.batching import Ticket, no_keyholder
from dares.server.storage.head import Head, LearnerStatus
from dares.server.storage.queue import Queue
from dares.shared.errors import DaresError, ProtocolError
from dares.shared.privacy.scheme import Scheme, scheme_for
from dares.shared.protocol.keyholder import Check, Finding
from dares.shared.protocol.update import Update

VERIFY_SECONDS = 0.5  # of one round, so that the learner keeps its lease


def ticket_for(
    update: Update,
    body: bytes,
    owner: int,
    head: Head,
    keyholder: AnyKeyholder | None,
    latest: float = -inf,
) -> Ticket:
    """Verified, unless the keyholder is away. Then the update waits, and the learner does that.

    Its lifetime counts from the latest of all clocks. `latest` is that of `Heartbeats`.
    """
    now = max(time.time(), latest + time.monotonic()) + max(0, head.status.keyholder_ahead)
    scheme, expires = scheme_for(head.terms), int(now) + 1 + head.terms.lifetime
    scheme.check(update)
    ticket = Ticket(label=update.label, expires=expires, owner=owner, checksum=zlib.crc32(body))
    if not head.status.keyholder_trouble:
        with suppress(DaresError):
            return verified(ticket, update, scheme, head.status.verify_key, keyholder)
    return ticket


def verified(
    ticket: Ticket, update: Update, scheme: Scheme, key: str, keyholder: AnyKeyholder | None
) -> Ticket:
    def ask(check: Check) -> Finding:
        return keyholder.verify(check) if keyholder else no_keyholder()

    finding = scheme.verify(update, bytes.fromhex(key), ask)
    return ticket.model_copy(update={"voucher": finding.voucher, "fault": finding.fault})


def read_back(ticket: Ticket, body: bytes | None, scheme: Scheme) -> Update:
    """Raises `ProtocolError` if the queue has damaged it: it is not what was verified."""
    if body is None or ticket.checksum not in (None, zlib.crc32(body)):
        raise ProtocolError("the update does not match its checksum")
    scheme.check(update := Update.from_bytes(body))
    return update


@dataclass
class LateVerifier:
    """In the learner, for updates that were queued while the keyholder was away."""

    queue: Queue
    keyholder: AnyKeyholder | None
    scheme: Scheme
    status: LearnerStatus
    _done: dict[Ticket, Ticket] = field(default_factory=dict)

    def verify(self, tickets: list[Ticket]) -> tuple[list[Ticket], bool]:
        """Those that are verified by now, and whether only time is lacking for the others."""
        ready, status, deadline = [], self.status, time.monotonic() + VERIFY_SECONDS
        for ticket in tickets:
            if ticket.voucher or not self.scheme.masked:
                ready.append(ticket)
            elif ticket in self._done:
                ready.append(self._done[ticket])
            elif not status.keyholder_trouble and time.monotonic() < deadline:
                (body,) = self.queue.bodies([ticket.label.id])
                try:
                    ready.append(self._done.setdefault(ticket, self._verified(ticket, body)))
                except DaresError as error:
                    status.keyholder_trouble = str(error)
        return ready, len(ready) < len(tickets) and not status.keyholder_trouble

    def keep(self, queued: list[Ticket]) -> None:
        self._done = {ticket: self._done[ticket] for ticket in queued if ticket in self._done}

    def _verified(self, ticket: Ticket, body: bytes | None) -> Ticket:
        if ticket.label.version < self.status.floor:  # it may have met a key that was lost since
            return ticket.model_copy(update={"fault": "rolled_back"})
        try:
            update = read_back(ticket, body, self.scheme)
        except ProtocolError:
            return ticket.model_copy(update={"fault": "damaged"})
        return verified(ticket, update, self.scheme, self.status.verify_key, self.keyholder)
