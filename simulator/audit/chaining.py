"""Following a device that sends a click or two at a time: which item of each sum is its own?

The counts name the items that a batch clicked. The row of a device's click moves along the traces
of its earlier clicks, which were in its earlier batches. So its clicks form a chain.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dares.shared.agents.libraries import softmax
from dares.shared.agents.sequence.depth import JITTER
from dares.shared.arrays import Floats, Ints
from dares.simulator.audit.geometry import columns, lengths, log, unit, whitener, without
from dares.simulator.audit.guesser import Guesser, Question
from dares.simulator.audit.odds import Odds, setting_of
from dares.simulator.audit.traces import Clicked, Reads
from dares.simulator.audit.watching import Participation

LAGS = {1: 1.0, 2: 0.5}  # updates between two clicks, and what counts: long links repeat short ones
SWEEPS = 2
MEMORIES = (0.4, 0.9)  # what is left of a trace after one more update
NEAR = 8  # updates on either side, in which the same item is looked for
CLUES = 4 + 2 * len(LAGS) + 3 * len(MEMORIES)
READ_CLUES = 6


class Stop(NamedTuple):
    """One of a device's batches. Vectors leave out what all of the batch's states share."""

    visit: Participation
    clicked: Clicked
    odds: Floats  # [clicked] of being the device's, from this sum
    moves: Floats  # [clicked, width] whitened, at unit length
    traces: Floats  # [clicked, width] likewise


class Chainer:
    def __init__(
        self, odds: Odds, known: Sequence[Sequence[Participation]], rng: np.random.Generator
    ) -> None:
        """Learn from the trails of the `known` devices what a true link looks like."""
        self._odds = odds
        self._timed = any(own.clicked and own.clicked.reads for own in odds.of_any)
        moves = [unit(own.clicked.moves) for own in odds.of_any if own.clicked]
        self._whitening = whitener(np.concatenate(moves))
        chains = [self._stops(trail) for trail in known]
        links = [(own[a], own[b], b - a) for own in chains for a, b in _links(len(own))]
        self._guesser = Guesser.fit(links, _lesson, rng)

    def clues(self, trail: Sequence[Participation]) -> list[Floats]:
        """For each visit, [shortlist, clues] from the device's other batches."""
        stops = self._stops(trail)
        beliefs, messages = self._propagate(stops)
        found, width = {}, CLUES + READ_CLUES * self._timed
        for place, (stop, echoes) in enumerate(zip(stops, _echoes(stops, beliefs), strict=True)):
            heard = [
                messages.get((place + side * lag, place), 0.0) for lag in LAGS for side in (-1, 1)
            ]
            own = columns(log(beliefs[place], 1e-4), *heard, *echoes, 1.0)
            if stop.clicked.reads:
                own = np.hstack([own, _partners(stop, stop.clicked.reads, beliefs[place])])
            spread = np.zeros((len(stop.visit.sighting.public.prior), width), np.float32)
            spread[stop.clicked.items] = own
            found[stop.visit.sighting] = spread[self._odds.shortlist(stop.visit)]
        return [
            found.get(visit.sighting, np.zeros((len(self._odds.shortlist(visit)), width), "f"))
            for visit in trail
        ]

    def _stops(self, trail: Sequence[Participation]) -> list[Stop]:
        stops = []
        for visit in trail:
            if clicked := visit.sighting.clicked:
                usual = unit(clicked.usual @ self._whitening)
                moves, traces = (
                    unit(without(own @ self._whitening, usual))
                    for own in (clicked.moves, clicked.traces)
                )
                odds = self._odds(visit)[clicked.items]
                stops.append(Stop(visit, clicked, odds, moves, traces))
        return stops

    def _propagate(
        self, stops: Sequence[Stop]
    ) -> tuple[list[Floats], dict[tuple[int, int], Floats]]:
        """Each item's chance at each stop, and what each stop told another, as logarithms."""
        ratios: dict[tuple[int, int], Floats] = {}
        for a, b in (links := _links(len(stops))):
            question = _question(stops[a], stops[b], b - a)
            gain = (self._guesser(question) - question.prior).reshape(len(stops[a].odds), -1)
            ratios[a, b] = np.exp(gain - gain.max())
            ratios[b, a] = ratios[a, b].T
        totals = [stop.odds.copy() for stop in stops]
        messages = {(a, b): np.zeros_like(totals[b]) for a, b in ratios}
        for a, b in SWEEPS * [*links, *((b, a) for a, b in reversed(links))]:
            told = softmax(totals[a] - messages[b, a]) @ ratios[a, b]
            message = LAGS[abs(b - a)] * log(told / (softmax(stops[b].odds) @ told + 1e-30), 1e-3)
            totals[b] += message - messages[a, b]
            messages[a, b] = message
        return [softmax(total) for total in totals], messages


