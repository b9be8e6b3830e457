"""The click rate that another policy would have had, from a log with probabilities.

The unit is one item in one visit, so a click must not depend on the rest of the slate. The
estimates hold for the states in the log: they do not see how that policy would change readers.
"""

from typing import NamedTuple

import numpy as np

from dares.shared.arrays import Array, Flags, Ints
from dares.shared.errors import DataError

PRIOR_SHOWINGS = 5  # at the overall click rate, which each kind's rate starts from


class Logged(NamedTuple):
    """One row for each item that could have been shown in each visit."""

    visit: Ints  # counted from 0
    shown: Flags
    probability: Array  # that it would be shown; read only where it was
    clicked: Flags
    kind: Ints  # rows of one kind share a click rate in the model of rewards


class Estimate(NamedTuple):
    value: float
    error: float  # standard error, with visits as the independent units


def estimates(log: Logged, target: Array) -> dict[str, Estimate]:
    """`ips`, `snips` (self-normalised) and `dr` (doubly robust).

    `target` is the probability that the other policy shows each row. The logging policy must give
    every such row some chance.
    """
    known = log.probability[log.shown]
    if not (len(known) and ((known > 0) & (known <= 1)).all()):
        raise DataError("the log needs shown items, each with a probability above 0 and at most 1")
    weights = np.zeros(len(target))
    weights[log.shown] = target[log.shown] / known
    guesses = _modelled_rates(log)

    def ratio(above: Array, below: Array) -> Estimate:
        tops, bottoms = np.bincount(log.visit, above), np.bincount(log.visit, below)
        if not (total := bottoms.sum()):
            return Estimate(0.0, 1.0)  # nothing is known
        value = tops.sum() / total
        return Estimate(float(value), float(np.linalg.norm(tops - value * bottoms) / total))

    return {
        "ips": ratio(weights * log.clicked, target),
        "snips": ratio(weights * log.clicked, weights),
        "dr": ratio(target * guesses + weights * (log.clicked - guesses), target),
    }


def _modelled_rates(log: Logged) -> Array:
    """Each row's click rate by kind. Odd visits are fitted on even ones, and even on odd."""
    rates, size = np.zeros(len(log.visit)), int(log.kind.max()) + 1
    for parity in (0, 1):
        own = log.visit % 2 == parity
        kinds, clicked = log.kind[~own & log.shown], log.clicked[~own & log.shown]
        prior = PRIOR_SHOWINGS * clicked.sum() / max(len(clicked), 1)
        showings = np.bincount(kinds, minlength=size) + PRIOR_SHOWINGS
        rates[own] = ((np.bincount(kinds, clicked, size) + prior) / showings)[log.kind[own]]
    return rates
