"""A replay's summary: as JSON, in a few sentences, and as a page."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dares.server.first_start import Pretrained
from dares.shared.data.dataset import Dataset
from dares.simulator import report, runs
from dares.simulator.replay.clicks import ClickLog
from dares.simulator.replay.clock import Watch, replay
from dares.simulator.replay.figures import LISTS, METRICS, Figures, RankedClicks
from dares.simulator.replay.settings import ReplaySettings
from dares.simulator.runs import Summary

VERDICTS = {
    "wins": "dares wins against the best simple list on this log",
    "loses": "dares loses to the best simple list on this log",
    "mixed": "dares wins by one measure on this log, and loses by the other",
    "undecided": "dares neither wins nor loses clearly against the best simple list on this log",
}
BYTES = {
    "update": "An update, after each click",
    "first_visit": "A first visit: model and shortlist",
    "return_visit": "A return within an hour: model and changes",
}
UPDATES = {
    "sent": "Accepted by the server",
    "applied": "Applied",
    "waiting": "Still waiting at the end",
    "expired": "Expired",
    "discarded": "Discarded otherwise",
    "recomputed": "Refused as too old",
    "interrupted": "Syncs cut short by leaving",
}


class FinishedReplay(NamedTuple):
    summary: Summary
    trained: Pretrained


def summarized(data: Dataset, settings: ReplaySettings, watch: Watch | None) -> FinishedReplay:
    started, log = time.perf_counter(), ClickLog.of(data)
    replayed = replay(log, settings, watch)
    model, start, end = replayed.model, float(log.times[0]), float(log.times[-1])
    summary = RankedClicks.of(log, replayed).figures() | runs.provenance(data)
    summary |= {
        "bytes": replayed.bytes,
        "clicks": {
            "replayed": len(log),
            "rankable": int(log.rankable.sum()),
            "ranked": len(replayed.places),
            "not_held": replayed.lacking,
        },
        "visits": int((log.previous < 0).sum()),
        "hours": (end - start) / 3600,
        "dated_items": int(np.isfinite(log.catalog.published).sum()),
        "updates": replayed.updates,
        "steps": model.step,
        "first_step_hours": replayed.first_step and (replayed.first_step - start) / 3600,
        "settings": settings.federation.keywords() | model.card.options,
        "replay_settings": settings.options.model_dump(),
        "seconds": round(time.perf_counter() - started, 1),
    }
    catalog = log.catalog.records.tolist()
    return FinishedReplay(summary, Pretrained(model, settings.federation, catalog, None))


def describe(summary: Summary) -> list[str]:
    """The first sentence says whether dares wins."""
    data, clicks, sizes = summary["data"], summary["clicks"], summary["bytes"]
    gaps = "; ".join(
        f"{METRICS[metric]} {own['difference']:+.3f} against {LISTS[own['reference']]} "
        f"(95% interval {own['interval'][0]:+.3f} to {own['interval'][1]:+.3f})"
        for metric, own in summary["differences"].items()
    )
    ranked = f"{clicks['ranked']:,}"
    if clicks["ranked"] < clicks["rankable"]:
        ranked = f"a random {ranked} of {clicks['rankable']:,}"
    size = summary["settings"]["batch_size"]
    learning = (
        f"The model took {summary['steps']:,} steps, the first after "
        f"{_span(summary['first_step_hours'])}, on batches of {size}."
        if summary["steps"]
        else f"No batch of {size} ever filled, so devices ranked by priority, then the newest."
    )
    lines = [
        f"{VERDICTS[summary['verdict']]}{' (synthetic data)' * data['synthetic']}: {gaps}.",
        f"{data['name']}: {clicks['replayed']:,} clicks in {summary['visits']:,} visits over "
        f"{_span(summary['hours'])}, and {data['items']:,} items. Ranked: {ranked} clicks on "
        f"available, unread items; {clicks['not_held']:,} were on items that the device lacked.",
        f"{learning} Exploration and the skip penalty are off.",
        f"An update takes {_kilobytes(sizes['update'])}. A first visit fetches "
        f"{_kilobytes(sizes['first_visit'])}, and a return {_kilobytes(sizes['return_visit'])}.",
    ]
    if not summary["dated_items"]:
        lines.append("No item has a `published` time, so all are there from the start.")
    return lines


def table(results: Mapping[str, Figures]) -> report.ReportTable:
    def cell(own: Figures, metric: str) -> str:
        low, high = own[f"{metric}_interval"]
        return f"{own[metric]:.3f} ({low:.3f} to {high:.3f})"

    rows = [[LISTS[name], *(cell(own, m) for m in METRICS)] for name, own in results.items()]
    return report.ReportTable(["List", *METRICS.values()], rows)


def write_replay(folder: Path, finished: FinishedReplay) -> None:
    summary = finished.summary
    runs.write_model_run(folder, summary, finished.trained)
    sections = [
        report.Section(
            "All clicks",
            "HR@10 is the share of clicks that were on the list of ten, and MRR@10 the mean of one "
            "over their rank. Intervals are 95%, over readers. The simple lists see every earlier "
            "click at once, and each has the settings that did best on this log.",
            table(summary["results"]),
        )
    ]
    for key, title, note in [
        ("first_clicks", "A visit's first click", "after a sync at its start"),
        ("later_clicks", "Later clicks", "with what the device had on the page before"),
    ]:
        if clicks := summary[key]["clicks"]:
            lead = f"{clicks:,} clicks, ranked {note}."
            sections.append(report.Section(title, lead, table(summary[key]["results"])))
    if len(summary["days"]) > 1:
        plots = [_by_day(summary["days"], metric) for metric in METRICS]
        sections.append(report.Section("By day", "Day 1 begins untrained.", plots=plots))
    sizes = [[name, _kilobytes(summary["bytes"][key])] for key, name in BYTES.items()]
    updates = {name: f"{summary['updates'][key]:,}" for key, name in UPDATES.items()}
    facts = summary["replay_settings"] | summary["settings"] | summary["versions"]
    for name, variant in summary["variants"].items():
        facts |= {f"{LISTS[name]}: {key}": value for key, value in variant.items()}
    facts["data SHA-256"] = summary["data"]["sha256"]
    sections += [
        report.Section(
            "Bytes",
            "Means over a sample of the visits, sealed or compressed as they travel.",
            report.ReportTable(["What", "Size"], sizes),
        ),
        report.Section("Updates", facts=updates),
        report.Section("Settings and versions", facts={k: str(v) for k, v in facts.items()}),
    ]
    report.write(folder / runs.REPORT, "Replay report", describe(summary), sections)


def _by_day(days: list[Figures], metric: str) -> report.Plot:
    lines = {
        title: [(day["day"], day["results"][name][metric]) for day in days]
        for name, title in LISTS.items()
    }
    return report.line_plot("Day", METRICS[metric], lines)


def _span(hours: float) -> str:
    if hours < 2:
        return f"{60 * hours:.0f} min"
    return f"{hours:.1f} hours" if hours < 48 else f"{hours / 24:,.1f} days"


def _kilobytes(size: int) -> str:
    return f"{size / 1000:,.1f} kB"
