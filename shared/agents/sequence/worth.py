"""What reading an item is worth, now and later. The policy ranks by its chance times this.

An item's *depth* is how much of a full read it is expected to get, from its content. The critic
gives the reward that is to come after a click, from the depths of that and earlier clicks, their
number, and the reader's skips. docs/looking-ahead.md has the reasons. This is all NumPy.
"""

import math
from collections.abc import Mapping

import numpy as np
from pydantic import Field

from dares.shared.agents.agent import Options, Query
from dares.shared.agents.sequence.noise import secret_gaussians
from dares.shared.arrays import Array, Floats, Ints, Times
from dares.shared.catalog.items import ItemTable
from dares.shared.episodes import SKIP_SECONDS, VISIT_GAP, Episode

DAY = 86_400
GAIN = 3.0  # scales a weight, and so its steps
FADE_DAYS = 14  # the half-life of a click in the critic's state
CLICK_DISCOUNT = 0.98  # so that a burst of clicks has a finite worth
MAX_LOG_VALUE = 4.0
LEAST, MOST = 0.2, 1.25  # times the usual worth; a depth is too rough a guess to promote by
SURPRISE = 0.3  # a depth that is wrong by more counts as no worse
READ_NOISE = 0.2  # on each number of `depths`, beside a gradient of length 1 at most
DECAY = 0.005  # of `depths`, which the noise would otherwise carry away
SMALL = 0.1  # all these gradients together take little of an update's length
WORTH_TENSORS = "depths", "reading", "critic"
Tensors = Mapping[str, Floats]


class WorthOptions(Options):
    memory: int = Field(64, ge=1, le=1000)  # clicks that a state is built from
    reward_click: float = Field(1.0, ge=0.01, le=1000)
    reward_reading: float = Field(4.0, ge=0, le=1000)  # for a full read
    reward_return: float = Field(8.0, ge=0, le=1000)  # for a click that opens another visit
    read_seconds: float = Field(30.0, ge=1, le=3600)  # a read this long has a depth of a half
    horizon: float = Field(2.0, ge=0, le=365)  # days in which a reward halves; 0 counts none later
    bootstrap: bool = True  # False counts only as far as the next click


def initial_worth(item_width: int) -> dict[str, Floats]:
    """`reading` is the bias of every depth, and the usual depth less a half."""
    sizes = zip(WORTH_TENSORS, (item_width, 2, 4), strict=True)
    return {name: np.zeros(size, np.float32) for name, size in sizes}


def has_learned(weights: Tensors) -> bool:
    """Until a device reports a reading time, every item is worth the same, and nothing is sent."""
    return bool(weights["reading"].any())


def depths_of(weights: Tensors, products: Array) -> Array:
    """`products` are those of some items' content with `depths`."""
    depths: Array = (1 + np.tanh(GAIN * (weights["reading"][0] + products) / 2)) / 2
    return depths


def usual_depth(weights: Tensors) -> float:
    return min(max(0.5 + float(weights["reading"][1]), 0.0), 1.0)


def state_after(gains: Array, times: Times, now: float, skips: int) -> Array:
    """The critic's input after a click at `now` of the usual depth.

    `gains` are the earlier clicks' depths less the usual one, and `skips` are those of a week.
    """
    left = np.exp2((times - now).clip(max=0) / (FADE_DAYS * DAY))
    return np.array([GAIN * left @ gains, GAIN, left.sum() / 5, np.log1p(skips / 5) / 10])


def value_of(weights: Tensors, state: Array) -> float:
    """The reward to come, where that of a full read which opens a visit is 1."""
    return math.exp(min(float(state @ weights["critic"]), MAX_LOG_VALUE))


def unit_of(options: WorthOptions) -> float:
    return options.reward_click + options.reward_reading + options.reward_return


