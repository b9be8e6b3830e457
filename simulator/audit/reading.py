"""Synthetic reading times, which data sets lack, known to a device when a browser knows them."""

from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from dares.shared.agents.agent import Agent
from dares.shared.agents.sequence.worth import WorthOptions
from dares.shared.arrays import Array, Flags, Ints, Times
from dares.shared.episodes import VISIT_GAP, Cut, Episode, events_of
from dares.simulator.federation.virtual import VirtualFederation
from dares.simulator.population import Population
from dares.simulator.training import Job

SPREAD = 1.2  # of their logarithms: over half of all depths then miss the usual one by `SURPRISE`


def reports_reads(agent: Agent) -> bool:
    """Whether its updates tell reading times on the words of items."""
    options, (cells, *_) = agent.options, agent.layout.shapes.get("depths", (0,))
    looks_ahead = isinstance(options, WorthOptions) and (options.reward_reading or options.horizon)
    return bool(looks_ahead and cells)


class ReadingTimes:
    """Log-normal around `median`. Within a visit, a longer pause follows a longer read.

    Both favour a server: depths vary most around `read_seconds`, and it sees the pauses.
    """

    def __init__(self, population: Population, median: float, rng: np.random.Generator) -> None:
        clicks, self.median = np.flatnonzero(population.clicked), median
        pauses = _pauses_after(clicks, population)
        self._pauses = np.sort(pauses[_within_visit(pauses)])
        self.seconds = np.full(len(population.items), np.nan, np.float32)  # [events]
        self.seconds[clicks] = self.before(pauses, rng.random(len(clicks)))

    def before(self, pauses: Array, luck: Array) -> Array:
        """The seconds of the reads that these pauses followed. `luck` is uniform from 0 to 1."""
        low, high = (self._pauses.searchsorted(pauses, side) for side in ("left", "right"))
        ranks = (low + luck * (1 + high - low)) / (1 + len(self._pauses))
        seconds: Array = np.exp(SPREAD * ndtri(np.where(_within_visit(pauses), ranks, luck)))
        return self.median * seconds


class TimedFederation(VirtualFederation):
    """Given `times`, a device knows how long it read each click before its latest."""

    def __init__(self, job: Job, times: ReadingTimes | None) -> None:
        super().__init__(job, lambda _, payload: payload)  # so that each update is worked out
        self._times = times

    def _episode(self, device: int, cut: Cut, seed: int) -> Episode:
        episode = super()._episode(device, cut, seed)
        if not self._times:
            return episode
        seconds = self._times.seconds[self._job.population.events(device)]
        known = np.arange(len(seconds)) < events_of(cut.steps)[-1]
        log = replace(episode.log, seconds=np.where(known, seconds, np.float32("nan")))
        return replace(episode, log=log)


def _pauses_after(clicks: Ints, population: Population) -> Times:
    """Until the same device's next click; 0 after its last."""
    owners = population.starts.searchsorted(clicks, side="right")
    return np.where(np.diff(owners, append=0), 0.0, np.diff(population.times[clicks], append=0))


def _within_visit(pauses: Array) -> Flags:
    return (pauses > 0) & (pauses <= VISIT_GAP)
