"""LinUCB with disjoint models (Li, Chu, Langford and Schapire, 2010): one for each action."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np
import torch
from pydantic import Field
from scipy.linalg import cholesky, solve_triangular

from dares.server.learning.optimizer import Optimizer
from dares.shared.agents.agent import Scorer, Weights
from dares.shared.agents.paper.network import PaperOptions
from dares.shared.arrays import Array, Floats, Ints
from dares.shared.catalog.items import ItemTable
from dares.simulator.rl.central import Baseline
from dares.simulator.rl.replay import Replay


class Ridge:
    """Ridge regression with an intercept, kept as the inverse of its Gram matrix."""

    def __init__(self, width: int, ridge: float) -> None:
        self._inverse = np.eye(width + 1) / ridge
        self._moments = np.zeros(width + 1)
        self.weights = np.zeros(width + 1)  # the intercept is last

    def upper_bounds(self, states: Floats, alpha: float) -> Array:
        """Each estimate, plus `alpha` times its uncertainty."""
        rows = _with_ones(states)
        variances = np.einsum("ij,ij->i", rows @ self._inverse, rows)
        bounds: Array = rows @ self.weights + alpha * np.sqrt(variances.clip(min=0))
        return bounds

    def update(self, states: Floats, rewards: Array) -> None:
        """Take in several rows at once, by the Woodbury identity."""
        if not len(states):
            return
        rows = _with_ones(states)
        projected = rows @ self._inverse
        root = cholesky(np.eye(len(rows)) + projected @ rows.T, lower=True, check_finite=False)
        half = solve_triangular(root, projected, lower=True, check_finite=False)
        self._inverse -= half.T @ half
        self._moments += rewards @ rows
        self.weights = self._inverse @ self._moments


class LinUCBOptions(PaperOptions):
    alpha: float = Field(0.5, ge=0, le=100)
    ridge: float = Field(1.0, ge=1e-3, le=1e6)
    episodes: int = Field(4, ge=1, le=100)  # read between two updates


class LinUCB(Baseline):
    name = "linucb"
    options_type: ClassVar[type[LinUCBOptions]] = LinUCBOptions
    options: LinUCBOptions
    search_space: ClassVar[Mapping[str, Any]] = {"alpha": (0.1, 10.0), "ridge": (0.1, 100.0)}

    def initial(self, rng: np.random.Generator) -> dict[str, Floats]:
        """Of the expected reward of *recommend*, less that of *withhold*."""
        return {"difference": np.zeros(self.states.width + 1, np.float32)}

    def learn(self, replay: Replay, optimizer: Optimizer) -> Iterator[Ints]:
        options = self.options
        no, yes = (Ridge(self.states.width, options.ridge) for _ in range(2))
        for states, clicked, _, _ in replay.shuffled(options.episodes):
            lead = yes.upper_bounds(states, options.alpha) - no.upper_bounds(states, options.alpha)
            recommended = np.where(lead == 0, replay.rng.random(len(lead)) < 0.5, lead > 0)
            rewards, counts = self.judge(recommended, clicked)
            yes.update(states[recommended], rewards[recommended])
            no.update(states[~recommended], rewards[~recommended])
            optimizer.start_from((yes.weights - no.weights).astype(np.float32))
            yield counts

    def scorer(self, weights: Weights, items: ItemTable) -> Scorer:
        """Since x = relu(x) - relu(-x), the paper's scorer serves, with two units."""
        slopes, intercept = weights["difference"][:-1, None], weights["difference"][-1:, None]
        signs = torch.tensor([[1.0, -1.0]])
        network = {
            "hidden.weight": slopes * signs,
            "hidden.bias": torch.zeros(1, 2),
            "heads.weight": signs.T,
            "heads.bias": intercept,
        }
        return super().scorer(network, items)


def _with_ones(states: Floats) -> Array:
    return np.column_stack([states, np.ones(len(states))])
