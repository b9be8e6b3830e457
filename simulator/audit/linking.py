"""Following one device through its batches: which group of each sum is its own?

An episode's states are built from the clicks of the episode before, and tastes last. So a device's
groups form a chain that the other groups do not.
"""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from dares.shared.agents.libraries import softmax
from dares.shared.arrays import Floats, Ints
from dares.simulator.audit.geometry import centred, columns, log, unit, whitener
from dares.simulator.audit.grouping import Clusters
from dares.simulator.audit.guesser import Guesser, Question
from dares.simulator.audit.watching import Participation, Sighting

WANDER = 0.02  # the chance that a chain is lost at a step, as when an episode has no group


class Signature(NamedTuple):
    """The groups of one sum, each as a few directions [groups, width]."""

    states: Floats  # how its rows moved
    tastes: Floats  # its items' rows in the final model
    news: Floats  # the part of `states` that its own items do not explain: the earlier history
    sizes: Floats  # [groups]


class Linker:
    def __init__(
        self,
        groups: Mapping[Sighting, Clusters],
        known: Sequence[Sequence[Participation]],
        final_rows: Floats,
        rng: np.random.Generator,
    ) -> None:
        """Learn from the trails of the `known` devices what a true link looks like."""
        self._groups = groups
        grouped = np.concatenate([own.items for own in groups.values()])
        typical = final_rows[rng.choice(grouped, 4096)]
        tastes = (final_rows - typical.mean(0)) @ whitener(centred(typical))
        self._signatures = {
            sighting: _signature(own, sighting, tastes) for sighting, own in groups.items()
        }
        links = [link for trail in known for link in pairwise(trail)]
        self._guesser = Guesser.fit(links, self._lesson, rng)

    def beliefs(self, trail: Sequence[Participation]) -> list[Floats]:
        """For each visit, each group's chance of being the device's. It reads no true clicks."""
        steps = []
        for before, after in pairwise(trail):
            odds = self._guesser(self._question(before, after))
            step = softmax(odds).reshape(self._count(before), -1)
            steps.append(step + WANDER / step.size)
        forward = [np.ones(self._count(trail[0]), np.float32)]
        backward = [np.ones(self._count(trail[-1]), np.float32)]
        for ahead, behind in zip(steps, reversed(steps), strict=True):
            forward.append(_normalized(forward[-1] @ ahead))
            backward.append(_normalized(behind @ backward[-1]))
        return [_normalized(a * b) for a, b in zip(forward, reversed(backward), strict=True)]

    def _count(self, visit: Participation) -> int:
        return int(self._groups[visit.sighting].members.shape[1])

    def _lesson(self, link: tuple[Participation, Participation]) -> tuple[Question, Ints]:
        first, second = (self._groups[visit.sighting].holding(visit.clicks) for visit in link)
        return self._question(*link), np.array([first * self._count(link[1]) + second])

    def _question(self, before: Participation, after: Participation) -> Question:
        """For each group of one sum and each of the next: are they the same device?"""
        old, new = self._groups[before.sighting], self._groups[after.sighting]
        first, second = self._signatures[before.sighting], self._signatures[after.sighting]
        history = _pooled(old, after.sighting, new.frame.whitening)
        _, here, there = np.intersect1d(old.items, new.items, True, return_indices=True)
        shared = old.members[here].astype(np.float32).T @ new.members[there].astype(np.float32)
        likeness = columns(
            first.states @ second.states.T,
            first.tastes @ second.tastes.T,
            first.news @ second.news.T,
            history @ second.states.T,
            history @ second.news.T,
            shared / np.sqrt(np.outer(first.sizes, second.sizes) + 1),
        )
        setting = columns(
            log(first.sizes, 1)[:, None],
            log(second.sizes, 1),
            float(before.episode == after.episode),
            float(np.log1p(before.episode)),
            np.log1p(before.sighting.step),
            np.log1p(after.sighting.step),
        )
        # A group that is like every other says little by being like one.
        relative = [likeness - likeness.mean(axis, keepdims=True) for axis in (0, 1)]
        clues = np.concatenate([likeness, *relative, setting], axis=2)
        return Question(np.zeros(shared.size, np.float32), clues.reshape(shared.size, -1))


def _signature(groups: Clusters, sighting: Sighting, tastes: Floats) -> Signature:
    members = groups.members.astype(np.float32)
    lone = members**2 / np.maximum(groups.clicks, 1)[:, None]
    states = unit(lone.T @ groups.frame.points(groups.rows))
    own = _pooled(groups, sighting, groups.frame.whitening)
    news = unit(states - own * (states * own).sum(1, keepdims=True))
    return Signature(states, unit(members.T @ tastes[groups.items]), news, members.sum(0))


def _pooled(groups: Clusters, at: Sighting, whitening: Floats) -> Floats:
    """Roughly the state that each group's clicks would lead to, in the model of `at`."""
    vectors = centred(at.vectors[groups.items].astype(np.float32))
    return unit(groups.members.astype(np.float32).T @ vectors @ whitening)


def _normalized(weights: Floats) -> Floats:
    result: Floats = weights / weights.sum()
    return result
