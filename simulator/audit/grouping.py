"""Taking a batch's sum apart again.

A clicked item's row moves towards the state of the person who clicked it, and one person's states
are alike. So the rows of a sum fall into groups, about one for each episode.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from dares.shared.agents.libraries import softmax
from dares.shared.arrays import Array, Floats, Ints
from dares.simulator.audit.geometry import centred, columns, lengths, log, unit, whitener
from dares.simulator.audit.guesser import Guesser, Question
from dares.simulator.audit.watching import Participation, Sighting

SPARE_GROUPS = 1.25  # for each device, since an episode may fall into two
MAX_GROUPS = 160
MIN_CLICKS = 0.2  # expected in a row, for it to be grouped
FRAME_ROWS = 1000
NEIGHBOURS = 8
SHARPNESS = 12
FOLLOWING = 12
ROUNDS = 5
REFINEMENTS = 2


class Frame(NamedTuple):
    """Coordinates in which what all clicks' rows share no longer counts."""

    centre: Floats
    whitening: Floats

    def points(self, directions: Array) -> Floats:
        return unit((directions - self.centre) @ self.whitening)


@dataclass(frozen=True, eq=False)
class Clusters:
    items: Ints  # [rows] ascending
    frame: Frame
    rows: Array  # [rows, width] how each moved, at unit length
    sizes: Floats  # [rows] the logarithm of how far; each device's clipping sets its own
    clicks: Floats  # [rows] how many each is thought to have had
    members: Array  # [rows, groups] the chance that the item is in the group's episode

    def found(self, items: Ints) -> Ints:
        """The rows of those of `items` that have one."""
        return np.flatnonzero(np.isin(self.items, items))

    def holding(self, items: Ints) -> int:
        """The group that best stands for an episode."""
        members = self.members.astype(np.float32)
        overlap = members[self.found(items)].sum(0)
        return int((overlap / (members.sum(0) + len(items) + 1)).argmax())

    def spread(self, belief: Floats, n_items: int) -> Floats:
        """Each item's chance of being in an episode, given each group's chance of being it."""
        chances = np.zeros(n_items, np.float32)
        chances[self.items] = self.members.astype(np.float32) @ belief
        return chances


def group_all(
    odds: Mapping[Sighting, Floats], known: Sequence[Participation], rng: np.random.Generator
) -> dict[Sighting, Clusters]:
    """Cluster each sum, then learn from the `known` devices who really belongs in a group.

    `odds` are each item's log odds of being a click of any one device in the sum.
    """
    ordered = sorted(odds, key=lambda sighting: sighting.step)
    groups = {
        sighting: _clustered(sighting, odds[sighting], _frame(odds, ordered, place))
        for place, sighting in enumerate(ordered)
    }
    for _ in range(REFINEMENTS):
        groups = _refined(groups, known, rng)
    return groups


def _candidates(sighting: Sighting, odds: Floats) -> tuple[Ints, Floats, Floats]:
    """The items that were probably clicked, how their rows moved, and their expected clicks."""
    clues = sighting.clues
    clicks = sighting.devices * expit(odds[clues.top].astype(np.float32))
    kept = clicks >= min(MIN_CLICKS, np.sort(clicks)[-sighting.devices :][0])
    return clues.top[kept], clues.rows[kept].astype(np.float32), clicks[kept]


def _frame(odds: Mapping[Sighting, Floats], ordered: Sequence[Sighting], place: int) -> Frame:
    """From the sums nearest in time: whitening a few rows alone would erase their groups."""
    sample, count = [], 0
    for near in sorted(range(len(ordered)), key=lambda other: abs(other - place)):
        sample.append(unit(_candidates(ordered[near], odds[ordered[near]])[1]))
        if (count := count + len(sample[-1])) >= FRAME_ROWS:
            break
    directions = np.concatenate(sample)
    return Frame(directions.mean(0), whitener(centred(directions)))


