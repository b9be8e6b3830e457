"""One round of learning: offer the oldest updates, sum each batch, unmask it, and step."""

import time
from itertools import islice

from dares.server.keyholder.remote import AnyKeyholder
from dares.server.learning.learner import IMPOSSIBLE, Learner
from dares.server.payloads import Payloads
from dares.server.storage.head import LearnerStatus
from dares.server.storage.queue import Queue, Ticket, discarded
from dares.shared.errors import DaresError, ProtocolError, ServiceError
from dares.shared.privacy.rounding import add, subtract
from dares.shared.protocol.keyholder import MAX_OFFERED, Answer, Offer, Verdict
from dares.shared.protocol.update import Receipt, max_update_bytes

GROUP = 256  # updates that may share a commit
RATE_BATCHES, RATE_UPDATES = 20, 200  # the discard rate looks back over the larger of the two


class Batches:
    """It changes the learner and its status in memory. Nothing is durable until a commit."""

    def __init__(
        self, queue: Queue, keyholder: AnyKeyholder | None, learner: Learner, status: LearnerStatus
    ) -> None:
        self._queue, self._keyholder = queue, keyholder
        self._learner, self._terms, self._status = learner, learner.terms, status
        self._spoiled: dict[str, bool] = {}  # news for the keyholder, by batch
        self._fruitless: int | None = None  # `accepted`, when the queue last held no batch
        self.payloads = Payloads(queue, learner.terms)
        self.missing = 1  # arrivals before another round can find a batch

    def review(self) -> None:
        """Ask after the keyholder, and have the next round look for updates that have expired."""
        status, self._fruitless = self._status, None
        self.payloads.forget_old()
        status.keyholder_trouble = None
        if self._terms.masked:
            try:
                told = self._reach_keyholder().status()
                status.epsilon_spent, status.suspended = told.epsilon_spent, told.suspended
                told.policy.check(self._terms)
            except DaresError as error:
                status.keyholder_trouble = str(error)

    def learn(self) -> dict[str, Receipt]:
        """Step on every batch in the oldest updates, and give the receipts of all it settled."""
        counts, size, settled = self._queue.counts(), self._terms.batch_size, dict[str, Receipt]()
        accepted, queued = counts.get("accepted", 0), counts.get("queued", 0)
        self.missing = max(1, size - queued)
        if self._fruitless is not None and (queued < size or accepted == self._fruitless):
            return settled
        limit = max(GROUP, 2 * size)
        left = self._drain(self._queue.window(limit), settled)
        if not settled and self._status.need and queued > limit:
            # Deferred updates fill the window. They must not block those behind them.
            left = self._drain(self._queue.window(MAX_OFFERED), settled)
        if not settled and self._status.need and self._is_full(counts):
            settled = dict.fromkeys(left[: -(-len(left) // 2)], discarded("crowded_out"))
        self._fruitless = None if settled and queued > len(settled) else accepted
        kept = 1 - 1 / max(RATE_BATCHES * size, RATE_UPDATES)
        rate = self._status.discard_rate
        for receipt in settled.values():
            rate = kept * rate + (1 - kept) * (receipt.state == "discarded")
        self._status.discard_rate = rate
        return settled

    def _is_full(self, counts: dict[str, int]) -> bool:
        limits = self._queue.limits
        room = limits.bytes - counts["bytes"]
        return counts["queued"] >= min(limits.updates, MAX_OFFERED) or room < max_update_bytes(
            self._terms
        )

    def _drain(self, window: list[Ticket], settled: dict[str, Receipt]) -> list[str]:
        """Gives the updates that still wait."""
        now, waiting = time.time(), dict[str, Ticket]()
        for ticket in window:
            if ticket.expires <= now:
                settled[ticket.label.id] = discarded("expired")
            elif ticket.label.terms != self._terms.short_digest:
                settled[ticket.label.id] = discarded("other_terms")
            else:
                waiting[ticket.label.id] = ticket
        self._status.need, size = 0, self._terms.batch_size
        offered = size  # the oldest usually make a batch, and a longer offer costs more
        while len(waiting) >= size and len(settled) < max(GROUP, 2 * size):
            if (answer := self._ask(dict(islice(waiting.items(), offered)))) is None:
                break
            verdict, everything = answer.verdict, offered >= len(waiting)
            for name, reason in verdict.unusable.items():
                settled[name] = discarded(reason)
                del waiting[name]
            if verdict.members:
                receipt = self._step(answer, [waiting.pop(name) for name in verdict.members])
                settled |= dict.fromkeys(verdict.members, receipt)
            elif everything:
                self._status.need = verdict.need
                break
            else:
                offered = len(waiting)
        return list(waiting)

    def _ask(self, tickets: dict[str, Ticket]) -> Answer | None:
        status = self._status
        if not self._terms.masked:
            return Answer(Verdict(members=list(tickets), unusable={}, need=0), None)
        if status.keyholder_trouble:
            return None
        offer = Offer(
            terms=self._terms,
            envelopes={name: ticket.envelope for name, ticket in tickets.items()},
            mark=status.keyholder_mark,
            spoiled=self._spoiled,
        )
        try:
            answer = self._reach_keyholder().answer(offer)
        except DaresError as error:  # it gives the same answer again, so nothing is lost
            status.keyholder_trouble = str(error)
            return None
        self._spoiled.clear()
        status.keyholder_mark = answer.verdict.mark
        return answer

    def _step(self, answer: Answer, members: list[Ticket]) -> Receipt:
        try:
            total = add(self.payloads.take(members), self._terms)
        except ProtocolError:
            return discarded("damaged")
        total = subtract(total, answer.masks) if answer.masks else total
        receipt = self._learner.apply(total, [ticket.label for ticket in members])
        if answer.verdict.batch:
            self._spoiled[answer.verdict.batch] = receipt == IMPOSSIBLE
        return receipt

    def _reach_keyholder(self) -> AnyKeyholder:
        if self._keyholder is None:
            raise ServiceError("updates are masked, and the learner's process has no --keyholder")
        return self._keyholder
