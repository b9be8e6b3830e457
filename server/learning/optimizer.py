"""The server's optimiser: Adam without momentum, which would compound stale gradients.

It never needs to know how long the run is. The rate settles to a floor, and a running average of
the weights does the ranking, in place of a final decay.
"""

import math
from collections.abc import Mapping
from typing import cast

import numpy as np

from dares.shared.agents.agent import Agent
from dares.shared.arrays import Array, Floats, Ints
from dares.shared.privacy.rounding import norm
from dares.shared.settings import OptimizerSettings

OUTLIER = 3.0  # times the typical norm
RATE_FLOOR = 0.25  # of the learning rate, so that an old server still follows its catalogue
AVERAGED_SHARE = 0.1  # of the steps so far, until `average` sets the limit
AVERAGED_SECONDS = 60  # the longest half-life of the average, which must keep up with the counts
ROW_RATE = 0.7  # of the learning rate
ROW_CAUTION = 0.1  # few batches touch any one row, so a stale gradient harms it less
FAINT = 0.5  # of the rows' mean gradient; a row with this much moves at half speed
COVARIANCE_DECAY = 0.9
# Some tensors start at a multiple of the rate, which falls as a root so that their noise fades.
EAGER, EAGER_STEPS, LEAST_EAGER = 6, 5, 0.1
EPSILON = 1e-8
SETTLED = 1 - 2**-25  # from here on, Adam's correction for a short past is lost in a float32


