"""The server's optimiser: Adam without momentum, which would compound stale gradients."""

import numpy as np

from dares.shared.agents.agent import Agent
from dares.shared.arrays import Array, Floats, Ints
from dares.shared.optimizer_settings import OptimizerSettings
from dares.shared.privacy.rounding import norm

OUTLIER = 3.0  # times the typical norm


class Optimizer:
    """Everything that changes is in `state`, which is what a checkpoint stores."""

    def __init__(self, settings: OptimizerSettings, agent: Agent, weights: Floats) -> None:
        self.settings = settings
        self.agent = agent
        self.state: dict[str, Array] = {
            "weights": weights.copy(),
            "squares": np.zeros_like(weights),
            "steps": np.zeros(1, np.int64),
            "typical_norm": np.zeros(1),
        }
        if settings.average:
            self.state["average"] = weights.copy()

    @property
    def weights(self) -> Floats:
        return self.state["weights"]

    @property
    def average(self) -> Floats | None:
        return self.state.get("average")

    def step(self, gradient: Floats, staleness: float, *, clipped: bool) -> None:
        """Apply a batch's mean gradient, computed `staleness` steps ago on average."""
        state, settings = self.state, self.settings
        state["steps"] += 1
        steps = int(state["steps"][0])
        if clipped:
            self._tame(gradient)
        state["squares"] += (1 - settings.second_moment) * (gradient**2 - state["squares"])
        spread = np.sqrt(state["squares"] / (1 - settings.second_moment**steps)) + 1e-8
        state["weights"] -= settings.learning_rate * gradient / spread
        if settings.average:
            share = max(1 - settings.average, 1 / steps)
            state["average"] += share * (state["weights"] - state["average"])

    def reset_rows(self, slots: Ints) -> None:
        for vector in self.state.values():
            if vector.shape == self.weights.shape:
                for name in self.agent.row_tensors:
                    self.agent.layout.split(vector)[name][slots] = 0

    def _tame(self, gradient: Floats) -> None:
        """Shrink a gradient that is far longer than recent ones."""
        typical, length = self.state["typical_norm"], norm(gradient)
        if typical[0] and length > OUTLIER * typical[0]:
            gradient *= OUTLIER * typical[0] / length
            length = OUTLIER * typical[0]
        typical += (0.1 if typical[0] else 1.0) * (length - typical)
