"""`dares experiment`: the paper's experiments, and the closed loop."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option, Typer, echo

from dares.cli import options as o
from dares.shared.errors import DaresError, SettingsError

if TYPE_CHECKING:
    from dares.shared.data.dataset import Dataset
    from dares.simulator.experiments.findings import Findings
    from dares.simulator.experiments.study import Study

app = Typer(help="The paper's experiments, and the closed loop.", no_args_is_help=True)

READERS, DAYS = 300, 20
Seed = Annotated[int, Option(min=0, max=2**31, help="The first seed.")]
Seeds = Annotated[int, Option(min=1, max=1000, help="How many seeds.")]
Jobs = Annotated[int | None, Option(min=1, max=256, help="Processes. Default: one for each core.")]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask cluster.")]
Out = Annotated[
    Path | None,
    Option(metavar="DIR", help="Default: a new folder in runs/. Name it again to resume."),
]
Preset = Annotated[str | None, Option(metavar="NAME", help="paper, ml-100k, adressa or outbrain.")]
Tuned = Annotated[Path | None, Option(metavar="DIR", help="Use the settings that `tune` found.")]
Set = Annotated[
    list[str] | None,
    Option("--set", metavar="[MODEL.]KEY=VALUE", help="A setting of one model, or of every agent."),
]
Models = Annotated[
    list[str] | None,
    Option("--model", "--agent", metavar="NAME", help="One more model: a name or module:Class."),
]
Only = Annotated[str | None, Option(metavar="NAME,...", help="In place of the usual models.")]
Agent = Annotated[str, Option(metavar="NAME", help="sequence, paper or module:Class.")]
Readers = Annotated[int, Option(min=1, max=100_000, help="Of the closed loop.")]
Days = Annotated[int, Option(min=1, max=365, help="Of the closed loop.")]


@app.command()
def compare(
    data: o.Data = "news",
    models: Models = None,
    only: Only = None,
    preset: Preset = None,
    tuned: Tuned = None,
    settings: Set = None,
    seed: Seed = 0,
    seeds: Seeds = 1,
    read: o.Read = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    out: Out = None,
    as_json: o.Json = False,
) -> None:
    """Training curves and one-plus-k: both agents, five baselines, random and popularity."""
    from dares.simulator.experiments.compare import compare
    from dares.simulator.experiments.entrants import LEARNERS

    names = _names(only, LEARNERS, models)
    run = _Run(settings, seed, seeds, jobs, scheduler, out, as_json, preset, tuned)
    run.finish(run.load(data, read), lambda study: compare(study, names))


@app.command("episode-length")
def episode_length(
    data: o.Data = "news",
    agent: Agent = "paper",
    lengths: Annotated[str, Option(metavar="M,...")] = "1,2,5,10,20,50,100",
    preset: Preset = None,
    settings: Set = None,
    seed: Seed = 0,
    seeds: Seeds = 1,
    read: o.Read = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    out: Out = None,
    as_json: o.Json = False,
) -> None:
    """The episode length against CTR, convergence, and messages and bytes per user."""
    numbers = _numbers("--lengths", lengths)
    from dares.simulator.experiments.episode_length import episode_length

    run = _Run(settings, seed, seeds, jobs, scheduler, out, as_json, preset)
    run.finish(run.load(data, read), lambda study: episode_length(study, agent, numbers))


@app.command()
def workers(
    data: o.Data = "news",
    agent: Annotated[
        str | None, Option(metavar="NAME", help="Default: paper, and sequence for the race.")
    ] = None,
    counts: Annotated[str, Option(metavar="N,...", help="Of workers.")] = "1,2,5,10,20,50,100",
    wall_clock: Annotated[bool, Option(help="Also time real processes, up to one a core.")] = True,
    dropout: Annotated[float, Option(min=0, max=0.9, help="Attempts that never answer.")] = 0.2,
    preset: Preset = None,
    settings: Set = None,
    seed: Seed = 0,
    seeds: Seeds = 1,
    read: o.Read = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    out: Out = None,
    as_json: o.Json = False,
) -> None:
    """CTR and speed-up against the number of workers; asynchronous against synchronous."""
    numbers = _numbers("--counts", counts)
    if not dropout >= 0:
        raise SettingsError("--dropout takes a number from 0 to 0.9")
    from dares.simulator.experiments.executors import cores
    from dares.simulator.experiments.workers import workers

    live = cores() if wall_clock else 0
    run = _Run(settings, seed, seeds, jobs, scheduler, out, as_json, preset)
    run.finish(run.load(data, read), lambda study: workers(study, agent, numbers, live, dropout))


@app.command()
def online(
    data: Annotated[str, Option(metavar="NAME", help="Only `news` can react.")] = "news",
    agent: Agent = "sequence",
    readers: Readers = READERS,
    days: Days = DAYS,
    tuned: Tuned = None,
    settings: Set = None,
    seed: Seed = 0,
    seeds: Seeds = 3,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    out: Out = None,
    as_json: o.Json = False,
) -> None:
    """The closed loop: simulated readers react to what real clients show them."""
    from dares.simulator.experiments.online import online

    run = _Run(settings, seed, seeds, jobs, scheduler, out, as_json, tuned=tuned, online=True)
    run.finish(_site(data, readers, days), lambda study: online(study, agent, days))


@app.command()
def variants(
    data: o.Data = "news",
    models: Models = None,
    only: Only = None,
    preset: Preset = None,
    tuned: Tuned = None,
    settings: Set = None,
    seed: Seed = 0,
    seeds: Seeds = 1,
    read: o.Read = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    out: Out = None,
    as_json: o.Json = False,
) -> None:
    """Top-N ranking, rating prediction, and sharing weights after local steps."""
    from dares.shared.agents.registry import BUILT_IN
    from dares.simulator.experiments.variants import variants

    names = _names(only, tuple(BUILT_IN), models)
    run = _Run(settings, seed, seeds, jobs, scheduler, out, as_json, preset, tuned)
    run.finish(run.load(data, read), lambda study: variants(study, names))


@app.command()
def tune(
    data: o.Data = "news",
    trials: Annotated[int, Option(min=1, max=1000, help="For each model.")] = 5,
    models: Models = None,
    only: Only = None,
    closed_loop: Annotated[bool, Option("--online", help="Tune for the closed loop.")] = False,
    readers: Readers = READERS,
    days: Days = DAYS,
    preset: Preset = None,
    settings: Set = None,
    seed: Seed = 0,
    seeds: Seeds = 1,
    read: o.Read = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    out: Out = None,
    as_json: o.Json = False,
) -> None:
    """The same number of trials for every model, judged on validation data."""
    from dares.simulator.experiments.entrants import LEARNERS
    from dares.simulator.experiments.online import RIVALS, tune_online
    from dares.simulator.experiments.tune import tune

    run = _Run(settings, seed, seeds, jobs, scheduler, out, as_json, preset)
    names = _names(only, ("sequence", *RIVALS) if closed_loop else LEARNERS, models)
    if not closed_loop:
        return run.finish(run.load(data, read), lambda study: tune(study, names, trials))
    if preset or read:
        raise SettingsError("--preset and --read are for logs, and --online has none")
    run.finish(_site(data, readers, days), lambda study: tune_online(study, names, trials, days))


@dataclass(frozen=True)
class _Run:
    settings: list[str] | None
    seed: int
    seeds: int
    jobs: int | None
    scheduler: str | None
    out: Path | None
    as_json: bool
    preset: str | None = None
    tuned: Path | None = None
    online: bool = False

    def load(self, data: str, read: list[str] | None) -> "Dataset":
        from dares.simulator.experiments.presets import preset_named

        return preset_named(self.preset).load(data, **o.pairs("--read", read))

    def finish(self, data: "Dataset", experiment: Callable[["Study"], "Findings"]) -> None:
        from dares.cli.display import progress_bar
        from dares.simulator.experiments import output
        from dares.simulator.experiments.cells import Sweep
        from dares.simulator.experiments.executors import executor_for
        from dares.simulator.experiments.presets import preset_named
        from dares.simulator.experiments.study import Study
        from dares.simulator.experiments.tune import read_tuned
        from dares.simulator.runs import REPORT, run_folder

        given = o.pairs("--set", self.settings)
        tuned = read_tuned(self.tuned, online=self.online) if self.tuned else {}
        if self.tuned and self.out and self.tuned.resolve() == self.out.resolve():
            raise SettingsError("--out would overwrite the results in --tuned: name another folder")
        seeds = range(self.seed, self.seed + self.seeds)
        with run_folder(self.out) as folder:
            with executor_for(self.jobs, self.scheduler) as executor, progress_bar("cells") as bar:
                sweep = Sweep(data, folder, executor, bar)
                study = Study(sweep, seeds, given, tuned, preset_named(self.preset))
                findings = experiment(study)
            summary = output.write(findings, study)
        if self.as_json:
            echo(json.dumps(summary | {"folder": str(folder)}))
        else:
            echo("\n".join(map(output.printable, output.describe(findings, study))))
            for part in findings.parts:
                if part.sheet:
                    echo(f"\n{output.printable(part.title)}\n{output.as_text(part.sheet)}")
            echo(f"\nReport: {folder / REPORT}")
        if failed := len(sweep.failures):
            raise DaresError(f"{failed} cell(s) failed; --out {folder} tries only those again")


def _site(data: str, readers: int, days: int) -> "Dataset":
    if data != "news":
        raise SettingsError(f"the closed loop needs readers who react: `news`, not {data!r}")
    from dares.simulator.experiments.online import news_site

    return news_site(readers, days)


def _names(only: str | None, usual: tuple[str, ...], more: list[str] | None) -> list[str]:
    names = usual if only is None else only.replace(",", " ").split()
    return list(dict.fromkeys([*names, *(more or ())]))


def _numbers(flag: str, text: str) -> list[int]:
    parts = text.replace(",", " ").split()
    if not parts or not all(part.isdecimal() and len(part) < 7 and int(part) for part in parts):
        raise SettingsError(f"{flag} takes whole numbers above 0, such as 1,5,20, not {text!r}")
    return [int(part) for part in parts]
