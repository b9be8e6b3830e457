"""One person's events, and how they are cut into m-step episodes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from pydantic import Field

from dares.shared.arrays import Flags, Floats, Ints, Times
from dares.shared.io.parsing import Checked

VISIT_GAP = 1800  # seconds
SKIP_SECONDS = 7 * 86_400  # how long a skip counts


@dataclass(frozen=True, eq=False)
class Log:
    """One person's events, oldest first. It never leaves the device."""

    items: Ints  # [events] positions in the item table
    clicked: Flags  # [events] False for an item that was shown and skipped
    times: Times  # [events] all zero for data without timestamps
    context: Floats  # [events, encoder.context_width]
    profile: Floats  # [encoder.user_width]
    ratings: Floats | None = None  # [events] NaN where an event has none; None if none has one
    seconds: Floats | None = None  # [events] of reading, likewise
    places: Ints | None = None  # [events] in its list, from 1; 0 if it was not recommended from one

    def __len__(self) -> int:
        return len(self.items)

    def take(self, events: Ints | Flags | slice) -> Self:
        return type(self)(
            self.items[events],
            self.clicked[events],
            self.times[events],
            self.context[events],
            self.profile,
            None if self.ratings is None else self.ratings[events],
            None if self.seconds is None else self.seconds[events],
            None if self.places is None else self.places[events],
        )

    def skips_at(self, time: float) -> Ints:
        """The items skipped in the week before. What the same visit showed is no skip yet."""
        lately = (time - SKIP_SECONDS <= self.times) & (self.times < time - VISIT_GAP)
        return self.items[lately & ~self.clicked]


class EpisodeRules(Checked):
    episode_length: int = Field(20, ge=1, le=1000)  # m
    negatives: int = Field(0, ge=0, le=100)  # sampled steps that go before each click
    warmup: int = Field(0, ge=0, le=100)  # random clicks that form the first history
    passes: int = Field(1, ge=1, le=1000)  # how often each episode is sent
    visit_gap: int = Field(0, ge=0)  # idle seconds that end a visit in a replayed log; 0 for none

    @property
    def clicks(self) -> float:
        """In a full episode of nothing but clicks."""
        return self.episode_length / (1 + self.negatives)


@dataclass(frozen=True, eq=False)
class Cut:
    """Which events an episode covers.

    A step `e >= 0` is event `e` of the log. A step `~e < 0` is a sampled negative, offered in the
    state just before event `e`. The history at either is the clicks before `e`, plus `known`.
    """

    steps: Ints
    following: int | None  # the step after the last, to bootstrap from; None if the visit ended
    known: Ints  # events that are in the history from the start, and are never steps

    @property
    def events(self) -> Ints:
        """Its steps without the negatives."""
        return self.steps[self.steps >= 0]


@dataclass(frozen=True, eq=False)
class Episode:
    log: Log
    cut: Cut
    seed: int  # all of an episode's randomness, so that stacking it with others changes nothing
    private: Floats | None = None  # the device's own vector, if it has one: see `Agent.adapt`

    @cached_property
    def clicks(self) -> Ints:
        """The items that its own steps clicked."""
        events = self.cut.events
        return self.log.items[events[self.log.clicked[events]]]


def events_of(steps: Ints) -> Ints:
    return np.where(steps < 0, ~steps, steps)


def count_steps(clicked: Flags, rules: EpisodeRules) -> Ints:
    """How many steps each event makes."""
    return 1 + rules.negatives * clicked.astype(np.int64)


def split_visits(events: Ints, times: Times, rules: EpisodeRules) -> list[Ints]:
    """The visits in a stretch of replayed history. Without a `visit_gap`, all of it is one."""
    if not rules.visit_gap:
        return [events]
    return np.split(events, np.flatnonzero(np.diff(times[events]) > rules.visit_gap) + 1)


def cut_episodes(
    clicked: Flags, visit: Ints, rules: EpisodeRules, rng: np.random.Generator
) -> list[Cut]:
    """Cut the events `visit` of a log, whose click flags are `clicked`, into episodes.

    Until the person has more than `rules.warmup` clicks, there are none.
    """
    known = visit[:0]
    if rules.warmup and len(visit):
        clicks = visit[clicked[visit]]
        missing = max(0, rules.warmup - int(clicked[: visit[0]].sum()))
        if missing and len(clicks) <= missing:
            return []
        known = np.sort(rng.choice(clicks, missing, replace=False))
        visit = np.setdiff1d(visit, known)
    steps = visit
    if rules.negatives:
        sizes = count_steps(clicked[visit], rules)
        steps = np.repeat(~visit, sizes)
        steps[np.cumsum(sizes) - 1] = visit
    m = rules.episode_length
    return [
        Cut(
            steps[start : start + m],
            int(steps[start + m]) if steps[start + m :].size else None,
            known,
        )
        for start in range(0, len(steps), m)
    ]
