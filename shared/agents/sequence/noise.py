"""Noise that keeps a batch's sum from being sorted back into its devices.

A clicked item's row moves along the state of whoever clicked it, and a state shows the clicks
before. One episode's states are nearly alike, so its rows would form a tight cluster in the sum.
This is no formal guarantee: docs/privacy.md has what an audit can still read.
"""

import hashlib
from collections.abc import Sequence

import numpy as np

from dares.shared.agents.agent import Agent
from dares.shared.arrays import Array, Floats, Ints
from dares.shared.catalog.items import ItemTable
from dares.shared.episodes import Episode
from dares.shared.privacy.masks import gaussians


class RowNoiseAgent(Agent):
    """An agent with the tensor `rows` and the option `row_noise`."""

    privacy_floors = ("row_noise",)

    def gradients(
        self, flat: Floats, items: ItemTable, episodes: Sequence[Episode]
    ) -> tuple[Floats, Ints]:
        """The gradients of `loss`, plus `row_noise`."""
        result, counters = super().gradients(flat, items, episodes)
        d_rows = self.layout.split(result)["rows"]
        blur_clicked_rows(d_rows, items, episodes, self.options.row_noise)
        return result, counters


def variance_for(clicks: Ints) -> Array:
    """1 for one click. More rows average noise away, until an episode drifts by itself."""
    variance: Array = ((clicks + 3) * (41 - clicks) / 160).clip(min=1 / 3)
    return variance


def blur_clicked_rows(
    d_rows: Floats, items: ItemTable, episodes: Sequence[Episode], strength: float
) -> None:
    """Add zero-mean noise to the clicked items' `d_rows` [devices, slots, width], in proportion."""
    slots, width = d_rows.shape[1:]
    clicks = [episode.clicks for episode in episodes]
    devices = np.arange(len(clicks)).repeat([*map(len, clicks)])
    clicked = items.slots[np.concatenate(clicks)]
    devices, clicked = np.divmod(np.unique((devices * slots + clicked)[clicked >= 0]), slots)
    counts = np.bincount(devices, minlength=len(episodes))
    rows, variances = d_rows[devices, clicked], variance_for(counts[devices])
    deviations = strength * np.sqrt(variances * np.mean(rows**2, axis=1))[:, None]
    noise = secret_gaussians("row", episodes, counts.tolist(), width)
    d_rows[devices, clicked] = rows + deviations * noise


def secret_gaussians(
    kind: str, episodes: Sequence[Episode], counts: Sequence[int], width: int
) -> Array:
    """[sum of counts, width]. The seed of a real device's episode is secret: SHAKE keeps it so."""
    streams = [
        hashlib.shake_128(f"dares {kind} noise {episode.seed}".encode()).digest(8 * width * count)
        for episode, count in zip(episodes, counts, strict=True)
    ]
    bits = np.frombuffer(b"".join(streams), "<u4").reshape(sum(counts), 2, width)
    uniform = (bits + 1.0) / 2**32
    noise: Array = gaussians(uniform[:, 0], uniform[:, 1])[0]
    return noise
