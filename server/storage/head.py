"""The three documents that the learner publishes, always in one commit."""

import hashlib
import logging
import secrets
import time
from collections.abc import Mapping
from typing import NamedTuple, Self

from pydantic import ConfigDict, Field

from dares.server.learning.arms import ArmSums
from dares.server.learning.batching import Admission, BatchingStatus
from dares.server.learning.learner import Learner
from dares.server.storage.checkpoint import Checkpoint
from dares.server.storage.queue import Commit, Queue
from dares.shared.errors import DamagedError
from dares.shared.io.parsing import parse
from dares.shared.protocol.terms import Terms
from dares.shared.protocol.update import Label, Receipt

HEAD, MODEL, CHECKPOINT = "head", "model", "checkpoint"
KEPT_NOTICES = 5
log = logging.getLogger(__name__)


class LearnerStatus(BatchingStatus):
    """What the learner knows besides its model."""

    floor: int = 0  # of `Admission`
    discard_rate: float = 0.0
    share: float = 1.0  # of devices that are asked for updates
    epsilon_spent: float | None = None
    key_ids: list[str] = Field(default=[])  # the keyholder's, when it last answered
    keyholder_ahead: float = 0.0  # its clock's lead over the learner's then, in seconds
    # Secret from devices. Two keys for one update would show the keyholder part of its numbers.
    verify_key: str = Field(default="", repr=False)
    stepped_at: float = 0.0  # or when the learner first ran
    accepted_then: int = 0
    notices: list[str] = Field(default=[])

    def note(self, notice: str) -> None:
        log.warning(notice)
        stamped = f"{time.strftime('%Y-%m-%d %H:%M', time.gmtime())} UTC: {notice}"
        self.notices = [*self.notices, stamped][-KEPT_NOTICES:]


class Head(ArmSums):
    """The small document that every API process follows. Its revision fences the learner."""

    model_config = ConfigDict(serialize_by_alias=True)

    version: int
    step: int
    model: str  # the SHA-256 of the model's file
    terms: Terms
    max_staleness: int
    staleness: float
    status: LearnerStatus = Field(alias="situation")  # its name in stored queues

    @classmethod
    def from_bytes(cls, body: bytes) -> Self:
        return parse(cls, body, "the queue's head is missing or damaged", DamagedError)

    def refusal(self, label: Label) -> str | None:
        limits = self.terms, self.max_staleness, self.status.floor
        return Admission(self.version, self.step, *limits).refusal(label)

    def names(self, model: bytes) -> bool:
        return hashlib.sha256(model).hexdigest() == self.model


def status_after(head: Head | None, queue: Queue) -> LearnerStatus:
    """For a learner that takes over. A head of release 0.1.0 has no key."""
    status = head.status.model_copy() if head else LearnerStatus()
    if not status.verify_key:
        status.verify_key, status.stepped_at = secrets.token_hex(32), time.time()
        status.accepted_then = queue.counts().get("accepted", 0)
    return status


class Publication(NamedTuple):
    head: Head
    commit: Commit


class WorkingCopy(NamedTuple):
    """A learner in memory, and what the queue held when it was last read or written."""

    learner: Learner
    status: LearnerStatus
    revision: int
    stored: Head | None = None  # None if the queue's documents must all be written again

    def differs(self) -> bool:
        stored, version = self.stored, self.learner.version
        return stored is None or (stored.version, stored.status) != (version, self.status)

    def publication(self, settle: Mapping[str, Receipt]) -> Publication:
        learner, write = self.learner, {}
        if self.stored and self.stored.version == learner.version:
            digest = self.stored.model
        else:
            write[MODEL] = learner.agent.download(learner.model())
            write[CHECKPOINT] = Checkpoint.of(learner).to_bytes()
            digest = hashlib.sha256(write[MODEL]).hexdigest()
        head = Head(
            version=learner.version,
            step=learner.step,
            model=digest,
            terms=learner.terms,
            max_staleness=learner.settings.batching.max_staleness,
            staleness=learner.staleness,
            situation=self.status.model_copy(),
            **dict(learner.sums),
        )
        write[HEAD] = head.model_dump_json().encode()
        return Publication(head, Commit(HEAD, self.revision, write, settle=settle))
