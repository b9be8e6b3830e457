"""How good a guess is, beside the best guess from what is public."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from dares.shared.arrays import Array, Ints

PRIOR, POPULARITY = "prior", "popularity"  # guesses that read no update
Figures = dict[str, Any]


class Guess(NamedTuple):
    device: int
    scores: Mapping[str, Array]  # of each candidate, by attack and for `PRIOR` and `POPULARITY`
    truth: Ints


class Mark(NamedTuple):
    device: int
    size: int  # of the truth
    precisions: dict[str, float]  # by attack


def precision(scores: Array, truth: Ints) -> float:
    """The share of the `len(truth)` best candidates that are true. Ties share their places."""
    last = np.partition(scores, -len(truth))[-len(truth)]
    places = len(truth) - (scores > last).sum()
    hits = (scores[truth] > last).sum() + places * (scores[truth] == last).sum() / (
        scores == last
    ).sum()
    return float(hits / len(truth))


def marks(guesses: Iterable[Guess]) -> list[Mark]:
    return [
        Mark(device, len(truth), {name: precision(own, truth) for name, own in scores.items()})
        for device, scores, truth in guesses
        if len(truth)
    ]


def judge(marked: Iterable[Mark]) -> Figures | None:
    """Mean precision over devices, each weighing the same. None if there was nothing to guess.

    `precision` is the best attack's, and `error` the standard error of its lead over `prior`.
    That is the guess from what is `public`, unless `popularity` does better, as it does when noise
    drowns the model's counts. The attacks are given popularity, so it is no lead of theirs.
    """
    by_device: dict[int, list[list[float]]] = {}
    for mark in marked:
        by_device.setdefault(mark.device, []).append([*mark.precisions.values()])
    if not by_device:
        return None
    table = np.array([np.mean(rows, axis=0) for rows in by_device.values()])
    attacks = dict(zip(mark.precisions, table.T, strict=True))
    public = attacks.pop(PRIOR)
    popularity = attacks.pop(POPULARITY, public)
    prior = max(public, popularity, key=np.mean)
    best = max(attacks.values(), key=np.mean)
    return {
        "precision": float(best.mean()),
        PRIOR: float(prior.mean()),
        "public": float(public.mean()),
        POPULARITY: float(popularity.mean()),
        "error": float((best - prior).std() / np.sqrt(len(prior))),
        "devices": len(prior),
        "attacks": {name: float(own.mean()) for name, own in attacks.items()},
    }
