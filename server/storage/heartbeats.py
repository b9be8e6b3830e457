"""What the processes on one queue know of each other: their clocks, and whether one is learning.

Each writes its time into one document. Liveness is judged by seeing an entry change, never by the
time in it, so nothing here depends on any clock being right.
"""

import logging
import random
import secrets
import time
from contextlib import suppress
from math import inf

from pydantic import TypeAdapter, ValidationError

from dares.server.storage.queue import Commit, Queue
from dares.shared.io.parsing import Checked
from dares.shared.protocol.skew import LEAST_SKEW, MOST_SKEW, lead

HEARTBEATS = "heartbeats"
BEAT_SECONDS = 2.0
MISSED_BEATS = 5  # after which a process counts as gone
log = logging.getLogger(__name__)


class Heartbeat(Checked):
    time: float
    learner: bool


DOCUMENT = TypeAdapter(dict[str, Heartbeat])


class Heartbeats:
    """One thread beats. Any may read the attributes."""

    def __init__(self, queue: Queue) -> None:
        self._queue, self._name = queue, secrets.token_hex(8)
        self._seen: dict[str, Heartbeat] | None = None  # at the last beat
        self._missed: dict[str, int] = {}
        self._leads: dict[str, float] = {}  # of other processes' clocks, in seconds
        self._alive: set[str] = set()  # those that have been seen to beat
        self._wall, self._steady = time.time(), time.monotonic()
        self._next = 0.0
        self._unled = 0  # beats since a learner's
        self.skew = 0.0  # the greatest lead, either way, of a process that is alive
        # Until an entry is known to be a dead process's, it may be that of a wrong clock.
        # These are others' clocks less the monotonic one, so they outlast a jump of our own.
        self.earliest, self.latest = inf, -inf

    @property
    def no_learner(self) -> bool:
        """Then any lease was left by a dead process, under a clock that was ahead."""
        return self._unled > MISSED_BEATS

    def beat(self, *, learner: bool) -> None:
        """It does nothing until the next beat is due."""
        if time.monotonic() < self._next:
            return
        revision, body = self._queue.read(HEARTBEATS)
        others: dict[str, Heartbeat] = {}
        with suppress(ValidationError):  # the next beats write it again
            others = DOCUMENT.validate_json(body)
        others.pop(self._name, None)
        self._unled = 0 if self._hear(others) or learner else self._unled + 1
        kept = {name: own for name, own in others.items() if self._missed[name] < MISSED_BEATS}
        body = DOCUMENT.dump_json(kept | {self._name: Heartbeat(time=time.time(), learner=learner)})
        written = self._queue.commit(Commit(HEARTBEATS, revision, {HEARTBEATS: body}))
        # One that lost the race falls out of step with the winner.
        self._next = time.monotonic() + BEAT_SECONDS * (written or random.uniform(0.5, 1))

    def _hear(self, others: dict[str, Heartbeat]) -> bool:
        """True if a learner has beaten since last time."""
        now, steady = time.time(), time.monotonic()
        then = now - (steady - self._steady)
        if abs(jump := then - self._wall) > MOST_SKEW:
            log.warning("this machine's clock has jumped by %+.0f seconds", jump)
        self._wall, self._steady, seen, self._seen = now, steady, self._seen, others
        new = {name for name, own in others.items() if own != (seen or {}).get(name)}
        beating = set() if seen is None else new
        self._missed = {name: 0 if name in new else self._missed[name] + 1 for name in others}
        self._alive = (self._alive | beating) & others.keys()
        self._leads = {
            name: lead(own.time, then, now) if name in new else self._leads[name] - jump
            for name, own in others.items()
        }
        leads = {name: ahead for name, ahead in self._leads.items() if abs(ahead) > LEAST_SKEW}
        epochs = [now - steady + leads.get(name, 0) for name in others]
        self.earliest, self.latest = min(epochs, default=inf), max(epochs, default=-inf)
        skew = max((leads.get(name, 0) for name in self._alive), key=abs, default=0)
        if skew and not self.skew:
            log.warning("another server process's clock is %+.0f seconds from this one's", skew)
        self.skew = skew
        return any(others[name].learner for name in beating)
