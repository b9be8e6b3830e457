"""Readers and a policy, each changing what the other meets next."""

import heapq
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from dares.shared.arrays import Array
from dares.shared.data.dataset import Dataset
from dares.shared.data.news import DAY
from dares.simulator.experiments.off_policy import Logged, estimates
from dares.simulator.experiments.policies import Policy, Slate, Visit
from dares.simulator.experiments.readers import Readers
from dares.simulator.federation.audience import SLATE, Reaction

PICKUP_DAYS = 3  # an article that no recommendation has led to by then counts as this long
AGE_DAYS = (1, 3, 7)  # bands, for the model of rewards
SHARES = (0.001, 0.2, 0.5)  # of a reader's clicks in the article's section


class Exchange(NamedTuple):
    visit: Visit
    slate: Slate
    reaction: Reaction
    chances: Array  # the truth, for each eligible article


def exchanges(readers: Readers, policy: Policy) -> Iterator[Exchange]:
    due = [(readers.next_visit(reader, readers.start), reader) for reader in range(len(readers))]
    heapq.heapify(due)
    while due[0][0] < readers.end:
        time, reader = due[0]
        visit = Visit(reader, time, readers.eligible(reader, time))
        if len(visit.eligible):
            chances, slate = readers.chances(*visit), policy.show(visit)
            reaction = readers.react(reader, time, slate.articles)
            policy.learn(visit, slate, reaction)
            yield Exchange(visit, slate, reaction, chances)
        heapq.heapreplace(due, (readers.next_visit(reader, time), reader))


def measure(readers: Readers, run: Sequence[Exchange]) -> dict[str, float]:
    """Clicks on recommendations only; a quarter is a quarter of the days."""
    times, shown, clicks = _tallies(run)
    metrics = {
        "ctr": clicks.sum() / max(shown.sum(), 1),
        "return_visits": (len(run) - len({each.visit.reader for each in run})) / len(readers),
        "clicks_per_reader": clicks.sum() / len(readers),
    }
    quarters = 4 * (times - readers.start) // (readers.end - readers.start)
    for quarter in range(4):
        within = quarters == quarter
        metrics[f"ctr_q{quarter + 1}"] = clicks[within].sum() / max(shown[within].sum(), 1)

    first_click = np.full(len(readers.published), np.inf)
    for visit, slate, reaction, _ in reversed(run):
        first_click[slate.articles[reaction.clicked]] = visit.time
    new = (readers.start <= readers.published) & (
        readers.published <= readers.end - PICKUP_DAYS * DAY
    )
    if new.any():
        days = (first_click - readers.published)[new] / DAY
        metrics["pickup_hours"] = 24 * days.clip(max=PICKUP_DAYS).mean()
        metrics["picked_up"] = (days <= PICKUP_DAYS).mean()
    return {name: float(value) for name, value in metrics.items()}


def daily(readers: Readers, run: Sequence[Exchange]) -> list[dict[str, float]]:
    times, shown, clicks = _tallies(run)
    days = ((times - readers.start) // DAY).astype(int)
    count = round((readers.end - readers.start) / DAY)
    rates = np.bincount(days, clicks, count) / np.bincount(days, shown, count).clip(min=1)
    visits = np.bincount(days, minlength=count) / len(readers)
    return [{"day": day + 1, "ctr": rates[day], "visits": visits[day]} for day in range(count)]


def off_policy(
    site: Dataset, readers: Readers, run: Sequence[Exchange]
) -> dict[str, dict[str, float]]:
    """Two policies that never ran, estimated from this run's log, beside the truth."""
    sections, names = pd.factorize(site.items["topic"])
    read = np.zeros((len(readers), len(names)))
    logs, targets = [], dict[str, list[Array]](random=[], newest=[])
    for number, ((reader, time, eligible), slate, reaction, _) in enumerate(run):
        places, n = np.searchsorted(eligible, slate.articles), len(eligible)
        probability, clicked = np.zeros(n), np.zeros(n, bool)
        probability[places], clicked[places] = slate.probabilities, reaction.clicked
        ages = (time - readers.published[eligible]) / DAY
        shares = read[reader, sections[eligible]] / max(read[reader].sum(), 1)
        kind = np.digitize(ages, AGE_DAYS) * (len(SHARES) + 1) + np.digitize(shares, SHARES)
        logs.append((np.full(n, number), probability > 0, probability, clicked, kind))
        targets["random"].append(np.full(n, min(SLATE / n, 1)))
        targets["newest"].append((ages.argsort().argsort() < SLATE).astype(float))
        np.add.at(read[reader], sections[np.r_[eligible[clicked], reaction.found]], 1)

    log = Logged(*map(np.concatenate, zip(*logs, strict=True)))
    chances, found = np.concatenate([each.chances for each in run]), {}
    for name, parts in targets.items():
        target = np.concatenate(parts)
        found[name] = {"truth": float(target @ chances / target.sum())}
        for method, (value, error) in estimates(log, target).items():
            found[name] |= {method: value, f"{method}_error": error}
    return found


def _tallies(run: Sequence[Exchange]) -> tuple[Array, Array, Array]:
    """Each visit's time, articles shown, and clicks on them."""
    rows = [
        (each.visit.time, len(each.slate.articles), each.reaction.clicked.sum()) for each in run
    ]
    times, shown, clicks = np.array(rows, float).reshape(-1, 3).T
    return times, shown, clicks
