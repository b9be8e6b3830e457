"""What an experiment found: figures over seeds, as tables and charts."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from dares.shared.evaluation.results import PerUser, Result
from dares.simulator.experiments.cells import Json

SIGNIFICANT = 0.05
Figures = Mapping[str, Sequence[float]]  # each figure's value for every seed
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


def paired(runs: Runs, first: str, second: str, metric: str) -> dict[str, float] | None:
    """A paired t-test over the seeds that both have; None without two of them."""
    values = [{r["seed"]: r["metrics"][metric] for r in runs.get(g, ())} for g in (first, second)]
    if len(seeds := sorted(values[0].keys() & values[1].keys())) < 2:
        return None
    mine, theirs = (
        Result(list(map(str, seeds)), {metric: PerUser(np.array([own[s] for s in seeds], float))})
        for own in values
    )
    return mine.compare(theirs, metric)._asdict()


def verdict(runs: Runs, criterion: Criterion, *, synthetic: bool) -> str:
    """The best wins only if a paired test over seeds tells it from the second best."""
    key, name, among, style, lowest = criterion
    means = {
        group: float(np.mean([result["metrics"][key] for result in results]))
        for group, results in runs.items()
        if (among is None or group in among) and {key in r["metrics"] for r in results} == {True}
    }
    if len(means) < 2:
        return f"Nobody wins: fewer than two finished with a figure for {name}."
    first, second, *_ = sorted(means, key=means.__getitem__, reverse=not lowest)
    where = " on synthetic data" * synthetic
    if means[first] == means[second]:
        return f"{first} and {second} tie{where}, with {name} {means[first]:{style}}."
    figures = f"{name} {means[first]:{style}} against {means[second]:{style}} for {second}"
    if not (test := paired(runs, first, second, key)):
        return f"{first} leads{where}, with {figures}, but one seed cannot tell that from chance."
    chance = f"(p = {test['p_value']:.2g} over seeds)"
    if test["p_value"] < SIGNIFICANT:
        return f"{first} wins{where}, with {figures} {chance}."
    return f"Nobody wins clearly{where}: {first} has {figures}, which may be chance {chance}."


def paired_part(
    runs: Runs, pairs: Iterable[tuple[str, str]], metrics: Sequence[Column]
) -> tuple[list[Part], list[Json]]:
    """The table of paired tests, if there are seeds enough for one, and the same for JSON."""
    rows: dict[str, dict[str, list[float]]] = defaultdict(dict)
    tests = []
    for first, second in pairs:
        for key, _, _ in metrics:
            if test := paired(runs, first, second, key):
                tests.append({"first": first, "second": second, "metric": key} | test)
                row = {key: [test["difference"]], f"{key}_p": [test["p_value"]]}
                rows[f"{first} - {second}"] |= row
    columns = [
        column
        for key, heading, style in metrics
        for column in (Column(key, heading, f"+{style}"), Column(f"{key}_p", "p", ".2g"))
    ]
    note = "Differences, each with a two-sided paired t-test over seeds, not corrected for number."
    return [Part("Paired tests", note, Sheet("Pair", columns, rows))] if rows else [], tests


def _shown(values: Sequence[float], style: str) -> str:
    if not len(values):
        return "-"
    mean = format(np.mean(values), style)
    return f"{mean} ± {spread(values):{style}}" if len(values) > 1 else mean
