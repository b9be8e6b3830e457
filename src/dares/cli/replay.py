"""`dares replay`."""

import json

from typer import echo

from dares.cli import options as o
from dares.shared.io.printing import aligned, printable


def replay(
    data: o.Data = "news",
    agent: o.AgentName = None,
    settings: o.Set = None,
    seed: o.Seed = None,
    read: o.Read = None,
    embed: o.Embed = None,
    out: o.Out = None,
    as_json: o.Json = False,
) -> None:
    """Replay a log by its clock, and say whether dares beats newest, most-read and read-next."""
    from dares.cli.display import progress_bar
    from dares.shared.data.loading import load_dataset
    from dares.simulator import runs
    from dares.simulator.replay import summary
    from dares.simulator.replay.settings import ReplaySettings

    chosen = ReplaySettings.of(**o.settings_from(settings, agent=agent, seed=seed))
    dataset = load_dataset(data, **o.reading(read, embed))
    o.note(*dataset.contents.notes, as_json=as_json)
    with runs.run_folder(out) as folder:
        with progress_bar("clicks replayed") as update:
            finished = summary.summarized(dataset, chosen, update)
        summary.write_replay(folder, finished)
    if as_json:
        return echo(json.dumps(finished.summary | {"folder": str(folder)}))
    verdict, *facts = map(printable, summary.describe(finished.summary))
    headings, rows = summary.table(finished.summary["results"])
    echo("\n".join([verdict, "", aligned([headings, *rows]), "", *facts]))
    echo(f"\nReport: {folder / runs.REPORT}")