def _links(stops: int) -> list[tuple[int, int]]:
    return [(first, first + lag) for first in range(stops) for lag in LAGS if first + lag < stops]


def _lesson(link: tuple[Stop, Stop, int]) -> tuple[Question, Ints]:
    first, second = (np.isin(stop.clicked.items, stop.visit.clicks) for stop in link[:2])
    return _question(*link), np.flatnonzero(np.outer(first, second))


def _question(before: Stop, after: Stop, lag: int) -> Question:
    """For each item of one sum and each of a later one: did the device click both?"""
    old, new = before.clicked, after.clicked
    follows, alike = before.traces @ after.moves.T, before.moves @ after.moves.T
    shared = before.visit.sighting.members & after.visit.sighting.members
    clues = columns(
        follows,
        follows - follows.max(0),
        follows - follows.max(1, keepdims=True),
        alike,
        alike - alike.max(0),
        alike - alike.max(1, keepdims=True),
        np.arctanh(0.999 * old.traces @ unit(new.moves).T),
        np.arctanh(0.999 * unit(old.moves) @ unit(new.moves).T),
        np.arcsinh(10 * without(old.traces, new.usual) @ new.moves.T),
        before.traces @ after.traces.T,
        old.items[:, None] == new.items,
        np.isin(old.items, new.items)[:, None],
        np.isin(new.items, old.items),
        (old.traces @ new.usual)[:, None],
        *(clue[:, None] for clue in _alone(before)),
        *_alone(after),
        *setting_of(after.visit),
        np.log1p(len(before.visit.clicks)),
        min(before.visit.episode, 1),
        float(before.visit.episode == after.visit.episode),
        np.log(len(shared)),
        lag,
    )
    prior = (before.odds[:, None] + after.odds).ravel()
    return Question(prior, clues.reshape(len(prior), -1))


def _alone(stop: Stop) -> list[Floats]:
    clicked, expected = stop.clicked, stop.visit.sighting.public.prior
    size = log(lengths(clicked.moves), 1e-2)
    clues = [stop.odds, log(clicked.counts), size, expected[clicked.items].clip(min=-10)]
    if reads := clicked.reads:  # of an update's two clicks, the timed one came first
        clues += [reads.chances, reads.chances * (len(stop.visit.clicks) > 1)]
    return clues


def _partners(stop: Stop, reads: Reads, belief: Floats) -> Floats:
    """[clicked, clues] of how well each item goes into one update with a likely one.

    The later click's row moves along the trace of a timed one, and both are clipped alike.
    """
    timed, several = reads.chances, len(stop.visit.clicks) > 1
    follows = stop.traces @ stop.moves.T + stop.moves @ stop.moves.T / 2  # [first, second]
    sizes, moved = log(np.abs(reads.errors), 0.02), log(lengths(stop.clicked.moves), 1e-2)
    others = 1 - np.eye(len(timed), dtype=np.float32)
    fits, first = np.exp(6 * follows) * others, belief * timed / (belief @ timed + 1e-6)
    seconds = fits * belief / (fits @ belief + 1e-6)[:, None]
    alike = np.exp(-(((sizes[:, None] - sizes) / JITTER) ** 2) / 4) * others
    return several * columns(
        timed,
        log(first @ seconds, 1e-3),
        log(fits @ belief, 1e-3),
        log(first @ alike, 1e-3),
        (moved - moved.mean()) * (first @ (sizes[:, None] * others)),
        log(first, 1e-3),
    )


def _echoes(stops: Sequence[Stop], beliefs: Sequence[Floats]) -> Iterator[list[Floats]]:
    """How each item of each stop fits all that is believed of the device's other clicks."""
    pairs = list(zip(stops, beliefs, strict=True))
    traces = np.array([belief @ stop.traces for stop, belief in pairs])
    moves = np.array([belief @ stop.moves for stop, belief in pairs])
    for place, (stop, belief) in enumerate(pairs):
        ago, clues = place - np.arange(len(stops)), []
        for memory in MEMORIES:
            left = memory ** (np.abs(ago) - 1.0) * (ago != 0)
            clues.append(stop.moves @ (left * (ago > 0) @ traces))
            clues.append(stop.traces @ (left * (ago < 0) @ moves))
            clues.append(stop.moves @ (left @ moves))
        # A person seldom clicks an item twice, so one that is in two batches is likely in one.
        elsewhere = np.zeros(len(stop.visit.sighting.public.prior), np.float32)
        for other, chances in pairs[max(0, place - NEAR) : place] + pairs[place + 1 :][:NEAR]:
            elsewhere[other.clicked.items] += chances
        follows = stop.traces @ stop.moves.T  # within one update of several clicks
        together = follows + follows.T + stop.moves @ stop.moves.T
        np.fill_diagonal(together, 0)
        yield [*clues, elsewhere[stop.clicked.items], log(np.exp(3 * together) @ belief)]
