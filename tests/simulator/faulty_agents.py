"""Agents with the mistakes that users make. Other processes import them by this module's name."""

import numpy as np
import torch

from dares.shared.agents.agent import Agent


class Sound(Agent):
    name = "faulty"

    def initial(self, rng):
        return {"bias": np.zeros(2, np.float32), "scale": np.ones(1, np.float32)}

    def loss(self, weights, items, episodes):
        losses = weights["bias"].sum(1) + weights["scale"][:, 0] ** 2
        return self.spoiled(losses, weights), np.ones((len(episodes), 4), np.int64)

    def spoiled(self, losses, weights):
        return losses

    def scorer(self, weights, items):
        scores = np.arange(len(items), dtype=np.float32)
        return lambda query: scores if query.candidates is None else scores[query.candidates]


def _spoiling(how):
    return type("Spoiled", (Sound,), {"spoiled": lambda _, losses, weights: how(losses, weights)})


class Later(Sound):
    """Fine at first. Training lowers its bias, until this is the root of a negative number."""

    defaults = {"learning_rate": 0.2, "batch_size": 4, "concurrency": 4}  # noqa: RUF012

    def spoiled(self, losses, weights):
        return losses + (weights["bias"][:, 0] + 0.5).sqrt()


class Whole(Sound):
    def scorer(self, weights, items):
        return lambda query: np.zeros(len(items), np.float32)


class Unseeded(Sound):
    def initial(self, rng):
        return super().initial(rng) | {"scale": torch.rand(1).numpy()}


class Miscounted(Sound):
    def loss(self, weights, items, episodes):
        return super().loss(weights, items, episodes)[0], np.ones(4)


FAULTS = {
    "loss is NaN or infinite in (.) of \\1": _spoiling(lambda losses, _: losses * np.nan),
    "gradient that is NaN, in scale": _spoiling(
        lambda losses, w: losses + (0 * w["scale"][:, 0]).sqrt()
    ),
    "made from the weights": _spoiling(lambda losses, _: losses.detach()),
    "cannot learn": _spoiling(lambda losses, _: 0 * losses),
    "alone as stacked": _spoiling(lambda losses, _: losses.mean()),
    "episode.seed": _spoiling(lambda losses, _: losses * (100 * torch.randn(len(losses)))),
    "query.candidates": Whole,
    "only from its `rng`": Unseeded,
    "counters have": Miscounted,
}
