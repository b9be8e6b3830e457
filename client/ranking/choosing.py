"""From scores to the list that is shown, with exploration whose probabilities are exact."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dares.shared.arrays import Array, Ints
from dares.shared.best import top


class Fallback(NamedTuple):
    reason: str
    ranking: str  # what was used instead


NO_CATALOG = Fallback("no catalogue yet", "nothing")
NO_MODEL = Fallback("no model yet", "the operator's priority, then the newest items")
NO_HISTORY = Fallback("no history yet", "what the model expects of a new person")


@dataclass(frozen=True)
class Recommendation:
    item: str
    score: float  # the logit of *recommend*, less the penalty for skips; 0 if there is no model yet
    probability: float  # that this call would show this item
    explored: bool  # drawn at random, not for its score
    fields: Mapping[str, Any]  # all of the item's catalogue fields. They are text, not markup
    fallback: Fallback | None

    @property
    def title(self) -> str:
        return str(self.fields.get("title", self.item))

    @property
    def link(self) -> str | None:
        """The item's address, unless following it would run a script."""
        link = str(self.fields.get("link", ""))
        return link if link.lower().startswith(("https://", "http://", "/")) else None


class Recommendations(list[Recommendation]):
    """A list, best first. `fallback` says when, and to what, ranking fell back."""

    def __init__(self, shown: Iterable[Recommendation], fallback: Fallback | None) -> None:
        super().__init__(shown)
        self.fallback = fallback


class Choice(NamedTuple):
    places: Ints
    probabilities: Array
    explored: Array


def choose(scores: Array, eligible: int, n: int, rate: float, rng: np.random.Generator) -> Choice:
    """The places of the best n of the `eligible` scores that are above minus infinity.

    Each place is given, with probability `rate`, to an item drawn evenly from the other eligible
    ones. If those are fewer than n, only as many of the last places take part.
    """
    n = min(n, eligible)
    best = top(scores, n)
    others = eligible - n
    open_places = np.arange(n) >= n - others
    explored = open_places & (rng.random(n) < rate)
    probabilities = np.where(open_places, 1 - rate, 1.0)
    if explored.any():
        rest = scores > -np.inf
        rest[best] = False
        best[explored] = rng.choice(np.flatnonzero(rest), explored.sum(), replace=False)
        probabilities[explored] = rate * open_places.sum() / others
    return Choice(best, probabilities, explored)
