"""What time it is, on a device whose clock may be wrong, with a server that may lie.

There are three times, so that neither can spoil what the other is needed for:

- `DeviceClock.own` is the device's alone. Limits, draws and visits go by it.
- `DeviceClock.now` is that, corrected by the server. Lists and events go by it. It is kept in the
  store, so it must never reach the server, which could plant an odd one and know the device by it.
- An envelope is dated by the server's latest answer, and so tells the server nothing new.
"""

import math
import time
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import NamedTuple, Self

from dares.client.storage.store import Store
from dares.shared.times import DAY

TOLERANCE = 300  # seconds; an answer may have been in a cache, or slow to arrive
LONGEST_ABSENCE = 30 * DAY  # after that, a slow clock has more likely been put right


class Correction(NamedTuple):
    passed: float = -math.inf  # a time that has certainly come
    offset: float = 0.0  # from the device's clock to the server's

    def after(self, date: float, own: float) -> Self:
        """Once the server has given this date. Time goes back only if both clocks say so."""
        offset = 0.0 if 0 < own - date < TOLERANCE else date - own
        return type(self)(max(date, min(own, self.passed)), offset)

    def applied(self, own: float) -> float:
        corrected, uncorrected = max(own + self.offset, self.passed), max(own, self.passed)
        if own + self.offset < self.passed - TOLERANCE:  # one of the clocks has been set back
            return uncorrected
        return (
            corrected if corrected < self.passed + LONGEST_ABSENCE else min(corrected, uncorrected)
        )


class DeviceClock:
    def __init__(self, store: Store, given: Callable[[], float] | None) -> None:
        """A `given` clock is a simulation's, and is not corrected."""
        self._store, self._given, self.own = store, given, given or time.time

    def now(self) -> float:
        kept = None if self._given else self._store.fact("clock")
        return Correction(*kept or ()).applied(self.own())

    def horizon(self, now: float) -> float:
        """An event after this has a wrong time. The device's clock alone cannot show that."""
        if self._given:
            return max(now, time.time()) + TOLERANCE
        return now + TOLERANCE if self._store.fact("clock") else math.inf

    def hear(self, date: float | None) -> bool:
        """Take the server's time. True if that is the first check on the device's clock."""
        if date is None or self._given:
            return False
        with self._store.writing():
            kept = self._store.fact("clock")
            self._store.set_fact("clock", Correction(*kept or ()).after(date, self.own()))
        return not kept


def possible_times(times: Sequence[float], now: float, horizon: float) -> list[float]:
    """Of events in the order of recording. One from the future gets the time of the next, and one
    that is earlier than the last gets the time of that.
    """
    past = accumulate(times[::-1], lambda later, own: later if own > horizon else own, initial=now)
    return list(accumulate([*past][:0:-1], max))
