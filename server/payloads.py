"""The numbers of a batch's members: from memory if they arrived here lately, else the queue's."""

import time
from collections.abc import Iterator, Sequence

from dares.server.storage.queue import Queue, Ticket
from dares.shared.privacy.rounding import Payload
from dares.shared.protocol.terms import Terms
from dares.shared.protocol.update import Update, max_update_bytes

HELD_BYTES = 2**27
HELD_SECONDS = 10.0
READ_AT_ONCE = 32


class Payloads:
    """Reading a body back from Redis costs about as much as receiving it."""

    def __init__(self, queue: Queue, terms: Terms) -> None:
        self._queue, self._terms = queue, terms
        self._room = HELD_BYTES // max_update_bytes(terms)
        self._held: dict[Ticket, tuple[float, Payload]] = {}

    def hold(self, ticket: Ticket, payload: Payload) -> None:
        """From any thread, once the queue has accepted this very update."""
        if len(self._held) < self._room and ticket.label.terms == self._terms.short_digest:
            self._held[ticket] = time.monotonic() + HELD_SECONDS, payload

    def forget_old(self) -> None:
        now = time.monotonic()
        for ticket, (until, _) in self._held.copy().items():
            if until <= now:
                del self._held[ticket]

    def take(self, members: Sequence[Ticket]) -> Iterator[Payload]:
        """In order. Raises `ProtocolError` if a stored body is missing or damaged."""
        for start in range(0, len(members), READ_AT_ONCE):
            tickets = members[start : start + READ_AT_ONCE]
            held = [self._held.pop(ticket, None) for ticket in tickets]
            absent = [t.label.id for t, found in zip(tickets, held, strict=True) if not found]
            bodies = iter(self._queue.bodies(absent))
            for found in held:
                yield found[1] if found else self._decoded(next(bodies))

    def _decoded(self, body: bytes | None) -> Payload:
        update = Update.from_bytes(body or b"")
        update.check_fits(self._terms)
        return update.payload
