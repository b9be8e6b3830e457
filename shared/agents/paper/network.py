"""The paper's network: one hidden layer, under autograd and with a backward pass by hand."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from dares.shared.agents.actor_critic import ActorCriticOptions, Feedback, judge
from dares.shared.agents.agent import Weights
from dares.shared.arrays import Array, Flags, Floats, Ints
from dares.shared.protocol.layout import Layout


class PaperOptions(ActorCriticOptions):
    units: int = Field(100, ge=1, le=2048)
    l1: float = Field(0.001, ge=0, le=1)
    dropout: float = Field(0.3, ge=0, lt=1)


class PaperInputs(NamedTuple):
    """All of some episodes that does not depend on the weights."""

    states: Floats  # [devices, steps, width]
    kept: Floats  # [devices, steps, units] the dropout mask
    clicked: Flags  # [devices, steps]
    valid: Flags  # [devices, steps]
    draws: Array  # [devices, steps]
    following: Flags  # [devices, steps] True for the step to bootstrap from

    def only(self, device: int) -> "PaperInputs":
        return PaperInputs._make(part[device : device + 1] for part in self)

    def feedback(self, values: Floats) -> Feedback[Array]:
        return Feedback(self.clicked, self.valid, self.draws, (values * self.following).sum(1))


def heads(weights: Weights, states: Floats, kept: Floats | None = None) -> Tensor:
    """[..., outputs] of the network. `kept` [..., units] is a dropout mask."""
    hidden = (torch.from_numpy(states) @ weights["hidden.weight"] + weights["hidden.bias"]).relu()
    if kept is not None:
        hidden = hidden * torch.from_numpy(kept)
    return hidden @ weights["heads.weight"] + weights["heads.bias"]


def backpropagate(
    prepared: PaperInputs,
    versions: Sequence[tuple[Floats, int]],
    layout: Layout,
    options: PaperOptions,
    sums: int,
) -> tuple[Floats, Ints]:
    """Gradients [sums, layout.size] and counters. `versions` has weights, and how many use each.

    With one version, `sums` can be the number of devices. With one sum, each layer's gradient is a
    single product, whichever weights a device had.
    """
    devices, steps, width = prepared.states.shape
    states = prepared.states.reshape(devices * steps, width)
    kept = prepared.kept.reshape(devices * steps, -1)
    hidden, slopes = np.empty_like(kept), np.empty_like(kept)  # of the ReLU and dropout together
    outputs, networks, start = np.empty((len(states), 2), np.float32), [], 0
    for flat, users in versions:
        weights, rows = layout.split(flat), slice(start, start := start + users * steps)
        networks.append((weights, rows, users))
        own = np.matmul(states[rows], weights["hidden.weight"], out=hidden[rows])
        own += weights["hidden.bias"]
        own *= np.multiply(kept[rows], own > 0, out=slopes[rows])
        outputs[rows] = own @ weights["heads.weight"] + weights["heads.bias"]

    logits, values = outputs.T.reshape(2, devices, steps)
    judged = judge(logits, values, prepared.feedback(values), options)
    d_outputs = np.array([judged.d_logits, judged.d_values]).reshape(2, -1).T
    for weights, rows, _ in networks:
        slopes[rows] *= d_outputs[rows] @ weights["heads.weight"].T

    result = np.empty((sums, layout.size), np.float32)
    gradients, ones = layout.split(result), np.ones((1, len(states) // sums), np.float32)
    for layer, inputs, upstream in ("hidden", states, slopes), ("heads", hidden, d_outputs):
        below, above = (part.reshape(sums, ones.size, -1) for part in (inputs, upstream))
        np.matmul(below.mT, above, out=gradients[f"{layer}.weight"])
        np.matmul(ones, above, out=gradients[f"{layer}.bias"])
    penalized = torch.from_numpy(gradients["hidden.weight"])
    for weights, _, users in networks:
        signs = torch.from_numpy(weights["hidden.weight"]).sign()
        penalized.add_(signs, alpha=options.l1 * users / sums)
    return result, judged.counters