class Optimizer:
    """Everything that changes is in `state`, which is what a checkpoint stores."""

    def __init__(self, settings: OptimizerSettings, agent: Agent, weights: Floats) -> None:
        self.settings = settings
        self.agent = agent
        self.state: dict[str, Array] = {
            "weights": weights.copy(),
            "steps": np.zeros(1, np.int64),
            "inherited": np.zeros(1, np.int64),  # 1 if the first weights were trained ones
            "typical_norm": np.zeros(1),
        }
        for name, shape in agent.layout.shapes.items():
            if name in agent.row_tensors:
                width = math.prod(shape[1:])
                self.state[f"covariance/{name}"] = np.zeros((width, width))
                shape = (shape[0], 1)
            self.state[f"squares/{name}"] = np.zeros(shape, np.float32)
        if settings.average:
            self.state["average"] = weights.copy()
        self._tensors = agent.layout.split(self.weights)  # views: the state changes in place

    @property
    def weights(self) -> Floats:
        return self.state["weights"]

    @property
    def average(self) -> Floats | None:
        return self.state.get("average")

    def step(
        self,
        gradient: Floats,
        staleness: float,
        *,
        clipped: bool,
        clicks: float = math.inf,
        seconds: float = 0.0,
    ) -> None:
        """Apply a batch's mean gradient, computed `staleness` steps ago on average.

        Its updates counted so many `clicks` each, and took `seconds` to gather. It overwrites
        `gradient`.
        """
        state, settings = self.state, self.settings
        state["steps"] += 1
        steps = int(state["steps"][0])
        if clipped:
            self._tame(gradient)
        rate, delay = self._rate(steps), settings.caution * staleness
        if clicks < settings.full_clicks:  # Adam would go as far on 32 clicks as on a thousand
            rate = min(
                rate, settings.learning_rate * math.sqrt(max(clicks, 1) / settings.full_clicks)
            )
        eager = max(LEAST_EAGER, EAGER / math.sqrt(1 + steps / EAGER_STEPS))
        for name, part in self.agent.layout.split(gradient).items():
            tensor = self._tensors[name]
            if not settings.adaptive:
                tensor -= rate / (1 + delay) * part
            elif name in self.agent.row_tensors:
                self._step_rows(name, tensor, part, ROW_RATE * rate / (1 + ROW_CAUTION * delay))
            elif tensor.size:
                part /= self._spread(name, np.square(part))
                part *= rate / (1 + delay) * (eager if name in self.agent.eager_tensors else 1)
                tensor -= part
        if settings.average:
            share = max(1 - settings.average, 1 / (1 + AVERAGED_SHARE * (steps - 1)))
            share = max(share, 1 - 0.5 ** (seconds / AVERAGED_SECONDS))
            state["average"] += share * (self.weights - state["average"])

    def start_from(self, weights: Floats) -> None:
        """Carry on from trained weights, at the settled rate: the first one would undo much."""
        self.state["inherited"][0] = 1
        for vector in (self.weights, self.average):
            if vector is not None:
                vector[:] = weights

    def restore(self, state: Mapping[str, Array]) -> None:
        """Take each part of an earlier `state` that still fits: a tensor may be new or reshaped."""
        for name, array in self.state.items():
            if name in state and state[name].shape == array.shape:
                array[...] = state[name]

    def row_sizes(self) -> Floats:
        """[slots] the squared length of each item's own weights."""
        rows = [
            self._tensors[name].reshape(self.agent.capacity, -1) for name in self.agent.row_tensors
        ]
        return cast(Floats, sum(np.einsum("ij,ij->i", part, part) for part in rows))

    def reset_rows(self, slots: Ints) -> None:
        """Forget all that was learned about the last owners of these slots."""
        for name in self.agent.row_tensors:
            self.state[f"squares/{name}"][slots] = 0
            for vector in (self.weights, self.average):
                if vector is not None:
                    self.agent.layout.split(vector)[name][slots] = 0

    def _rate(self, steps: int) -> float:
        settings = self.settings
        if not settings.anneal:
            return settings.learning_rate
        left = 0 if self.state["inherited"][0] else 1 / math.sqrt(1 + steps / settings.anneal)
        return settings.learning_rate * max(RATE_FLOOR, left)

    def _step_rows(self, name: str, tensor: Floats, gradient: Floats, rate: float) -> None:
        """One second moment for each row, so a rare item learns much from each click.

        The columns are whitened first, as in Shampoo, so that weak tastes are learned together
        with popularity instead of after it.
        """
        rows = gradient.reshape(len(gradient), -1)
        covariance = self.state[f"covariance/{name}"]
        covariance *= COVARIANCE_DECAY
        covariance += rows.T @ rows
        rows = rows @ _inverse_root(covariance)
        squares = np.einsum("ij,ij->i", rows, rows)[:, None] / rows.shape[1]
        spread = self._spread(name, squares)
        # An item that nobody has clicked gets only the softmax's faint push downwards. Normalised,
        # that would soon cancel what its content says about it, so such a row barely moves.
        evidence = (spread / (FAINT * spread.mean())).clip(max=10) ** 6
        rows *= rate / spread * evidence / (1 + evidence)
        tensor *= max(0.0, 1 - rate * self.settings.row_decay)
        tensor -= rows.reshape(tensor.shape)

    def _spread(self, name: str, squares: Floats) -> Floats:
        """Take in a tensor's squared gradient, and overwrite it with what Adam divides by."""
        mean, settings = self.state[f"squares/{name}"], self.settings
        squares -= mean
        squares *= 1 - settings.second_moment
        mean += squares
        seen = 1 - settings.second_moment ** self.state["steps"].item()
        spread: Floats = np.sqrt(mean if seen > SETTLED else mean / seen, out=squares)
        spread += EPSILON + (settings.damping and settings.damping * float(spread.mean()))
        return spread

    def _tame(self, gradient: Floats) -> None:
        """Shrink a gradient that is far longer than recent ones."""
        typical, length = self.state["typical_norm"], norm(gradient)
        if typical[0] and length > OUTLIER * typical[0]:
            gradient *= OUTLIER * typical[0] / length
            length = OUTLIER * typical[0]
        typical += (0.1 if typical[0] else 1.0) * (length - typical)


def _inverse_root(covariance: Array) -> Floats:
    """Of the covariance scaled to a mean eigenvalue of 1. No direction gains more than tenfold."""
    values, vectors = np.linalg.eigh(covariance)
    relative = values.clip(min=0) / max(values.mean(), EPSILON**2)
    root: Array = vectors * (relative + 0.01) ** -0.5 @ vectors.T
    return root.astype(np.float32)
