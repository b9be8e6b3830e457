"""Readers and a policy, each changing what the other meets next."""

import heapq
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd

from dares.shared.arrays import Array, Ints
from dares.shared.data.dataset import Dataset
from dares.shared.errors import DaresError, OverlapError
from dares.shared.evaluation.off_policy import estimate_ctr
from dares.shared.times import DAY
from dares.simulator.experiments.policies import Policy, Slate, Visit, VisitOutcome
from dares.simulator.experiments.readers import Readers
from dares.simulator.federation.audience import SLATE

PICKUP_DAYS = 3  # an article that no recommendation has led to by then counts as this long
AGE_DAYS = (1, 3, 7)  # bands, for the model of rewards
SHARES = (0.001, 0.2, 0.5)  # of a reader's clicks in the article's section


class Exchange(NamedTuple):
    visit: Visit
    slate: Slate
    outcome: VisitOutcome
    chances: Array  # the truth, for each eligible article


def exchanges(readers: Readers, policy: Policy) -> Iterator[Exchange]:
    due = [(readers.next_visit(reader, readers.start), reader) for reader in range(len(readers))]
    heapq.heapify(due)
    while due[0][0] < readers.end:
        time, reader = due[0]
        visit = Visit(reader, time, readers.eligible(reader, time))
        if len(visit.eligible):
            chances = _checked(readers, "chances", readers.chances(*visit), visit.eligible, 1)
            slate = policy.show(visit)
            clicked, found = readers.react(reader, time, slate.articles)
            read = np.r_[slate.articles[clicked], found]
            seconds = _checked(readers, "seconds", readers.seconds(reader, read), read, np.inf)
            policy.learn(visit, slate, outcome := VisitOutcome(clicked, read, seconds))
            yield Exchange(visit, slate, outcome, chances)
        heapq.heapreplace(due, (readers.next_visit(reader, time), reader))


def measure(readers: Readers, run: Sequence[Exchange]) -> dict[str, float]:
    """Clicks on recommendations only; a quarter is a quarter of the days."""
    times, shown, clicks = _tallies(run)
    metrics = {
        "ctr": clicks.sum() / max(shown.sum(), 1),
        "return_visits": (len(run) - len({each.visit.reader for each in run})) / len(readers),
        "clicks_per_reader": clicks.sum() / len(readers),
        "minutes_per_reader": sum(each.outcome.seconds.sum() for each in run) / 60 / len(readers),
    }
    quarters = 4 * (times - readers.start) // (readers.end - readers.start)
    for quarter in range(4):
        within = quarters == quarter
        metrics[f"ctr_q{quarter + 1}"] = clicks[within].sum() / max(shown[within].sum(), 1)

    first_click = np.full(len(readers.published), np.inf)
    for visit, slate, outcome, _ in reversed(run):
        first_click[slate.articles[outcome.clicked]] = visit.time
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
    """Two policies that never ran: the truth, and estimates if this run's log allows any."""
    sections, names = pd.factorize(site.items["topic"])
    read, visits = np.zeros((len(readers), len(names))), []
    for number, ((reader, time, eligible), slate, outcome, chances) in enumerate(run):
        places, n = np.searchsorted(eligible, slate.articles), len(eligible)
        logged, clicked = np.zeros(n), np.zeros(n, bool)
        logged[places], clicked[places] = slate.probabilities, outcome.clicked
        ages = (time - readers.published[eligible]) / DAY
        shares = read[reader, sections[eligible]] / max(read[reader].sum(), 1)
        kind = np.digitize(ages, AGE_DAYS) * (len(SHARES) + 1) + np.digitize(shares, SHARES)
        targets = np.full(n, min(SLATE / n, 1)), (ages.argsort().argsort() < SLATE) * 1.0
        known = np.full(n, reader), np.full(n, number), eligible, kind
        visits.append((*known, clicked, chances, logged, *targets))
        np.add.at(read[reader], sections[outcome.read], 1)

    columns = ["user", "visit", "item", "kind", "clicked", "chance", "logged", "random", "newest"]
    rows = pd.DataFrame(
        dict(zip(columns, map(np.concatenate, zip(*visits, strict=True)), strict=True))
    )

    def shown_by(policy: str) -> pd.DataFrame:
        return rows[rows[policy] > 0].rename(columns={policy: "probability"})

    found = {}
    for name in columns[-2:]:
        target = shown_by(name)
        found[name] = {"truth": float(np.average(target["chance"], weights=target["probability"]))}
        with suppress(OverlapError):
            estimated = estimate_ctr(shown_by("logged"), target)
            found[name]["effective_size"] = estimated.effective_size
            for method in ("ips", "snips", "dr"):
                found[name][method], found[name][f"{method}_error"] = getattr(estimated, method)
    return found


def _checked(readers: Readers, method: str, given: Array, articles: Ints, most: float) -> Array:
    values = np.asarray(given, float)
    if values.shape != articles.shape or not ((values >= 0) & (values <= most)).all():
        raise DaresError(
            f"`{method}` of {type(readers).__name__} must give a number from 0 to {most:g} for "
            f"each of the {len(articles)} articles"
        )
    return values


def _tallies(run: Sequence[Exchange]) -> tuple[Array, Array, Array]:
    """Each visit's time, articles shown, and clicks on them."""
    rows = [(each.visit.time, len(each.slate.articles), each.outcome.clicked.sum()) for each in run]
    times, shown, clicks = np.array(rows, float).reshape(-1, 3).T
    return times, shown, clicks
