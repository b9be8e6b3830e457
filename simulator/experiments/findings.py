"""What an experiment found: figures over seeds, as tables and charts."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from dares.simulator.experiments.cells import Json

Figures = Mapping[str, Sequence[Any]]  # each figure's value for every seed, or one text
Runs = Mapping[str, Sequence[Json]]  # each group's cell results


class Column(NamedTuple):
    key: str
    heading: str
    style: str = ".3f"


@dataclass(frozen=True)
class Sheet:
    corner: str
    columns: Sequence[Column]
    rows: Mapping[str, Figures]

    @property
    def headings(self) -> list[str]:
        return [self.corner, *(column.heading for column in self.columns)]

    def cells(self) -> list[list[str]]:
        """As text, each row led by its name."""
        return [
            [name, *(_shown(row.get(key, ()), style) for key, _, style in self.columns)]
            for name, row in self.rows.items()
        ]


class Chart(NamedTuple):
    x: str
    y: str
    lines: Mapping[str, Sequence[tuple[float, float, float]]]  # x, mean, spread
    log_x: bool = False
    log_y: bool = False


class Part(NamedTuple):
    title: str
    note: str = ""
    sheet: Sheet | None = None
    charts: Sequence[Chart] = ()


class Criterion(NamedTuple):
    """What decides who wins an experiment."""

    key: str
    name: str  # in a sentence
    among: Collection[str] | None = None  # groups; otherwise all that have the figure
    style: str = ".3f"
    lowest: bool = False  # is best


@dataclass(frozen=True)
class Findings:
    title: str
    criterion: Criterion
    lead: Sequence[str]
    parts: Sequence[Part]
    runs: Runs
    extra: Json = field(default_factory=dict)  # more for the JSON file


def spread(values: Sequence[float]) -> float:
    """The sample standard deviation; 0 for a single value."""
    return float(np.std(values, ddof=1)) if len(values) > 1 else 0.0


def over_seeds(results: Iterable[Mapping[str, float]]) -> Figures:
    figures = defaultdict(list)
    for result in results:
        for key, value in result.items():
            figures[key].append(value)
    return dict(figures)


def figures_of(runs: Runs) -> dict[str, Figures]:
    """Each group's `metrics`, and its CPU time."""
    return {
        group: over_seeds(r["metrics"] | {"cpu_seconds": r["cpu_seconds"]} for r in results)
        for group, results in runs.items()
    }


def line(rows: Mapping[float, Figures], key: str) -> list[tuple[float, float, float]]:
    return [(x, float(np.mean(r[key])), spread(r[key])) for x, r in rows.items() if key in r]


def curves(runs: Runs, x: str, y: str) -> dict[str, list[tuple[float, float, float]]]:
    """Each group's `curve`, averaged over seeds as far as the shortest goes."""
    lines = {}
    for group, results in runs.items():
        points = map(over_seeds, zip(*(r.get("curve", ()) for r in results), strict=False))
        if drawn := line({float(np.mean(point[x])): point for point in points}, y):
            lines[group] = drawn
    return lines


def _shown(values: Sequence[Any], style: str) -> str:
    if not len(values):
        return "-"
    if isinstance(values[0], str):
        return values[0]
    mean = format(np.mean(values), style)
    return f"{mean} ± {spread(values):{style}}" if len(values) > 1 else mean
