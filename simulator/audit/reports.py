"""Which item of a batch was a device's, going by the reading time that its next update reports.

A late report adds `error * words` to the gradient of `depths`: the error of the item's expected
depth, times its hashed words. A sum holds one for nearly every member, and each member's noise.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from dares.shared.agents.agent import Agent
from dares.shared.agents.sequence import depth
from dares.shared.arrays import Array, Floats, Ints
from dares.shared.catalog.items import ItemTable
from dares.simulator.audit.geometry import columns, lengths, log
from dares.simulator.audit.reading import ReadingTimes
from dares.simulator.audit.traces import Clicked

LUCK = (np.arange(9) + 0.5) / 9  # the quantiles that stand for all reading times
UNEXPLAINED = 1e-3  # variance in a cell for each member: rounding, and reports of unknown items
MIN_LATE = 0.05  # with a smaller late share, rounding leaves nothing to read


class Reporter(NamedTuple):
    """What a server knows of a member of a batch."""

    earlier: Clicked  # by the batch that it was in before
    pause: float  # seconds since then


class ReportReader:
    def __init__(self, agent: Agent, items: ItemTable, times: ReadingTimes) -> None:
        self._split, self._times = agent.layout.split, times
        self._words = items.derived(depth.hashed_words)

    def read(
        self, gradient: Floats, weights: Floats, size: int, senders: Mapping[int, Reporter]
    ) -> dict[int, Floats]:
        """By device, [items of its earlier batch, clues]. `gradient` sums `size` updates.

        The others' reports count as Gaussian noise along the items that they may have read. So a
        word that many items share, or an item that many earlier batches held, proves little.
        """
        model = self._split(weights)
        late = min(depth.GAIN * float(model["reading"][2]), 1.0)
        if late < MIN_LATE or not senders:
            return {}
        told = self._split(gradient)["depths"] / depth.SMALL - size * depth.DECAY * model["depths"]
        items = np.unique(np.concatenate([own.earlier.items for own in senders.values()]))
        expected = depth.depths_of(model, self._words.take(items))
        means, variances = np.zeros((2, len(items)), np.float32)
        guesses = {}
        for device, (earlier, pause) in senders.items():
            own, shares = items.searchsorted(earlier.items), earlier.counts / earlier.counts.sum()
            errors = self._errors(expected[own], pause)
            mean, variance = shares * errors[0].mean(1), shares * (errors[0] ** 2).mean(1)
            means[own] += mean
            variances[own] += variance
            guesses[device] = own, errors, mean, variance
        words, total = self._whitened(items, told / late, variances, size)
        surprise, clues = total - means @ words, {}
        for device, (own, errors, mean, variance) in guesses.items():
            along = words[own] @ (surprise + mean @ words[own])
            sharpness = lengths(words[own]) ** 2
            others = (1 - variance * sharpness).clip(min=0.05)  # its own report is no noise
            clues[device] = _clues(along / others, sharpness / others, errors)
        return clues

    def _errors(self, expected: Array, pause: float) -> Array:
        """[2, items, quantiles] that a report may hold: after this pause, and after any."""
        squares = self._times.before(np.array([[pause], [np.inf]]), LUCK) ** 2
        depths = squares / (squares + self._times.median**2)
        errors: Array = ((expected[:, None] - depths[:, None]) / depth.SURPRISE).clip(-1, 1)
        return errors

    def _whitened(
        self, items: Ints, told: Array, variances: Floats, size: int
    ) -> tuple[Floats, Floats]:
        """The items' words and the sum, in a frame where all that is unknown has variance 1."""
        words = self._words.sums(items, np.arange(len(items)), len(items))
        words /= lengths(words).clip(min=1)[:, None]
        covariance = words.T * variances @ words
        covariance[np.diag_indices(len(told))] += size * (depth.READ_NOISE**2 + UNEXPLAINED)
        both = np.vstack([words, told], dtype=np.float32)
        white = solve_triangular(cholesky(covariance, lower=True), both.T, lower=True).T
        return white[:-1], white[-1]


def _clues(along: Array, sharpness: Array, errors: Array) -> Floats:
    """How much likelier the sum is if the device read each item, and what that was made from."""
    exponents = errors * along[:, None] - errors**2 * sharpness[:, None] / 2
    ratios = np.logaddexp.reduce(exponents, axis=2) - np.log(len(LUCK))
    deviations = along / np.sqrt(sharpness + 1e-6)
    return columns(
        *np.arcsinh(ratios),
        *np.arcsinh(ratios - ratios.max(1, keepdims=True)),
        np.arcsinh(deviations * errors[0].mean(1)),
        np.arcsinh(np.abs(deviations)),
        log(sharpness, 1e-2),
    )
