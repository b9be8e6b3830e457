"""The federation's status, from the head and the queue's counts."""

import time
from asyncio import to_thread

from dares.server.api.published import Published
from dares.server.learning.arms import ArmSums
from dares.server.storage.head import Head
from dares.server.storage.queue import Queue
from dares.server.trainer import Trainer
from dares.shared.protocol.status import Privacy, Status, TrialStatus
from dares.shared.trials import lifts

DISCARD_ALERT = 0.2
QUEUE_ALERT = 0.8  # of either limit
STALLED_SECONDS, STALLED_UPDATES = 10, 16


class Arrivals:
    """The uploads to this process since the latest step, refused ones too."""

    def __init__(self) -> None:
        self._step, self._count = -1, 0

    def count(self, head: Head) -> None:
        self._step, self._count = head.step, 1 + self.since(head)

    def since(self, head: Head) -> int:
        return self._count if head.step == self._step else 0


async def status_of(
    queue: Queue, published: Published, trainer: Trainer, arrivals: Arrivals, *, admin: bool
) -> Status:
    """Anyone can take the join key from a device, so it learns of no address and no path."""
    counts, leased = await to_thread(lambda: (queue.counts(), queue.has_learner()))
    head = await published.head()  # second, so that it includes every update counted as applied
    status, terms, queued = head.status, head.terms, counts.get("queued", 0)
    need = status.need if queued >= terms.batch_size else terms.batch_size - queued
    waiting = None
    if trouble := trainer.trouble:
        waiting = "the learner cannot work" + f": {trouble}" * admin
    elif status.keyholder_trouble:  # a learner that waits on it may let its lease lapse
        waiting = status.keyholder_trouble if admin else "the keyholder is not working"
    elif not leased:
        waiting = "no learner is running"
    elif need:
        waiting = f"needs {need} more device(s) to fill a batch of {terms.batch_size}"

    reasons = {
        name.removeprefix("discarded:"): count
        for name, count in counts.items()
        if name.startswith("discarded:")
    }
    fill = max(queued / queue.limits.updates, counts.get("bytes", 0) / queue.limits.bytes)
    alerts = {}
    if status.discard_rate > DISCARD_ALERT:
        alerts["discard_rate"] = f"{status.discard_rate:.0%} of recent updates were discarded"
    if fill > QUEUE_ALERT:
        alerts["queue"] = f"the queue is {fill:.0%} full"
    arrived = max(counts.get("accepted", 0) - status.accepted_then, arrivals.since(head))
    many, idle = max(STALLED_UPDATES, 2 * terms.batch_size), time.time() - status.stepped_at
    if (arrived >= many and idle > STALLED_SECONDS) or (arrived and idle > terms.lifetime):
        alerts["stalled"] = f"{arrived} update(s) have arrived, and none has been applied"
    rates = ArmSums.under(terms, head, head.step).rates(terms) if admin else None
    shares = {arm: terms.shares[arm] / sum(terms.shares.values()) for arm in terms.trial_arms}
    return Status(
        version=head.version,
        step=head.step,
        catalog_version=published.catalog.version,
        accepted=counts.get("accepted", 0),
        applied=counts.get("applied", 0),
        discarded=sum(reasons.values()),
        queued=queued,
        queued_bytes=counts.get("bytes", 0),
        discard_reasons=reasons,
        discard_rate=status.discard_rate,
        share=status.share,
        ready=leased and not trouble and not status.keyholder_trouble,
        waiting=waiting,
        need=need,
        staleness=head.staleness,
        privacy=Privacy(
            masked=terms.masked,
            batch_size=terms.batch_size,
            budget=terms.budget,
            epsilon_spent=status.epsilon_spent,
        ),
        alerts=alerts,
        notices=status.notices if admin else [],
        arms=head.arms if admin else None,
        rates=rates,
        trial=TrialStatus(shares=shares, lifts=lifts(rates)) if rates and shares else None,
    )
