"""Which items compete for the next click, in each state of a stack of episodes."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from dares.shared.agents.sequence.window import Window
from dares.shared.agents.steps import StackedSteps
from dares.shared.arrays import Array, Flags, Floats, Ints, Times
from dares.shared.catalog.items import ItemTable

NEVER = 2**30


@dataclass(frozen=True, eq=False)
class Rivals:
    """All devices share the columns, so that one product serves them.

    First comes a column for each slot, then the counted items, then a sample that stands for the
    rest, and last the episodes' own items. Those count only for the devices that they belong to.
    """

    items: ItemTable
    positions: Ints  # [columns] in the item table
    slots: int
    column_of: Ints  # [items + 1] -1 for an item that has none
    offered: Ints  # [devices, steps] the column of each step's item
    log_weights: Floats  # [devices, columns] of how many items each stands for
    barred_from: Array  # [devices, columns] so many clicks of the person on, it cannot be next
    clicks: Ints  # [devices, states] of the person, before each state
    times: Times  # [devices, states]
    happened: Ints  # [devices, states] the column of the event's own item

    @classmethod
    def of(
        cls, items: ItemTable, steps: StackedSteps, events: Ints, window: Window, sample: int
    ) -> Self:
        """For the states before `events` [devices, states]."""
        logs, devices = steps.logs, np.arange(len(events))[:, None]
        slotted = np.flatnonzero(items.slots >= 0)
        by_slot = np.full(items.slots.max() + 1, -1)
        by_slot[items.slots[slotted]] = slotted
        counted = np.flatnonzero((items.counted >= 0) & (items.slots < 0))
        drawn, log_weight = _sample(items, (items.counted < 0) & (items.slots < 0), sample)
        shared, column_of = np.concatenate([by_slot, counted, drawn]), np.full(len(items) + 1, -1)
        column_of[shared] = np.arange(len(shared))
        own = np.concatenate([steps.offered, logs.items[events]], axis=1)
        others = np.unique(own[(column_of[own] < 0) & (own >= 0)])
        positions = np.concatenate([shared, others])
        column_of[others], column_of[-1] = np.arange(len(shared), len(positions)), -1

        # The spare last column takes whatever concerns an item that has none.
        log_weights = np.zeros((len(events), len(positions) + 1), np.float32)
        log_weights[:, len(shared) - len(drawn) : len(shared)] = log_weight
        barred_from = np.full(log_weights.shape, NEVER, np.int32)
        barred_from[:, len(shared) :] = barred_from[:, np.flatnonzero(by_slot < 0)] = 0
        log_weights[devices, column_of[own]], barred_from[devices, column_of[own]] = 0, NEVER
        clicks = logs.clicked.nonzero()[0]
        owners = logs.starts.searchsorted(clicks, side="right") - 1
        numbers = (np.arange(len(clicks)) - clicks.searchsorted(logs.starts)[owners] + 1).astype(
            np.int32
        )
        np.minimum.at(barred_from, (owners, column_of[logs.items[clicks]]), numbers)
        return cls(
            items=items,
            positions=positions.clip(min=0),
            slots=len(by_slot),
            column_of=column_of,
            offered=column_of[steps.offered].clip(min=0),
            log_weights=log_weights[:, :-1],
            barred_from=barred_from[:, :-1],
            clicks=window.counts.astype(np.int32),
            times=logs.times[events],
            happened=column_of[logs.items[events]],
        )

    def barred(self, devices: slice, states: int) -> Flags:
        """[devices, states, columns]: seen, or not available. What did happen never is."""
        barred = self.barred_from[devices, None] <= self.clicks[devices, :states, None]
        if self.items.timed:
            times = self.times[devices, :states, None]
            barred |= ~self.items.available(times, self.positions) & (times != 0)
        np.put_along_axis(barred, self.happened[devices, :states, None], False, axis=2)
        return barred


def _sample(items: ItemTable, rest: Flags, size: int) -> tuple[Ints, float]:
    """About `size` of `rest`: the same for all devices, and others after each batch."""
    positions = np.flatnonzero(rest)
    if len(positions) <= size:
        return positions, 0.0
    salt = np.uint64(int(items.counts.totals[-1] * 1000) % 2**32 * 0x9E3779B97F4A7C15 % 2**64)
    drawn = items.keys[positions] + salt < np.uint64(2**64 * size // len(positions))
    return positions[drawn], float(np.log(len(positions) / size))
