"""How simulated readers react to what they are shown, in the closed loop and in a live fleet.

The constants were fixed before any policy was run, and no policy but the oracle may look here.
"""

from typing import NamedTuple

import numpy as np

from dares.shared.arrays import Array, Flags, Ints, Times
from dares.shared.times import DAY
from dares.simulator.federation.tastes import HiddenTaste

SLATE = 5  # articles shown in a visit
SEEN_BEFORE = 0.5  # what is left of the odds each time that an article is shown and skipped
TIRING = 0.15  # how much each recently shown article of a thread puts the reader off it
REST_DAYS = 2.0  # over which that wears off
FINDS_ONE = 0.25  # the chance, in a visit, of also coming to an article another way
VISITS_A_DAY = (0.3, 1.2)  # of a reader who never finds anything to click, and one who always does
FIRST_MOOD, MOOD_RATE = 0.3, 0.3  # a running share of the visits that brought a click


class Reaction(NamedTuple):
    clicked: Flags  # of the slate
    found: Ints  # none or one


class Audience:
    """So many readers at a time. Set `published` and `expires` to those of the articles.

    Times are Unix seconds. Reader `r` has the taste of user `r`, until it is `replace`d.
    """

    def __init__(self, taste: HiddenTaste, size: int, rng: np.random.Generator) -> None:
        articles, self._taste = len(taste.threads), taste
        self.published: Times = np.full(articles, -np.inf)
        self.expires: Times = np.full(articles, np.inf)
        self._users = np.arange(size)
        self._activity = rng.lognormal(-0.125, 0.5, size)
        # One stream for each reader, so that policies meet the same luck in the same visit.
        self._rngs = rng.spawn(size)
        self._mood = np.full(size, FIRST_MOOD)
        self._read = np.zeros((size, articles), bool)
        self._skips = np.zeros((size, articles), np.int32)
        self._exposure = np.zeros((size, taste.threads.max() + 1))
        self._last_visit = np.zeros(size)

    def __len__(self) -> int:
        return len(self._mood)

    def replace(self, reader: int, user: int) -> None:
        """A newcomer, with this user's taste, takes the reader's number."""
        self._users[reader], self._mood[reader] = user, FIRST_MOOD
        self._read[reader] = self._skips[reader] = self._exposure[reader] = 0

    def eligible(self, reader: int, time: float) -> Ints:
        """The articles that are live and unread."""
        live = (self.published <= time) & (time < self.expires)
        return np.flatnonzero(live & ~self._read[reader])

    def chances(self, reader: int, time: float, articles: Ints) -> Array:
        """Of a click on each article, if it were shown now. The rest of a slate changes nothing."""
        ages = (time - self.published[articles]).clip(min=0)
        odds = self._taste.odds(int(self._users[reader]), time, articles, ages)
        rested = 1 / (1 + TIRING * self._exposure_at(reader, time)[self._taste.threads[articles]])
        novel = SEEN_BEFORE ** self._skips[reader, articles]
        chances: Array = -np.expm1(-odds * rested * novel)
        return chances

    def react(self, reader: int, time: float, slate: Ints) -> Reaction:
        *draws, wanders, pick = self._rngs[reader].random(SLATE + 2)
        clicked = np.array(draws[: len(slate)]) < self.chances(reader, time, slate)
        found = self.find(reader, time, pick, slate) if wanders < FINDS_ONE else slate[:0]

        threads = self._taste.threads[slate]
        shown = np.bincount(threads, minlength=self._exposure.shape[1])
        self._exposure[reader] = self._exposure_at(reader, time) + shown
        self._last_visit[reader] = time
        self._skips[reader, slate[~clicked]] += 1
        self._read[reader, slate[clicked]] = True
        self._mood[reader] += MOOD_RATE * (clicked.any() - self._mood[reader])
        return Reaction(clicked, found)

    def find(self, reader: int, time: float, pick: float, slate: Ints) -> Ints:
        """Read one article that is not on the slate, if there is any. `pick` is from 0 to 1."""
        found = np.setdiff1d(self.eligible(reader, time), slate, assume_unique=True)
        if len(found):
            reach = self.chances(reader, time, found).cumsum()
            found = found[[np.searchsorted(reach, pick * reach[-1])]]
        self._read[reader, found] = True
        return found

    def visits_a_day(self, reader: int) -> float:
        return float(self._activity[reader] * np.interp(self._mood[reader], (0, 1), VISITS_A_DAY))

    def next_visit(self, reader: int, time: float) -> float:
        if not (rate := self.visits_a_day(reader)):  # they have left for good
            return np.inf
        return time + DAY * self._rngs[reader].exponential() / rate

    def _exposure_at(self, reader: int, time: float) -> Array:
        rest = (time - self._last_visit[reader]) / (REST_DAYS * DAY)
        exposure: Array = self._exposure[reader] * np.exp(-rest)
        return exposure
