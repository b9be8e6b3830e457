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
    timed: Ints | None = None  # those of them whose reading time was told


class Mark(NamedTuple):
    device: int
    size: int  # of the truth
    precisions: dict[str, float]  # by attack


def precision(scores: Array, truth: Ints, guesses: int | None = None) -> float:
    """The share of `truth` among the best `guesses`, by default as many. Ties share places."""
    guesses = guesses or len(truth)
    last = np.partition(scores, -guesses)[-guesses]
    places, tied = guesses - (scores > last).sum(), (scores == last).sum()
    hits = (scores[truth] > last).sum() + places * (scores[truth] == last).sum() / tied
    return float(hits / len(truth))


def marks(guesses: Iterable[Guess], *, timed: bool = False) -> list[Mark]:
    """With `timed`, there are as many guesses, but only the timed clicks are looked for."""
    return [
        Mark(device, len(truth), {n: precision(s, sought, len(truth)) for n, s in scores.items()})
        for device, scores, truth, own in guesses
        if (sought := own if timed else truth) is not None and len(sought)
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
