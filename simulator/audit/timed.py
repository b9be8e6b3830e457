"""Which of a batch's items were timed, and which of them suits the timing of an upload.

A click adds a sign times its item's hashed words to the gradient of `depths`. A sum has far more
cells than items, so it gives each item's sign. If untimed clicks sent none, it would show them too.
"""

from collections.abc import Mapping

import numpy as np
from scipy.special import ndtr

from dares.shared.agents.sequence import depth
from dares.shared.arrays import Array, Floats, Ints
from dares.shared.catalog.items import ItemTable
from dares.simulator.audit.geometry import columns, lengths, log
from dares.simulator.audit.traces import Reads

ROUNDS = 6
USUAL_ERROR = 0.6  # the deviation of a read's part in a sum, once its update is clipped
ROUNDING = 3e-4  # the least variance of a cell


def find_reads(
    gradient: Mapping[str, Floats], weights: Mapping[str, Floats], table: ItemTable, items: Ints
) -> Reads:
    """Regress the sum on the words of its `items`, of which each may have a read or none.

    Each round gives less room to those that seem to have none, so that shared words mislead less.
    """
    hashed, told = table.derived(depth.hashed_words).take(items), gradient["depths"] / depth.SMALL
    words = hashed.dense().astype(float)
    words /= lengths(words).clip(min=1)[:, None]
    overlaps, along = words @ words.T, words @ told
    chances, noise = np.full(len(items), 0.5), ROUNDING + np.median(told**2)
    for _ in range(ROUNDS):
        room = USUAL_ERROR**2 * chances.clip(min=1e-4)
        covariance = np.linalg.inv(overlaps / noise + np.diag(1 / room))
        errors, variances = covariance @ along / noise, covariance.diagonal()
        noise = max(ROUNDING, np.mean((told - errors @ words) ** 2))
        sharpness = (1 / variances - 1 / room).clip(min=1e-6)  # of what the sum alone says
        slab = sharpness + USUAL_ERROR**-2
        evidence = ((errors / variances) ** 2 / slab - np.log(slab * USUAL_ERROR**2)) / 2
        chances = (1 + np.tanh(evidence / 2)) / 2
    touched = (words > 0) @ (told != 0).astype(float) / (words > 0).sum(1).clip(min=1)
    expected = depth.depths_of(weights, hashed)
    return Reads(*columns(chances, np.arcsinh(evidence), touched, errors, expected).T)


def read_clues(reads: Reads, counts: Floats, pause_depth: float) -> Floats:
    """[items, clues] for an upload whose pause, if it was all one read, had `pause_depth`."""
    chances, errors = reads.chances, reads.errors
    foreseen: Array = 2 * ndtr((reads.expected - pause_depth) / depth.BLUR) - 1  # the mean sign
    return columns(
        *reads,
        np.abs(errors),
        foreseen,
        errors * foreseen,
        np.tanh(10 * errors) * np.tanh(5 * foreseen),
        chances * np.abs(log(np.abs(errors), 0.05) - log(np.abs(foreseen), 0.05)),
        log(counts),
        chances / counts,
        np.log1p(chances.sum()),
    )
