"""An item's *depth*: how much of a full read it is expected to get, from its words alone.

The tensor `depths` has a weight for each cell of hashed words. `reading` has the bias of every
depth, the usual depth less a half, and the share of reading times that are told late.
"""

from collections.abc import Mapping

import numpy as np

from dares.shared.agents.sequence.noise import secret_gaussians
from dares.shared.arrays import Array, Flags, Floats, Ints
from dares.shared.catalog.items import ItemTable
from dares.shared.catalog.schema import Schema
from dares.shared.catalog.sparse import SparseRows
from dares.shared.episodes import Episode

WORD_CELLS = 512
GAIN = 3.0  # scales a weight, and so its steps
SURPRISE = 0.3  # a depth that is wrong by more counts as no worse
READ_NOISE = 0.45  # on each number of `depths`, beside a gradient of length 1 at most
DECAY, LATE_DECAY = 0.001, 0.003  # of `depths`, which the noise would otherwise carry away
NOISE_FLOOR = 0.65  # so much of a weight may be that noise alone, and does not count
JITTER = 0.25  # on a read's size, or the reads of one clipped update would share theirs in a sum
SMALL = 0.1  # the gradients of depth, critic and chance take little of an update's length
Tensors = Mapping[str, Floats]


def initial_depth(fields: Schema) -> dict[str, Floats]:
    worded = any(kind != "number" for kind in fields.item.values())
    return {"depths": np.zeros(WORD_CELLS * worded, np.float32), "reading": np.zeros(3, np.float32)}


def hashed_words(table: ItemTable) -> SparseRows:
    """Each item's words at length 1, in `WORD_CELLS` columns. Two of them may share one."""
    words, sizes = table.words, np.diff(table.words.offsets)
    values = (1 / np.sqrt(sizes.clip(1), dtype=np.float32)).repeat(sizes)
    return SparseRows(words.offsets, words.columns % WORD_CELLS, values, WORD_CELLS)


def has_learned(weights: Tensors) -> bool:
    """Until a device reports a reading time, every item is worth the same, and nothing is sent."""
    return bool(weights["reading"].any())


def late_share(weights: Tensors) -> float:
    return min(max(GAIN * float(weights["reading"][2]), 0.0), 1.0)


def depths_of(weights: Tensors, words: SparseRows) -> Array:
    floor = NOISE_FLOOR * late_share(weights)
    cells = weights["depths"] - weights["depths"].clip(-floor, floor)
    owners = np.arange(len(words)).repeat(np.diff(words.offsets))
    products = np.bincount(owners, words.values * cells[words.columns], len(words))
    depths: Array = (1 + np.tanh(GAIN * (float(weights["reading"][0]) + products) / 2)) / 2
    return depths


def usual_depth(weights: Tensors) -> float:
    return min(max(0.5 + float(weights["reading"][1]), 0.0), 1.0)


def is_timed(weights: Tensors, episode: Episode) -> bool:
    """Whether the model knows of reading times, or the episode has one to tell it."""
    return has_learned(weights) or bool(np.isfinite(_reads(episode)[1]).any())


def add_depth_gradient(
    gradient: Tensors, weights: Tensors, words: SparseRows, episode: Episode, read_seconds: float
) -> None:
    """A click is often sent before its time is known, and then the next episode tells that.

    Such a late word of an item could link two updates, so every update has noise to hide it in.
    Both are scaled by the share of clicks that need it: if apps tell at once, there is neither.
    """
    late, usual = late_share(weights), usual_depth(weights)
    noise = secret_gaussians("read", [episode], [1], len(weights["depths"]))[0]
    decay = (DECAY + late * LATE_DECAY) * weights["depths"]
    gradient["depths"][:] += SMALL * (late * READ_NOISE * noise + decay)
    read, seconds, own = _reads(episode)
    known = np.isfinite(seconds)
    words, squares = words.take(read[known]), seconds[known].astype(float) ** 2
    depths = squares / (squares + read_seconds**2)
    errors = np.clip((depths_of(weights, words) - depths) / SURPRISE, -1, 1)
    slopes = errors.sum(), (usual - depths).sum(), (late - ~known[own]).sum()
    gradient["reading"][:] += SMALL * np.array(slopes)
    if len(words.values):
        vectors = words.sums(np.arange(len(words)), np.arange(len(words)), len(words))
        sizes = np.where(own, 1 + JITTER * np.resize(noise, len(own)), late)
        errors *= sizes[known] / np.linalg.norm(vectors, axis=1).clip(1)
        gradient["depths"][:] += SMALL * errors @ vectors


def _reads(episode: Episode) -> tuple[Ints, Floats, Flags]:
    """Items, seconds and which are its own: the episode's clicks, and one just before it."""
    log, own = episode.log, episode.cut.steps[episode.cut.steps >= 0]
    seconds = np.full(len(log), np.nan, np.float32) if log.seconds is None else log.seconds
    events = np.r_[own[:1][own[:1] > 0] - 1, own]
    events = events[log.clicked[events]]
    return log.items[events], seconds[events], events >= own[:1]
