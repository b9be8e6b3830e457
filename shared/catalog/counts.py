"""How often the most read items were clicked lately, at several half-lives."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from dares.shared.arrays import Array, Floats, Ints, Keys, Times

HALF_LIVES = np.array([300, 1200, 4800, 8 * 3600, 4 * 86_400, np.inf])  # seconds
DOUBT = 200.0  # clicks added to every total, so that the shares of a few clicks stay small
ENOUGH = 500.0  # clicks in a total, for its order to say what is most read
LEVELS_PER_DOUBLING = 12
TOP_LEVEL = 255
SHARES = np.r_[0, np.exp2(np.arange(1 - TOP_LEVEL, 1) / LEVELS_PER_DOUBLING)].astype(np.float32)


def remaining(seconds: Array | float) -> Times:
    """[..., half-lives]: what is left of a click after so long."""
    left: Times = np.exp2(-np.maximum(seconds, 0)[..., None] / HALF_LIVES)
    return left


@dataclass(frozen=True, eq=False)
class ClickCounts:
    """As a model publishes them: a byte each, on a logarithmic scale."""

    keys: Keys  # [counted] most used first
    levels: Array  # [counted, half-lives] 255 for all of the total, and 0 for none
    totals: Times  # [half-lives] of all items
    time: float  # of the latest batch; 0 if clicks came without a clock, and then none fades

    @classmethod
    def of(cls, keys: Keys, clicks: Array, totals: Times, time: float) -> Self:
        shares = np.maximum(clicks / np.maximum(totals, 1e-30), 1e-30)
        levels = np.rint(TOP_LEVEL + LEVELS_PER_DOUBLING * np.log2(shares)).clip(0, TOP_LEVEL)
        return cls(keys, levels.astype(np.uint8), totals.copy(), time)

    @cached_property
    def shares(self) -> Floats:
        """[counted + 1, half-lives] of each total. The last row, of zeros, is for other items."""
        levels: Array = np.vstack([self.levels, np.zeros((1, len(HALF_LIVES)), np.uint8)])
        shares: Floats = SHARES.take(levels)
        return shares

    @cached_property
    def span(self) -> int:
        """The shortest half-life with enough clicks: minutes on a busy site, or else days."""
        return int(np.r_[self.totals[:-2] >= ENOUGH, True].argmax())

    @cached_property
    def ranks(self) -> Ints:
        """[counted + 1] each one's place among the most read, from 0; and -1 for all others."""
        order = np.lexsort(-self.levels[:, self.span :].T[::-1].astype(np.int64))
        return np.append(order.argsort(), -1)

    def trust(self, times: Times) -> Floats:
        """[..., half-lives] from 0 to 1: near 1 while a total, faded to `times`, is large."""
        totals = self.totals * remaining((times - self.time) * bool(self.time))
        return np.divide(totals, totals + DOUBT).round(12).astype(np.float32)  # no subnormals


NO_COUNTS = ClickCounts.of(
    np.empty(0, np.uint64), np.empty((0, len(HALF_LIVES))), np.zeros(len(HALF_LIVES)), 0.0
)
