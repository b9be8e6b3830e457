"""One round of learning on the server: the queue's oldest updates go through the batcher."""

import time
from collections.abc import Iterator

from dares.server.keyholder.remote import AnyKeyholder
from dares.server.learning.batching import Batcher, Ticket, no_keyholder
from dares.server.learning.learner import Learner
from dares.server.learning.throttle import Reading, Throttle
from dares.server.storage.head import LearnerStatus
from dares.server.storage.queue import Queue
from dares.shared.errors import DaresError
from dares.shared.protocol.keyholder import MAX_OFFERED
from dares.shared.protocol.update import Payload, Receipt, Update, discarded, max_update_bytes

GROUP = 256  # updates that may share a commit
RATE_BATCHES, RATE_UPDATES = 20, 200  # the discard rate looks back over the larger of the two
HELD_BYTES, HELD_SECONDS = 2**27, 10.0  # of updates that arrived at this process, kept in memory
READ_AT_ONCE = 32


class Rounds:
    """It changes the learner and its status in memory. Nothing is durable until a commit."""

    def __init__(
        self, queue: Queue, keyholder: AnyKeyholder | None, learner: Learner, status: LearnerStatus
    ) -> None:
        self._queue, self._keyholder, self._status = queue, keyholder, status
        self._scheme, self._terms = learner.scheme, learner.terms
        self._batcher = Batcher(learner, keyholder.answer if keyholder else None, status)
        most = learner.settings.batching.updates_per_second or self._terms.batch_size
        self._throttle = Throttle(most, status.share)
        self._fruitless: int | None = None  # `accepted`, when the queue last held no batch
        self._held: dict[Ticket, tuple[float, Payload]] = {}
        self._room = HELD_BYTES // max_update_bytes(self._terms)
        self.missing = 1  # arrivals before another round can find a batch

    def hold(self, ticket: Ticket, payload: Payload) -> None:
        """From any thread, once it is queued. Reading it back costs as much as receiving it."""
        if len(self._held) < self._room and ticket.label.terms == self._terms.short_digest:
            self._held[ticket] = time.monotonic() + HELD_SECONDS, payload

    def review(self) -> None:
        """Ask after the keyholder, and have the next round look for updates that have expired."""
        status, self._fruitless = self._status, None
        for ticket, (until, _) in self._held.copy().items():
            if until <= time.monotonic():
                del self._held[ticket]
        status.keyholder_trouble = None
        if self._scheme.masked:
            try:
                told = self._keyholder.status() if self._keyholder else no_keyholder()
                status.epsilon_spent, status.suspended = told.epsilon_spent, told.suspended
                self._scheme.check_policy(told.policy)
            except DaresError as error:
                status.keyholder_trouble = str(error)

    def learn(self) -> dict[str, Receipt]:
        """Step on every batch in the oldest updates, and give the receipts of all it settled."""
        counts, size, status = self._queue.counts(), self._terms.batch_size, self._status
        accepted, queued = counts.get("accepted", 0), counts.get("queued", 0)
        self.missing = max(1, size - queued)
        self._set_share(accepted, queued)
        if self._fruitless is not None and (queued < size or accepted == self._fruitless):
            return {}
        settled = self._drain(group := max(GROUP, 2 * size), group)
        if not settled and status.need and queued > group:
            # Deferred updates fill the window. They must not block those behind them.
            settled = self._drain(MAX_OFFERED, group)
        if not settled and status.need and self._is_full(queued, counts["bytes"]):
            left = list(self._batcher.waiting)
            settled = dict.fromkeys(left[: -(-len(left) // 2)], discarded("crowded_out"))
        self._fruitless = None if settled and queued > len(settled) else accepted
        kept, rate = 1 - 1 / max(RATE_BATCHES * size, RATE_UPDATES), status.discard_rate
        for receipt in settled.values():
            rate = kept * rate + (1 - kept) * (receipt.state == "discarded")
        status.discard_rate = rate
        return settled

    def _set_share(self, accepted: int, queued: int) -> None:
        status = self._status
        if status.keyholder_trouble:  # the queue fills and turns uploads away, whatever the traffic
            self._throttle.pause()
        # Updates that wait for other devices are no sign that fewer should be asked.
        backlog = 0 if status.need else max(0, queued - self._terms.batch_size)
        status.share = self._throttle.share(Reading(time.monotonic(), accepted, queued, backlog))

    def _is_full(self, queued: int, size: int) -> bool:
        limits, one = self._queue.limits, max_update_bytes(self._terms)
        return queued >= min(limits.updates, MAX_OFFERED) or limits.bytes - size < one

    def _drain(self, window: int, group: int) -> dict[str, Receipt]:
        self._status.need = 0
        settled = self._batcher.take_over(self._queue.window(window), time.time())
        batches = self._batcher.settle(
            lambda members: self._scheme.add(self._payloads(members)), time.time()
        )
        for members, receipt, total in batches:
            settled |= {ticket.label.id: receipt for ticket in members}
            if total and len(settled) >= group:
                break
        return settled

    def _payloads(self, members: list[Ticket]) -> Iterator[Payload]:
        for start in range(0, len(members), READ_AT_ONCE):
            held = {t: self._held.pop(t, None) for t in members[start : start + READ_AT_ONCE]}
            bodies = iter(self._queue.bodies([t.label.id for t, own in held.items() if not own]))
            for own in held.values():
                if not own:
                    self._scheme.check(update := Update.from_bytes(next(bodies) or b""))
                yield own[1] if own else update.payload
