"""The closed loop's worlds: a site, and how its readers answer what they are shown.

Every constant here, and each world's size, was fixed before any policy but the oracles had run.
"""

from dataclasses import replace
from typing import ClassVar

import numpy as np

from dares.shared.agents.registry import imported
from dares.shared.arrays import Array, Flags, Ints
from dares.shared.data.dataset import Dataset
from dares.shared.data.news import LEADS, START, generate_news
from dares.shared.errors import SettingsError
from dares.shared.times import DAY
from dares.simulator.federation.audience import Audience, Reaction
from dares.simulator.federation.tastes import NewsTaste

ARTICLES_A_DAY = 15
READ_SECONDS = 75.0  # the median
LENGTH_SPREAD, PACE_SPREAD, READ_SPREAD = 0.4, 0.4, 0.6  # log-normal: by article, reader and read

BAIT_SHARE, BAIT_ODDS = 0.3, 2
BAIT_READ = 0.2  # of the usual time
VISITS_LEFT = 0.7  # of a reader's, after each click on bait that was recommended
TEASERS = (
    "Shocking",
    "Unbelievable",
    "The secret of",
    "Nobody expected this",
    "Experts hate this",
    "The one weird",
    "You must see this",
    "The truth about",
)


class Readers(Audience):
    """The built-in news site. Every reader's interests change at once, halfway through.

    For another world, override `site`, `chances`, `seconds`, `react`, `visits_a_day` or `worths`.
    """

    size: ClassVar[int] = 300  # readers, unless the command says otherwise

    def __init__(self, site: Dataset, days: int, seed: int) -> None:
        self.start, self.shift, self.end = (START + share * days * DAY for share in (0, 0.5, 1))
        items, rng = site.items, np.random.default_rng([seed, 3])
        super().__init__(NewsTaste(site, rng, self.shift), len(site.users), rng)
        self.published, self.expires = (items[c].to_numpy(float) for c in ("published", "expires"))
        self._reading = np.random.default_rng([seed, 4])
        self._lengths = READ_SECONDS * self._reading.lognormal(0, LENGTH_SPREAD, len(items))
        self._paces = self._reading.lognormal(0, PACE_SPREAD, len(self))

    @classmethod
    def site(cls, readers: int, days: int) -> Dataset:
        """The closed loop takes its articles and profiles from this, and none of its clicks."""
        return generate_news(readers, ARTICLES_A_DAY * days, days)

    def seconds(self, reader: int, articles: Ints) -> Array:
        """How long the reader stays on each article that they have opened."""
        luck = self._reading.lognormal(0, READ_SPREAD, len(articles))
        seconds: Array = self._lengths[articles] * self._paces[reader] * luck
        return seconds

    def worths(self, reader: int, time: float, articles: Ints) -> Array:
        """For the far-sighted oracle: what a click on each adds to the reader's clicks in all."""
        return np.ones(len(articles))


class BaitedReaders(Readers):
    """Some articles tease, are clicked more and read briefly, and drive readers away for good."""

    size = 1000

    def __init__(self, site: Dataset, days: int, seed: int) -> None:
        super().__init__(site, days, seed)
        self.bait: Flags = site.items["title"].str.startswith(TEASERS).to_numpy(bool)
        self._taken_in = np.zeros(len(self), np.int64)

    @classmethod
    def site(cls, readers: int, days: int) -> Dataset:
        site, rng = super().site(readers, days), np.random.default_rng(0)
        items = site.items
        bait = rng.permutation(len(items)) < BAIT_SHARE * len(items)
        plain = items["title"].str.replace(f"^({'|'.join(LEADS)})", "", regex=True)
        items["title"] = items["title"].mask(bait, rng.choice(TEASERS, len(items)) + plain)
        return replace(site, contents=replace(site.contents, items=items))

    def chances(self, reader: int, time: float, articles: Ints) -> Array:
        draws = np.where(self.bait[articles], BAIT_ODDS, 1)
        chances: Array = 1 - (1 - super().chances(reader, time, articles)) ** draws
        return chances

    def seconds(self, reader: int, articles: Ints) -> Array:
        return super().seconds(reader, articles) * np.where(self.bait[articles], BAIT_READ, 1)

    def react(self, reader: int, time: float, slate: Ints) -> Reaction:
        reaction = super().react(reader, time, slate)
        self._taken_in[reader] += self.bait[slate[reaction.clicked]].sum()
        return reaction

    def visits_a_day(self, reader: int) -> float:
        return super().visits_a_day(reader) * VISITS_LEFT ** int(self._taken_in[reader])

    def worths(self, reader: int, time: float, articles: Ints) -> Array:
        ahead = self.visits_a_day(reader) * (self.end - time) / DAY  # at about a click a visit
        worths: Array = 1 - (1 - VISITS_LEFT) * ahead * self.bait[articles]
        return worths


WORLDS = {"news": Readers, "bait": BaitedReaders}


def world_named(name: str) -> type[Readers]:
    found = imported(name, "world") if ":" in name else WORLDS.get(name)
    if not (isinstance(found, type) and issubclass(found, Readers)):
        raise SettingsError(
            f"unknown world {name!r}: use {', '.join(WORLDS)}, or module:Class for a subclass of "
            f"{__name__}.Readers"
        )
    return found
