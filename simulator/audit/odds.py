"""Each item's odds of being a click in one update. The prior and the attack are learned alike."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import cast

import numpy as np

from dares.shared.arrays import Array, Floats, Ints
from dares.shared.catalog.items import ItemTable
from dares.simulator.audit.contexts import spread_fits
from dares.simulator.audit.geometry import columns
from dares.simulator.audit.guesser import Guesser, Question
from dares.simulator.audit.public import MINUTE, clock_clues
from dares.simulator.audit.traces import Clicked
from dares.simulator.audit.watching import Participation, Sighting

ALL = slice(None)
SHORTLIST = 64  # items for each click of an update, which get a second look
UNLIKELY = 30.0  # taken off the odds of the rest


class Odds:
    """First for any device of a sighting, then for one, by its upload's time, size and context."""

    def __init__(
        self,
        ask: Callable[[Sighting, Ints | slice], Question],
        sightings: Iterable[Sighting],
        known: Sequence[Participation],
        items: ItemTable,
        rng: np.random.Generator,
        *,
        sees_rows: bool = False,
    ) -> None:
        """It knows no more of a sighting than the clues that `ask` gives, for some items.

        If it `sees_rows`, it also holds the clicked ones against an upload's context.
        """
        self._ask, self._items, self._sees_rows = ask, items, sees_rows
        first = Guesser.fit(known, lambda visit: (ask(visit.sighting, ALL), visit.clicks), rng)
        self.of_any = {sighting: first(ask(sighting, ALL)) for sighting in sightings}
        self._ranked = {
            sighting: np.argsort(-odds).astype(np.int32) for sighting, odds in self.of_any.items()
        }
        self._answers: dict[tuple[object, ...], Floats] = {}
        self._second = Guesser.fit(known, lambda v: (self._question(v), self.found(v)), rng)
        reported = [visit for visit in known if sees_rows and visit.report is not None]
        self._third = Guesser.fit(reported, self._lesson, rng)

    def __call__(self, visit: Participation) -> Floats:
        """[items]"""
        lean = visit.context and visit.context.lean.tobytes()
        key = visit.sighting, visit.time, lean, *setting_of(visit)
        if key not in self._answers:
            self._answers[key] = self._second(self._question(visit))
        return self.spread(visit, self._answers[key])

    def with_report(self, visit: Participation) -> Floats:
        """[items], once the device's next batch has reported a reading time."""
        odds = self(visit)
        if visit.report is not None:
            odds[_clicked(visit)] = self._third(_reported(visit, odds))
        return odds

    def shortlist(self, visit: Participation) -> Array:
        return self._ranked[visit.sighting][: SHORTLIST * (1 + len(visit.clicks))]

    def found(self, visit: Participation) -> Ints:
        """The places of the true clicks in the shortlist."""
        return np.flatnonzero(np.isin(self.shortlist(visit), visit.clicks))

    def spread(self, visit: Participation, listed: Floats) -> Floats:
        """[items], from the odds of the shortlist."""
        odds = self.of_any[visit.sighting] - np.float32(UNLIKELY)
        odds[self.shortlist(visit)] = listed
        return odds

    def _question(self, visit: Participation) -> Question:
        listed, sighting = self.shortlist(visit), visit.sighting
        appeal = sighting.vectors[listed] @ visit.context.lean if visit.context else 0.0
        own = columns(*clock_clues(self._items, listed, visit.time), *setting_of(visit), appeal)
        clues = [self._ask(sighting, listed).clues, own]
        if self._sees_rows:
            clues.append(spread_fits(visit.context, sighting.clicked, listed))
        return Question(self.of_any[sighting][listed], np.hstack(clues))

    def _lesson(self, visit: Participation) -> tuple[Question, Ints]:
        return _reported(visit, self(visit)), np.flatnonzero(np.isin(_clicked(visit), visit.clicks))


def _clicked(visit: Participation) -> Ints:
    return cast(Clicked, visit.sighting.clicked).items


def _reported(visit: Participation, odds: Floats) -> Question:
    return Question(odds[_clicked(visit)], cast(Floats, visit.report))


def setting_of(visit: Participation) -> list[float]:
    """What a server knows of an upload besides its time. It is told the number of clicks."""
    numbers = visit.episode, min(visit.episode, 1), len(visit.clicks), visit.pause / MINUTE
    return [math.log1p(number) for number in numbers]
