"""The probability of each item being the next click, with a backward pass written by hand.

Nearly all of an episode's work is here. Autograd would pad every device to the longest episode,
and go over [states, items] several more times.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from dares.shared.agents.agent import Weights
from dares.shared.agents.sequence.items import Selection, everything
from dares.shared.agents.sequence.state import HIDDEN, States
from dares.shared.agents.sequence.window import Window, age_bands
from dares.shared.agents.sequence.words import WordIndex
from dares.shared.arrays import Flags, Floats, Ints, Times
from dares.shared.catalog.items import ItemTable
from dares.shared.episodes import Log


@dataclass(frozen=True, eq=False)
class Candidates:
    """The items that compete for the next click in each state of one episode."""

    rivals: Selection
    columns: Tensor  # [steps] each step's item, among the rivals
    barred: Ints  # cells of [states, rivals], counted flat, whose item cannot be next
    log_weights: Floats | None  # [rivals] how many items each stands for, if they are a sample
    states: int
    ages: Tensor | None  # [states, rivals] bands, if the catalogue has times
    echoed: slice  # of the window
    related: Tensor  # [related] rivals that share words with the echoed clicks
    cosines: Tensor  # [echoed, related]

    @classmethod
    def of(
        cls,
        items: ItemTable,
        log: Log,
        events: Ints,
        window: Window,
        offered: Ints,
        limit: int,
        rng: np.random.Generator,
    ) -> Self:
        """For the states before `events`. `offered` holds each step's item."""
        times = log.times[events]
        rivals, log_weights = _rivals(items, times, offered, limit, rng)
        n = len(rivals.positions)
        column = np.full(len(items), -1)
        column[rivals.positions] = np.arange(n)

        barred, ages = np.zeros((len(events), n + 1), bool), None  # column -1 is a spare one
        if items.timed and times.any():
            barred[:, :n] = ~items.available(times[:, None], rivals.positions)
            ages = torch.from_numpy(age_bands(times, items.published[rivals.positions])).long()
        seen = column[log.items[log.clicked]]
        for row, count in zip(barred, window.counts.tolist(), strict=True):
            row[seen[:count]] = True
        barred[np.arange(len(events)), column[log.items[events]]] = False  # it did happen

        related, cosines = items.derived(WordIndex).overlap(window.items[window.echoed])
        competing: Flags = column[related] >= 0
        tensor = torch.from_numpy
        return cls(
            rivals=rivals,
            columns=tensor(column[offered]),
            barred=np.flatnonzero(barred[:, :n]),
            log_weights=log_weights,
            states=len(events),
            ages=ages,
            echoed=window.echoed,
            related=tensor(column[related[competing]]),
            cosines=tensor(cosines if competing.all() else cosines[:, competing]),
        )


def log_probabilities(
    weights: Weights, per_device: Sequence[Candidates], states: States, d_rows: Floats | None
) -> Tensor:
    """[devices, states, steps]: of each step's item in each state. Barred ones are near HIDDEN.

    Every device must have the same weights. Given `d_rows` [devices, slots, width], the backward
    pass writes the rows' gradient there, and autograd never sees it.
    """
    inputs = states.vectors, states.echoes, weights["rows"], weights["content"], weights["age"]
    result: Tensor = _LogSoftmax.apply(per_device, d_rows, *inputs)  # type: ignore[no-untyped-call]
    return result


class _LogSoftmax(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, per_device: Sequence[Candidates], d_rows: Floats | None, *inputs: Tensor
    ) -> Tensor:
        states, echoes, rows, content, age = (tensor.detach() for tensor in inputs)
        distinct = {own.rivals for own in per_device}
        vectors = {rivals: rivals.vectors(rows[0], content[0]) for rivals in distinct}
        steps = max(len(own.columns) for own in per_device)
        result = torch.full((*states.shape[:2], steps), HIDDEN)
        ctx.per_device, ctx.vectors, ctx.d_rows, ctx.probabilities = per_device, vectors, d_rows, []
        ctx.save_for_backward(*inputs)
        for device, own in enumerate(per_device):
            n = own.states
            logits = states[device, :n] @ vectors[own.rivals].T
            words = echoes[device, :n, own.echoed] @ own.cosines
            logits.scatter_add_(1, own.related.expand(n, -1), words)
            if own.ages is not None:
                logits += age[0].take(own.ages)
            if own.log_weights is not None:
                logits += torch.from_numpy(own.log_weights)
            logits.numpy().put(own.barred, HIDDEN)
            chosen = logits.gather(1, own.columns.expand(n, -1))
            top = logits.amax(1, keepdim=True)
            probabilities = torch.softmax(logits, 1, out=logits)
            normalizer = top - probabilities.amax(1, keepdim=True).log()
            result[device, :n, : chosen.shape[1]] = chosen - normalizer
            ctx.probabilities.append(probabilities)
        return result

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        states, echoes, rows, content, age = ctx.saved_tensors
        d_states, d_echoes, d_age = (torch.zeros(part.shape) for part in (states, echoes, age))
        diverted = ctx.d_rows is not None
        d_rows = torch.from_numpy(ctx.d_rows) if diverted else torch.empty(rows.shape)
        d_content = torch.empty(content.shape)
        for device, own in enumerate(ctx.per_device):
            n = own.states
            given = upstream[0][device, :n, : len(own.columns)]
            d_logits = ctx.probabilities[device].mul_(-given.sum(1, keepdim=True))
            d_logits.scatter_add_(1, own.columns.expand(n, -1), given)
            torch.mm(d_logits, ctx.vectors[own.rivals], out=d_states[device, :n])
            d_words = d_logits.gather(1, own.related.expand(n, -1))
            d_echoes[device, :n, own.echoed] = d_words @ own.cosines.T
            if own.ages is not None:
                d_age[device].scatter_add_(0, own.ages.flatten(), d_logits.flatten())
            own.rivals.backward(d_logits, states[device, :n], d_rows[device], d_content[device])
        return None, None, d_states, d_echoes, None if diverted else d_rows, d_content, d_age


def _rivals(
    items: ItemTable, times: Times, offered: Ints, limit: int, rng: np.random.Generator
) -> tuple[Selection, Floats | None]:
    """Every item, or else the episode's own and a sample that is weighted to stand for the rest."""
    if len(items) <= limit:
        return items.derived(everything), None
    alive = (items.published <= times.max()) & (times.min() < items.expires)
    if not times.any():  # a log without a clock
        alive = items.expires > -np.inf
    alive[offered] = False
    own, others = np.unique(offered), np.flatnonzero(alive)
    drawn = rng.choice(others, min(limit, len(others)), replace=False)
    log_weight = np.log(max(len(others) / limit, 1))
    weights = np.r_[np.zeros(len(own)), np.full(len(drawn), log_weight)]
    return Selection.of(items, np.r_[own, drawn]), weights.astype(np.float32)
