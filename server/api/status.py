"""The federation's status, from the head and the queue's counts."""

import logging
import time
from asyncio import to_thread

from starlette.datastructures import MutableHeaders

from dares.server.api.published import Published
from dares.server.api.trending import MostReadItems
from dares.server.learning.arms import ArmSums
from dares.server.storage.feeds import feed_alert, feed_states
from dares.server.storage.head import Head
from dares.server.storage.queue import Queue, discards
from dares.server.storage.timeline import (
    SAMPLE_SECONDS,
    CountSample,
    extended,
    stored_samples,
    take_sample,
    timeline_of,
)
from dares.server.trainer import Trainer
from dares.shared.errors import ServiceError
from dares.shared.io.faults import log_once
from dares.shared.io.headers import DOUBT_HEADER
from dares.shared.protocol.skew import keyholder_skew, skew_of
from dares.shared.protocol.status import FeedStatus, Privacy, Status, TimeSpan, TrialStatus
from dares.shared.trials import lifts

DISCARD_ALERT = 0.2
QUEUE_ALERT = 0.8  # of either limit
STALLED_SECONDS, STALLED_UPDATES = 10, 16
log = logging.getLogger(__name__)


class Arrivals:
    """The uploads to this process since the latest step, refused ones too."""

    def __init__(self) -> None:
        self._step, self._count = -1, 0

    def count(self, head: Head) -> None:
        self._step, self._count = head.step, 1 + self.since(head)

    def since(self, head: Head) -> int:
        return self._count if head.step == self._step else 0


class Monitor:
    """Answers for the status, and keeps the timeline."""

    def __init__(
        self, queue: Queue, published: Published, trainer: Trainer, arrivals: Arrivals
    ) -> None:
        self._queue, self._published, self._trainer = queue, published, trainer
        self._arrivals, self._most_read = arrivals, MostReadItems(published)
        self._trouble = ""  # why the last sample was not taken

    async def status(self, *, admin: bool, span: TimeSpan | None = None) -> Status:
        """Anyone can take the join key from a device, so it learns of no address and no path."""
        queue = self._queue
        _, samples = await to_thread(stored_samples, queue) if span else (0, [])
        counts, leased, feeds, jammed = await to_thread(
            lambda: (queue.counts(), queue.has_learner(), feed_states(queue), queue.trouble())
        )
        head = await self._published.head()  # last, so that it has every update counted as applied
        status, terms, queued = head.status, head.terms, counts.get("queued", 0)
        need = status.need if queued >= terms.batch_size else terms.batch_size - queued
        greatest = max(status.keyholder_ahead, self._trainer.others.skew, key=abs)
        trouble, faults = self._trainer.trouble, {}
        if skew := self._skew(head):
            faults["clock"] = skew
        if jammed:
            faults["storage"] = jammed if admin else "the queue cannot take or keep updates"
        reasons = discards(counts)
        rates = ArmSums.under(terms, head, head.step).rates(terms) if admin else None
        shares = {arm: terms.shares[arm] / sum(terms.shares.values()) for arm in terms.trial_arms}
        timeline = None
        if span:
            samples = extended(samples, CountSample.of(counts, head, time.time()))
            timeline = timeline_of(samples, span, None if rates is None else list(rates))
        return Status(
            version=head.version,
            step=head.step,
            catalog_version=self._published.catalog.version,
            accepted=counts.get("accepted", 0),
            applied=counts.get("applied", 0),
            discarded=sum(reasons.values()),
            queued=queued,
            queued_bytes=counts.get("bytes", 0),
            discard_reasons=reasons,
            discard_rate=status.discard_rate,
            share=status.share,
            ready=leased and not (faults or trouble or status.keyholder_trouble),
            clock_skew=round(greatest),
            waiting=next(iter(faults.values()), None)
            or _waiting(head, trouble, need, leased=leased, admin=admin),
            need=need,
            staleness=head.staleness,
            privacy=Privacy(
                masked=terms.masked,
                batch_size=terms.batch_size,
                budget=terms.budget,
                epsilon_spent=status.epsilon_spent,
            ),
            alerts=faults | self._alerts(counts, head, feeds),
            notices=status.notices if admin else [],
            arms=head.arms if admin else None,
            rates=rates,
            trial=TrialStatus(shares=shares, lifts=lifts(rates)) if rates and shares else None,
            feeds=feeds if admin else [],
            timeline=timeline,
            trending=await self._most_read.trending() if span else None,
        )

    async def sample(self) -> None:
        """What one that fails would have held goes into the next."""
        try:
            if skew := self._skew(await self._published.head(SAMPLE_SECONDS)):
                raise ServiceError(skew)
            await to_thread(take_sample, self._queue, time.time())
            self._trouble = ""
        except Exception as error:  # the task that calls this must outlive any fault
            self._trouble = log_once(log, "the timeline misses a sample", error, self._trouble)

    def mark_doubt(self, headers: MutableHeaders) -> None:
        """Or a wrong clock here would spoil the updates and lists of devices with a right one."""
        if (head := self._published.last_head) and self._skew(head):
            headers[DOUBT_HEADER] = "1"

    def _skew(self, head: Head) -> str | None:
        others = skew_of("another server process's", self._trainer.others.skew, head.terms)
        return others or keyholder_skew(head.status.keyholder_ahead, head.terms)

    def _alerts(
        self, counts: dict[str, int], head: Head, feeds: list[FeedStatus]
    ) -> dict[str, str]:
        status, terms, limits, now = head.status, head.terms, self._queue.limits, time.time()
        fill = max(counts.get("queued", 0) / limits.updates, counts.get("bytes", 0) / limits.bytes)
        alerts = {}
        if status.discard_rate > DISCARD_ALERT:
            alerts["discard_rate"] = f"{status.discard_rate:.0%} of recent updates were discarded"
        if fill > QUEUE_ALERT:
            alerts["queue"] = f"the queue is {fill:.0%} full"
        arrived = max(counts.get("accepted", 0) - status.accepted_then, self._arrivals.since(head))
        many, idle = max(STALLED_UPDATES, 2 * terms.batch_size), now - status.stepped_at
        if (arrived >= many and idle > STALLED_SECONDS) or (arrived and idle > terms.lifetime):
            alerts["stalled"] = f"{arrived} update(s) have arrived, and none has been applied"
        if failing := feed_alert(feeds, now):
            alerts["feed"] = failing
        return alerts


def _waiting(
    head: Head, trouble: str | None, need: int, *, leased: bool, admin: bool
) -> str | None:
    if trouble:
        return "the learner cannot work" + f": {trouble}" * admin
    if head.status.keyholder_trouble:  # a learner that waits on it may let its lease lapse
        return head.status.keyholder_trouble if admin else "the keyholder is not working"
    if not leased:
        return "no learner is running"
    if need:
        early = head.status.early
        held = f"; {early} update(s) were sealed by a clock that was ahead, and wait for its time"
        lacking = f"needs {need} more device(s) to fill a batch of {head.terms.batch_size}"
        return lacking + held * bool(early)
    return None