class Worth:
    """Made once for a model, and then asked about many readers."""

    def __init__(self, weights: Tensors, items: ItemTable, options: WorthOptions) -> None:
        self._weights, self._options, usual = weights, options, usual_depth(weights)
        self._gains = depths_of(weights, items.content.times(weights["depths"])) - usual
        unit = options.reward_click + options.reward_reading * usual
        self._now = 1 + options.reward_reading / unit * self._gains
        slope = np.float32(np.clip(GAIN * weights["critic"][0], -MAX_LOG_VALUE, MAX_LOG_VALUE))
        self._later = (
            unit_of(options) / unit * np.expm1(slope * self._gains) * (options.horizon > 0)
        )

    def logarithms(self, query: Query) -> Floats:
        """Of each item's worth, relative to that of an item of the usual depth."""
        latest = slice(-self._options.memory, None)
        read, times = query.history.items[latest], query.history.times[latest]
        state = state_after(self._gains[read], times, query.time, query.skips)
        worths: Array = self._later * np.float32(value_of(self._weights, state))
        worths += self._now
        np.log(worths.clip(LEAST, MOST, out=worths), out=worths)
        return worths


def is_timed(weights: Tensors, episode: Episode) -> bool:
    """Whether the model knows of reading times, or the episode has one to tell it."""
    if has_learned(weights):
        return True
    if (seconds := episode.log.seconds) is None:
        return False
    clicks, own = _clicks_of(episode)
    return bool(np.isfinite(seconds[clicks[own[own > 0] - 1]]).any())


def add_worth_gradient(
    gradient: Tensors, weights: Tensors, items: ItemTable, episode: Episode, options: WorthOptions
) -> None:
    """Each of the episode's clicks is charged its value, and settles the click before it.

    The loss is Poisson's, `value - target * log(value)`, and its halves are sent apart: the first
    with the click, and the second with the next. So a reader who never returns has a target of 0.
    """
    log, memory, (clicks, own) = episode.log, options.memory, _clicks_of(episode)
    seconds = np.full(len(log), np.nan) if log.seconds is None else log.seconds
    noise = secret_gaussians("read", [episode], [1], len(weights["depths"]))[0]
    gradient["depths"][:] += SMALL * (READ_NOISE * noise + DECAY * weights["depths"])
    if not len(own):
        return

    first = max(0, int(own[0]) - memory - 1)
    clicks, own, usual = clicks[first : own[-1] + 1], own - first, usual_depth(weights)
    content, times = items.content.dense_rows(log.items[clicks]), log.times[clicks]
    depths, skips = depths_of(weights, content @ weights["depths"]), _skips_before(episode, clicks)

    def state_at(click: int) -> Array:
        earlier = slice(max(0, click - memory), click)
        state = state_after(depths[earlier] - usual, times[earlier], times[click], skips[click])
        state[0] += GAIN * (depths[click] - usual)
        return state

    for click in own.tolist():
        value = value_of(weights, state := state_at(click))
        if options.horizon:
            gradient["critic"][:] += SMALL * value * state
        if not click:
            continue
        last, pause = click - 1, max(0.0, times[click] - times[click - 1])
        if options.horizon:
            reward = options.reward_click + options.reward_reading * depths[click]
            reward += options.reward_return * (pause > VISIT_GAP)
            discount = CLICK_DISCOUNT * 2 ** (-pause / (options.horizon * DAY))
            target = discount * (reward / unit_of(options) + options.bootstrap * value)
            gradient["critic"][:] -= SMALL * target * state_at(last)
        # A reading time is known only after its click has been sent. One that is not is the usual.
        squared = float(seconds[clicks[last]]) ** 2
        depth = usual if np.isnan(squared) else squared / (squared + options.read_seconds**2)
        error = np.clip((depths[last] - depth) / SURPRISE, -1, 1)
        if has_learned(weights):  # until then, the rest of the batch adds no noise to hide it in
            length = max(1.0, float(np.linalg.norm(content[last])))
            gradient["depths"][:] += SMALL * error / length * content[last]
        gradient["reading"][:] += SMALL * np.array([error, usual - depth])


def _clicks_of(episode: Episode) -> tuple[Ints, Ints]:
    """The log's clicks, as events, and the places of the episode's own among them."""
    clicks, steps = np.flatnonzero(episode.log.clicked), episode.cut.steps
    steps = steps[steps >= 0]
    return clicks, np.sort(clicks.searchsorted(steps[episode.log.clicked[steps]]))


def _skips_before(episode: Episode, events: Ints) -> list[int]:
    """In the week before each. What the same visit showed is no skip yet."""
    log = episode.log
    skipped, times = np.sort(log.times[~log.clicked]), log.times[events]
    counts = skipped.searchsorted(times - VISIT_GAP) - skipped.searchsorted(times - SKIP_SECONDS)
    return [int(count) for count in counts]
