"""A synthetic site in a trial of two arms, as the counters that its readers would send."""

import math
from typing import NamedTuple

import numpy as np

from dares.shared.trials import GROUPS, ArmCounts, lifts, trial_rates

PLACES, BATCH, CONTRIBUTIONS, COUNTER_NORM = 5, 32, 5, 196


class TrialSite(NamedTuple):
    """A tenth of readers make nearly half the visits, and a tenth click thrice the average."""

    readers: int = 20_000
    ctr: float = 0.04
    lift: float = 0.0  # of arm a
    share: float = 0.5  # of arm b
    noise: float = 0.0  # its deviation on each count of a batch, which has a visit for each member

    def looks(self, rng, visits, times):
        """The visits so far and the lift, so many times, at ever longer intervals."""
        cell = (rng.random(self.readers) < self.share) * GROUPS
        cell += rng.integers(GROUPS, size=self.readers)
        activity = rng.lognormal(0, 1.2, self.readers)
        chance = self.ctr * rng.gamma(1, 1, self.readers) * (1 + self.lift * (cell < GROUPS))
        groups, totals, done = np.zeros((2, GROUPS, 2)), np.zeros((2, 2)), 0
        for until in np.geomspace(500, visits, times):
            new, done = until - done, until
            shown = PLACES * rng.poisson(new * activity / activity.sum())
            active = np.flatnonzero(shown)
            counts = shown[active], rng.binomial(shown[active], chance[active].clip(max=1))
            sums = np.stack([np.bincount(cell[active], c, 2 * GROUPS) for c in counts], 1)
            sums, deviation = sums.reshape(groups.shape), self.noise * math.sqrt(new / BATCH)
            groups += sums + rng.normal(0, deviation, groups.shape)
            totals += sums.sum(1) + rng.normal(0, deviation, totals.shape)
            most = CONTRIBUTIONS * COUNTER_NORM if self.noise else math.inf
            arms = dict(zip("ab", map(_counts, totals, groups), strict=True))
            rates = trial_rates(arms, self.noise**2 * until / BATCH, most)
            yield until, lifts(rates)[0]

    def first_winner(self, rng, visits, times):
        """And the visits by then; None if there never is one."""
        found = ((lift.winner, n) for n, lift in self.looks(rng, visits, times) if lift.winner)
        return next(found, None)


def _counts(total, groups):
    return ArmCounts(total=total.round().tolist(), groups=groups.round().tolist())
