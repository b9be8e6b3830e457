"""The queue of updates, and the documents that must change in the same transaction.

A checkpoint is stored beside the updates that it includes, and both change in one commit. So an
update takes effect exactly once, whenever a process dies.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from dares.server.learning.batching import Ticket
from dares.shared.privacy.scheme import max_update_bytes
from dares.shared.protocol.terms import Terms
from dares.shared.protocol.update import Receipt

QUEUED = Receipt(state="queued")


class Limits(NamedTuple):
    updates: int = 20_000
    bytes: int = 2**30
    receipts: int = 200_000  # settled updates that are remembered, so that a retry changes nothing

    def widened_for(self, terms: Terms, max_staleness: int) -> "Limits":
        """Room for two batches, and a receipt for every applied update that is not yet stale."""
        return Limits(
            max(self.updates, 2 * terms.batch_size),
            max(self.bytes, 2 * terms.batch_size * max_update_bytes(terms)),
            max(self.receipts, 2 * terms.batch_size * (max_staleness + 1)),
        )


class Document(NamedTuple):
    revision: int  # 0 if it has never been written
    body: bytes


@dataclass(frozen=True)
class Commit:
    """All of this happens, or none: only if the document `guard` is still at `revision`."""

    guard: str
    revision: int
    write: Mapping[str, bytes]  # includes `guard`; each revision rises by one
    delete: Sequence[str] = ()
    settle: Mapping[str, Receipt] = field(default_factory=dict)  # these leave the queue


def counter_of(receipt: Receipt) -> str:
    return "applied" if receipt.state == "applied" else f"discarded:{receipt.reason}"


def discards(counts: Mapping[str, int]) -> dict[str, int]:
    """Of a queue's `counts`, by reason."""
    kind = "discarded:"
    return {name.removeprefix(kind): n for name, n in counts.items() if name.startswith(kind)}


class Queue(ABC):
    """Every method is thread-safe, and raises `ServiceError` if the storage fails."""

    limits: Limits

    def make_room(self, terms: Terms, max_staleness: int) -> None:
        """Widen the limits for these terms, or raise if the storage is too small for them."""
        self.limits = self.limits.widened_for(terms, max_staleness)

    @abstractmethod
    def put(self, ticket: Ticket, body: bytes) -> Receipt | None:
        """Add an update. If its id is known, give its receipt instead, even if full."""

    @abstractmethod
    def receipts(self, ids: Sequence[str]) -> list[Receipt | None]: ...

    @abstractmethod
    def window(self, limit: int) -> list[Ticket]:
        """The oldest queued updates. They stay queued until a commit settles them."""

    @abstractmethod
    def bodies(self, ids: Sequence[str]) -> list[bytes | None]: ...

    @abstractmethod
    def commit(self, commit: Commit) -> bool:
        """False, with nothing changed, if someone else wrote the guard first."""

    @abstractmethod
    def read_all(self, *names: str) -> list[Document]:
        """As they were at one instant."""

    def read(self, name: str) -> Document:
        return self.read_all(name)[0]

    @abstractmethod
    def counts(self) -> dict[str, int]:
        """`accepted`, `queued`, `bytes`, `applied` and `discarded:<reason>`, at one instant.

        A count that has never moved may be absent.
        """

    @abstractmethod
    def lease(self, owner: str, seconds: float, *, force: bool = False) -> bool:
        """Take or extend the right to be the learner; 0 seconds gives it up.

        The lease only avoids wasted work. Safety comes from `commit`.
        """

    @abstractmethod
    def has_learner(self) -> bool: ...

    def trouble(self) -> str | None:
        """Why the queue cannot take or keep updates now, in words for the operator."""
        return None

    @abstractmethod
    def close(self) -> None: ...
