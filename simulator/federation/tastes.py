"""What simulated readers like. No ranking may look here.

The constants were fixed before any policy was run.
"""

from functools import lru_cache
from typing import Protocol

import numpy as np

from dares.shared.arrays import Array, Ints
from dares.shared.data.dataset import Dataset
from dares.shared.data.news import FADE_DAYS, FOLLOWED, REGIONS, THREADS, interests_of
from dares.shared.errors import DataError
from dares.shared.times import DAY

EAGERNESS = 2.5  # scales interest into the odds of a click
APPEAL_SPREAD = 0.6  # of an article's hidden, log-normal appeal
# Tastes from rows span the same range as the news site's: from a thread that the reader does not
# follow, to their favourite.
LEAST_INTEREST = (1 - sum(FOLLOWED)) / (len(THREADS) - len(FOLLOWED))
MOST_INTEREST = FOLLOWED[0]
NEIGHBOURS = 50  # users whose clicks are most like a user's own
CACHED_USERS = 1024


class HiddenTaste(Protocol):
    """Users and articles are rows of a data set's `users` and `items`."""

    users: Ints  # those who have a taste
    threads: Ints  # [articles]: a reader tires of a whole thread at once

    def odds(self, user: int, time: float, articles: Ints, ages: Array) -> Array:
        """Of a click by a rested reader who has never been shown them. Ages are in seconds."""


class NewsTaste:
    """On the built-in news site. Every user's interests change at once, at the time `shift`."""

    def __init__(self, site: Dataset, rng: np.random.Generator, shift: float = np.inf) -> None:
        items, users, self._shift = site.items, site.users, shift
        self.users = np.arange(len(users))
        self.threads = np.array([_thread_of(title) for title in items["title"]])
        self._appeal = rng.lognormal(0, APPEAL_SPREAD, len(items))
        regions = np.array([REGIONS.index(region) for region in users["region"]])
        self._interests = interests_of(users["age"].to_numpy(np.int64), regions, rng)

    def odds(self, user: int, time: float, articles: Ints, ages: Array) -> Array:
        interest = self._interests[time >= self._shift][user, self.threads[articles]]
        fresh = np.exp(-ages / (FADE_DAYS * DAY))
        odds: Array = EAGERNESS * interest * self._appeal[articles] * fresh
        return odds


class LoggedTaste:
    """A user likes most what they clicked, and the rest by how many of their neighbours did."""

    def __init__(self, data: Dataset) -> None:
        from scipy.sparse import csr_array

        codes, shape = data.codes(), (len(data.users), len(data.items))
        rows = slice(None) if codes.clicked is None else codes.clicked
        cells = codes.user[rows], codes.item[rows]
        self._clicks = csr_array((np.ones(len(cells[0]), bool), cells), shape).astype(np.float32)
        self._clickers, self._sizes = self._clicks.T.tocsr(), np.diff(self._clicks.indptr)
        self.users, self.threads = np.flatnonzero(self._sizes), np.zeros(shape[1], np.int64)
        if not len(self.users):
            raise DataError(f"{data.name} has no clicks, so readers cannot take a taste from it")
        self._liked = lru_cache(CACHED_USERS)(self._shares)

    def odds(self, user: int, time: float, articles: Ints, ages: Array) -> Array:
        liked, shares = self._liked(user)
        interest = np.full(len(self.threads), LEAST_INTEREST)
        interest[liked] += (MOST_INTEREST - LEAST_INTEREST) * shares
        odds: Array = EAGERNESS * interest[articles]
        return odds

    def _shares(self, user: int) -> tuple[Ints, Array]:
        """Articles, and the share of the user's neighbours who clicked each; 1 if the user did."""
        own = self._clicks[[user]]
        common = own @ self._clickers
        likeness = common.data / np.sqrt(self._sizes[common.indices])  # in proportion to cosines
        likeness[common.indices == user] = 0
        nearest = np.argsort(-likeness, kind="stable")[:NEIGHBOURS]
        weights = likeness[nearest] / (likeness[nearest].sum() or 1)
        shares = weights @ self._clicks[common.indices[nearest]]
        shares[own.indices] = 1
        liked = np.flatnonzero(shares)
        return liked, shares[liked]


def taste_of(data: Dataset, rng: np.random.Generator) -> HiddenTaste:
    generated = data.synthetic and data.name in ("news", "news-today")
    whole = "title" in data.items and {"age", "region"} <= set(data.users)
    return NewsTaste(data, rng) if generated and whole else LoggedTaste(data)


def _thread_of(title: str) -> int:
    return int(np.isin(THREADS, title.split()).sum(axis=1).argmax())
