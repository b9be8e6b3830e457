"""One round of learning on the server: the queue's oldest updates go through the batcher."""

import time
from collections.abc import Iterator

from dares.server.keyholder.remote import AnyKeyholder
from dares.server.learning.batching import Batcher, Ticket, no_keyholder
from dares.server.learning.fairness import Fairness
from dares.server.learning.learner import Learner
from dares.server.learning.throttle import Reading, Throttle
from dares.server.storage.head import LearnerStatus
from dares.server.storage.queue import Queue
from dares.server.tickets import LateVerifier, read_back
from dares.shared.errors import DaresError, PrivacyError, ServiceError
from dares.shared.privacy.scheme import max_update_bytes
from dares.shared.protocol.keyholder import MAX_OFFERED
from dares.shared.protocol.skew import keyholder_skew
from dares.shared.protocol.update import Payload, Receipt, discarded

GROUP = 256  # updates that may share a commit
RATE_BATCHES, RATE_UPDATES = 20, 200  # the discard rate looks back over the larger of the two
HELD_BYTES, HELD_SECONDS = 2**27, 10.0  # of updates that arrived at this process, kept in memory
READ_AT_ONCE = 32
SKEW_STEP = 2.0  # seconds; a smaller change of the keyholder's lead is not worth a commit
LONG_QUEUE, PAUSE_PER_TICKET = 1000, 2e-4  # seconds between looks at all of a queue that is longer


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
        share = learner.settings.batching.address_share
        self._fairness = Fairness(share, self._terms.batch_size, self._places(), time.monotonic())
        self._late = LateVerifier(queue, keyholder, learner.scheme, status)
        self._whole, self._next_whole = True, 0.0  # whether, and when, to look at the whole queue
        self._fruitless: int | None = None  # `accepted`, when the queue last held no batch
        self._held: dict[Ticket, tuple[float, Payload]] = {}
        self._room = HELD_BYTES // max_update_bytes(self._terms)
        self._epoch = 0.0  # the earlier of our clock and the keyholder's, less the monotonic one
        self.missing = 1  # arrivals before another round can find a batch
        self.unfinished = False  # the last round left updates unverified, for lack of time

    def hold(self, ticket: Ticket, payload: Payload) -> None:
        """From any thread, once it is queued. Reading it back costs as much as receiving it."""
        if len(self._held) < self._room and ticket.label.terms == self._terms.short_digest:
            self._held[ticket] = time.monotonic() + HELD_SECONDS, payload

    def review(self) -> None:
        """Ask after the keyholder, and have the next round look for updates that have expired."""
        status, self._fruitless = self._status, None
        epoch = time.time() - time.monotonic()  # before the keyholder's clock is compared with it
        status.stepped_at = min(status.stepped_at, time.time())
        for ticket, (until, _) in self._held.copy().items():
            if until <= time.monotonic():
                del self._held[ticket]
        self._whole, status.keyholder_trouble = time.monotonic() >= self._next_whole, None
        if self._scheme.masked:
            try:
                told = self._keyholder.status() if self._keyholder else no_keyholder()
                status.epsilon_spent, status.key_ids = told.epsilon_spent, told.key_ids
                if abs(told.ahead - status.keyholder_ahead) > SKEW_STEP:
                    status.keyholder_ahead = round(told.ahead)
                if told.proof_version != self._terms.proof_version:
                    raise PrivacyError("the keyholder is of another release than the server")
                self._scheme.check_policy(told.policy)
                if skew := keyholder_skew(status.keyholder_ahead, self._terms):
                    raise ServiceError(skew)
            except DaresError as error:
                status.keyholder_trouble = str(error)
        else:
            status.keyholder_ahead = 0.0
        self._epoch = epoch + min(0, status.keyholder_ahead)

    def learn(self, earliest: float) -> dict[str, Receipt]:
        """Step on every batch in the oldest updates, and give the receipts of all it settled.

        Updates expire only once every clock says so. `earliest` is that of `Heartbeats`.
        """
        counts, size, status = self._queue.counts(), self._terms.batch_size, self._status
        accepted, queued = counts.get("accepted", 0), counts.get("queued", 0)
        self.missing = max(1, size - queued)
        self._set_share(counts.get("applied", 0), queued)
        if self._fruitless is not None and (queued < size or accepted == self._fruitless):
            return {}
        settled, self.unfinished = self._drain(min(self._epoch, earliest))
        more = self.unfinished or (settled and queued > len(settled))
        self._fruitless = None if more else accepted
        if any(receipt.state == "applied" for receipt in settled.values()):
            status.stepped_at, status.accepted_then = time.time(), accepted
        kept, rate = 1 - 1 / max(RATE_BATCHES * size, RATE_UPDATES), status.discard_rate
        for receipt in settled.values():
            rate = kept * rate + (1 - kept) * (receipt.state == "discarded")
        status.discard_rate = rate
        return settled

    def _set_share(self, applied: int, queued: int) -> None:
        status = self._status
        if status.keyholder_trouble:  # the queue fills and turns uploads away, whatever the traffic
            self._throttle.pause()
        # Only updates that are used count, or a flood would keep honest devices from being asked.
        backlog = 0 if status.need else max(0, queued - self._terms.batch_size)
        status.share = self._throttle.share(Reading(time.monotonic(), applied, backlog))

    def _drain(self, epoch: float) -> tuple[dict[str, Receipt], bool]:
        """Also gives whether there are more updates to verify."""
        size, whole, self._whole = self._terms.batch_size, self._whole, False
        group, batcher, status = max(GROUP, 2 * size), self._batcher, self._status
        # Deferred updates can fill a short window. They must not block those behind them.
        tickets = self._queue.window(MAX_OFFERED if whole else group)
        now = time.monotonic()
        agreed = min(epoch + now, time.time())  # ours may have been set back since the review
        settled = batcher.take_over(tickets, agreed)
        ready, unfinished = self._late.verify([*batcher.waiting.values()])
        settled |= batcher.take_over(ready, agreed)
        self._fairness.notice(tickets, now)
        seated = self._fairness.seated(batcher.waiting.values(), now)
        batcher.waiting = {ticket.label.id: ticket for ticket in seated}
        status.need = status.early = 0
        for members, receipt, total in batcher.settle(self._summed, time.time()):
            settled |= {ticket.label.id: receipt for ticket in members}
            if total and (self._fairness.note_batch(now) or len(settled) >= group):
                break
        else:
            waits = len(tickets) - len(settled) >= size and not status.keyholder_trouble
            status.need = status.need or (size - len(batcher.waiting) if waits else 0)
        if whole:
            left = [ticket for ticket in tickets if ticket.label.id not in settled]
            self._fairness.room = self._places()
            surplus = self._fairness.surplus(left, stuck=bool(status.need) and not unfinished)
            settled |= {ticket.label.id: discarded("crowded_out") for ticket in surplus}
            self._next_whole = now + PAUSE_PER_TICKET * (len(left) - LONG_QUEUE)
            self._late.keep(left)
        return settled, unfinished

    def _places(self) -> int:
        """Updates that the queue holds. That follows a Redis's free memory."""
        limits = self._queue.limits
        return min(limits.updates, MAX_OFFERED, limits.bytes // max_update_bytes(self._terms))

    def _summed(self, members: list[Ticket]) -> Payload:
        return self._scheme.add(self._payloads(members))

    def _payloads(self, members: list[Ticket]) -> Iterator[Payload]:
        for start in range(0, len(members), READ_AT_ONCE):
            held = {t: self._held.pop(t, None) for t in members[start : start + READ_AT_ONCE]}
            bodies = iter(self._queue.bodies([t.label.id for t, own in held.items() if not own]))
            for ticket, own in held.items():
                yield own[1] if own else read_back(ticket, next(bodies), self._scheme).payload
