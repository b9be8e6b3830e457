"""The paper's network: one hidden layer, under autograd and with a backward pass by hand."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
from pydantic import Field

from dares.shared.agents.actor_critic import ActorCriticOptions, Feedback, judge
from dares.shared.agents.agent import Weights
from dares.shared.agents.libraries import NUMPY, Library, torch_library
from dares.shared.arrays import Array, Flags, Floats, Ints, Tensor
from dares.shared.protocol.layout import Layout


class PaperOptions(ActorCriticOptions):
    units: int = Field(100, ge=1, le=2048)
    l1: float = Field(0.001, ge=0, le=1)
    dropout: float = Field(0.3, ge=0, lt=1)
    whole_pool: bool = False  # negatives may be items that the person touched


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


def forward(library: Library, weights: Mapping[str, Any], product: Any, kept: Floats | None) -> Any:
    """[..., outputs], from the states' `product` with `hidden.weight`, which it overwrites.

    Under NumPy that leaves the hidden units there. `kept` [..., units] is a dropout mask.
    """
    product += weights["hidden.bias"]
    if kept is not None:
        product *= library.constant(kept)
    return library.relu(product) @ weights["heads.weight"] + weights["heads.bias"]


def heads(weights: Weights, states: Floats, kept: Floats | None = None) -> Tensor:
    """`forward` under autograd."""
    product = torch_library().constant(states) @ weights["hidden.weight"]
    return cast(Tensor, forward(torch_library(), weights, product, kept))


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
    hidden, outputs = np.empty_like(kept), np.empty((len(states), 2), np.float32)
    networks, start = [], 0
    for flat, users in versions:
        weights, rows = layout.split(flat), slice(start, start := start + users * steps)
        networks.append((weights, rows, users))
        np.matmul(states[rows], weights["hidden.weight"], out=hidden[rows])
        outputs[rows] = forward(NUMPY, weights, hidden[rows], kept[rows])
    slopes = kept * (hidden > 0)  # of the ReLU and dropout together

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
    tensor = torch_library().constant  # torch takes signs several times faster
    for weights, _, users in networks:
        signs = tensor(weights["hidden.weight"]).sign()
        tensor(gradients["hidden.weight"]).add_(signs, alpha=options.l1 * users / sums)
    return result, judged.counters