def _clustered(sighting: Sighting, odds: Floats, frame: Frame) -> Clusters:
    items, rows, clicks = _candidates(sighting, odds)
    count = min(MAX_GROUPS, round(SPARE_GROUPS * sighting.devices), len(items))
    points = frame.points(unit(rows))
    weighted = points * np.minimum(clicks, 1 / np.maximum(clicks, 1))[:, None]  # lone clicks lead

    cosines = points @ points.T
    np.fill_diagonal(cosines, 0)
    density = np.sort(cosines)[:, -NEIGHBOURS:].mean(1) * np.minimum(clicks, 1)
    modes = unit(softmax(8 * cosines) @ weighted)
    modes = unit(softmax(10 * modes @ modes.T) @ weighted)
    left, seeds = density.copy(), []
    for _ in range(count):  # the densest places first, each away from those before it
        seeds.append(modes[left.argmax()])
        left = np.minimum(left, density * (1 - (modes @ seeds[-1]).clip(min=0) ** 2))
    centres = np.array(seeds)
    for _ in range(ROUNDS):
        members = softmax(SHARPNESS * points @ centres.T)
        centres = unit(members.T @ weighted)
    members = np.minimum(1, members * clicks[:, None])
    directions, sizes = unit(rows).astype(np.float16), log(lengths(rows))
    return Clusters(items, frame, directions, sizes, clicks, members.astype(np.float16))


def _refined(
    groups: Mapping[Sighting, Clusters], known: Sequence[Participation], rng: np.random.Generator
) -> dict[Sighting, Clusters]:
    @lru_cache(maxsize=1)
    def questions(sighting: Sighting) -> Question:
        return _membership(groups[sighting], sighting)

    def column(visit: Participation) -> tuple[Question, Ints]:
        own, (prior, clues) = groups[visit.sighting], questions(visit.sighting)
        cells = slice(own.holding(visit.clicks), None, own.members.shape[1])
        return Question(prior[cells].copy(), clues[cells].copy()), own.found(visit.clicks)

    order = {sighting: place for place, sighting in enumerate(groups)}
    guesser = Guesser.fit(sorted(known, key=lambda visit: order[visit.sighting]), column, rng)
    refined = {}
    for sighting, own in groups.items():
        members = expit(guesser(questions(sighting))).reshape(own.members.shape)
        refined[sighting] = replace(own, members=members.astype(np.float16))
    return refined


def _membership(groups: Clusters, sighting: Sighting) -> Question:
    """For each row and group: is this item in that episode?"""
    rows, members = groups.rows.astype(np.float32), groups.members.astype(np.float32)
    points, clicks = groups.frame.points(rows), groups.clicks[:, None]
    vectors = centred(sighting.vectors[groups.items].astype(np.float32))
    tastes = unit(vectors @ whitener(centred(sighting.vectors.astype(np.float32))))
    weights = members**2 / np.maximum(clicks, 1)

    def towards(left: Floats, right: Floats) -> Floats:
        """The cosine of each row of `left` with each group's `right`, less the row's own part."""
        sums, own = weights.T @ right, (left * right).sum(1, keepdims=True)
        squares = (sums**2).sum(1) - 2 * weights * (right @ sums.T) + weights**2
        result: Floats = (left @ sums.T - weights * own) / np.sqrt(squares.clip(min=0) + 0.1)
        return result

    cosine, centres = towards(points, points), unit(weights.T @ points)
    # A row with several clicks is a sum of several groups' states.
    parts = np.linalg.solve(centres @ centres.T + 0.3 * np.eye(len(centres)), centres @ points.T).T
    near = np.exp(SHARPNESS * (points @ points.T))
    np.fill_diagonal(near, 0)
    lone = weights * (clicks < 1.5) + 1e-6
    usual = groups.sizes @ lone / lone.sum(0)
    apart = groups.sizes[:, None] - usual
    follows = tastes @ points.T  # a state is built from the items clicked just before it
    after = np.exp(FOLLOWING * (follows - follows.mean(0)))
    np.fill_diagonal(after, 0)
    clues = columns(
        apart,
        np.abs(apart),
        np.sqrt((lone * apart**2).sum(0) / lone.sum(0)),
        log(after @ weights / after.mean(), 1),
        log(after.T @ weights / after.mean(), 1),
        cosine,
        cosine - cosine.max(1, keepdims=True),
        parts,
        log(near @ weights / (near @ weights.sum(1, keepdims=True) + 1e-6), 1e-3),
        log(near @ weights, 1),
        towards(tastes, tastes),
        towards(tastes, points),
        towards(points, tastes),
        towards(unit(vectors), unit(centred(rows))),
        log(clicks),
        log(members.sum(1, keepdims=True), 1e-2),
        log(members.sum(0), 1e-2),
    )
    return Question(log(members, 1e-3).ravel(), clues.reshape(members.size, -1))
