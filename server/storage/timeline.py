"""The federation's counts over time: running totals, sampled ever more sparsely as they age.

Only the last sample of each period is kept. Every period is a multiple of the shorter ones, so the
difference of two samples is exactly what happened in the periods between them.
"""

import math
from bisect import bisect_left
from collections.abc import Sequence
from itertools import pairwise
from typing import Self

from pydantic import BaseModel

from dares.server.learning.arms import ArmSums
from dares.server.storage.documents import read_document
from dares.server.storage.head import HEAD, Head
from dares.server.storage.queue import Commit, Queue, discards
from dares.shared.protocol.status import Timeline, TimelinePeriod, TimeSpan
from dares.shared.times import DAY
from dares.shared.trials import click_rate

TIMELINE = "timeline"
SAMPLE_SECONDS = 5.0
# Each span's length, and that of its periods, in seconds.
SPANS = {"minutes": (600, 15), "hour": (3600, 120), "day": (DAY, 3600), "week": (7 * DAY, 21_600)}
MOST_PERIODS = 60  # in a span of over a week
PACE_SECONDS = 30
FUTURE_SECONDS = 600


class CountSample(BaseModel):
    """All but `queued` are totals since the federation began."""

    time: float
    applied: int
    discarded: int
    queued: int
    arms: dict[str, tuple[int, int]]  # shown and clicked, of the arms that readers see
    noise: float  # the variance of each of those counts

    @classmethod
    def of(cls, counts: dict[str, int], head: Head, now: float) -> Self:
        sums = ArmSums.under(head.terms, head, head.step)
        seen = {arm: sums.arms[arm] for arm in head.terms.arms[1:]}
        return cls(
            time=now,
            applied=counts.get("applied", 0),
            discarded=sum(discards(counts).values()),
            queued=counts.get("queued", 0),
            arms={arm: (own["shown"], own["clicked"]) for arm, own in seen.items()},
            noise=sums.noise or 0.0,
        )


class CountSamples(BaseModel):
    """The stored document. Its first sample is where the timeline begins, and always stays."""

    samples: list[CountSample] = []


def stored_samples(queue: Queue) -> tuple[int, list[CountSample]]:
    """With the document's revision."""
    revision, stored = read_document(queue, TIMELINE, CountSamples)
    return revision, stored.samples


def take_sample(queue: Queue, now: float) -> None:
    """Store the counts, unless they stand still or another process has just done so."""
    revision, samples = stored_samples(queue)  # first, so that a slow process undoes nothing
    if samples and abs(now - samples[-1].time) < SAMPLE_SECONDS / 2:
        return
    sample = CountSample.of(queue.counts(), Head.from_bytes(queue.read(HEAD).body), now)
    if not samples or sample != samples[-1].model_copy(update={"time": now}):
        body = CountSamples(samples=thinned(extended(samples, sample))).model_dump_json().encode()
        queue.commit(Commit(TIMELINE, revision, {TIMELINE: body}))


def extended(samples: Sequence[CountSample], latest: CountSample) -> list[CountSample]:
    """Times never fall, though a process's clock may be a little behind another's.

    What was sampled far in the future counts as of now, or the timeline would stand still.
    """
    past = [sample for sample in samples if sample.time <= latest.time + FUTURE_SECONDS]
    samples = past or [first.model_copy(update={"time": latest.time}) for first in samples[:1]]
    time = max(latest.time, samples[-1].time) if samples else latest.time
    return [*samples, latest.model_copy(update={"time": time})]


def thinned(samples: Sequence[CountSample]) -> list[CountSample]:
    """About 200 remain, at any age."""
    first, last = samples[0], samples[-1]
    coarsest = period_for(last.time - first.time)

    def ends_period(sample: CountSample, following: CountSample) -> bool:
        # A span starts with a whole period, so it may reach back a little beyond its length.
        age = last.time - following.time
        period = next((own for length, own in SPANS.values() if age <= length + own), coarsest)
        return sample.time // period != following.time // period

    kept = [sample for sample, later in pairwise(samples[1:]) if ends_period(sample, later)]
    return [first, *kept, last] if len(samples) > 1 else [first]


def period_for(seconds: float) -> int:
    for length, period in SPANS.values():
        if seconds <= length:
            return period
    return DAY << max(0, math.ceil(math.log2(seconds / DAY / MOST_PERIODS)))


def timeline_of(
    samples: Sequence[CountSample], span: TimeSpan, arms: Sequence[str] | None
) -> Timeline:
    """Up to the last sample, which is of now. It has the rates of `arms`."""
    began, now = samples[0].time, samples[-1].time
    length, period = (now - began, period_for(now - began)) if span == "all" else SPANS[span]
    times = [sample.time for sample in samples]

    def at(time: float) -> CountSample:
        return samples[-1 if time > now else max(0, bisect_left(times, time) - 1)]

    def between(start: float, end: float) -> TimelinePeriod:
        before, after = at(start), at(end)
        noise, rates = max(0.0, after.noise - before.noise), {}
        for arm in arms or ():
            totals = zip(before.arms.get(arm, (0, 0)), after.arms.get(arm, (0, 0)), strict=True)
            shown, clicked = (later - earlier for earlier, later in totals)
            rates[arm] = click_rate(shown, clicked, noise)
        return TimelinePeriod(
            start=max(start, began),
            end=min(end, now),
            applied=max(0, after.applied - before.applied),
            discarded=max(0, after.discarded - before.discarded),
            queued=after.queued,
            rates=None if arms is None else rates,
        )

    numbers = range(int(max(began, now - length) // period), int(now // period) + 1)
    finest = period_for(0)
    lately = between((now - PACE_SECONDS) // finest * finest, math.inf)
    return Timeline(
        start=min(now - length, max(began, numbers[0] * period)),
        end=now,
        period=period,
        periods=[between(n * period, (n + 1) * period) for n in numbers],
        updates_per_second=lately.applied / max(now - lately.start, 1.0),
    )
