"""The clicks behind a state, and where each stands in time. Nothing here depends on weights."""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple, Self

import numpy as np

from dares.shared.agents.steps import JoinedLogs
from dares.shared.arrays import Array, Flags, Floats, Ints, Times
from dares.shared.episodes import VISIT_GAP
from dares.shared.times import HOUR

BANDS = 16  # of each logarithmic scale
BURST_SECONDS = 600.0
AGE_BANDS = 16
OLDEST = 2.0 ** (AGE_BANDS - 2)  # hours
ECHOED = 16  # clicks from before an episode whose words still count


@dataclass(frozen=True, eq=False)
class Window:
    """For each device: the clicks before its first state, then those since. Both are padded."""

    items: Ints  # [devices, clicks]
    times: Times  # [devices, clicks] 0 for padding
    present: Flags  # [devices, clicks]
    earlier: int  # columns from before the first state
    ends: Ints  # [devices, states] how much of the window came before each state
    counts: Ints  # [devices, states] the person's clicks before each state, in all

    @classmethod
    def before(cls, events: Ints, logs: JoinedLogs, memory: int) -> Self:
        """For the states just before `events` [devices, states]; a log's end means now."""
        clicks = logs.clicked.nonzero()[0]
        oldest, counts = clicks.searchsorted(logs.starts)[:, None], clicks.searchsorted(events)
        first, last = counts.min(1, keepdims=True), counts.max(1, keepdims=True)
        earlier = min(memory, max(2, int((first - oldest).max())))  # a pause needs two
        places = first + np.arange(-earlier, (last - first).max())
        present = (oldest <= places) & (places < last)
        items, times = np.zeros(places.shape, np.int64), np.zeros(places.shape)
        kept = clicks[places[present]]
        items[present], times[present] = logs.items[kept], logs.times[kept]
        return cls(items, times, present, earlier, counts - first + earlier, counts - oldest)

    @property
    def echoed(self) -> slice:
        return slice(max(0, self.earlier - ECHOED), None)

    def opening(self, now: Times) -> Flags:
        """[devices, states]: whether a click at `now` would be the first of a visit."""
        latest = self.times[np.arange(len(now))[:, None], self.ends - 1]
        opening: Flags = (self.counts == 0) | (now - latest > VISIT_GAP)
        return opening


class AttentionInputs(NamedTuple):
    """Each click of a window, as each state sees it."""

    visible: Flags  # [devices, states, clicks]
    ago: Ints  # [devices, states, clicks] in clicks, where it is visible
    elapsed: Ints  # [devices, states, clicks] the band of its time before the latest click
    gate_bands: Ints  # [devices, states, 3] bands of: clicks in all, in this burst, the last pause

    @classmethod
    def of(cls, window: Window, memory: int, opening: Flags) -> Self:
        """An `opening` state is in no burst."""
        times, latest = window.times, window.ends - 1
        devices = np.arange(len(times))[:, None]
        ago = latest[..., None] - np.arange(times.shape[1])
        visible = (ago >= 0) & (ago < memory) & window.present[:, None]
        ago *= visible
        seconds = times[devices, latest][..., None] - times[:, None]
        elapsed = band(seconds / 2, 0.7)

        gate_bands = np.empty((*latest.shape, 3), np.int64)
        gate_bands[..., 0] = band(window.counts, 1.5)
        burst = (visible & (seconds < BURST_SECONDS)).sum(2) * ~opening
        gate_bands[..., 1] = band(burst, 2) + BANDS
        before = np.maximum(latest - 1, 0)
        gate_bands[..., 2] = elapsed[devices, np.arange(latest.shape[1]), before] + 2 * BANDS
        return cls(visible, ago, elapsed, gate_bands)


def band(amounts: Array, per_doubling: float) -> Ints:
    """`per_doubling * log2(1 + amounts)`, rounded down, and between 0 and the last band."""
    return _edges(per_doubling).searchsorted(amounts, side="right")


def ages(times: Times, published: Times) -> Floats:
    """[..., items] in hours. One that is unknown counts as the greatest, of nearly two years."""
    seconds = np.where(times == 0, np.inf, times)[..., None] - published
    hours = np.divide(seconds, HOUR, out=np.empty(seconds.shape, np.float32), casting="unsafe")
    return hours.clip(0, OLDEST, out=hours)


def age_bands(hours: Floats) -> Ints:
    """0 in the first hour, then one band for each doubling."""
    exponents = np.maximum(hours, 0.5).view(np.int32) >> 23
    bands: Ints = np.subtract(exponents, 126, dtype=np.int64)
    return bands


@cache
def _edges(per_doubling: float) -> Times:
    edges: Times = 2 ** (np.arange(1, BANDS) / per_doubling) - 1
    return edges.round(6)  # so that a whole number stays one
