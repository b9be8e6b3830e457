"""The few operations that torch and NumPy spell differently, so that one network runs on both.

Training needs torch's autograd. Ranking has one tiny state, and NumPy costs a fifth as much a call.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from dares.shared.arrays import Array, Floats, Ints


class Library(NamedTuple):
    constant: Callable[[Array], Any]
    detach: Callable[[Any], Any]
    concatenate: Callable[[Sequence[Any], int], Any]
    relu: Callable[[Any], Any]  # it may overwrite its input
    softmax: Callable[[Any], Any]  # over the last axis
    # Tables [devices, heads, n] at an index [devices, ...] give [devices, heads, ...].
    look_up: Callable[[Any, Ints], Any]


def softmax(logits: Array) -> Floats:
    weights: Floats = np.exp(logits - logits.max(-1, keepdims=True))
    weights /= weights.sum(-1, keepdims=True)
    return weights


NUMPY = Library(  # for one device
    constant=np.asarray,
    detach=np.asarray,
    concatenate=np.concatenate,
    relu=lambda inputs: np.maximum(inputs, 0, out=inputs),
    softmax=softmax,
    look_up=lambda tables, index: tables.take(index[0], axis=2),
)


@cache
def torch_library() -> Library:
    import torch

    def gather(tables: torch.Tensor, index: Ints) -> torch.Tensor:
        flat = torch.from_numpy(index).flatten(1)[:, None].expand(*tables.shape[:2], -1)
        return tables.gather(2, flat).view(*tables.shape[:2], *index.shape[1:])

    return Library(
        constant=torch.from_numpy,
        detach=torch.Tensor.detach,
        concatenate=lambda parts, axis: torch.cat(list(parts), axis),
        relu=torch.relu,
        softmax=lambda logits: logits.softmax(-1),
        look_up=gather,
    )
