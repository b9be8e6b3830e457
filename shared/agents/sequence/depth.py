"""An item's *depth*: how much of a full read it is expected to get, from its words alone.

The tensor `depths` has a weight for each cell of hashed words. `reading` has the bias of every
depth, and the usual depth less a half.
"""

from collections.abc import Mapping

import numpy as np

from dares.shared.agents.sequence.noise import secret_gaussians
from dares.shared.arrays import Array, Floats
from dares.shared.catalog.items import ItemTable
from dares.shared.catalog.schema import Schema
from dares.shared.catalog.sparse import SparseRows
from dares.shared.episodes import Episode

WORD_CELLS = 512
GAIN = 3.0  # scales a weight, and so its steps
BLUR = 0.1  # noise on a depth's error, of which only the sign is told
PULL = 0.02  # of an untimed click towards the usual depth, or chance would carry the weights off
JITTER = 0.25  # on a sign's size, or the clicks of one clipped update would share theirs in a sum
SMALL = 0.1  # the gradients of depth, critic and chance take little of an update's length
Tensors = Mapping[str, Floats]


def initial_depth(fields: Schema) -> dict[str, Floats]:
    worded = any(kind != "number" for kind in fields.item.values())
    return {"depths": np.zeros(WORD_CELLS * worded, np.float32), "reading": np.zeros(2, np.float32)}


def hashed_words(table: ItemTable) -> SparseRows:
    """Each item's words at length 1, in `WORD_CELLS` columns. Two of them may share one."""
    words, sizes = table.words, np.diff(table.words.offsets)
    values = (1 / np.sqrt(sizes.clip(1), dtype=np.float32)).repeat(sizes)
    return SparseRows(words.offsets, words.columns % WORD_CELLS, values, WORD_CELLS)


def has_learned(weights: Tensors) -> bool:
    """Until a device reports a reading time, every item is worth the same, and nothing is sent."""
    return bool(weights["reading"].any())


def depths_of(weights: Tensors, words: SparseRows) -> Array:
    owners = np.arange(len(words)).repeat(np.diff(words.offsets))
    products = np.bincount(owners, words.values * weights["depths"][words.columns], len(words))
    depths: Array = (1 + np.tanh(GAIN * (float(weights["reading"][0]) + products) / 2)) / 2
    return depths


def usual_depth(weights: Tensors) -> float:
    return min(max(0.5 + float(weights["reading"][1]), 0.0), 1.0)


def depth_of_read(seconds: Array | Floats, read_seconds: float) -> Array:
    squares = seconds.astype(float) ** 2
    depths: Array = squares / (squares + read_seconds**2)
    return depths


def seconds_of(episode: Episode) -> Floats:
    """The reading time of each of its own clicks; NaN where none is known.

    An earlier click's time is never told: its item's words would link two updates.
    """
    log, events = episode.log, episode.cut.events
    clicks = events[log.clicked[events]]
    return np.full(len(clicks), np.nan, np.float32) if log.seconds is None else log.seconds[clicks]


def is_timed(weights: Tensors, episode: Episode) -> bool:
    """Whether the model knows of reading times, or the episode has one to tell it."""
    return has_learned(weights) or bool(np.isfinite(seconds_of(episode)).any())


def add_depth_gradient(
    gradient: Tensors, weights: Tensors, words: SparseRows, episode: Episode, read_seconds: float
) -> None:
    """Every click tells a sign on its words: whether its read was briefer than expected.

    Without a time, that is all but the toss of a coin. Otherwise a sum would show which items were
    timed, and a server can tell which uploads are. For the same reason, the first devices to tell
    a time leave its words out.
    """
    words, depths = words.take(episode.clicks), depth_of_read(seconds_of(episode), read_seconds)
    expected, usual, timed = depths_of(weights, words), usual_depth(weights), np.isfinite(depths)
    blur, jitter = secret_gaussians("read", [episode], [len(words)], 2).T
    signs = np.sign(np.where(timed, expected - depths, PULL * (expected - usual)) + BLUR * blur)
    gradient["reading"][:] += SMALL * np.array([signs[timed].sum(), sum(usual - depths[timed])])
    if len(words.values) and has_learned(weights):
        vectors = words.sums(np.arange(len(words)), np.arange(len(words)), len(words))
        sizes = SMALL * (1 + JITTER * jitter) / np.linalg.norm(vectors, axis=1).clip(1)
        gradient["depths"][:] += signs * sizes @ vectors
