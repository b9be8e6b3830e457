"""Synthetic reading times, which data sets lack, and the clicks that wait for them."""

from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from dares.client.history import LATE_SECONDS
from dares.client.sending.rules import waits_for_read
from dares.shared.arrays import Array, Flags, Ints, Times
from dares.shared.episodes import VISIT_GAP
from dares.simulator.population import NEVER, Population

SPREAD = 1.2  # of their logarithms: over half of all depths then miss the usual one by 0.3
AHEAD = 0.01  # seconds by which a click that was held over precedes the next visit's first


class ReadingTimes:
    """Log-normal around `median`. Within a visit, a longer pause follows a longer read.

    Both favour a server: depths vary most around `read_seconds`, and it sees the pauses.
    """

    def __init__(self, population: Population, median: float, rng: np.random.Generator) -> None:
        clicks, pauses = _pauses_after(population)
        self.median, self._secret = median, rng.bytes(32)
        self._pauses = np.sort(pauses[_within_visit(pauses)])
        self._seconds = self.before(pauses, rng.random(len(clicks)))

    def before(self, pauses: Array, luck: Array | float) -> Array:
        """The seconds of the reads that these pauses followed. `luck` is uniform from 0 to 1."""
        low, high = (self._pauses.searchsorted(pauses, side) for side in ("left", "right"))
        ranks = (low + luck * (1 + high - low)) / (1 + len(self._pauses))
        seconds: Array = np.exp(SPREAD * ndtri(np.where(_within_visit(pauses), ranks, luck)))
        return self.median * seconds

    def told_by(self, people: Population, share: float, *, as_they_go: bool) -> Population:
        """With the times that updates tell, and with `share` of the clicks held until the next.

        A click's time is told if the next click has come, or its visit is over, when it is sent.
        """
        clicks, pauses = _pauses_after(people)
        drawn = np.array([waits_for_read(self._secret, n, share) for n in clicks.tolist()])
        held = drawn & (np.roll(pauses, 1) < LATE_SECONDS) & (pauses > 0) & as_they_go
        sent, seconds = people.times.copy(), np.full(len(people.times), np.nan, np.float32)
        told = held | (pauses == 0) | (not as_they_go)
        seconds[clicks[told]] = self._seconds[told]
        for place in np.flatnonzero(held):
            (before, click), pause = clicks[place - 1 : place + 1], pauses[place]
            end, time = people.starts[people.starts.searchsorted(click, side="right")], NEVER
            if np.isfinite(pause):
                end, time = clicks[place + 1], people.times[clicks[place + 1]]
            waiting = np.arange(before + 1, end)  # with the skips of its visit, and later ones
            waiting = waiting[people.times[waiting] >= people.times[click] - VISIT_GAP]
            sent[waiting] = time - AHEAD * (pause > VISIT_GAP) * (waiting <= click)
        return replace(people, seconds=seconds, sent=sent)


def _pauses_after(people: Population) -> tuple[Ints, Times]:
    """The clicks, and the time until the same device's next one: infinite after its last."""
    clicks = np.flatnonzero(people.clicked)
    last = np.diff(people.starts.searchsorted(clicks, side="right"), append=0)
    return clicks, np.where(last, np.inf, np.diff(people.times[clicks], append=0))


def _within_visit(pauses: Array) -> Flags:
    return (pauses > 0) & (pauses <= VISIT_GAP)
