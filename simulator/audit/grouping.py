"""Taking a batch's sum apart again.

A clicked item's row moves towards the state of the person who clicked it, and one person's states
are alike. So the rows of a sum fall into groups, about one for each episode.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.special import expit

from dares.shared.arrays import Array, Floats, Ints
from dares.simulator.audit.geometry import centred, columns, log, shares, unit, whitened
from dares.simulator.audit.guesser import Guesser, Question
from dares.simulator.audit.watching import Sighting, Visit

SPARE_GROUPS = 1.25  # for each device, since an episode may fall into two
MAX_GROUPS = 160
MIN_CLICKS = 0.2  # expected in a row, for it to be grouped
NEIGHBOURS = 8
SHARPNESS = 12
ROUNDS = 5
REFINEMENTS = 2


@dataclass(frozen=True, eq=False)
class Groups:
    items: Ints  # [rows] ascending
    rows: Array  # [rows, width] how each moved, at unit length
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
    odds: Mapping[Sighting, Floats], known: Sequence[Visit], rng: np.random.Generator
) -> dict[Sighting, Groups]:
    """Cluster each sum, then learn from the `known` devices who really belongs in a group.

    `odds` are each item's log odds of being a click of any one device in the sum.
    """
    groups = {sighting: _clustered(sighting, own) for sighting, own in odds.items()}
    for _ in range(REFINEMENTS):
        groups = _refined(groups, known, rng)
    return groups


def _clustered(sighting: Sighting, odds: Floats) -> Groups:
    clues = sighting.clues
    clicks = sighting.devices * expit(odds[clues.top].astype(np.float32))
    count = min(MAX_GROUPS, round(SPARE_GROUPS * sighting.devices), len(clicks))
    kept = clicks >= min(MIN_CLICKS, np.sort(clicks)[-count])
    clicks, points = clicks[kept], whitened(clues.rows[kept].astype(np.float32))
    weighted = points * np.minimum(clicks, 1 / np.maximum(clicks, 1))[:, None]  # lone clicks lead

    cosines = points @ points.T
    np.fill_diagonal(cosines, 0)
    density = np.sort(cosines)[:, -NEIGHBOURS:].mean(1) * np.minimum(clicks, 1)
    modes = unit(shares(8 * cosines) @ weighted)
    modes = unit(shares(10 * modes @ modes.T) @ weighted)
    left, seeds = density.copy(), []
    for _ in range(count):  # the densest places first, each away from those before it
        seeds.append(modes[left.argmax()])
        left = np.minimum(left, density * (1 - (modes @ seeds[-1]).clip(min=0) ** 2))
    centres = np.array(seeds)
    for _ in range(ROUNDS):
        members = shares(SHARPNESS * points @ centres.T)
        centres = unit(members.T @ weighted)
    members = np.minimum(1, members * clicks[:, None])
    return Groups(clues.top[kept], clues.rows[kept], clicks, members.astype(np.float16))


def _refined(
    groups: Mapping[Sighting, Groups], known: Sequence[Visit], rng: np.random.Generator
) -> dict[Sighting, Groups]:
    @lru_cache(maxsize=1)
    def questions(sighting: Sighting) -> Question:
        return _membership(groups[sighting], sighting)

    def column(visit: Visit) -> tuple[Question, Ints]:
        own, (prior, clues) = groups[visit.sighting], questions(visit.sighting)
        cells = slice(own.holding(visit.clicks), None, own.members.shape[1])
        return Question(prior[cells].copy(), clues[cells].copy()), own.found(visit.clicks)

    order = {sighting: place for place, sighting in enumerate(groups)}
    guesser = Guesser.fit(sorted(known, key=lambda visit: order[visit.sighting]), column, rng)
    refined = {}
    for sighting, own in groups.items():
        members = expit(guesser(questions(sighting))).reshape(own.members.shape)
        refined[sighting] = Groups(own.items, own.rows, own.clicks, members.astype(np.float16))
    return refined


def _membership(groups: Groups, sighting: Sighting) -> Question:
    """For each row and group: is this item in that episode?"""
    rows, members = groups.rows.astype(np.float32), groups.members.astype(np.float32)
    points, clicks = whitened(rows), groups.clicks[:, None]
    vectors = centred(sighting.vectors[groups.items].astype(np.float32))
    tastes = whitened(vectors)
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
    clues = columns(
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
