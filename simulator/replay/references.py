"""The simple lists that a site can keep centrally, by seeing every click in the clear at once.

No one setting suits both fifty visits a day and fifty thousand. So each list is run in many
variants, and the figures are those of the variant that did best on the log.
"""

from collections import defaultdict
from itertools import product
from typing import Any

import numpy as np

from dares.shared.arrays import Array, Flags, Ints
from dares.simulator.replay.clicks import TOP, ClickLog

HALF_LIFE_HOURS = (0.125, 0.25, 0.5, 1, 2, 4, 8, 24, 96, 720)
HEAD_STARTS = (1e-3, 1.0, 8.0)  # clicks that an article is published with; the least breaks ties
SMOOTHINGS = (10.0, 40.0, 160.0)  # in `read_next`: so many readers' worth of the general counts
FOLLOWING_LIFE = 2.0  # in half-lives: what followed an article is counted for longer
OTHER_KIND = 0.1  # in `read_next`: a first click's worth for ranking a later one, and the reverse
COUNTS = list(product(HALF_LIFE_HOURS, HEAD_STARTS))
VARIANTS: dict[str, list[dict[str, Any]]] = {
    "newest": [{}],
    "most_read": [{"half_life_hours": hours, "head_start": start} for hours, start in COUNTS],
    "read_next": [
        {"half_life_hours": hours, "head_start": start, "smoothing": smoothing}
        for smoothing, (hours, start) in product(SMOOTHINGS, COUNTS)
    ],
}
SECONDS, HEAD_START = (np.array(COUNTS) * [3600, 1]).T[..., None]  # [variants of counts, 1]
ALL, FIRST, LATER = range(3)  # kinds of click
WORTH = np.array([[1, 1, OTHER_KIND], [1, OTHER_KIND, 1]])[..., None]  # by `later`, then by kind
LEADERS, MAX_TOUCHED = 48, 100  # a click is compared with each count's leaders, not with all
MAX_DOUBLINGS = 200  # of a click's weight, before all counts are scaled down


def reference_places(log: ClickLog, ranked: Flags) -> dict[str, Array]:
    """For each list, the place [variants, ranked clicks] that each click had in it."""
    counts, following = FadingCounts(log), defaultdict[int, Following](Following)
    read, rows = defaultdict[int, list[int]](list), []
    columns = log.readers, log.articles, log.times, log.previous, ranked
    for reader, article, now, previous, wanted in zip(*(c.tolist() for c in columns), strict=True):
        counts.advance(now)
        onward = following[log.articles.item(previous)] if previous >= 0 else None
        if wanted:
            rows.append(_places(counts, onward, read[reader], article, now))
        counts.add(article, now, later=previous >= 0)
        if onward:
            onward.add(article, now)
        read[reader].append(article)
    ends = np.cumsum([len(variants) for variants in VARIANTS.values()])
    return dict(zip(VARIANTS, np.split(np.array(rows).T, ends[:-1]), strict=True))


