"""Guessing a device's clicks. Each stage of the learned attack corrects the one before it."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np
from scipy.special import expit

from dares.shared.arrays import Floats, Ints
from dares.simulator.audit.clues import OBVIOUS
from dares.simulator.audit.geometry import columns, log
from dares.simulator.audit.grouping import Clusters, group_all
from dares.simulator.audit.guesser import Guesser, Question
from dares.simulator.audit.linking import Linker
from dares.simulator.audit.scoring import PRIOR, Guess
from dares.simulator.audit.watching import Participation, Sighting, Trails

Trail = Sequence[Participation]


class ClickAttack:
    """It learns from the `known` devices' true clicks, and is then turned on the `others`."""

    def __init__(
        self, known: Trails, others: Trails, popularity: Ints, rng: np.random.Generator
    ) -> None:
        self._known, self._others, self._rng = list(known.values()), others, rng
        self._prior = log(popularity / popularity.sum())
        self._visits = [visit for trail in self._known for visit in trail]
        sightings = dict.fromkeys(v.sighting for trail in (known | others).values() for v in trail)
        guesser = Guesser.fit(self._visits, lambda v: (self._reading(v.sighting), v.clicks), rng)
        self._odds = {sighting: guesser(self._reading(sighting)) for sighting in sightings}
        self._groups: dict[Sighting, Clusters] = {}
        if all(sighting.devices > 1 and len(sighting.clues.top) for sighting in sightings):
            self._groups = group_all(self._odds, self._visits, rng)

    def from_one(self) -> Iterator[Guess]:
        """An episode's clicks, from the one gradient that holds it."""
        for device, trail in self._others.items():
            for sighting, _, clicks in trail:
                scores = {"obvious": _obvious(sighting), "learned": self._odds[sighting]}
                yield Guess(device, scores | {PRIOR: self._prior}, clicks)

    def from_all(self, final_rows: Floats) -> Iterator[Guess]:
        """All of a device's clicks, from all the gradients that it is known to be in."""
        rng, known = self._rng, self._known
        linker = Linker(self._groups, known, final_rows, rng) if self._groups else None
        beliefs = [linker.beliefs(trail) if linker else None for trail in known]
        cases = list(zip(known, beliefs, strict=True))
        episodes = [(*case, passes) for case in cases for passes in _episodes(case[0])]
        by_episode = Guesser.fit(
            episodes, lambda case: (self._episode(*case), case[0][case[2][0]].clicks), rng
        )
        by_device = Guesser.fit(
            cases, lambda case: (self._device(by_episode, *case), _all_clicks(case[0])), rng
        )
        for device, trail in self._others.items():
            question = self._device(by_episode, trail, linker.beliefs(trail) if linker else None)
            obvious = np.sum([_obvious(visit.sighting) for visit in trail], axis=0)
            scores = {"obvious": obvious, "learned": by_device(question), PRIOR: self._prior}
            yield Guess(device, scores, _all_clicks(trail))

    def from_known_click(self) -> Iterator[Guess]:
        """The rest of an episode, from the one gradient that holds it and one of its clicks."""
        rng = self._rng

        def pose(visit: Participation) -> tuple[Question, Ints]:
            click = int(rng.choice(visit.clicks))
            return self._beside(visit.sighting, click), visit.clicks[visit.clicks != click]

        guesser = Guesser.fit([visit for visit in self._visits if len(visit.clicks)], pose, rng)
        for device, trail in self._others.items():
            visit = trail[rng.integers(len(trail))]
            if len(visit.clicks):
                question, rest = pose(visit)
                scores = {"learned": guesser(question), PRIOR: self._prior.copy()}
                for own in scores.values():
                    own[np.setdiff1d(visit.clicks, rest)] = -np.inf
                yield Guess(device, scores, rest)

    def _reading(self, sighting: Sighting) -> Question:
        return Question(self._prior, sighting.clues.items)

    def _episode(self, trail: Trail, beliefs: list[Floats] | None, passes: list[int]) -> Question:
        odds = np.array([self._odds[trail[n].sighting] for n in passes])
        clues = [self._prior, odds.min(0), odds.max(0)]
        if beliefs:
            n_items = len(self._prior)
            own = np.array(
                [self._groups[trail[n].sighting].spread(beliefs[n], n_items) for n in passes]
            )
            clues += [log(part, 1e-3) for part in (own.mean(0), own.min(0), own.max(0))]
            clues.append(np.mean([beliefs[n].max() for n in passes]))
        return Question(odds.mean(0), columns(*clues, np.log(len(trail)), len(passes)))

    def _device(self, by_episode: Guesser, trail: Trail, beliefs: list[Floats] | None) -> Question:
        """The server is told how many clicks there are to guess, and nothing else about them."""
        questions = [self._episode(trail, beliefs, passes) for passes in _episodes(trail)]
        chances = expit(np.array([by_episode(question) for question in questions]))
        unlinked = expit(np.array([question.prior for question in questions]))
        clues = columns(
            self._prior,
            log(chances.max(0)),
            log(unlinked.sum(0)),
            log(unlinked.max(0)),
            np.log(len(questions)),
            np.log1p(len(_all_clicks(trail))),
        )
        return Question(log(chances.sum(0)), clues)

    def _beside(self, sighting: Sighting, click: int) -> Question:
        odds = self._odds[sighting]
        cosine, together = np.zeros((2, len(odds)), np.float32)
        groups = self._groups.get(sighting)
        if groups and len(row := groups.found(np.array([click]))):
            points = groups.frame.points(groups.rows)
            cosine[groups.items] = points @ points[row[0]]
            belief = groups.members[row[0]].astype(np.float32)
            together = groups.spread(belief / (belief.sum() + 1e-6), len(odds))
        clues = columns(self._prior, cosine, log(together, 1e-3), odds[click])
        return Question(odds, clues)


def _obvious(sighting: Sighting) -> Floats:
    return sighting.clues.items[:, OBVIOUS].astype(np.float32)


def _episodes(trail: Trail) -> list[list[int]]:
    """The places in `trail` of each episode's passes."""
    return [list(passes) for _, passes in groupby(range(len(trail)), lambda n: trail[n].episode)]


def _all_clicks(trail: Trail) -> Ints:
    return np.unique(np.concatenate([visit.clicks for visit in trail]))
