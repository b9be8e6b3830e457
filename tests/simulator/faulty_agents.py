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


class Counting(Sound):
    """Its private vector counts the episodes that it has learned."""

    private_size = 1
    defaults = {"batch_size": 4, "episode_length": 8}  # noqa: RUF012

    def adapt(self, weights, items, episode):
        return np.ones(1) if episode.private is None else episode.private + 1

    def scorer(self, weights, items):
        score = super().scorer(weights, items)
        return lambda query: 0 * score(query) + (0 if query.private is None else query.private[0])


class Overflowing(Counting):
    """Fine until its third episode."""

    defaults = {"batch_size": 4, "episode_length": 1}  # noqa: RUF012

    def adapt(self, weights, items, episode):
        count = super().adapt(weights, items, episode)
        return count if count < 3 else count * np.inf


def _adapting(how):
    return type("Adapting", (Counting,), {"adapt": lambda _, weights, items, episode: how(episode)})


def _in_place(episode):
    return np.ones(1) if episode.private is None else np.add(episode.private, 1, episode.private)


FAULTS |= {
    "must define `adapt`": type("Unfinished", (Sound,), {"private_size": 1}),
    "never called": type("Sizeless", (Counting,), {"private_size": 0}),
    "must give 1 finite numbers": _adapting(lambda _: np.ones(2)),
    "in place": _adapting(_in_place),
    "keep nothing itself": _adapting(lambda _: np.random.default_rng().random(1)),
}
