"""Each item's odds of being a click in one update. The prior and the attack are learned alike."""

import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from dares.shared.arrays import Array, Floats, Ints
from dares.shared.catalog.items import ItemTable
from dares.shared.episodes import VISIT_GAP
from dares.simulator.audit.contexts import spread_fits
from dares.simulator.audit.geometry import columns
from dares.simulator.audit.guesser import Guesser, Question
from dares.simulator.audit.public import MINUTE, clock_clues
from dares.simulator.audit.reading import AHEAD
from dares.simulator.audit.timed import read_clues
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

        If it `sees_rows`, it also holds the clicked ones against an upload's context, and their
        reading times against its timing.
        """
        self._ask, self._items, self._sees_rows = ask, items, sees_rows
        first = Guesser.fit(known, lambda visit: (ask(visit.sighting, ALL), visit.clicks), rng)
        self.of_any = {sighting: first(ask(sighting, ALL)) for sighting in sightings}
        self._ranked = {
            sighting: np.argsort(-odds).astype(np.int32) for sighting, odds in self.of_any.items()
        }
        self._answers: dict[tuple[object, ...], Floats] = {}
        self._second = Guesser.fit(known, lambda v: (self._question(v), self.found(v)), rng)
        self._by_reads: dict[tuple[bool, bool], Guesser] = {}
        timed = [visit for visit in known if sees_rows and _has_reads(visit)]
        for kind in sorted(set(map(_kind_of, timed))):
            cases = [visit for visit in timed if _kind_of(visit) == kind]
            self._by_reads[kind] = Guesser.fit(cases, self._lesson, rng)

    def __call__(self, visit: Participation) -> Floats:
        """[items]"""
        lean = visit.context and visit.context.lean.tobytes()
        key = visit.sighting, visit.time, lean, visit.timing, *setting_of(visit)
        if key not in self._answers:
            self._answers[key] = odds = self._second(self._question(visit)).copy()
            if _has_reads(visit) and (guesser := self._by_reads.get(_kind_of(visit))):
                places, question = self._with_reads(visit, odds)
                odds[places] = guesser(question)
        return self.spread(visit, self._answers[key])

    def shortlist(self, visit: Participation) -> Array:
        """A click that was held over may be on an item that was likely at the upload before."""
        listed = self._ranked[visit.sighting][: SHORTLIST * (1 + len(visit.clicks))]
        if visit.timing and _is_held_over(visit):
            return np.union1d(listed, self._ranked[visit.timing.earlier][:SHORTLIST])
        return listed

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
        if visit.timing:
            then = visit.timing.earlier.public.prior[listed]
            aged = clock_clues(self._items, listed, visit.time - visit.pause)
            clues.append(columns(then, then - sighting.public.prior[listed], *aged))
        if self._sees_rows:
            clues.append(spread_fits(visit.context, sighting.clicked, listed))
        return Question(self.of_any[sighting][listed], np.hstack(clues))

    def _with_reads(self, visit: Participation, odds: Floats) -> tuple[Ints, Question]:
        """The places in the shortlist of the batch's clicked items, and the question on those."""
        clicked, listed = visit.sighting.clicked, self.shortlist(visit)
        assert clicked and clicked.reads and visit.timing
        _, places, own = np.intersect1d(listed, clicked.items, True, return_indices=True)
        now, then = (s.public.prior[listed[places]] for s in (visit.sighting, visit.timing.earlier))
        age = clock_clues(self._items, listed[places], visit.time - visit.pause)[0]
        reads = read_clues(clicked.reads, clicked.counts, visit.timing.depth)[own]
        clues = np.hstack([reads, columns(now, then, age, *setting_of(visit))])
        return places, Question(odds[places], clues)

    def _lesson(self, visit: Participation) -> tuple[Question, Ints]:
        places, question = self._with_reads(visit, self._second(self._question(visit)))
        return question, np.flatnonzero(np.isin(self.shortlist(visit)[places], visit.clicks))


def _has_reads(visit: Participation) -> bool:
    return bool(visit.sighting.clicked and visit.sighting.clicked.reads)


def _is_held_over(visit: Participation) -> bool:
    """Whether the device's next upload came at once, as when a visit begins with a held click."""
    return visit.timing is not None and 0 < visit.timing.until < 2 * AHEAD


def _kind_of(visit: Participation) -> tuple[bool, bool]:
    """Uploads that are sure to tell a time are few, and would be lost among the others."""
    return len(visit.clicks) > 1, _is_held_over(visit)


def setting_of(visit: Participation) -> list[float]:
    """What a server knows of an upload besides its time. It is told the number of clicks."""
    numbers = visit.episode, min(visit.episode, 1), len(visit.clicks), visit.pause / MINUTE
    setting = [math.log1p(number) for number in numbers]
    if visit.timing:
        until = math.log1p(min(visit.timing.until, VISIT_GAP) / MINUTE)
        setting += [until, _is_held_over(visit), 0 < visit.pause < 2 * AHEAD, visit.timing.depth]
    return setting
