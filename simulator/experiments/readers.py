"""Synthetic readers of the built-in news site, who react to what they are shown.

The constants were fixed before any policy was run, and no policy but the oracle may look here.
"""

from typing import NamedTuple

import numpy as np

from dares.shared.arrays import Array, Flags, Ints
from dares.shared.data.dataset import Dataset
from dares.shared.data.news import DAY, FADE_DAYS, REGIONS, START, THREADS, interests_of

SLATE = 5  # articles shown in a visit
EAGERNESS = 2.5  # scales interest into the odds of a click
APPEAL_SPREAD = 0.6  # of an article's hidden, log-normal appeal
SEEN_BEFORE = 0.5  # what is left of the odds each time that an article is shown and skipped
TIRING = 0.15  # how much each recently shown article of a thread puts the reader off it
REST_DAYS = 2.0  # over which that wears off
FINDS_ONE = 0.25  # the chance, in a visit, of also coming to an article another way
VISITS_A_DAY = (0.3, 1.2)  # of a reader who never finds anything to click, and one who always does
FIRST_MOOD, MOOD_RATE = 0.3, 0.3  # a running share of the visits that brought a click


class Reaction(NamedTuple):
    clicked: Flags  # of the slate
    found: Ints  # none or one


class Readers:
    """Times are Unix seconds. Every reader's interests change at once, halfway through."""

    def __init__(self, site: Dataset, days: int, seed: int) -> None:
        items, users, rng = site.items, site.users, np.random.default_rng([seed, 3])
        self.start, self.shift, self.end = (START + share * days * DAY for share in (0, 0.5, 1))
        self.published, self._expires = (items[c].to_numpy(float) for c in ("published", "expires"))
        self._thread = np.array([_thread_of(title) for title in items["title"]])
        self._appeal = rng.lognormal(0, APPEAL_SPREAD, len(items))
        regions = np.array([REGIONS.index(region) for region in users["region"]])
        self._interests = interests_of(users["age"].to_numpy(np.int64), regions, rng)
        self._activity = rng.lognormal(-0.125, 0.5, len(users))
        # One stream for each reader, so that policies meet the same luck in the same visit.
        self._rngs = rng.spawn(len(users))
        self._mood = np.full(len(users), FIRST_MOOD)
        self._read = np.zeros((len(users), len(items)), bool)
        self._skips = np.zeros((len(users), len(items)), np.int32)
        self._exposure = np.zeros((len(users), len(THREADS)))
        self._last_visit = np.full(len(users), float(START))

    def __len__(self) -> int:
        return len(self._mood)

    def eligible(self, reader: int, time: float) -> Ints:
        """The articles that are live and unread."""
        live = (self.published <= time) & (time < self._expires)
        return np.flatnonzero(live & ~self._read[reader])

    def chances(self, reader: int, time: float, articles: Ints) -> Array:
        """Of a click on each article, if it were shown now. The rest of a slate changes nothing."""
        thread = self._thread[articles]
        interest = self._interests[time >= self.shift][reader, thread]
        fresh = np.exp((self.published[articles] - time) / (FADE_DAYS * DAY))
        rested = 1 / (1 + TIRING * self._exposure_at(reader, time)[thread])
        novel = SEEN_BEFORE ** self._skips[reader, articles]
        odds = EAGERNESS * interest * self._appeal[articles] * fresh * rested * novel
        chances: Array = -np.expm1(-odds)
        return chances

    def react(self, reader: int, time: float, slate: Ints) -> Reaction:
        *draws, wanders, pick = self._rngs[reader].random(SLATE + 2)
        clicked = np.array(draws[: len(slate)]) < self.chances(reader, time, slate)
        found = (
            np.setdiff1d(self.eligible(reader, time), slate) if wanders < FINDS_ONE else slate[:0]
        )
        if len(found):
            reach = self.chances(reader, time, found).cumsum()
            found = found[[np.searchsorted(reach, pick * reach[-1])]]

        shown = np.bincount(self._thread[slate], minlength=len(THREADS))
        self._exposure[reader] = self._exposure_at(reader, time) + shown
        self._last_visit[reader] = time
        self._skips[reader, slate[~clicked]] += 1
        self._read[reader, np.r_[slate[clicked], found]] = True
        self._mood[reader] += MOOD_RATE * (clicked.any() - self._mood[reader])
        return Reaction(clicked, found)

    def next_visit(self, reader: int, time: float) -> float:
        rate = self._activity[reader] * np.interp(self._mood[reader], (0, 1), VISITS_A_DAY)
        return float(time + DAY * self._rngs[reader].exponential() / rate)

    def _exposure_at(self, reader: int, time: float) -> Array:
        rest = (time - self._last_visit[reader]) / (REST_DAYS * DAY)
        exposure: Array = self._exposure[reader] * np.exp(-rest)
        return exposure


def _thread_of(title: str) -> int:
    return int(np.isin(THREADS, title.split()).sum(axis=1).argmax())
