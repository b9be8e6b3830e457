"""What a server can read off one gradient, be it a single update or a batch's sum."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dares.shared.agents.agent import Agent, Query
from dares.shared.arrays import Array, Floats, Ints
from dares.shared.catalog.items import ItemTable
from dares.shared.episodes import EpisodeRules, Log
from dares.simulator.audit.geometry import TINY, columns, lengths, log, unit, whitener
from dares.simulator.audit.wiring import WeightBlock, trace

PROBE_HISTORIES = (0, 10, 10, 30)  # clicks of the made-up people whose scores are watched
NUDGE = 0.01  # the largest change of a weight in a trial step
MAX_ROWS = 2048
MAX_CONTENT_CELLS = 20_000_000
OBVIOUS = 0  # the clue that the obvious attack sorts by


@dataclass(frozen=True, eq=False)
class Clues:
    """In half precision, since a run has many."""

    items: Array  # [items, clues]
    profile: Array  # [profile columns, clues]
    top: Ints  # the items whose rows moved most, ascending
    rows: Array  # [top, width] how each of those moved, beside the typical length


class Viewpoint(NamedTuple):
    """The model that a gradient was taken at."""

    weights: Floats
    scores: Floats  # [probes, items]
    progress: float  # the logarithm of its step


class Reader:
    """It uses only what a server has: the agent, the catalogue and the model."""

    def __init__(
        self, agent: Agent, items: ItemTable, rules: EpisodeRules, popularity: Ints
    ) -> None:
        self._agent, self._items = agent, items
        self._wiring = trace(agent, items, rules)
        self._clicks = -(-rules.episode_length // (1 + rules.negatives))  # of a full episode
        small = len(items) * items.content.width <= MAX_CONTENT_CELLS
        self._content = unit(items.content.dense()) if small else None
        rng, encoder = np.random.default_rng(0), agent.encoder
        self._probes = []
        for n in PROBE_HISTORIES:
            history = Log(
                items=rng.choice(len(items), n, p=(popularity + 1) / (popularity + 1).sum()),
                clicked=np.ones(n, bool),
                times=np.zeros(n),
                context=np.zeros((n, encoder.context_width), np.float32),
                profile=np.zeros(encoder.user_width, np.float32),
            )
            self._probes.append(Query(history, 0.0, np.zeros(encoder.context_width, np.float32)))

    def viewpoint(self, weights: Floats, step: int) -> Viewpoint:
        return Viewpoint(weights, self._scores(weights), float(np.log1p(step)))

    def item_rows(self, flat: Floats) -> Floats:
        """[items, width]: each item's own part of weights or a gradient. The width may be 0."""
        tensors, slots = self._agent.layout.split(flat), self._items.slots
        parts = [tensors[name].reshape(len(tensors[name]), -1) for name in self._agent.row_tensors]
        if not parts:
            return np.zeros((len(slots), 0), np.float32)
        rows: Floats = np.hstack(parts)[slots] * (slots >= 0)[:, None]
        return rows

    def read(self, gradient: Floats, at: Viewpoint, devices: int) -> Clues:
        """`gradient` is the sum of so many devices' updates, in units of the clip."""
        rows = -self.item_rows(gradient)
        influence = self._influence(gradient, at)
        clues = [influence.mean(0), influence.min(0), influence.max(0), at.scores.mean(0)]
        top = np.empty(0, np.int64)
        if rows.size:
            directions = unit(rows)
            usual = -unit(directions.mean(0))  # most items were not clicked, and are pushed down
            length, white = lengths(rows), lengths(rows @ whitener(directions))
            along = rows @ usual
            clues.insert(OBVIOUS, np.arcsinh(along / (np.median(length) + TINY)))
            clues += [log(length), log(white), directions @ usual, np.arcsinh(1e3 * along)]
            clues.append(np.einsum("ij,ij->i", directions, unit(self.item_rows(at.weights))))
            kept = min(MAX_ROWS, len(rows), 3 * devices * self._clicks // 2)
            top = np.sort(np.argsort(-white * (1.2 + directions @ usual))[:kept])
        if self._content is not None:
            for block in self._wiring.content:
                clues += _span_clues(self._content, self._block(block, gradient, at))
        return Clues(
            items=columns(*clues, at.progress).astype(np.float16),
            profile=self._profile_clues(gradient, at).astype(np.float16),
            top=top,
            rows=_relative(rows[top]).astype(np.float16),
        )

    def _scores(self, weights: Floats) -> Floats:
        score = self._agent.scorer(self._agent.tensors(weights), self._items)
        return np.stack([score(probe) for probe in self._probes])

    def _influence(self, gradient: Floats, at: Viewpoint) -> Floats:
        """[probes, items]: how much a small step down this gradient raises each score."""
        nudge = np.float32(NUDGE / (np.abs(gradient).max() + TINY))
        change = self._scores(at.weights - nudge * gradient) - at.scores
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
