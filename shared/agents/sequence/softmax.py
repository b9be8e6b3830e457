"""The probability of each item being the next click, with a backward pass written by hand.

Nearly all of a long episode's work is here. Autograd would pad every device to the longest
episode, and go over [states, items] several more times.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from dares.shared.agents.sequence.items import Logits, Selection, Taste
from dares.shared.agents.sequence.rivals import Rivals
from dares.shared.agents.sequence.state import CONTENT_SCALE, HIDDEN
from dares.shared.agents.sequence.window import AGE_BANDS, Window
from dares.shared.agents.sequence.words import WordIndex
from dares.shared.arrays import Array, Floats, Ints
from dares.shared.catalog.sparse import SparseRows

GROUP_CELLS = 2**16  # of [devices, states, items], so that a group's work stays in the cache
STATE_INPUTS = ("vectors", "likes", "trend", "echoes")  # each [devices, states, ...]
WEIGHT_INPUTS = ("rows", "content", "age", "fresh")  # the same for every device
INPUTS = STATE_INPUTS + WEIGHT_INPUTS


class Group(NamedTuple):
    """What the forward pass leaves of some devices that are worked on together."""

    part: tuple[slice, slice]  # devices and states
    logits: Logits  # its `values` have become probabilities
    cosines: Floats | None  # [devices, echoed clicks, columns] by their words


def log_probabilities(
    inputs: Mapping[str, Tensor], rivals: Rivals, window: Window, states: Ints
) -> Tensor:
    """[devices, states, steps]: of each step's item in each state. Barred ones are near HIDDEN.

    `states` [devices] says how many are not padding.
    """
    tensors = [inputs[name] for name in INPUTS]
    result: Tensor = _LogSoftmax.apply(rivals, window, states, *tensors)  # type: ignore[no-untyped-call]
    return result


class _LogSoftmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rivals: Rivals, window: Window, states: Ints, *tensors: Tensor) -> Tensor:
        given = {
            name: tensor.numpy(force=True) for name, tensor in zip(INPUTS, tensors, strict=True)
        }
        selection = Selection(
            {n: given[n][0] for n in WEIGHT_INPUTS}, rivals.items, rivals.positions
        )
        result = np.full((*rivals.times.shape, rivals.offered.shape[1]), HIDDEN, np.float32)
        ctx.given, ctx.selection, ctx.rivals, ctx.window, ctx.groups = (
            given,
            selection,
            rivals,
            window,
            [],
        )
        for devices, n in _groups(states, len(rivals.positions)):
            part = devices, slice(n)
            taste = (_rows(given[name][part]) for name in STATE_INPUTS[:3])
            logits = selection.logits(Taste(*taste, rivals.times[part].ravel()))  # type: ignore[call-arg]
            values = logits.values.reshape(-1, n, len(rivals.positions))
            if (cosines := _shared_words(rivals, window, devices)) is not None:
                values += given["echoes"][part] @ cosines
            values += rivals.log_weights[devices, None]
            np.putmask(values, rivals.barred(devices, n), HIDDEN)
            values -= values.max(2, keepdims=True)
            chosen = np.take_along_axis(values, rivals.offered[devices, None], axis=2)
            # Subnormal numbers are very slow, so what is below about exp(-60) is left at zero.
            torch.threshold_(torch.from_numpy(values), -60.0, -np.inf)
            sums = np.exp(values, out=values).sum(2, keepdims=True)
            values /= sums
            result[part] = chosen - np.log(sums)
            ctx.groups.append(Group(part, logits, cosines))
        return torch.from_numpy(result)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        given, selection, rivals = ctx.given, ctx.selection, ctx.rivals
        d = {name: np.zeros(given[name].shape, np.float32) for name in INPUTS}
        features = rivals.items.content.take(rivals.positions).transposed()
        for part, logits, cosines in ctx.groups:
            devices, asked, vectors = part[0], upstream[0].numpy()[part], given["vectors"][part]
            flat = logits.values
            flat *= -asked.sum(2).reshape(-1, 1)
            d_logits = flat.reshape(*asked.shape[:2], -1)
            columns = torch.from_numpy(rivals.offered[devices, None]).expand(asked.shape)
            torch.from_numpy(d_logits).scatter_add_(2, columns, torch.from_numpy(asked))

            def by_state(rows: Floats, shape: tuple[int, ...] = asked.shape[:2]) -> Floats:
                return rows.reshape(*shape, rows.shape[1])

            d["vectors"][part] = by_state(flat @ selection.vectors.T)
            d["likes"][part] = by_state(flat @ selection.embeddings)
            if cosines is not None:
                d["echoes"][part] = d_logits @ cosines.mT
            _outer(d_logits[..., : rivals.slots], vectors, d["rows"][devices, : rivals.slots])
            if len(features.values):
                d_features = by_state(CONTENT_SCALE * _product(features, flat.T).T)
                _outer(d_features, vectors, d["content"][devices])

            d_rates = np.divide(flat, logits.rates, out=logits.rates)
            d_rates *= given["trend"][part][..., -1].reshape(-1, 1)
            d["trend"][*part, :-1] = by_state(d_rates @ selection.shares.T * logits.weights)
            d["trend"][*part, -1:] = by_state(np.vecdot(flat, logits.log_rates)[:, None])
            d_rates *= logits.fresh
            if logits.bands is None:
                d["fresh"][devices, -1] = d_rates.reshape(len(asked), -1).sum(1)
            else:
                d["age"][devices] = _by_band(flat, logits.bands, len(asked))
                d["fresh"][devices] = _by_band(d_rates, logits.bands, len(asked))
        return None, None, None, *(torch.from_numpy(d[name]) for name in INPUTS)


def _groups(states: Ints, columns: int) -> Iterator[tuple[slice, int]]:
    """Runs of devices, each with the most states that any of them has."""
    start, most = 0, 0
    for device, count in enumerate(states.tolist()):
        if device > start and (device + 1 - start) * max(most, count) * columns > GROUP_CELLS:
            yield slice(start, device), most
            start, most = device, 0
        most = max(most, count)
    yield slice(start, len(states)), most


def _shared_words(rivals: Rivals, window: Window, devices: slice) -> Floats | None:
    present, index = window.present[devices, window.echoed], rivals.items.derived(WordIndex)
    clicks, related, parts = index.matches(window.items[devices, window.echoed][present])
    if not len(parts):
        return None
    width = len(rivals.positions) + 1  # column -1, of an item that has none, is a spare one
    cosines = np.zeros((*present.shape, width), np.float32)
    columns = rivals.column_of[related]
    np.add.at(cosines.ravel(), (np.flatnonzero(present) * width)[clicks] + columns, parts)
    return cosines[..., :-1]


def _product(matrix: SparseRows, dense: Floats) -> Floats:
    parts = matrix.columns, np.ascontiguousarray(dense), matrix.offsets[:-1], matrix.values
    columns, rows, offsets, values = map(torch.from_numpy, parts)
    return embedding_bag(columns, rows, offsets, mode="sum", per_sample_weights=values).numpy()


def _rows(array: Array) -> Array:
    return array.reshape(array.shape[0] * array.shape[1], array.shape[2])


def _outer(left: Floats, right: Floats, out: Floats) -> None:
    """For each device, the sum over its states of `left` times `right`."""
    if left.shape[1] == 1:  # NumPy's matmul has no fast way for this
        np.einsum("dsi,dsj->dij", left, right, out=out)
    else:
        np.matmul(left.mT, right, out=out)


def _by_band(values: Floats, bands: Ints, devices: int) -> Floats:
    """[devices, bands]: the sums of `values` [devices x states, items]."""
    index, summed = (torch.from_numpy(part).view(devices, -1) for part in (bands, values))
    return torch.zeros(devices, AGE_BANDS).scatter_add_(1, index, summed).numpy()
