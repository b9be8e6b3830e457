"""What a server can read off one gradient, be it a single update or a batch's sum."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dares.shared.agents.agent import Agent, Query
from dares.shared.arrays import Array, Floats, Ints
from dares.shared.catalog.features import Encoder
from dares.shared.catalog.items import ItemTable
from dares.shared.episodes import EpisodeRules, Log
from dares.shared.protocol.model import Model
from dares.simulator.audit.geometry import TINY, columns, lengths, log, unit, whitener
from dares.simulator.audit.wiring import WeightBlock, trace

PROBE_HISTORIES = (0, 10, 10, 30)  # clicks of the made-up people whose scores are watched
NUDGE = 0.01  # the largest change of a weight in a trial step
MAX_ROWS = 2048
MAX_CONTENT_CELLS = 20_000_000
OBVIOUS, COUNTS = 0, -1  # the clues that the two attacks without learning sort by


@dataclass(frozen=True, eq=False)
class Clues:
    """In half precision, since a run has many."""

    items: Array  # [items, clues]
    profile: Array  # [profile columns, clues]
    top: Ints  # the items whose rows moved most, ascending
    rows: Array  # [top, width] how each of those moved, beside the typical length


class Viewpoint(NamedTuple):
    """A published model, at some time."""

    weights: Floats
    items: ItemTable  # with the model's rows and counts
    time: float  # 0 without a clock
    probes: list[Log]  # of made-up people; the first is empty
    scores: Floats  # [probes, items]
    progress: float  # the logarithm of its step


def item_rows(agent: Agent, flat: Floats, slots: Ints) -> Floats:
    """[slots, width]: each item's own part of weights or a gradient. The width may be 0."""
    tensors = agent.layout.split(flat)
    parts = [tensors[name].reshape(len(tensors[name]), -1) for name in agent.row_tensors]
    if not parts:
        return np.zeros((len(slots), 0), np.float32)
    rows: Floats = np.hstack(parts)[slots] * (slots >= 0)[:, None]
    return rows


def made_up_log(encoder: Encoder, clicks: Ints, time: float) -> Log:
    return Log(
        items=clicks,
        clicked=np.ones(len(clicks), bool),
        times=np.full(len(clicks), time),
        context=np.zeros((len(clicks), encoder.context_width), np.float32),
        profile=np.zeros(encoder.user_width, np.float32),
    )


