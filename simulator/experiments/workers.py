"""Quality and speed-up against the number of workers (the paper's figure 7), and a race."""

import time
from collections.abc import Generator, Sequence
from functools import partial

import numpy as np

from dares.shared.data.dataset import Dataset
from dares.shared.errors import SettingsError
from dares.simulator.experiments import entrants
from dares.simulator.experiments import findings as f
from dares.simulator.experiments.cells import Cell, Json
from dares.simulator.experiments.compare import BESIDE_CTR, CTR, RECALL, reference_cells
from dares.simulator.experiments.findings import Chart, Column, Findings, Part, Runs, Sheet
from dares.simulator.experiments.judging import AUC, HALF
from dares.simulator.experiments.race import TIMEOUT, Race
from dares.simulator.experiments.study import PROTOCOL, Study, Trace, judge, split_for
from dares.simulator.training import Progress

RACE_POINTS = 20
TARGET = 0.95  # of the way from chance to the lowest of the schedules' best AUCs
ASYNCHRONOUS = "asynchronous"
FIRST_HALF, WAIT_FOR_ALL = "rounds, first half", "rounds, wait for all"


def run_virtual(spec: Json, data: Dataset) -> Json:
    split, seed = split_for(spec, data), spec["seed"]
    model = entrants.build_agent(spec["model"], spec["settings"], seed)
    race = partial(Race, synchronous=spec["synchronous"], dropout=spec["dropout"])
    trace, times, clock = Trace(spec["points"], models=True), list[float](), list[float]()

    def watch(progress: Progress) -> None:
        trace(progress)
        clock.append(progress.time)
        if len(times) < len(trace.curve):
            times.append(progress.time)

    model.train(split.train, watch, lambda job: race(job).reports())
    curve = [p | {"time": t} for p, t in zip(trace.judged(model, split, seed), times, strict=True)]
    updates = model.history.updates
    wasted = updates["wasted"] + updates["recomputed"]
    share = wasted / max(wasted + updates["sent"], 1)
    metrics = judge(model, split, seed) | {"time": clock[-1], "wasted": share}
    return {"metrics": metrics, "settings": spec["resolved"], "curve": curve}


def run_live(spec: Json, data: Dataset) -> Json:
    """The clock runs from the first applied update to the last, so start-up is left out."""
    from dares.simulator.federation.live import live_driver  # with the server's libraries

    split, moments = split_for(spec, data), dict[int, float]()
    model = entrants.build_agent(spec["model"], spec["settings"], spec["seed"])

    def watch(progress: Progress) -> None:
        if applied := progress.updates["applied"]:
            moments.setdefault(applied, time.perf_counter())

    model.train(split.train, watch, live_driver)
    if len(moments) < 2:
        raise SettingsError("the run was too short to time: add data, or pass --no-wall-clock")
    first, last = min(moments), max(moments)
    seconds = (moments[last] - moments[first]) * last / (last - first)
    metrics = judge(model, split, spec["seed"]) | {"time": seconds}
    return {"metrics": metrics, "settings": spec["resolved"]}


