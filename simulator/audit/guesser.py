"""The part of an attack that learns: a small network that corrects a prior, starting from none."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Self, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from dares.shared.agents.libraries import softmax
from dares.shared.arrays import Array, Floats, Ints

UNITS = (32, 16)
MAX_QUESTIONS = 6000
WRONG_ANSWERS = 150_000  # sampled for training, over all questions
MAX_EPOCHS = 8
MAX_STEPS = 800
TAUGHT = 0.85  # of the samples
CHECKS = 10
BATCH = 1024
LEARNING_RATE = 0.01

Case = TypeVar("Case")
Layers = list[tuple[Floats, Floats]]  # the weights and the bias of each


class Question(NamedTuple):
    """Which of some candidates are true?"""

    prior: Floats  # [candidates] log odds, up to a constant
    clues: Array  # [candidates, clues]


@dataclass(frozen=True)
class Guesser:
    layers: Layers  # none: it answers with the prior

    @classmethod
    def fit(
        cls,
        cases: Sequence[Case],
        pose: Callable[[Case], tuple[Question, Ints]],
        rng: np.random.Generator,
    ) -> Self:
        """`pose` gives a case's question and its true candidates."""
        chosen = np.sort(rng.permutation(len(cases))[:MAX_QUESTIONS])
        samples = [_sample(*pose(cases[n]), WRONG_ANSWERS / len(chosen), rng) for n in chosen]
        if not any(truth.any() for _, _, truth in samples):
            return cls([])
        return cls(_train(*map(np.concatenate, zip(*samples, strict=True)), rng=rng))

    def __call__(self, question: Question) -> Floats:
        """Each candidate's log odds."""
        if not self.layers:
            return question.prior
        values = _inputs(question)
        for weights, bias in self.layers[:-1]:
            values = np.maximum(values @ weights + bias, 0)
        weights, bias = self.layers[-1]
        return question.prior + (values @ weights + bias)[:, 0]


def _inputs(question: Question) -> Floats:
    return np.hstack([question.prior[:, None], question.clues], dtype=np.float32)


def _sample(
    question: Question, truth: Ints, wrong: float, rng: np.random.Generator
) -> tuple[Array, Array, Array]:
    """Every true candidate and some false ones, the likelier more often: inputs, offsets, truth.

    The offset undoes the sampling, so that the odds come out right for whole questions.
    """
    prior, labels = question.prior, np.zeros(len(question.prior), bool)
    labels[truth] = True
    chance = np.minimum(1, wrong * (softmax(prior) + 1 / len(prior)) / 2)
    kept = labels | (rng.random(len(prior)) < chance)
    inputs = _inputs(Question(prior[kept], question.clues[kept]))
    return inputs, prior[kept] - np.log(chance[kept]), labels[kept]


def _train(inputs: Array, offsets: Array, truth: Array, *, rng: np.random.Generator) -> Layers:
    """The last cases only choose when to stop: an attack that overfits would hide a leak."""
    mean, spread = inputs.mean(0), inputs.std(0) + 1e-3
    x, offset, y = (
        torch.tensor(part, dtype=torch.float32)
        for part in ((inputs - mean) / spread, offsets, truth)
    )
    sizes = pairwise([inputs.shape[1], *UNITS])
    initial = [rng.normal(0, (2 / n) ** 0.5, (n, m)) for n, m in sizes] + [np.zeros((UNITS[-1], 1))]
    layers = [(torch.from_numpy(part).float(), torch.zeros(part.shape[1])) for part in initial]
    parameters = [part.requires_grad_() for layer in layers for part in layer]
    optimizer = torch.optim.AdamW(parameters, LEARNING_RATE, weight_decay=0.05)

    def loss(rows: Tensor | slice) -> Tensor:
        values = x[rows]
        for matrix, shift in layers[:-1]:
            values = torch.addmm(shift, values, matrix).relu()
        odds = offset[rows] + (values @ layers[-1][0] + layers[-1][1])[:, 0]
        return binary_cross_entropy_with_logits(odds, y[rows])

    taught = max(1, int(TAUGHT * len(x)))
    steps = min(MAX_STEPS, 100 + MAX_EPOCHS * taught // BATCH)
    lowest, best = np.inf, Layers()
    with torch.enable_grad():
        for step in range(steps):
            optimizer.param_groups[0]["lr"] = LEARNING_RATE * (1 - step / steps)
            optimizer.zero_grad()
            torch.autograd.backward(loss(torch.from_numpy(rng.integers(taught, size=BATCH))))
            optimizer.step()
            checking = (step + 1) % (steps // CHECKS) == 0
            if checking and (held := loss(slice(taught - 1, None)).item()) < lowest:
                lowest = held
                best = [(m.detach().numpy().copy(), b.detach().numpy().copy()) for m, b in layers]
    first, bias = best[0]
    return [(first / spread[:, None], bias - mean / spread @ first), *best[1:]]