class Reader:
    """It uses only what a server has: the agent, the catalogue and the model."""

    def __init__(self, agent: Agent, items: ItemTable, rules: EpisodeRules) -> None:
        self._agent, self._items = agent, items
        self._wiring = trace(agent, items, rules)
        self._clicks = -(-rules.episode_length // (1 + rules.negatives))  # of a full episode
        small = len(items) * items.content.width <= MAX_CONTENT_CELLS
        self._content = unit(items.content.dense()) if small else None

    def viewpoint(self, model: Model, time: float) -> Viewpoint:
        """Its made-up people click as the model's own counts say, so it knows nothing later."""
        items, rng = model.placed(self._items), np.random.default_rng(0)
        chances = items.shares(np.arange(len(items))).mean(1, dtype=float) + 0.01 / len(items)
        probes = [
            made_up_log(
                self._agent.encoder, rng.choice(len(items), n, p=chances / chances.sum()), time
            )
            for n in PROBE_HISTORIES
        ]
        scores = self._scores(model.training, items, probes, time)
        return Viewpoint(model.training, items, time, probes, scores, float(np.log1p(model.step)))

    def read(self, gradient: Floats, counts: Floats, at: Viewpoint, devices: int) -> Clues:
        """`gradient` sums so many updates, in units of the clip, and `counts` their clicks."""
        influence = self._influence(gradient, at)
        clues = [influence.mean(0), influence.min(0), influence.max(0)]
        owners = np.flatnonzero(at.items.slots >= 0)
        rows, weights = (
            item_rows(self._agent, flat, at.items.slots[owners]) for flat in (-gradient, at.weights)
        )
        top = owners[:0]
        if self._agent.row_tensors:
            own, moved = _row_clues(rows, weights)
            spread = np.zeros((own.shape[1], len(counts)), np.float32)
            spread[:, owners] = own.T
            clues = [spread[0], *clues, *spread[1:]]
            kept = min(MAX_ROWS, 3 * devices * self._clicks // 2)
            top = np.sort(np.lexsort([-moved, counts[owners] == 0])[:kept])
        if self._content is not None:
            for block in self._wiring.content:
                clues += _span_clues(self._content, self._block(block, gradient, at))
        clues += [log(counts, 0.01), log(counts / (counts.sum() + TINY), 1e-4), counts / devices]
        return Clues(
            items=columns(*clues).astype(np.float16),
            profile=self._profile_clues(gradient, at).astype(np.float16),
            top=owners[top],
            rows=_relative(rows[top]).astype(np.float16),
        )

    def _scores(self, weights: Floats, items: ItemTable, probes: list[Log], time: float) -> Floats:
        score = self._agent.scorer(self._agent.tensors(weights), items)
        context = np.zeros(self._agent.encoder.context_width, np.float32)
        return np.stack([score(Query(probe, time, context)) for probe in probes])

    def _influence(self, gradient: Floats, at: Viewpoint) -> Floats:
        """[probes, items]: how much a small step down this gradient raises each score."""
        nudge = np.float32(NUDGE / (np.abs(gradient).max() + TINY))
        change = (
            self._scores(at.weights - nudge * gradient, at.items, at.probes, at.time) - at.scores
        )
        change -= np.median(change, axis=1, keepdims=True)
        result: Floats = np.arcsinh(change / (np.abs(change).mean() + TINY))
        return result

    def _profile_clues(self, gradient: Floats, at: Viewpoint) -> Floats:
        """A column that no device has set leaves its weights' gradient at zero."""
        clues = []
        for block in self._wiring.profile:
            length = lengths(self._block(block, gradient, at))
            clues += [log(length), log(length / (length.max() + TINY))]
        return columns(*clues, np.full(self._agent.encoder.user_width, at.progress))

    def _block(self, block: WeightBlock, gradient: Floats, at: Viewpoint) -> Floats:
        """A block's gradient, less any L1 penalty, which the server can work out."""
        split = self._agent.layout.split
        part, signs = block.of(split(gradient)), np.sign(block.of(split(at.weights)))
        return np.subtract(part, np.median(part * signs) * signs, dtype=np.float32)


def _row_clues(rows: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """[rows, clues] of how each row moved, and [rows] how much that looks like a click."""
    directions = unit(rows)
    usual = -unit(directions.mean(0))  # most items were not clicked, and are pushed down
    length, white = lengths(rows), lengths(rows @ whitener(directions))
    along = rows @ usual
    clues = columns(
        np.arcsinh(along / (np.median(length) + TINY)),
        log(length),
        log(white),
        directions @ usual,
        np.arcsinh(1e3 * along),
        np.einsum("ij,ij->i", directions, unit(weights)),
    )
    return clues, white * (1.2 + directions @ usual)


def _relative(rows: Floats) -> Floats:
    if not rows.size:
        return rows
    result: Floats = rows / (lengths(rows).mean() + TINY)
    return result


def _span_clues(content: Floats, block: Floats) -> list[Floats]:
    """A layer's gradient is a sum over its inputs, so the features that it saw lie in its span."""
    axes, singular, _ = np.linalg.svd(block, full_matrices=False)
    inside = (content @ axes) ** 2
    relative = singular / (singular[0] + TINY)
    outside = [1 - inside @ (relative**2 / (relative**2 + cut**2)) for cut in (1e-3, 3e-2)]
    return [log(part.clip(min=0), 1e-4) for part in outside]
