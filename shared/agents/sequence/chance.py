"""From "what is read next" to "what is clicked if it is shown". This is all NumPy.

The network learns from clicks, and most of those are on what it showed. So it comes to predict its
own lists, and grows far too sure of them. Five weights correct that. They learn from nothing but
which of the items that were shown together got the click. A sixth takes up what is owed to a place
near the top, or the others would grow on whatever they already put there.
"""

from collections.abc import Iterator

import numpy as np

from dares.shared.agents.sequence.depth import SMALL
from dares.shared.agents.sequence.window import ECHOED, ages
from dares.shared.agents.sequence.words import Matches, WordIndex
from dares.shared.arrays import Array, Floats, Ints
from dares.shared.catalog.items import ItemTable
from dares.shared.episodes import Episode

CHANCE_GAIN, LIMIT = 2.0, 2.5  # of each weight: its scale, and its bound
SKIPS = 64  # the latest, whose words count


def initial_chance() -> dict[str, Floats]:
    """The logarithm of the network's own weight, one for each of `inputs`, and the place's."""
    return {"chance": np.zeros(6, np.float32)}


class Chance:
    """Made once for a model. Until a shown item has been clicked, it changes nothing."""

    def __init__(self, chance: Floats, items: ItemTable) -> None:
        self._bounded = np.tanh(chance.clip(-100, 100) * np.float32(CHANCE_GAIN / LIMIT))
        weights = LIMIT * self._bounded
        self._trust, self._weights, self._by_place = np.exp(weights[0]), weights[1:-1], weights[-1]
        self._items, self._words = items, items.derived(WordIndex)
        clicks = items.counts.shares[:, -1] * items.counts.totals[-1]
        self._known = np.log1p(clicks, dtype=np.float32).take(items.counted) / 2

    def inputs(self, clicks: Matches, skips: Ints, time: float, among: Ints | slice) -> Floats:
        """[4, among]: likeness to the latest clicks, and to the skips; age; and clicks so far."""
        known, skipped = self._known[among], self._words.matches(skips[-SKIPS:])
        inputs = np.ones((4, len(known)), np.float32)
        for row, (_, related, parts), scale in (0, clicks, 4), (1, skipped, 1):
            alike = np.ones(len(self._items), np.float32)
            np.add.at(alike, related, scale * parts)
            np.log(alike[among], out=inputs[row])
        hours = ages(np.array(time), self._items.published[among]) if self._items.timed else 0
        np.log(inputs[2] + hours / 24, out=inputs[2])
        inputs[3] = known
        return inputs

    def corrected(self, logits: Floats, inputs: Floats) -> Floats:
        corrected: Floats = self._trust * logits + self._weights @ inputs
        return corrected

    def gradient(self, episode: Episode, steps: Ints, logits: Floats) -> Array:
        """Of a softmax over one of the episode's `showings`, whose logits are the network's."""
        log, events = episode.log, episode.cut.steps[steps]
        time, earlier = float(log.times[events[0]]), slice(events[0])
        read = self._words.matches(log.items[earlier][log.clicked[earlier]][-ECHOED:])
        inputs = self.inputs(read, log.skips_at(time), time, log.items[events])
        clicked = log.clicked[events]
        assert log.places is not None
        places = np.log(log.places[events])
        corrected = self.corrected(logits, inputs) + self._by_place * places
        shares = np.exp(corrected - corrected.max())
        errors = clicked.sum() * shares / shares.sum() - clicked
        slopes: Array = np.vstack([self._trust * logits, inputs, places]) @ errors
        slopes *= SMALL * (1 - self._bounded**2)
        return slopes


def showings(episode: Episode) -> Iterator[Ints]:
    """As positions in its steps: each run of skipped recommendations, with the clicks after."""
    if (places := episode.log.places) is None:
        return
    steps, events = np.flatnonzero(episode.cut.steps >= 0), episode.cut.events
    shown, clicked = places[events] > 0, episode.log.clicked[events]
    starts = 1 + np.flatnonzero((shown[1:] != shown[:-1]) | (clicked[1:] < clicked[:-1]))
    for run in np.split(np.arange(len(steps)), starts) if len(steps) else ():
        if shown[run[0]] and clicked[run[0]] < clicked[run[-1]]:
            yield steps[run]
