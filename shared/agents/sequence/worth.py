"""What reading an item is worth, now and later. The policy ranks by its chance times this.

The critic gives the reward that is to come after a click, from the depths of that and earlier
clicks, their number, and the reader's skips. docs/looking-ahead.md has the reasons.
"""

import math
from functools import cache

import numpy as np
from pydantic import Field

from dares.shared.agents.agent import Options, Query
from dares.shared.agents.sequence.depth import (
    GAIN,
    SMALL,
    Tensors,
    add_depth_gradient,
    depths_of,
    hashed_words,
    initial_depth,
    usual_depth,
)
from dares.shared.arrays import Array, Floats, Times
from dares.shared.catalog.items import ItemTable
from dares.shared.catalog.schema import Schema
from dares.shared.catalog.sparse import SparseRows
from dares.shared.episodes import VISIT_GAP, Episode
from dares.shared.times import DAY

FADE_DAYS = 14  # the half-life of a click in the critic's state
CLICK_DISCOUNT = 0.98  # so that a burst of clicks has a finite worth
MAX_LOG_VALUE = 4.0
# Times the usual worth. A depth is a rough guess, so only an item well below the usual one loses.
LEAST, MOST = 0.35, 0.85
FIRST_SLOPE = 0.5  # of log value by depth: it takes thousands of clicks to learn
WORTH_TENSORS = "depths", "reading", "critic"


class WorthOptions(Options):
    memory: int = Field(64, ge=1, le=1000)  # clicks that a state is built from
    reward_click: float = Field(1.0, ge=0.01, le=1000)
    reward_reading: float = Field(4.0, ge=0, le=1000)  # for a full read
    reward_return: float = Field(8.0, ge=0, le=1000)  # for a click that opens another visit
    read_seconds: float = Field(30.0, ge=1, le=3600)  # a read this long has a depth of a half
    horizon: float = Field(7.0, ge=0, le=365)  # days in which a reward halves; 0 counts none later
    bootstrap: bool = True  # False counts only as far as the next click
    timed_share: float = Field(0.2, ge=0, le=1)  # of clicks, which wait for their reading time


def initial_worth(fields: Schema) -> dict[str, Floats]:
    return initial_depth(fields) | {"critic": np.array([FIRST_SLOPE, 0, 0, 0], np.float32)}


def state_after(gains: Array, times: Times, now: float, skips: int) -> Array:
    """The critic's input after a click at `now` of the usual depth.

    `gains` are the earlier clicks' depths less the usual one, and `skips` are those of a week.
    """
    left = np.exp2((times - now).clip(max=0) / (FADE_DAYS * DAY))
    return np.array([left @ gains, GAIN, left.sum() / 5, np.log1p(skips / 5) / 10])


def value_of(weights: Tensors, state: Array) -> float:
    """The reward to come, where that of a full read which opens a visit is 1."""
    return math.exp(min(float(state @ weights["critic"]), MAX_LOG_VALUE))


def unit_of(options: WorthOptions) -> float:
    return options.reward_click + options.reward_reading + options.reward_return


class Worth:
    """Made once for a model, and then asked about many readers."""

    def __init__(self, weights: Tensors, items: ItemTable, options: WorthOptions) -> None:
        self._weights, self._options, usual = weights, options, usual_depth(weights)
        self._gains = depths_of(weights, items.derived(hashed_words)).astype(np.float32) - usual
        unit = options.reward_click + options.reward_reading * usual
        self._now = 1 + options.reward_reading / unit * self._gains
        slope = np.float32(np.clip(weights["critic"][0], -MAX_LOG_VALUE, MAX_LOG_VALUE))
        self._later = (
            unit_of(options) / unit * np.expm1(slope * self._gains) * (options.horizon > 0)
        )

    def logarithms(self, query: Query) -> Floats:
        """Of each item's worth, relative to that of an item of the usual depth. None is above 0."""
        latest = slice(-self._options.memory, None)
        read, times = query.history.items[latest], query.history.times[latest]
        state = state_after(self._gains[read], times, query.time, len(query.skips))
        worths: Array = self._later * np.float32(value_of(self._weights, state))
        worths += self._now
        worths.clip(LEAST, MOST, out=worths)
        worths /= MOST
        np.log(worths, out=worths)
        return worths


def add_worth_gradient(
    gradient: Tensors, weights: Tensors, items: ItemTable, episode: Episode, options: WorthOptions
) -> None:
    words = items.derived(hashed_words)
    add_depth_gradient(gradient, weights, words, episode, options.read_seconds)
    if options.horizon and len(episode.clicks):
        gradient["critic"][:] += SMALL * _critic_gradient(weights, words, episode, options)


def _critic_gradient(
    weights: Tensors, words: SparseRows, episode: Episode, options: WorthOptions
) -> Array:
    """Each of the episode's clicks is charged its value, and settles the click before it.

    The loss is Poisson's, `value - target * log(value)`, and its halves are sent apart: the first
    with the click, and the second with the next. So a reader who never returns has a target of 0.
    """
    log, memory, usual = episode.log, options.memory, usual_depth(weights)
    clicks, steps = np.flatnonzero(log.clicked), episode.cut.events
    own = np.sort(clicks.searchsorted(steps[log.clicked[steps]]))
    first = max(0, int(own[0]) - memory - 1)
    clicks, own = clicks[first : own[-1] + 1], own - first
    depths, times = depths_of(weights, words.take(log.items[clicks])), log.times[clicks]
    gains = depths - usual

    @cache
    def state_at(click: int) -> Array:
        earlier, skips = slice(max(0, click - memory), click), len(log.skips_at(times[click]))
        state = state_after(gains[earlier], times[earlier], times[click], skips)
        state[0] += gains[click]
        return state

    gradient = np.zeros(len(weights["critic"]))
    for click in own.tolist():
        value = value_of(weights, state := state_at(click))
        gradient += value * state
        if click:
            pause = max(0.0, times[click] - times[click - 1])
            reward = options.reward_click + options.reward_reading * depths[click]
            reward += options.reward_return * (pause > VISIT_GAP)
            discount = CLICK_DISCOUNT * 2 ** (-pause / (options.horizon * DAY))
            target = discount * (reward / unit_of(options) + options.bootstrap * value)
            gradient -= target * state_at(click - 1)
    return gradient
