"""The second client's part for "Chance" and its gradient in docs/protocol.md."""

import re

import numpy as np

from rig.second_worth import SMALL

CHANCE_GAIN, LIMIT, SKIPS = 2, 2.5, 64


def showings(events, first, end):
    """Of the episode `events[first:end]`, as ranges of events."""
    kinds = "".join(
        "sc"[event["clicked"]] if event["place"] else "-" for event in events[first:end]
    )
    return [range(first + run.start(), first + run.end()) for run in re.finditer("s+c+", kinds)]


class SecondChance:
    def __init__(self, chance, ids, overlaps, clicks_so_far):
        """The last two are by place in `ids`."""
        self.ids, self.overlaps, self.clicks_so_far = ids, overlaps, clicks_so_far
        self.bounded = np.tanh(chance * CHANCE_GAIN / LIMIT)
        self.trust, self.factors = np.exp(LIMIT * self.bounded[0]), LIMIT * self.bounded[1:5]

    def traits(self, clicks, skips, hours):
        """[items, 4]."""
        read = self.overlaps[[self.ids.index(click["item"]) for click in clicks[-16:]]].sum(0)
        skipped = self.overlaps[[self.ids.index(item) for item in skips[-SKIPS:]]].sum(0)
        return np.log1p([4 * read, skipped, hours / 24, self.clicks_so_far]).T / [1, 1, 1, 2]

    def gradient(self, logp, traits, places, clicked):
        """Of one showing."""
        odds = np.exp(self.trust * logp + traits @ self.factors) * places ** (
            LIMIT * self.bounded[5]
        )
        error = sum(clicked) * odds / odds.sum() - clicked
        return (
            SMALL
            * (1 - self.bounded**2)
            * (error @ np.c_[self.trust * logp, traits, np.log(places)])
        )
