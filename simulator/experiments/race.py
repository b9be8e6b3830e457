"""Asynchronous against synchronous training, when devices straggle and drop out."""

from dataclasses import replace

from dares.simulator.federation.uploads import PendingUpdate
from dares.simulator.federation.virtual import VirtualFederation
from dares.simulator.training import Job

TIMEOUT = 5.0  # median delays until a device that has dropped out is replaced


class Race(VirtualFederation):
    """A synchronous step ends a round: whoever has not answered is cut off, and tries later."""

    def __init__(self, job: Job, *, synchronous: bool, dropout: float) -> None:
        super().__init__(replace(job))  # it never stops early, so that its time is for all the work
        self._synchronous, self._dropout = synchronous, dropout
        self._lost: set[PendingUpdate] = set()
        self.updates["wasted"] = 0

    def _delay(self, pending: PendingUpdate) -> float:
        if self._delays.random() >= self._dropout:
            return super()._delay(pending)
        self._lost.add(pending)
        return TIMEOUT

    def _arrive(self, pending: PendingUpdate) -> None:
        if pending in self._lost:
            return self._give_up(pending)
        super()._arrive(pending)
        if self._synchronous and len(self._admitted) == self._job.learner.terms.batch_size:
            while self._travelling:
                self._give_up(self._travelling.pop()[2])

    def _give_up(self, pending: PendingUpdate) -> None:
        self.updates["wasted"] += 1
        self._lost.discard(pending)
        self._uploads.abandon(pending)
        self._turn_queue.put_back(pending.device, self._delays)
