"""Guessing a device's clicks. Each stage of the learned attack corrects the one before it."""

from collections.abc import Iterator, Sequence
from itertools import chain, groupby

import numpy as np
from scipy.special import expit

from dares.shared.arrays import Floats, Ints
from dares.shared.catalog.items import ItemTable
from dares.simulator.audit.chaining import Chainer
from dares.simulator.audit.clues import COUNTS, OBVIOUS
from dares.simulator.audit.geometry import columns, log, unit
from dares.simulator.audit.grouping import Clusters, group_all
from dares.simulator.audit.guesser import Guesser, Question
from dares.simulator.audit.linking import Linker
from dares.simulator.audit.odds import Odds, setting_of
from dares.simulator.audit.scoring import POPULARITY, PRIOR, Guess
from dares.simulator.audit.watching import Participation, Sighting, Trails

Trail = Sequence[Participation]
Episodes = list[tuple[Participation, Question]]  # each one's first pass, and its shortlist's clues
GROUPED_CLICKS = 1.25  # in the mean update; with fewer, each row is a group of its own


class ClickAttack:
    """It learns from the `known` devices' true clicks, and is then turned on the `others`."""

    def __init__(
        self,
        known: Trails,
        others: Trails,
        items: ItemTable,
        popularity: Ints,
        rng: np.random.Generator,
    ) -> None:
        self._known, self._others, self._rng = list(known.values()), others, rng
        self._popularity = log(popularity / popularity.sum())
        self._visits = visits = [visit for trail in self._known for visit in trail]
        sightings = dict.fromkeys(v.sighting for trail in (known | others).values() for v in trail)
        self.prior = Odds(_public, sightings, visits, items, rng)
        self._odds = Odds(self._reading, sightings, visits, items, rng, sees_rows=True)
        self._groups: dict[Sighting, Clusters] = {}
        if np.mean([len(visit.clicks) for visit in visits]) >= GROUPED_CLICKS and all(
            sighting.devices > 1 and len(sighting.clues.top) for sighting in sightings
        ):
            self._groups = group_all(self._odds.of_any, visits, rng)

    def from_one(self) -> Iterator[Guess]:
        """An episode's clicks, from the one gradient that holds it."""
        for device, trail in self._others.items():
            for visit in trail:
                scores = self._scores([visit], self._odds(visit), self.prior(visit))
                yield Guess(device, scores, visit.clicks)

    def from_all(self, final_rows: Floats) -> Iterator[tuple[list[Guess], Guess]]:
        """Each episode's clicks and all of a device's, from all the gradients that it is in."""
        rng, known, odds = self._rng, self._known, self._odds
        linker = Linker(self._groups, known, final_rows, rng) if self._groups else None
        chainer = Chainer(odds, known, rng) if any(own.clicked for own in odds.of_any) else None
        lessons = [self._episodes(trail, linker, chainer) for trail in known]
        by_episode = Guesser.fit(
            [*chain(*lessons)], lambda case: (case[1], odds.found(case[0])), rng
        )

        def answers(episodes: Episodes) -> list[Floats]:
            return [odds.spread(visit, by_episode(question)) for visit, question in episodes]

        def lesson(episodes: Episodes) -> tuple[Question, Ints]:
            listed, question = self._device(episodes, answers(episodes))
            return question, np.flatnonzero(np.isin(listed, _all_clicks(episodes)))

        by_device = Guesser.fit(lessons, lesson, rng)
        for device, trail in self._others.items():
            episodes = self._episodes(trail, linker, chainer)
            learned, priors = answers(episodes), [self.prior(visit) for visit, _ in episodes]
            each = [
                Guess(device, self._scores([visit], own, prior), visit.clicks, visit.timed)
                for (visit, _), own, prior in zip(episodes, learned, priors, strict=True)
            ]
            listed, question = self._device(episodes, learned)
            whole = np.full(len(self._popularity), -np.inf, np.float32)
            whole[listed] = by_device(question)
            scores = self._scores(trail, whole, expit(priors).sum(0))
            yield each, Guess(device, scores, _all_clicks(episodes))

    def from_known_click(self) -> Iterator[Guess]:
        """The rest of an episode, from the one gradient that holds it and one of its clicks."""
        rng = self._rng

        def pose(visit: Participation) -> tuple[Question, Ints]:
            click = int(rng.choice(visit.clicks))
            return self._beside(visit, click), visit.clicks[visit.clicks != click]

        guesser = Guesser.fit([visit for visit in self._visits if len(visit.clicks) > 1], pose, rng)
        for device, trail in self._others.items():
            if several := [visit for visit in trail if len(visit.clicks) > 1]:
                visit = several[rng.integers(len(several))]
                question, rest = pose(visit)
                scores = self._scores([visit], guesser(question), self.prior(visit))
                given = np.isin(np.arange(len(question.prior)), np.setdiff1d(visit.clicks, rest))
                yield Guess(
                    device, {n: np.where(given, -np.inf, s) for n, s in scores.items()}, rest
                )

    def _scores(self, trail: Trail, learned: Floats, prior: Floats) -> dict[str, Floats]:
        """With the attacks that only add up one clue, and so favour an item of several batches."""
        obvious, counts = (
            np.array([visit.sighting.clues.items[:, clue] for visit in trail], np.float32).sum(0)
            for clue in (OBVIOUS, COUNTS)
        )
        attacks = {"obvious": obvious, "counts": counts, "learned": learned}
        return attacks | {PRIOR: prior, POPULARITY: self._popularity}

    def _reading(self, sighting: Sighting, items: Ints | slice) -> Question:
        prior, public = _public(sighting, items)
        clues = sighting.clues.items[items], public, self._popularity[items, None]
        return Question(prior, np.hstack(clues))

    def _episodes(self, trail: Trail, linker: Linker | None, chainer: Chainer | None) -> Episodes:
        beliefs = linker.beliefs(trail) if linker else None
        chained = chainer.clues(trail) if chainer else None
        episodes, n_items = [], len(self._popularity)
        for _, places in groupby(range(len(trail)), lambda n: trail[n].episode):
            passes = list(places)
            first = trail[passes[0]]
            listed = self._odds.shortlist(first)
            odds = np.array([self._odds(trail[n])[listed] for n in passes])
            clues = [self._popularity[listed], odds.min(0), odds.max(0), *setting_of(first)]
            if beliefs:
                own = np.array(
                    [self._groups[trail[n].sighting].spread(beliefs[n], n_items) for n in passes]
                )[:, listed]
                clues += [log(part, 1e-3) for part in (own.mean(0), own.min(0), own.max(0))]
                clues.append(np.mean([beliefs[n].max() for n in passes]))
            if chained:
                clues += [*chained[passes[0]].T]
            clues += [np.log(len(trail)), len(passes)]
            episodes.append((first, Question(odds.mean(0), columns(*clues).astype(np.float16))))
        return episodes

    def _device(self, episodes: Episodes, learned: list[Floats]) -> tuple[Ints, Question]:
        """The server is told how many clicks there are to guess, and nothing else about them."""
        listed = np.unique(np.concatenate([self._odds.shortlist(visit) for visit, _ in episodes]))
        chances = expit([own[listed] for own in learned])
        unlinked = expit([self._odds.spread(v, own.prior)[listed] for v, own in episodes])
        counts = np.array([v.sighting.clues.items[listed, COUNTS] for v, _ in episodes])
        clues = columns(
            self._popularity[listed],
            log(chances.max(0)),
            log(unlinked.sum(0)),
            log(unlinked.max(0)),
            np.log1p((counts > 0).sum(0)),
            np.log(len(episodes)),
            np.log1p(len(_all_clicks(episodes))),
        )
        return listed, Question(log(chances.sum(0)), clues)

    def _beside(self, visit: Participation, click: int) -> Question:
        odds, sighting = self._odds.of_any[visit.sighting], visit.sighting
        cosine, together, follows, leads = np.zeros((4, len(odds)), np.float32)
        groups, clicked = self._groups.get(sighting), sighting.clicked
        if groups and len(row := groups.found(np.array([click]))):
            points = groups.frame.points(groups.rows)
            cosine[groups.items] = points @ points[row[0]]
            belief = groups.members[row[0]].astype(np.float32)
            together = groups.spread(belief / (belief.sum() + 1e-6), len(odds))
        if clicked and len(row := np.flatnonzero(clicked.items == click)):
            fits = clicked.traces @ unit(clicked.moves).T
            follows[clicked.items], leads[clicked.items] = fits[row[0]], fits[:, row[0]]
        clues = self._popularity, cosine, log(together, 1e-3), follows, leads, odds[click]
        return Question(odds, columns(*clues))


def _public(sighting: Sighting, items: Ints | slice) -> Question:
    return Question(sighting.public.prior[items], sighting.public.clues[items])


def _all_clicks(episodes: Episodes) -> Ints:
    return np.unique(np.concatenate([visit.clicks for visit, _ in episodes]))
