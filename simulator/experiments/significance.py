"""Whether a lead is more than chance: paired tests, their table, and who wins."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import combinations

import numpy as np

from dares.shared.evaluation.results import PerUser, Result, compare_seeds, holm
from dares.simulator.experiments.cells import Json
from dares.simulator.experiments.findings import Column, Criterion, Part, Runs, Sheet

SIGNIFICANT = 0.05


def paired(runs: Runs, first: str, second: str, metric: str) -> Json | None:
    """A paired t-test on the seeds that both have. `over` says what it takes to be random.

    Where cells kept each user's figure, that is users, and seeds too if there are several.
    Where they keep none, it is seeds alone. A figure of all users, such as coverage, has no test.
    """
    mine, theirs = ({r["seed"]: r for r in runs.get(group, ())} for group in (first, second))
    seeds = sorted(mine.keys() & theirs.keys())
    by_user = [[own[s].get("by_user", {}).get(metric) for s in seeds] for own in (mine, theirs)]
    if seeds and all(map(all, by_user)):
        test, over = (
            compare_seeds(by_user[0], by_user[1]),
            "users and seeds" if len(seeds) > 1 else "users",
        )
    elif len(seeds) > 1 and "by_user" not in mine[seeds[0]]:
        values = (
            np.array([own[s]["metrics"][metric] for s in seeds], float) for own in (mine, theirs)
        )
        one, other = (Result([*map(str, seeds)], {metric: PerUser(own)}) for own in values)
        test, over = one.compare(other, metric), "seeds"
    else:
        return None
    finite = {name: value if np.isfinite(value) else None for name, value in test._asdict().items()}
    return {"first": first, "second": second, "metric": metric, "over": over} | finite


def paired_family(runs: Runs, pairs: Iterable[tuple[str, str]], metric: str) -> list[Json]:
    """The tests that can be made, each with `p_holm`: its p-value, corrected for their number."""
    tests = [test for pair in pairs if (test := paired(runs, *pair, metric))]
    corrected = holm([test["p_value"] for test in tests])
    return [test | {"p_holm": p} for test, p in zip(tests, corrected, strict=True)]


def verdict(runs: Runs, criterion: Criterion, *, synthetic: bool) -> str:
    """The best wins only if a paired test tells it from the second best.

    With figures for each user, it must be told from every other, by the p-values in the table.
    """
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

    def lead(other: str) -> str:
        return f"{name} {means[first]:{style}} against {means[other]:{style}} for {other}"

    if not (test := paired(runs, first, second, key)):
        why = "one seed cannot" if len(runs[first]) == 1 else "no test can"
        return f"{first} leads{where}, with {lead(second)}, but {why} rule out chance."
    p, how = test["p_value"], f"over {test['over']}"
    if test["over"] != "seeds":
        tests = paired_family(runs, combinations(means, 2), key)
        own = [each for each in tests if first in (each["first"], each["second"])]
        closest = max(own, key=lambda each: each["p_holm"])
        if closest["p_holm"] >= SIGNIFICANT:
            (second,) = {closest["first"], closest["second"]} - {first}
        p = next(each["p_holm"] for each in own if second in (each["first"], each["second"]))
        how += f", corrected for {len(tests)} pairs" * (len(tests) > 1)
    chance = f"(p = {p:.2g} {how})"
    if p >= SIGNIFICANT:
        return (
            f"Nobody wins clearly{where}: {first} has {lead(second)}, which may be chance {chance}."
        )
    if test["over"] == "users":
        return f"{first} leads{where}, with {lead(second)} {chance}, but on one seed only."
    return f"{first} wins{where}, with {lead(second)} {chance}."


def paired_part(
    runs: Runs, pairs: Iterable[tuple[str, str]], metrics: Sequence[Column]
) -> tuple[list[Part], list[Json]]:
    """The table of paired tests, if any can be made, and the same for JSON."""
    rows: dict[str, dict[str, list[float]]] = defaultdict(dict)
    pairs, columns, tests = list(pairs), list[Column](), list[Json]()
    for key, heading, style in metrics:
        shown = {
            "difference": Column(key, heading, f"+{style}"),
            "p_value": Column(f"{key}_p", "p", ".2g"),
            "p_holm": Column(f"{key}_p_holm", "p, Holm", ".2g"),
        }
        columns += shown.values()
        tests += (family := paired_family(runs, pairs, key))
        for test in family:
            row = {column.key: [test[name]] for name, column in shown.items()}
            rows[f"{test['first']} - {test['second']}"] |= row
    over = ", or else ".join(sorted({test["over"] for test in tests}, reverse=True))
    note = (
        f"Differences, each with a two-sided paired t-test over {over}. Holm's p is corrected for "
        "the number of pairs, for each metric apart."
    )
    return [Part("Paired tests", note, Sheet("Pair", columns, rows))] if rows else [], tests