def workers(
    study: Study, agent: str | None, counts: Sequence[int], cores: int, dropout: float
) -> Findings:
    """Real processes run up to `cores` workers. Each is one device in flight at a time."""
    scaled, racer = agent or "paper", agent or "sequence"
    study.check_names([scaled, racer], varied=["concurrency", "workers"])
    alone = study.paper_settings(scaled) | {"plain": True, "batch_size": 1}
    virtual = {k: f"{k} in virtual time" for k in sorted({1, *counts})}
    live = {k: f"{k} by the wall clock" for k in virtual if k <= cores}
    cells, timed = list(_race_cells(study, racer, dropout)), []
    for k, group in virtual.items():
        schedule = {"synchronous": False, "dropout": 0.0, "points": 0}
        cells += study.cells(group, run_virtual, scaled, alone | {"concurrency": k}, **schedule)
    for k, group in live.items():
        timed += study.cells(group, run_live, scaled, alone | {"concurrency": k, "workers": k})
    runs = study.sweep.run(cells + reference_cells(study))
    runs |= study.sweep.run(timed, here=True) if timed else {}
    for groups in (virtual, live):
        _add_speedups(runs, list(groups.values()))
    schedules = {g: runs[g] for g in (ASYNCHRONOUS, FIRST_HALF, WAIT_FOR_ALL) if g in runs}
    _add_times_to_target(schedules)

    rows = f.figures_of(runs)
    by_count = [{float(k): rows[g] for k, g in gs.items() if g in rows} for gs in (virtual, live)]
    quality = {column.heading: f.line(by_count[0], column.key) for column in (CTR, RECALL, AUC)}
    clocks = zip(("virtual time", "wall clock"), by_count, strict=True)
    speedups = {clock: f.line(own, "speedup") for clock, own in clocks}
    scaling = {group: row for group, row in rows.items() if group not in schedules}
    racing = [
        Column("target", "Target AUC"),
        Column("time_to_target", "Time to target", ",.0f"),
        Column("time", "Time in all", ",.0f"),
        Column("wasted", "Work wasted", ".0%"),
        Column("auc", "Final AUC"),
    ]
    parts = [
        Part(
            "Workers",
            f"The {scaled} agent, with a step for every update. {BESIDE_CTR} Virtual time counts "
            "only the devices' simulated delays, so its speed-up is an upper bound. The wall clock "
            "times real processes, which share this machine with the server.",
            Sheet(
                "Workers", [CTR, RECALL, HALF, AUC, Column("speedup", "Speed-up", ".2f")], scaling
            ),
            [
                Chart("Workers", "Test figure", quality, log_x=True),
                Chart("Workers", "Speed-up", speedups, log_x=True, log_y=True),
            ],
        ),
        Part(
            "Stragglers and dropouts",
            f"The {racer} agent, in virtual time: 1 is the median delay of a device. Of all "
            f"attempts, {dropout:.0%} never answer, and are replaced after {TIMEOUT:g}. Every "
            "schedule keeps the same number of devices at work. The target is "
            f"{TARGET:.0%} of the way from 0.5 to the lowest of their best AUCs.",
            Sheet("Schedule", racing, {group: rows[group] for group in schedules}),
            [Chart("Virtual time", "Test AUC", f.curves(schedules, "time", "auc"), log_x=True)],
        ),
    ]
    fastest = f.Criterion("time_to_target", "time to target", schedules, ",.1f", lowest=True)
    return Findings("Workers", fastest, [PROTOCOL], parts, runs)


def _race_cells(study: Study, agent: str, dropout: float) -> Generator[Cell, None, None]:
    settings = study.settings(agent) | {"plain": True}  # masks would cancel
    size = entrants.build_agent(agent, settings, 0).config.batching.batch_size
    for group, batch in ((ASYNCHRONOUS, size), (FIRST_HALF, size), (WAIT_FOR_ALL, 2 * size)):
        own = settings | {"batch_size": batch, "concurrency": 2 * size}
        schedule = {"synchronous": group != ASYNCHRONOUS, "dropout": dropout, "points": RACE_POINTS}
        yield from study.cells(group, run_virtual, agent, own, **schedule)


def _add_speedups(runs: Runs, groups: Sequence[str]) -> None:
    """Against the first group's run with the same seed."""
    single = {r["seed"]: r["metrics"]["time"] for group in groups[:1] for r in runs.get(group, ())}
    for result in (r for group in groups for r in runs.get(group, ()) if r["seed"] in single):
        result["metrics"]["speedup"] = single[result["seed"]] / result["metrics"]["time"]


def _add_times_to_target(schedules: Runs) -> None:
    results = [result for own in schedules.values() for result in own if result["curve"]]
    for result in results:
        rivals = (other["curve"] for other in results if other["seed"] == result["seed"])
        reached = min(max(point["auc"] for point in curve) for curve in rivals)
        target = min(reached, 0.5 + TARGET * (reached - 0.5))
        first = int(np.argmax([point["auc"] >= target for point in result["curve"]]))
        result["metrics"] |= {"target": target, "time_to_target": result["curve"][first]["time"]}
