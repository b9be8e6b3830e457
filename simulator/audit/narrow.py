"""A reader who keeps coming back for one rare subject: after how many visits can a server name it?

No one batch gives them away, but the subject is a little too frequent in every batch of theirs.
The subjects and these readers are synthetic. Counts add up, so their clicks are added to the
counts of the run's real batches. The attack reads no gradient.
"""

from collections.abc import Mapping

import numpy as np

from dares.shared.agents.libraries import softmax
from dares.shared.arrays import Floats
from dares.simulator.audit.clues import COUNTS
from dares.simulator.audit.scoring import Figures
from dares.simulator.audit.watching import Sighting

SUBJECTS = 50  # each item belongs to one, at random
FOCUS = 0.8  # of such a reader's clicks are on their subject; the rest are like anyone's
VISIT_CLICKS = 3  # one to an update, in successive batches
VISITS = (1, 2, 3, 5, 10, 20)
READERS = 1000


def attack_interests(priors: Mapping[Sighting, Floats], rng: np.random.Generator) -> Figures | None:
    """The share of readers whose subject is `named` after so many visits, and the `visits` that
    it takes for half of them. `priors` are each sum's log odds for each item.

    None if the run has too few batches for a visit.
    """
    sums = sorted(priors, key=lambda sighting: sighting.step)
    if not (most := min(VISITS[-1], len(sums) // VISIT_CLICKS)):
        return None
    subject_of = rng.permutation(len(priors[sums[0]])) % SUBJECTS
    counts, shares = (
        np.array([np.bincount(subject_of, own, SUBJECTS) for own in by_item])  # [sums, subjects]
        for by_item in (
            [own.clues.items[:, COUNTS] * own.devices for own in sums],
            [softmax(priors[own]) for own in sums],
        )
    )
    expected = shares * counts.sum(1, keepdims=True) + 1e-3
    named, clicks = np.zeros(most), np.arange(most * VISIT_CLICKS)
    for subject in rng.integers(SUBJECTS, size=READERS):
        starts = VISIT_CLICKS * rng.choice(len(sums) // VISIT_CLICKS, most, replace=False)
        own = (starts[:, None] + np.arange(VISIT_CLICKS)).ravel()
        usual = (np.log(expected[own]) + rng.gumbel(size=(len(own), SUBJECTS))).argmax(1)
        seen = counts[own]
        seen[clicks, np.where(rng.random(len(own)) < FOCUS, subject, usual)] += 1
        # How much likelier each subject's count is with such a reader, if counts are Poisson.
        evidence = np.log(1 - FOCUS + FOCUS * seen / expected[own]).cumsum(0)
        named += evidence[VISIT_CLICKS - 1 :: VISIT_CLICKS].argmax(1) == subject
    halves = np.flatnonzero(2 * named >= READERS)
    return {
        "visits": int(halves[0]) + 1 if len(halves) else None,
        "named": {str(n): float(named[n - 1] / READERS) for n in VISITS if n <= most},
        "chance": 1 / SUBJECTS,
    }
