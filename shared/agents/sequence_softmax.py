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

from dares.shared.agents.sequence_items import Selection, age_bands, derived
from dares.shared.agents.sequence_state import HIDDEN, Window
from dares.shared.arrays import Array, Flags, Ints, Times
from dares.shared.episodes import Log
from dares.shared.items import ItemTable

ECHOED = 8  # clicks from before an episode whose words still count


@dataclass(frozen=True, eq=False)
class Contest:
    """The items that compete for the next click in each state of one episode."""

    rivals: Selection
    columns: Tensor  # [steps] each step's item, among the rivals
    offsets: Tensor  # [states, rivals] HIDDEN for those that cannot be next; sampling weights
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
        column = np.full(len(items), n)  # items that are not rivals share a spare last column
        column[rivals.positions] = np.arange(n)

        offsets = np.zeros((len(events), n + 1), np.float32)
        offsets[:, :n], ages = log_weights, None
        if items.timed and times.any():
            offsets[:, :n][~items.available(times[:, None], rivals.positions)] = HIDDEN
            ages = torch.from_numpy(age_bands(times, items.published[rivals.positions])).long()
        seen = column[log.items[log.clicked]]
        offsets[:, seen[: window.counts[0]]] = HIDDEN
        since = np.arange(window.counts[0], window.counts[-1])
        state, click = np.nonzero(since < window.counts[:, None])
        offsets[state, seen[since[click]]] = HIDDEN
        offsets[np.arange(len(events)), column[log.items[events]]] = 0  # what happened was possible

        echoed = echoed_part(window)
        related, cosines = derived(items).words.overlap(window.items[echoed])
        competing: Flags = column[related] < n
        tensor = torch.from_numpy
        return cls(
            rivals=rivals,
            columns=tensor(column[offered]),
            offsets=tensor(offsets[:, :n]),
            ages=ages,
            echoed=echoed,
            related=tensor(column[related[competing]]),
            cosines=tensor(cosines if competing.all() else cosines[:, competing]),
        )


def echoed_part(window: Window) -> slice:
    return slice(max(window.padding, window.ends[0] - ECHOED), window.ends[-1])


def log_probabilities(
    contests: Sequence[Contest], states: Tensor, echoes: Tensor, *weights: Tensor
) -> Tensor:
    """[devices, states, steps]: of each step's item in each state. Padding is near HIDDEN.

    `weights` are the rows, content and age weights, which must be the same on every device.
    """
    result: Tensor = _LogSoftmax.apply(contests, states, echoes, *weights)  # type: ignore[no-untyped-call]
    return result


class _LogSoftmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, contests: Sequence[Contest], *inputs: Tensor) -> Tensor:
        states, echoes, rows, content, age = (tensor.detach() for tensor in inputs)
        distinct = {contest.rivals for contest in contests}
        vectors = {rivals: rivals.vectors(rows[0], content[0]) for rivals in distinct}
        steps = max(len(contest.columns) for contest in contests)
        result = torch.full((*states.shape[:2], steps), HIDDEN)
        ctx.contests, ctx.vectors, ctx.probabilities = contests, vectors, []
        ctx.save_for_backward(*inputs)
        for device, contest in enumerate(contests):
            n = len(contest.offsets)
            logits = torch.addmm(contest.offsets, states[device, :n], vectors[contest.rivals].T)
            words = echoes[device, :n, contest.echoed] @ contest.cosines
            logits.scatter_add_(1, contest.related.expand(n, -1), words)
            if contest.ages is not None:
                logits += age[0].take(contest.ages)
            chosen, top = logits[:, contest.columns], logits.amax(1, keepdim=True)
            probabilities = torch.softmax(logits, 1, out=logits)
            normalizer = top - probabilities.amax(1, keepdim=True).log()
            result[device, :n, : chosen.shape[1]] = chosen - normalizer
            ctx.probabilities.append(probabilities)
        return result

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        states, echoes, rows, content, age = ctx.saved_tensors
        d_states, d_echoes, d_age = (torch.zeros(part.shape) for part in (states, echoes, age))
        d_rows, d_content = torch.empty(rows.shape), torch.empty(content.shape)
        for device, contest in enumerate(ctx.contests):
            n = len(contest.offsets)
            given = upstream[0][device, :n, : len(contest.columns)]
            d_logits = ctx.probabilities[device].mul_(-given.sum(1, keepdim=True))
            d_logits.scatter_add_(1, contest.columns.expand(n, -1), given)
            torch.mm(d_logits, ctx.vectors[contest.rivals], out=d_states[device, :n])
            d_words = d_logits.gather(1, contest.related.expand(n, -1))
            d_echoes[device, :n, contest.echoed] = d_words @ contest.cosines.T
            if contest.ages is not None:
                d_age[device].scatter_add_(0, contest.ages.flatten(), d_logits.flatten())
            d_vectors = d_logits.T @ states[device, :n]
            contest.rivals.backward(d_vectors, d_rows[device], d_content[device])
        return None, d_states, d_echoes, d_rows, d_content, d_age


def _rivals(
    items: ItemTable, times: Times, offered: Ints, limit: int, rng: np.random.Generator
) -> tuple[Selection, Array | float]:
    """Every item, or else the episode's own and a sample that is weighted to stand for the rest."""
    if len(items) <= limit:
        return derived(items).everything, 0.0
    alive = (items.published <= times.max()) & (times.min() < items.expires)
    if not times.any():  # a log without a clock
        alive = items.expires > -np.inf
    alive[offered] = False
    own, others = np.unique(offered), np.flatnonzero(alive)
    drawn = rng.choice(others, min(limit, len(others)), replace=False)
    log_weight = np.log(max(len(others) / limit, 1))
    weights = np.r_[np.zeros(len(own)), np.full(len(drawn), log_weight)]
    return Selection.of(items, np.r_[own, drawn]), weights
