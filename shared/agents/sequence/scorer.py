"""Ranking with the sequence agent: one state, and one product with the catalogue's vectors."""

import math

import numpy as np

from dares.shared.agents.agent import Query, Weights
from dares.shared.agents.libraries import NUMPY
from dares.shared.agents.sequence.state import CONTENT_SCALE, HIDDEN, encode
from dares.shared.agents.sequence.window import HOUR, Window, age_bands
from dares.shared.agents.sequence.words import WordIndex
from dares.shared.arrays import Floats, Ints, Times
from dares.shared.catalog.items import ItemTable

EXPIRED = 30.0  # taken off a logit


class SequenceScorer:
    def __init__(self, weights: Weights, items: ItemTable, memory: int) -> None:
        self._items, self._memory = items, memory
        arrays = {name: np.asarray(tensor) for name, tensor in weights.items()}
        self._weights = {name: array[None] for name, array in arrays.items()}  # one device
        self._age, self._words = arrays["age"], items.derived(WordIndex)
        vectors = items.content.times(np.float32(CONTENT_SCALE) * arrays["content"])
        vectors[items.slots >= 0] += arrays["rows"][items.slots[items.slots >= 0]]
        self._vectors: Floats = np.ascontiguousarray(vectors.T)  # [width, items]

    def __call__(self, query: Query) -> Floats:
        """The policy's logits, as in training. Seen and unavailable items get one too."""
        items, history = self._items, query.history
        if not len(items):
            return np.empty(0, np.float32)
        window = Window.before(np.array([len(history)]), history, query.context[None], self._memory)
        clicks = self._vectors.take(window.items, axis=1).T[None]
        states = encode(NUMPY, self._weights, [window], clicks, self._memory)
        vector, echoes, heads = (part[0, 0] for part in states)

        logits: Floats = vector @ self._vectors
        related, cosines = self._words.overlap(window.items[window.echoed])
        logits[related] += echoes[window.echoed] @ cosines
        barred = history.items
        if items.timed and query.time:
            logits += self._age.take(age_bands(np.array([query.time]), items.published)[0])
            absent = np.flatnonzero(~items.available(query.time))
            logits[absent] -= _absence(items, absent, query.time)
            barred = np.r_[barred, absent]
        rivals = logits.copy()
        rivals[barred] = HIDDEN
        if (top := rivals.max()) <= HIDDEN:  # everything has been seen
            rivals, top = logits.copy(), logits.max()
        rivals -= top
        normalizer = float(top) + math.log(np.exp(rivals, out=rivals).sum())
        logits += math.log(len(items)) + float(heads[0]) - normalizer
        return logits if query.candidates is None else logits[query.candidates]


def _absence(items: ItemTable, absent: Ints, time: float) -> Times:
    """What an item loses for being unavailable, which training never sees.

    One that is about to be published may yet be the next click; one that has expired cannot.
    """
    wait = (items.published[absent] - time).clip(min=0)
    return np.where(items.expires[absent] <= time, EXPIRED, np.log1p(wait / HOUR))
