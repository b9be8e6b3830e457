"""Whose turn it is. Both drivers follow it, so each device's episodes come in time order."""

from collections import deque
from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np

from dares.client.options import ClientOptions
from dares.shared.arrays import Flags, Ints, Times
from dares.shared.episodes import Cut, EpisodeRules, cut_episodes, events_of, split_visits
from dares.shared.errors import SettingsError
from dares.shared.privacy.scheme import scheme_for
from dares.shared.protocol.model import Card
from dares.simulator.population import Population

DAILY_UPDATES = ClientOptions().daily_updates or 1


def cuts_for(
    population: Population,
    rules: EpisodeRules,
    rng: np.random.Generator,
    *,
    as_they_go: bool = False,
) -> list[list[Cut]]:
    """Each device's episodes. Without a `visit_gap`, its whole log is one visit.

    `as_they_go`, a device syncs after each click, as a live one does.
    """

    def cut(events: slice) -> list[Cut]:
        clicked, times = population.clicked[events], population.times[events]
        visits = split_visits(np.arange(len(clicked)), times, rules)
        if as_they_go:
            visits = [part for visit in visits for part in _between_syncs(visit, clicked, times)]
        return [part for visit in visits for part in cut_episodes(clicked, visit, rules, rng)]

    return [cut(population.events(device)) for device in range(len(population))]


def _between_syncs(visit: Ints, clicked: Flags, times: Times) -> list[Ints]:
    """Clicks of one moment go together, and so do those past a day's updates."""
    own = times[visit]
    syncs = (clicked[visit[:-1]] & (own[1:] > own[:-1])).nonzero()[0][: DAILY_UPDATES - 1] + 1
    return [visit[start:stop] for start, stop in pairwise([0, *syncs.tolist(), len(visit)])]


def turns_for(
    cuts: Sequence[Sequence[Cut]],
    population: Population,
    card: Card,
    rng: np.random.Generator,
    *,
    by_time: bool,
) -> list[int]:
    """The device of each turn: one turn for each episode and pass, as far as a budget allows.

    `by_time` follows the log's clock. Otherwise each device's turns are spread at random over the
    run, as in a service whose users all come and go during the same period.
    """
    left = np.array([len(own) * card.episodes.passes for own in cuts], np.int64)
    left = left.clip(max=scheme_for(card.terms).contributions)
    turns: list[int] = []
    while left.any():
        sizes = np.minimum(left, [len(own) for own in cuts])
        owners = np.repeat(np.arange(len(cuts)), sizes)
        if by_time:
            ends = [cut.steps[-1] for own, n in zip(cuts, sizes, strict=True) for cut in own[:n]]
            times = population.times[population.starts[owners] + events_of(np.array(ends))]
            turns += owners[np.argsort(times, kind="stable")].tolist()
        else:
            turns += rng.permutation(owners).tolist()
        left -= sizes
    return turns


def check_enough_devices(devices: int, batch_size: int) -> None:
    if devices < batch_size:
        fewer = f"batch_size={devices}" if devices > 1 else "plain=true and batch_size=1"
        advice = f"add users, or accept less privacy with {fewer}" if devices else "add data"
        raise SettingsError(
            f"only {devices} device(s) have an episode to send, and batch_size={batch_size} needs "
            f"{batch_size - devices} more: {advice}"
        )


class TurnQueue:
    """A device has one update outstanding. A turn that finds it busy waits until it is free."""

    def __init__(self, turns: Iterable[int]) -> None:
        self._turns = deque(turns)
        self._owed: dict[int, int] = {}  # busy device -> turns that it has missed
        self._due: deque[int] = deque()

    def take(self) -> int | None:
        """The next device to start an episode; None if all that have any left are busy."""
        if self._due:
            return self._due.popleft()
        while self._turns:
            if (device := self._turns.popleft()) not in self._owed:
                self._owed[device] = 0
                return device
            self._owed[device] += 1
        return None

    def put_back(self, device: int, rng: np.random.Generator) -> None:
        """The device's update came to nothing, and it tries again at some later turn."""
        self._turns.insert(int(rng.integers(len(self._turns) + 1)), device)
        self.release(device)

    def release(self, device: int) -> None:
        """The device's update has been applied or discarded."""
        if self._owed[device]:
            self._owed[device] -= 1
            self._due.append(device)
        else:
            del self._owed[device]
