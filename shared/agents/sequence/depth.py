"""An item's *depth*: how much of a full read it is expected to get, from its words alone.

The tensor `depths` has a weight for each cell of hashed words. `reading` has the bias of every
depth, and the usual depth less a half.
"""

from collections.abc import Mapping

import numpy as np

from dares.shared.agents.sequence.noise import secret_gaussians
from dares.shared.arrays import Array, Floats, Ints
from dares.shared.catalog.items import ItemTable
from dares.shared.catalog.schema import Schema
from dares.shared.catalog.sparse import SparseRows
from dares.shared.episodes import Episode

WORD_CELLS = 512
GAIN = 3.0  # scales a weight, and so its steps
SURPRISE = 0.3  # a depth that is wrong by more counts as no worse
JITTER = 0.25  # on a read's size, or the reads of one clipped update would share theirs in a sum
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


def errors_of(expected: Array, depths: Array) -> Array:
    errors: Array = ((expected - depths) / SURPRISE).clip(-1, 1)
    return errors


def reads_of(episode: Episode) -> tuple[Ints, Floats]:
    """The items and seconds of those of its clicks whose reading time is known.

    An earlier click's time is never told: its item's words would link two updates.
    """
    log, events = episode.log, episode.cut.events
    if log.seconds is None:
        return events[:0], np.empty(0, np.float32)
    events = events[log.clicked[events] & np.isfinite(log.seconds[events])]
    return log.items[events], log.seconds[events]


def is_timed(weights: Tensors, episode: Episode) -> bool:
    """Whether the model knows of reading times, or the episode has one to tell it."""
    return has_learned(weights) or len(reads_of(episode)[0]) > 0


def add_depth_gradient(
    gradient: Tensors, weights: Tensors, words: SparseRows, episode: Episode, read_seconds: float
) -> None:
    read, seconds = reads_of(episode)
    words, depths = words.take(read), depth_of_read(seconds, read_seconds)
    errors = errors_of(depths_of(weights, words), depths)
    gradient["reading"][:] += SMALL * np.array([errors.sum(), sum(usual_depth(weights) - depths)])
    if len(words.values):
        vectors = words.sums(np.arange(len(read)), np.arange(len(read)), len(read))
        errors *= 1 + JITTER * secret_gaussians("read", [episode], [1], len(read))[0]
        errors /= np.linalg.norm(vectors, axis=1).clip(1)
        gradient["depths"][:] += SMALL * errors @ vectors
