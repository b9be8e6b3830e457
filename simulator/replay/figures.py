"""From each click's place in each list to figures, their intervals over readers, and a verdict."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from dares.shared.arrays import Array, Flags, Ints
from dares.shared.evaluation.results import PerUser, Result
from dares.shared.times import DAY
from dares.simulator.replay.clicks import TOP, ClickLog
from dares.simulator.replay.clock import Replayed
from dares.simulator.replay.references import VARIANTS, reference_places

METRICS = {"hr10": "HR@10", "mrr10": "MRR@10"}
LISTS = {"dares": "dares", "newest": "newest", "most_read": "most read", "read_next": "read next"}
Figures = dict[str, Any]


@dataclass(frozen=True, eq=False)
class RankedClicks:
    readers: Ints
    days: Ints  # whole days since the log's first click
    later: Flags  # than the first of its visit
    places: dict[str, Array]  # by list: [variants, clicks]

    @classmethod
    def of(cls, log: ClickLog, replayed: Replayed) -> Self:
        ranked = replayed.ranked
        places = {"dares": replayed.places[None]} | reference_places(log, ranked)
        days = ((log.times[ranked] - log.times[0]) // DAY).astype(np.int64)
        return cls(log.readers[ranked], days, log.previous[ranked] >= 0, places)

    @classmethod
    def pooled(cls, sites: Sequence[Self]) -> Self:
        """Several sites as one. They share no reader."""
        return cls(
            np.concatenate([site.readers * len(sites) + n for n, site in enumerate(sites)]),
            np.concatenate([site.days for site in sites]),
            np.concatenate([site.later for site in sites]),
            {name: np.hstack([site.places[name] for site in sites]) for name in LISTS},
        )

    def figures(self) -> Figures:
        best = {name: _best_variant(places) for name, places in self.places.items()}

        def results(chosen: Flags) -> dict[str, Result]:
            places = {name: self.places[name][best[name], chosen] for name in LISTS}
            return _results(self.readers[chosen], places) if chosen.any() else {}

        def part(chosen: Flags) -> Figures:
            return {"clicks": int(chosen.sum()), "results": _table(results(chosen))}

        overall = results(np.ones(len(self.readers), bool))
        differences = {metric: _difference(overall, metric) for metric in METRICS}
        return {
            "verdict": verdict(differences),
            "results": _table(overall),
            "differences": differences,
            "first_clicks": part(~self.later),
            "later_clicks": part(self.later),
            "days": [{"day": d + 1} | part(self.days == d) for d in np.unique(self.days).tolist()],
            "variants": {name: variants[best[name]] for name, variants in VARIANTS.items()},
        }


def verdict(differences: Mapping[str, Figures]) -> str:
    """dares wins if it is surely ahead of the best list by one metric, and behind by none."""
    ahead = any(each["interval"][0] > 0 for each in differences.values())
    behind = any(each["interval"][1] < 0 for each in differences.values())
    if ahead == behind:
        return "mixed" if ahead else "undecided"
    return "wins" if ahead else "loses"


def _values(places: Array) -> dict[str, Array]:
    hits = places < TOP
    return {"hr10": hits.astype(float), "mrr10": hits / (places + 1.0)}


def _best_variant(places: Array) -> int:
    return int(np.argmax([sum(v.sum() for v in _values(own).values()) for own in places]))


def _results(readers: Ints, places: Mapping[str, Array]) -> dict[str, Result]:
    """Each click counts the same, and readers are the independent units."""
    names, owners = np.unique(readers, return_inverse=True)
    users, ones = list(map(str, names.tolist())), np.ones(len(readers))
    return {
        name: Result(users, {m: PerUser(v, ones).grouped(owners) for m, v in _values(own).items()})
        for name, own in places.items()
    }


def _bounded(low: float, high: float, least: float) -> list[float]:
    """A single reader leaves the whole range open, and JSON has no infinity."""
    return [max(low, least), min(high, 1.0)] if math.isfinite(low) else [least, 1.0]


def _table(results: Mapping[str, Result]) -> Figures:
    return {
        name: dict(result) | {f"{m}_interval": _bounded(*result.interval(m), 0.0) for m in METRICS}
        for name, result in results.items()
    }


def _difference(results: Mapping[str, Result], metric: str) -> Figures:
    """Paired, from the reference that is best by this metric."""
    best = max(VARIANTS, key=lambda name: results[name][metric])
    difference, low, high, _ = results["dares"].compare(results[best], metric)
    return {"reference": best, "difference": difference, "interval": _bounded(low, high, -1.0)}
