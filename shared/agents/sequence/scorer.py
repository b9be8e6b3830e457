"""Ranking with the sequence agent: one state, and one product with the catalogue's vectors."""

import math
from typing import Any

import numpy as np

from dares.shared.agents.agent import Query
from dares.shared.agents.libraries import NUMPY
from dares.shared.agents.sequence.chance import Chance
from dares.shared.agents.sequence.depth import Tensors
from dares.shared.agents.sequence.items import Selection, Taste
from dares.shared.agents.sequence.state import HIDDEN, StateInputs, encode
from dares.shared.agents.sequence.window import ECHOED, Window
from dares.shared.agents.sequence.words import WordIndex
from dares.shared.agents.sequence.worth import Worth
from dares.shared.agents.steps import JoinedLogs
from dares.shared.arrays import Floats, Ints, Times
from dares.shared.catalog.items import ItemTable
from dares.shared.times import HOUR

EXPIRED = 30.0  # taken off a logit


class SequenceScorer:
    def __init__(
        self, arrays: Tensors, items: ItemTable, options: Any, worth: Worth | None
    ) -> None:
        self._items, self._options, self._worth = items, options, worth
        calibrated = options.calibrate and arrays["chance"].any()
        self._chance = Chance(arrays["chance"], items) if calibrated else None
        self._weights = {name: array[None] for name, array in arrays.items()}  # one device
        self._words, self._selection = (
            items.derived(WordIndex),
            Selection(arrays, items, np.arange(len(items))),
        )

    def __call__(self, query: Query) -> Floats:
        """The policy's logits, with each item's worth. Seen and unavailable items get one too."""
        items, history = self._items, query.history
        if not len(items):
            return np.empty(0, np.float32)
        logs = JoinedLogs(history.items, history.clicked, history.times, np.zeros(1, np.int64))
        window = Window.before(np.array([[len(history)]]), logs, self._options.memory)
        clicks = self._selection.vectors.take(window.items[0], axis=1).T[None]
        known = history.profile, query.context, query.time
        moments = StateInputs(*(np.asarray(part)[None, None] for part in known))
        states = encode(NUMPY, self._weights, items, window, clicks, moments, self._options)
        vectors, likes, echoes, heads, trend = (part[0] for part in states)

        taste = Taste(vectors, likes, trend, moments.times[0])
        logits: Floats = self._selection.logits(taste).values[0]
        latest = history.items[-ECHOED:]
        clicked, related, parts = read = self._words.matches(latest)
        echoes = np.append(np.zeros(ECHOED, np.float32), echoes[0])  # `memory` may hold fewer
        np.add.at(logits, related, echoes[clicked - len(latest)] * parts)
        if self._chance:
            inputs = self._chance.inputs(read, query.skips, query.time, slice(None))
            logits = self._chance.corrected(logits, inputs)
        barred = history.items
        if items.timed and query.time:
            absent = np.flatnonzero(~items.available(query.time))
            logits[absent] -= _absence(items, absent, query.time)
            barred = np.r_[barred, absent]
        rivals = logits.copy()
        rivals[barred] = HIDDEN
        if (top := rivals.max()) <= HIDDEN:  # everything has been seen
            rivals, top = logits.copy(), logits.max()
        rivals -= top
        normalizer = float(top) + math.log(np.exp(rivals, out=rivals).sum())
        logits += math.log(len(items)) + float(heads[0, 0]) - normalizer
        if self._worth:
            logits += self._worth.logarithms(query)
        return logits if query.candidates is None else logits[query.candidates]


def _absence(items: ItemTable, absent: Ints, time: float) -> Times:
    """What an item loses for being unavailable, which training never sees.

    One that is about to be published may yet be the next click; one that has expired cannot.
    """
    wait = (items.published[absent] - time).clip(min=0)
    return np.where(items.expires[absent] <= time, EXPIRED, np.log1p(wait / HOUR))
