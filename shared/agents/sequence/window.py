"""The clicks behind a state, and where each stands in time. Nothing here depends on weights."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple, Self

import numpy as np

from dares.shared.arrays import Array, Flags, Floats, Ints, Times
from dares.shared.episodes import Log

BANDS = 16  # of each logarithmic scale
BURST_SECONDS = 600.0
AGE_BANDS = 16
HOUR = 3600.0
ECHOED = 16  # clicks from before an episode whose words still count


@dataclass(frozen=True, eq=False)
class Window:
    """The clicks behind some states of one person: `memory` earlier ones, then those since."""

    items: Ints  # [clicks] padded on the left
    times: Times  # [clicks]
    padding: int
    ends: Ints  # [states] how much of the window came before each state
    counts: Ints  # [states] the person's clicks before each state, in all
    inputs: Floats  # [states, user width + context width]

    @classmethod
    def before(cls, events: Ints, log: Log, context: Floats, memory: int) -> Self:
        """For the states just before `events`, which ascend; `len(log)` means now."""
        clicks = log.clicked.nonzero()[0]
        counts = clicks.searchsorted(events)
        first = int(counts[0])
        padding = max(0, memory - first)
        kept = clicks[first - memory + padding : counts[-1]]
        items, times = np.zeros(padding + len(kept), np.int64), np.zeros(padding + len(kept))
        items[padding:], times[padding:] = log.items[kept], log.times[kept]
        inputs = np.empty((len(events), len(log.profile) + context.shape[1]), np.float32)
        inputs[:, : len(log.profile)], inputs[:, len(log.profile) :] = log.profile, context
        return cls(items, times, padding, counts + (memory - first), counts, inputs)

    @property
    def echoed(self) -> slice:
        return slice(max(self.padding, self.ends[0] - ECHOED), self.ends[-1])


class AttentionInputs(NamedTuple):
    """Each click of some devices' windows, as each state sees it."""

    visible: Flags  # [devices, states, clicks]
    ago: Ints  # [devices, states, clicks] in clicks, where it is visible
    elapsed: Ints  # [devices, states, clicks] the band of its time before the latest click
    gate_bands: Ints  # [devices, states, 3] bands of: clicks in all, in this burst, the last pause

    @classmethod
    def of(cls, windows: Sequence[Window], memory: int) -> Self:
        times = stack([window.times for window in windows])
        latest = np.maximum(stack([window.ends for window in windows]) - 1, 0)  # [devices, states]
        devices, places = np.arange(len(windows))[:, None], np.arange(times.shape[1])
        ago = latest[..., None] - places
        padding = np.array([[[window.padding]] for window in windows])
        visible = (ago >= 0) & (ago < memory) & (places >= padding)
        ago *= visible
        seconds = times[devices, latest][..., None] - times[:, None]
        elapsed = band(seconds / 2, 0.7)

        gate_bands = np.empty((*latest.shape, 3), np.int64)
        gate_bands[..., 0] = band(stack([window.counts for window in windows]), 1.5)
        gate_bands[..., 1] = band((visible & (seconds < BURST_SECONDS)).sum(2), 2) + BANDS
        before = np.maximum(latest - 1, 0)
        gate_bands[..., 2] = elapsed[devices, np.arange(latest.shape[1]), before] + 2 * BANDS
        return cls(visible, ago, elapsed, gate_bands)


def band(amounts: Array, per_doubling: float) -> Ints:
    """`per_doubling * log2(1 + amounts)`, rounded down, and between 0 and the last band."""
    return _edges(per_doubling).searchsorted(amounts, side="right")


def age_bands(times: Times, published: Times) -> Array:
    """[times, items]: 0 in the first hour, then one band for each doubling of the age.

    An item with no publication time is in the last band, as is one that is over two years old.
    """
    hours: Floats = ((times[:, None] - published) / HOUR).astype(np.float32)
    exponents: Array = np.frexp(hours.clip(0.5, 2.0 ** (AGE_BANDS - 2)))[1]
    return exponents


def stack(arrays: Sequence[Array]) -> Array:
    """Put devices side by side, padding the first axis of each on the right with zeros."""
    if len(arrays) == 1:
        return arrays[0][None]
    shape = len(arrays), max(map(len, arrays)), *arrays[0].shape[1:]
    stacked = np.zeros(shape, arrays[0].dtype)
    for row, array in zip(stacked, arrays, strict=True):
        row[: len(array)] = array
    return stacked


@cache
def _edges(per_doubling: float) -> Times:
    edges: Times = 2 ** (np.arange(1, BANDS) / per_doubling) - 1
    return edges.round(6)  # so that a whole number stays one
