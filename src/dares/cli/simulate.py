"""`dares simulate` and `dares recommend`."""

import json
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo

from dares.cli import options as o
from dares.shared.errors import SettingsError
from dares.shared.io.printing import printable

HEADLINE = {
    "auc": "AUC",
    "ctr_k1": "CTR k=1",
    "recall_k1": "recall",
    "ctr_k10": "CTR k=10",
    "ctr_k50": "CTR k=50",
    "ctr_half_k50": "same, half recall",
}


def simulate(
    data: o.Data = "news",
    agent: o.AgentName = None,
    preset: o.Preset = None,
    settings: o.Set = None,
    live: Annotated[bool, Option("--live", help="Use real processes, sockets and queue.")] = False,
    redis: o.Redis = None,
    seed: o.Seed = None,
    test_ratio: Annotated[
        float, Option(min=0, max=0.9, help="Of each user's latest rows; 0 trains on all.")
    ] = 0.2,
    read: o.Read = None,
    embed: o.Embed = None,
    out: o.Out = None,
    as_json: o.Json = False,
) -> None:
    """Train a federation with one device per user, judge it, and write a run folder."""
    if redis and not live:
        raise SettingsError("--redis needs --live: virtual time has no queue")
    from dares.cli.display import print_table, progress_bar
    from dares.shared.data.loading import load_dataset
    from dares.simulator import runs
    from dares.simulator.federation.virtual import virtual_driver
    from dares.simulator.model import Dares
    from dares.simulator.training import Driver

    driver: Driver = virtual_driver
    if live:
        from dares.simulator.federation.live import live_driver  # with the server's libraries

        driver = partial(live_driver, redis=redis)
    model = Dares(**o.settings_from(settings, agent=agent, preset=preset, seed=seed))
    dataset = load_dataset(data, **o.reading(read, embed))
    o.note(*dataset.contents.notes, as_json=as_json)
    with runs.run_folder(out) as folder:
        with progress_bar("updates applied") as update:
            summary = runs.simulate(
                model,
                dataset,
                test_ratio,
                driver,
                lambda progress: update(progress.updates["applied"], progress.planned),
            )
        queue = "Redis" if redis else "SQLite"
        summary |= {"driver": f"live, {queue} queue" if live else "virtual time"}
        runs.write_run(folder, summary, model)
    if as_json:
        return echo(json.dumps(summary | {"folder": str(folder)}))
    echo("\n".join(["", *runs.describe(summary), ""]))
    if summary["metrics"]:
        print_table(runs.figures_by_model(summary), HEADLINE)
    echo(f"\nReport: {folder / runs.REPORT}")


def recommend(
    run: Annotated[Path, Argument(metavar="RUN_DIR", help="A folder from `dares simulate`.")],
    user: Annotated[str, Argument(metavar="USER")],
    n: Annotated[int, Option("--count", "-n", min=1, help="How many items.")] = 10,
    agent: o.OwnAgent = None,
    as_json: o.Json = False,
) -> None:
    """Show what a run's model recommends to one of its users."""
    from dares.simulator.runs import load_run

    model = load_run(run, agent)
    titles = {record["item"]: record.get("title", "") for record in model.catalog}
    best = [
        scored._asdict() | {"title": titles[scored.item]} for scored in model.recommend(user, n)
    ]
    if as_json:
        return echo(json.dumps({"user": user, "recommendations": best}))
    for row in best:
        echo(printable(f"{row['score']:7.2f}  {row['item']}  {row['title']}").rstrip())
