"""Running a fleet of simulated devices, and saying on the terminal how it goes."""

import json
import time
from collections.abc import Callable
from contextlib import closing
from typing import Any

from typer import echo

from dares.cli.display import progress_bar
from dares.shared.data.dataset import Dataset
from dares.shared.io.connection import Connection
from dares.shared.protocol.status import Status
from dares.simulator.federation.fleet import Fleet, FleetProgress

REPORT_SECONDS = 5.0, 60.0  # between the terminal's reports: at first, and at most


def watch(
    fleet: Fleet,
    dataset: Dataset,
    server: Connection,
    check: Callable[[], None] = lambda: None,
    *,
    as_json: bool = False,
) -> None:
    """Say how the readers' arms do, less and less often, until interrupted."""
    kind = "synthetic data" if dataset.synthetic else "real rows"
    opening = f"Synthetic readers, with tastes from {dataset.name} ({kind}), are on their way."
    echo(f"{opening} Their figures say nothing about real people. Ctrl-C stops them.", err=True)
    least, most = REPORT_SECONDS
    began, due, latest = time.monotonic(), least, None
    try:
        with closing(fleet.run(dataset, server)) as running:
            for progress in running:
                check()
                latest = progress if progress.status else latest
                if (seconds := time.monotonic() - began) >= due and progress.visits:
                    echo("\n  ".join(_standing(progress, seconds)), err=True)
                    due = seconds + min(max(least, seconds / 3), most)
    finally:
        if as_json and latest and latest.status:
            counts = {name: getattr(latest, name) for name in ("readers", "visits", "sent")}
            echo(json.dumps(counts | {"synthetic": True, "server": latest.status.model_dump()}))


def _standing(progress: FleetProgress, seconds: float) -> list[str]:
    status, visits = progress.status, f"{progress.visits:,} visits"
    model = f"model version {status.version}" if status else "the server is away"
    lines = [f"After {seconds:,.0f} s: {visits} by {progress.readers:,} synthetic readers; {model}"]
    if progress.unserved:
        lines.append("Readers are shown nothing: no item of the server's catalogue is live.")
    return lines + (_arms(status) if status else [])


def _arms(status: Status) -> list[str]:
    if not status.applied:
        return [f"No figures until the first batch of {status.privacy.batch_size} devices."]
    lines = []
    for arm, rate in (status.rates or {}).items():
        if rate.ctr is not None and rate.margin is not None:
            counts = f"{rate.clicked:,} clicked of {rate.shown:,} shown"
            lines.append(f"{arm}: CTR {rate.ctr:.1%} ± {rate.margin:.1%}, {counts}")
        else:
            why = "privacy noise swamps the clicks" if status.privacy.budget else "nothing shown"
            lines.append(f"{arm}: no CTR yet, {why}")
    return lines + [lift.verdict for lift in (status.trial.lifts if status.trial else ())]


def replay_episodes(fleet: Fleet, dataset: Dataset, server: Connection, *, as_json: bool) -> None:
    result: dict[str, Any] = {"devices": len(dataset.users), "synthetic": dataset.synthetic}
    with progress_bar("updates sent") as update:
        for status, sent, planned, *_ in fleet.run(dataset, server):
            update(sent, planned)
            result |= {"sent": sent} | ({"server": status.model_dump()} if status else {})
    echo(json.dumps(result) if as_json else _outcome(result))


def _outcome(result: dict[str, Any]) -> str:
    kind = " of synthetic data" if result["synthetic"] else ""
    text = f"{result['devices']:,} devices{kind} sent {result['sent']:,} updates."
    if server := result.get("server"):
        text += f" The model is at version {server['version']}."
        if server["queued"] and server["waiting"]:
            text += f" {server['queued']} wait in the queue: it {server['waiting']}."
    return text
