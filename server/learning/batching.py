"""Admission, staleness and batching: the loop of a federation, without its I/O.

The server and every simulation drive this one piece. Each brings its own way to keep the updates'
numbers, and to reach a keyholder.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import NamedTuple, NoReturn, Self

from pydantic import AliasChoices, BaseModel, Field

from dares.server.learning.learner import Learner
from dares.shared.errors import DaresError, ProtocolError, ServiceError
from dares.shared.io.parsing import Checked
from dares.shared.protocol.keyholder import Answer, Offer
from dares.shared.protocol.terms import Terms
from dares.shared.protocol.update import Label, Payload, Receipt, discarded

Ask = Callable[[Offer], Answer]
Summed = Callable[[list["Ticket"]], Payload]  # raises `ProtocolError` if a member's are damaged


class Ticket(Checked):
    """An update without its numbers."""

    label: Label
    expires: int = 0  # Unix seconds
    # A masked update has one of these two once it is verified. Release 0.1.0 stored an envelope.
    voucher: str = Field(default="", validation_alias=AliasChoices("voucher", "envelope"))
    fault: str = ""
    owner: int = 0  # a hash of its address, under a secret that no process ever stores
    checksum: int | None = None  # the CRC-32 of its bytes


class Admission(NamedTuple):
    """What an update is held against when it arrives, while its device can still compute again."""

    version: int
    step: int
    terms: Terms
    max_staleness: int
    floor: int = 0  # earlier versions belong to a history that was abandoned

    @classmethod
    def of(cls, learner: Learner) -> Self:
        most = learner.settings.batching.max_staleness
        return cls(learner.version, learner.step, learner.terms, most)

    def refusal(self, label: Label) -> str | None:
        """What is wrong with the model that an update is for, if anything."""
        versions, steps = self.version - label.version, self.step - label.step
        if not 0 <= steps <= versions:  # every step makes a version
            return "is unknown"
        if label.terms != self.terms.short_digest:
            return "is under other terms"
        # Age counts in versions, not steps: a batch leaves alone every row that changed hands
        # since its oldest version, so a fresh step must not excuse an ancient one.
        return "is too old" if label.version < self.floor or versions > self.max_staleness else None


class BatchingStatus(BaseModel):
    need: int = 0  # further devices, when a batch's worth of updates waits and holds no batch
    early: int = 0  # of those updates, as `Verdict.early`
    keyholder_trouble: str | None = None
    keyholder_mark: str = ""


class Settled(NamedTuple):
    members: list[Ticket]
    receipt: Receipt  # of each
    total: Payload | None = None  # unmasked, if they were a batch


def no_keyholder(*_: object) -> NoReturn:
    raise ServiceError("updates are masked, and the learner's process has no --keyholder")


class Batcher:
    def __init__(
        self, learner: Learner, ask: Ask | None = None, status: BatchingStatus | None = None
    ) -> None:
        """`ask` takes an offer to the keyholder. Plain updates never need it."""
        self._learner, self._ask = learner, ask or no_keyholder
        self._status = status or BatchingStatus()
        self.waiting: dict[str, Ticket] = {}  # oldest first

    def admit(self, ticket: Ticket) -> bool:
        """False if the device must fetch the model, and compute again."""
        if admitted := not Admission.of(self._learner).refusal(ticket.label):
            self.waiting[ticket.label.id] = ticket
        return admitted

    def take_over(self, queued: Iterable[Ticket], now: float) -> dict[str, Receipt]:
        """Wait with these alone, admitted elsewhere. Gives the receipts of those past using."""
        self.waiting, dead = {}, {}
        for ticket in queued:
            if ticket.fault:
                dead[ticket.label.id] = discarded(ticket.fault)
            elif ticket.expires <= now:
                dead[ticket.label.id] = discarded("expired")
            elif ticket.label.terms != self._learner.terms.short_digest:
                dead[ticket.label.id] = discarded("other_terms")
            else:
                self.waiting[ticket.label.id] = ticket
        return dead

    def settle(self, summed: Summed, now: float = 0.0) -> Iterator[Settled]:
        """Step on each batch among the waiting updates, and drop those that can join none.

        `now` is the clock that counts fade by; 0 for none.
        """
        waiting, size = self.waiting, self._learner.terms.batch_size
        offered = size  # the oldest usually make a batch, and a longer offer costs more
        while len(waiting) >= size and (answer := self._select(offered)):
            verdict, everything = answer.verdict, offered >= len(waiting)
            for name, reason in verdict.unusable.items():
                yield Settled([waiting.pop(name)], discarded(reason))
            if verdict.members:
                members = [waiting.pop(name) for name in verdict.members]
                yield self._step(members, answer, summed, now)
            elif everything:
                self._status.need, self._status.early = verdict.need, verdict.early
                return
            else:
                offered = len(waiting)

    def _select(self, offered: int) -> Answer | None:
        if not self._status.keyholder_trouble:
            try:
                return self._learner.scheme.select([*islice(self.waiting, offered)], self._offer)
            except DaresError as error:  # the keyholder will answer the same: nothing is lost
                self._status.keyholder_trouble = str(error)
        return None

    def _offer(self, names: list[str]) -> Answer:
        vouchers = {name: self.waiting[name].voucher for name in names}
        terms, mark = self._learner.terms, self._status.keyholder_mark
        answer = self._ask(Offer(terms=terms, vouchers=vouchers, mark=mark))
        self._status.keyholder_mark = answer.verdict.mark or mark
        return answer

    def _step(self, members: list[Ticket], answer: Answer, summed: Summed, now: float) -> Settled:
        try:
            total = self._learner.scheme.unmask(summed(members), answer.masks)
        except ProtocolError:
            return Settled(members, discarded("damaged"))
        receipt = self._learner.apply(total, [ticket.label for ticket in members], now)
        return Settled(members, receipt, total)
