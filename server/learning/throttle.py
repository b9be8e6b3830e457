"""What share of devices to ask for updates, so that the learner gets no more than it should.

The share is scaled by the allowed rate over the rate of arrivals, but only as far as the last few
periods all agree, so a burst moves nothing. A device that is asked stays so for its whole visit,
and arrivals follow the share only after a lag. So the rate that they are heading for must agree
too, which keeps the share from overshooting while an earlier change takes effect.
"""

import math
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

PERIOD_SECONDS, PERIOD_UPDATES = 15.0, 100  # a period lasts for both, arrived or allowed
PERIODS = 4
LAG_SECONDS = 300.0  # from a visit's start to its later updates: a generous mean
LEAST_SHARE, GREATEST_RISE = 1e-5, 16.0
BEHIND_SECONDS = 2.0  # of work in the queue, at which the learner is behind
DRAIN_SECONDS = 30.0  # of work in the queue, at which half of what it can do is asked for
HEADROOM = 0.8  # of what a learner that fell behind could do
FORGET_SECONDS = 1200.0  # until twice that is tried, in case it has become faster


class Reading(NamedTuple):
    time: float
    applied: int  # ever
    backlog: int  # the queued updates that wait only for the learner


class Period(NamedTuple):
    middle: float  # its time
    rate: float  # of arrivals
    speed: float | None  # at which updates were settled, if the learner was behind


class Throttle:
    def __init__(self, most: float, share: float = 1.0) -> None:
        """`most` is in updates a second."""
        self._most, self._share = most, share
        self._start: Reading | None = None
        self._periods: deque[Period] = deque(maxlen=PERIODS)  # all at the present share
        self._speed, self._behind_at = math.inf, 0.0

    def pause(self) -> None:
        """Arrivals say nothing about traffic now, as in an outage."""
        self._start = None

    def share(self, now: Reading) -> float:
        """Give it a reading as often as is convenient."""
        if (start := self._start) is None or now.applied < start.applied:
            self._start = now
            return self._share
        seconds, applied = now.time - start.time, now.applied - start.applied
        arrivals = max(0, applied + now.backlog - start.backlog)
        if seconds < PERIOD_SECONDS or max(arrivals, self._most * seconds) < PERIOD_UPDATES:
            return self._share

        self._start, speed = now, applied / seconds
        behind = 0 < BEHIND_SECONDS * speed < now.backlog
        middle = now.time - seconds / 2
        self._periods.append(Period(middle, arrivals / seconds, speed if behind else None))
        if len(self._periods) == PERIODS:
            scaled = self._share * _factor(self._periods, self._allowed(now))
            if (share := float(f"{min(max(scaled, LEAST_SHARE), 1):.3g}")) != self._share:
                self._share = share
                self._periods.clear()
        return self._share

    def _allowed(self, now: Reading) -> float:
        """Updates a second: the setting, or less if the learner has lately failed to keep up."""
        speeds = [period.speed for period in self._periods if period.speed]
        if len(speeds) == PERIODS:
            self._speed, self._behind_at = max(speeds), now.time
        forgotten = ((now.time - self._behind_at) / FORGET_SECONDS) ** 3
        draining = now.backlog / self._speed / DRAIN_SECONDS
        return min(self._most, HEADROOM * self._speed * (1 + max(0, forgotten)) / (1 + draining))


def _factor(periods: Sequence[Period], allowed: float) -> float:
    first, last = periods[0], periods[-1]
    heading = last.rate + LAG_SECONDS * (last.rate - first.rate) / (last.middle - first.middle)
    rates = [heading, *(period.rate for period in periods)]
    if min(rates) > allowed:
        return allowed / min(rates)
    return max(1, allowed / max(*rates, allowed / GREATEST_RISE))