class FadingCounts:
    """Instead of old clicks fading, new ones weigh more. So a click changes only its own column."""

    def __init__(self, log: ClickLog) -> None:
        self._log, self.published, catalog = log, log.catalog.published, log.catalog
        self.clicks = np.zeros((len(catalog.keys), 3, len(COUNTS)))  # [articles, kinds, variants]
        self.totals = np.zeros((3, len(COUNTS)))
        self.available = np.zeros(len(catalog.keys), bool)
        self._origin, self._entered, self._expired = float(log.times[0]), 0, 0
        self._by_expiry = catalog.expires.argsort()
        self._expiries = catalog.expires[self._by_expiry]
        self._leaders: Ints | None = None
        self._touched: set[int] = set()  # since the leaders were found
        self._lost = 0  # articles that have expired since then

    def advance(self, now: float) -> None:
        if now - self._origin > MAX_DOUBLINGS * SECONDS.min():
            left = np.exp2((self._origin - now) / SECONDS[:, 0])
            self.clicks *= left
            self.totals *= left
            self._origin, self._leaders = now, None
        if (published := self._log.published_by(now)) > self._entered:
            new = slice(self._entered, published)
            starts = (HEAD_START * np.exp2((self.published[new] - self._origin) / SECONDS)).T
            self.clicks[new] += starts[:, None]
            self.available[new], self._entered = now < self._log.catalog.expires[new], published
            self._touched.update(range(new.start, new.stop))
        if (expired := int(self._expiries.searchsorted(now, side="right"))) > self._expired:
            self.available[self._by_expiry[self._expired : expired]] = False
            self._lost, self._expired = self._lost + expired - self._expired, expired

    def add(self, article: int, now: float, *, later: bool) -> None:
        click = WORTH[int(later)] * self.weight(now)
        self.clicks[article] += click
        self.totals += click
        self._touched.add(article)

    def weight(self, now: float) -> Array:
        """[variants] of a click at this time."""
        weight: Array = np.exp2((now - self._origin) / SECONDS[:, 0])
        return weight

    def contenders(self, read: list[int]) -> Flags:
        """Unread articles, among which are all that any count has in its first `TOP` + 1."""
        if self._leaders is None or len(self._touched) > MAX_TOUCHED or self._lost > LEADERS // 4:
            # An article that nobody has clicked since can only rise if others have expired.
            among = self.available if self._leaders is None or self._lost else self._leading()
            self._leaders, self._touched, self._lost = self._best_of(among), set(), 0
        chosen = self._leading()
        if TOP + 1 + self._lost + np.count_nonzero(chosen[read]) > LEADERS:
            chosen = self.available.copy()
        chosen[read] = False
        return chosen

    def _leading(self) -> Flags:
        chosen = np.zeros(len(self.available), bool)
        chosen[self._leaders] = chosen[list(self._touched)] = True
        return chosen & self.available

    def _best_of(self, among: Flags) -> Ints:
        articles = np.flatnonzero(among)
        if len(articles) <= LEADERS:
            return articles
        counts = self.clicks[articles].reshape(len(articles), -1).T.copy()
        best = counts.argpartition(-LEADERS, axis=1)[:, -LEADERS:]
        return np.union1d(articles[best], articles[-LEADERS:])  # and the newest


class Following:
    """What was read right after one article."""

    def __init__(self) -> None:
        self.rows: dict[int, int] = {}  # by article
        self._clicks, self._time = np.zeros((0, len(COUNTS))), -np.inf

    def at(self, now: float) -> Array:
        """[rows, variants]"""
        clicks: Array = self._clicks * np.exp2((self._time - now) / FOLLOWING_LIFE / SECONDS[:, 0])
        return clicks

    def add(self, article: int, now: float) -> None:
        self._clicks, self._time = self.at(now), now
        if self.rows.setdefault(article, len(self.rows)) == len(self._clicks):
            self._clicks = np.vstack([self._clicks, np.zeros(len(COUNTS))])
        self._clicks[self.rows[article]] += 1


def _places(
    counts: FadingCounts, onward: Following | None, read: list[int], article: int, now: float
) -> Array:
    """In every variant of every list. A tie counts against the list."""
    chosen, followed = counts.contenders(read), np.array([*onward.rows] if onward else [], int)
    chosen[followed] = counts.available[followed]
    chosen[read], chosen[article] = False, True
    articles, kind = np.flatnonzero(chosen), LATER if onward else FIRST
    general = counts.clicks[articles, kind]
    smoothed = [general] * len(SMOOTHINGS)
    if onward and (shown := chosen[followed]).any():
        shares = general / (counts.totals[kind] + counts.weight(now))
        pairs = np.zeros_like(shares)
        pairs[articles.searchsorted(followed[shown])] = onward.at(now)[shown]
        smoothed = [pairs + smoothing * shares for smoothing in SMOOTHINGS]
    scores = np.hstack([counts.published[articles, None], counts.clicks[articles, ALL], *smoothed])
    above = (scores >= scores[articles.searchsorted(article)]).sum(0) - 1
    places: Array = above.clip(max=TOP).astype(np.int8)
    return places
