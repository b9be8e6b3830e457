"""Why each item of a list is there."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dares.client.public.view import View
from dares.client.ranking.request import Request, positions_of
from dares.client.ranking.results import Reason, ReasonKind
from dares.client.ranking.scoring import agent_scores, boosts, clicks_for, likeness, skipped
from dares.shared.arrays import Array, Ints

CLICKS_TRIED = 20  # the latest, each by itself
NOTABLE = float(np.log(1.2))  # a cause must make an item's odds so much higher
TRENDING, NEW_SECONDS = 50, 86_400
LEAST_LIKENESS = 0.1


@dataclass(eq=False)
class Reasons:
    """It asks the agent what each item would have scored otherwise, so it serves any agent."""

    view: View
    request: Request
    listed: dict[str, ReasonKind | None]  # None for those that are there for their score

    def __call__(self, item: str) -> Reason:
        if kind := self.listed[item]:
            return Reason(kind)
        view, request, place = self.view, self.request, self._places[item]
        position = self._positions[place]
        rank = view.items.counts.ranks[view.items.counted[position]]
        age = request.time - view.items.published[position]
        if request.by:
            return Reason("trending" if request.by == "most_read" and rank >= 0 else "new")
        if (related := request.related_to) and self._likeness[place] >= LEAST_LIKENESS:
            return self._because_of(related["item"])
        boost, (gains, causes) = boosts(view.records.priorities[position]), self._readings
        if max(boost, gains[place]) >= NOTABLE:
            return Reason("boosted") if boost > gains[place] else self._because_of(causes[place])
        return Reason(
            "trending" if 0 <= rank < TRENDING else "new" if age < NEW_SECONDS else "general"
        )

    def _because_of(self, item: str) -> Reason:
        records = self.view.records
        fields = records.fields_of(item) if item in records else self.request.related_to or {}
        return Reason("read", item, str(fields.get("title", item)))

    @cached_property
    def _places(self) -> dict[str, int]:
        return {item: place for place, item in enumerate(self.listed)}

    @cached_property
    def _positions(self) -> Ints:
        return positions_of(self.view, self.listed)

    @cached_property
    def _likeness(self) -> Array:
        return likeness(self.view, self.request)[self._positions]

    @cached_property
    def _readings(self) -> tuple[Array, list[str]]:
        """What the history adds to each item's score, and the click that adds most by itself."""
        view, clicks, pool = self.view, clicks_for(self.view, self.request), self._positions
        if view.ranker is None or not len(clicks):
            return np.zeros(len(pool)), []
        score = agent_scores(view, self.request, skipped(view, self.request))
        tried = np.arange(len(clicks))[-CLICKS_TRIED:]
        alone = np.array([score(clicks.take(slice(at, at + 1)), pool) for at in tried.tolist()])
        gains = np.minimum(score(clicks, pool), alone.max(0)) - score(clicks.take(slice(0)), pool)
        return gains, [view.items.ids[read] for read in clicks.items[tried[alone.argmax(0)]]]
