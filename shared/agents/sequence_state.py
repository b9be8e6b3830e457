"""From a person's latest clicks to the vector that items are scored against.

Each head averages the clicks' vectors with weights that it learns from two things: how many clicks
ago each one was, and how long before the latest click. So a basket can be read as a set, and last
year's clicks differently from this visit's.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from dares.shared.agents.agent import Weights
from dares.shared.arrays import Array, Floats, Ints, Times
from dares.shared.episodes import Log

DECAYS = (2.0, 0.35, 0.07, 0.005, 0.2)  # per click, before learning; the last head is for words
POOLS = len(DECAYS) - 1
BANDS = 16  # of each logarithmic scale
BURST_SECONDS = 600.0
HIDDEN = -1e4  # a logit that a softmax turns into exactly zero
SLOW = 0.3  # scales weights that act on every item, and so their steps
MIX = 0.5  # likewise for the dense layers, with their inputs at unit length
BIAS = 3.5  # added to a state's first coordinate, so that an item's serves as its bias


@dataclass(frozen=True, eq=False)
class Window:
    """The clicks behind some states of one person: `memory` earlier ones, then those since."""

    items: Ints  # [clicks] padded on the left
    times: Times  # [clicks]
    padding: int
    ends: Ints  # [states] how much of the window came before each state
    counts: Ints  # [states] the person's clicks before each state, in all
    inputs: Floats  # [states, user width + context width]

    @classmethod
    def before(cls, events: Ints, log: Log, context: Floats, memory: int) -> Self:
        """For the states just before `events`, which ascend; `len(log)` means now."""
        clicks = np.flatnonzero(log.clicked)
        counts = np.searchsorted(clicks, events)
        padding = max(0, memory - int(counts[0]))
        kept = clicks[counts[0] - memory + padding : counts[-1]]
        items, times = np.zeros(padding + len(kept), np.int64), np.zeros(padding + len(kept))
        items[padding:], times[padding:] = log.items[kept], log.times[kept]
        inputs = np.hstack([log.profile[None].repeat(len(events), 0), context], dtype=np.float32)
        return cls(items, times, padding, memory + counts - counts[0], counts, inputs)


class States(NamedTuple):
    vectors: Tensor  # [devices, states, width]
    echoes: Tensor  # [devices, states, clicks] what sharing words with each click is worth
    heads: Tensor  # [devices, states, 3] the policy's offset, and two terms of the value


def initial_network(
    width: int, units: int, inputs: int, rng: np.random.Generator
) -> dict[str, Array]:
    """It starts as a plain sum of the heads: "more like what you clicked"."""
    return {
        "recency": np.zeros((len(DECAYS), BANDS)),
        "elapsed": np.zeros((len(DECAYS), BANDS)),
        "gates": np.zeros((3 * BANDS, len(DECAYS))),
        "gains": np.full((POOLS, width), 0.5 / SLOW),
        "linear": np.zeros((POOLS * width + inputs + 1, width)),
        "hidden": rng.normal(0, 1 / MIX, (POOLS * width + inputs + 1, units)),
        "output": np.zeros((units, width)),
        "heads": np.zeros((units + 1, 3)),
    }


def encode(
    weights: Weights, windows: Sequence[Window], clicks: Tensor, memory: int, kept: Tensor | float
) -> States:
    """`clicks` [devices, clicks, width] are the windows' vectors; `kept` is a dropout mask."""
    devices, _, width = clicks.shape
    attention, gates = _attend(weights, windows, memory)
    states = attention.shape[2]
    pools = (attention[:, :POOLS].flatten(1, 2) @ clicks).view(devices, POOLS, states, width)
    lengths = (pools.square().mean(3, keepdim=True) + 1e-3).rsqrt()
    pools = (pools * (lengths * gates[:, :POOLS])).transpose(
        1, 2
    )  # [devices, states, pools, width]

    inputs, one = stack([window.inputs for window in windows]), torch.ones(devices, states, 1)
    features = torch.cat([pools.flatten(2), inputs, one], 2) * (MIX / math.sqrt(POOLS * width))
    hidden = torch.relu(features @ weights["hidden"]) * kept
    vectors = (
        (pools * (SLOW * weights["gains"][:, None])).sum(2)
        + features @ weights["linear"]
        + (hidden * (MIX / math.sqrt(POOLS * width))) @ weights["output"]
        + BIAS * torch.eye(1, width)
    )
    heads = torch.cat([hidden.detach() / hidden.shape[2], one], 2) @ weights["heads"]
    return States(vectors, 3 * attention[:, POOLS] * gates[:, POOLS], heads)


def stack(arrays: Sequence[Array]) -> Tensor:
    """Put devices side by side, padding the first axis of each on the right with zeros."""
    shape = len(arrays), max(map(len, arrays)), *arrays[0].shape[1:]
    stacked = np.zeros(shape, arrays[0].dtype)
    for row, array in zip(stacked, arrays, strict=True):
        row[: len(array)] = array
    return torch.from_numpy(stacked)


def _attend(weights: Weights, windows: Sequence[Window], memory: int) -> tuple[Tensor, Tensor]:
    """Each head's weights [devices, heads, states, clicks] and gate [devices, heads, states, 1]."""
    times = stack([window.times for window in windows])
    latest = (stack([window.ends for window in windows]) - 1).clamp(min=0)  # [devices, states]
    places = torch.arange(times.shape[1])
    padding = torch.tensor([window.padding for window in windows])[:, None, None]
    ago = latest[..., None] - places  # [devices, states, clicks]
    visible = (ago >= 0) & (ago < memory) & (places >= padding)
    ago = ago.clamp(0, memory - 1)
    seconds = (times.gather(1, latest)[..., None] - times[:, None]).float().clamp(min=0)
    elapsed = _band(seconds / 2, 0.7)

    steps = torch.arange(memory)
    by_ago = weights["recency"][..., _band(steps, 2)] - torch.tensor(DECAYS)[:, None] * steps
    logits = _look_up(by_ago, ago) + _look_up(weights["elapsed"], elapsed)
    attention = (logits + HIDDEN * ~visible[:, None]).softmax(3)

    situation = [
        _band(stack([window.counts for window in windows]), 1.5),
        _band((visible & (seconds < BURST_SECONDS)).sum(2), 2) + BANDS,
        elapsed.gather(2, (latest[..., None] - 1).clamp(min=0))[..., 0] + 2 * BANDS,
    ]
    gates = 1 + SLOW * _look_up(weights["gates"].mT, torch.stack(situation, 2)).sum(3, keepdim=True)
    return attention, gates * visible.any(2)[:, None, :, None]


def _band(amounts: Tensor, per_doubling: float) -> Tensor:
    return (per_doubling * torch.log2(1.0 + amounts)).long().clamp(max=BANDS - 1)


def _look_up(tables: Tensor, index: Tensor) -> Tensor:
    """`tables` [devices, heads, n] at `index` [devices, a, b] gives [devices, heads, a, b]."""
    flat = index.flatten(1)[:, None].expand(-1, tables.shape[1], -1)
    return tables.gather(2, flat).view(*tables.shape[:2], *index.shape[1:])
