"""What every `dares experiment` command shares: its options, and running and printing a study."""

import inspect
import json
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option, echo

from dares.cli import options as o
from dares.shared.errors import DaresError, SettingsError
from dares.shared.io.printing import aligned, printable

if TYPE_CHECKING:
    from dares.shared.data.dataset import Dataset
    from dares.simulator.experiments.findings import Findings
    from dares.simulator.experiments.study import Study

Command = Callable[..., None]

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
Split = Annotated[
    str | None,
    Option(
        metavar="NAME[:SIZE]",
        help="temporal (the default), leave-last, leave-random, global-temporal, random, matrix, "
        "ua or ub.",
    ),
]
Metric = Annotated[
    list[str] | None,
    Option(
        metavar="NAME,...", help="Such as auc (the default), ndcg@10 or rmse. The first decides."
    ),
]
Negatives = Annotated[
    int | None, Option(min=0, max=10**6, help="Rank among so many random items. Default: all.")
]
Users = Annotated[int | None, Option(min=2, help="The most that are judged. Default: 2,000.")]
Spaces = Annotated[
    list[str] | None,
    Option(
        metavar="[MODEL.]KEY=LOW:HIGH|A,B", help="Search these, in place of a model's own space."
    ),
]
JUDGING = ("split", "metric", "negatives", "users")
ON_REQUEST = (*JUDGING, "space")  # only for commands that ask for them


@dataclass(frozen=True)
class StudyOptions:
    data: o.Data = "news"
    preset: Preset = None
    tuned: Tuned = None
    settings: Set = None
    seed: Seed = 0
    seeds: Seeds = 1
    read: o.Read = None
    jobs: Jobs = None
    scheduler: Scheduler = None
    out: Out = None
    as_json: o.Json = False
    split: Split = None
    metric: Metric = None
    negatives: Negatives = None
    users: Users = None
    space: Spaces = None

    def judging(self) -> dict[str, Any]:
        """What the user chose of a `Judging`."""
        metrics = tuple(
            dict.fromkeys(" ".join(self.metric or ()).lower().replace(",", " ").split())
        )
        given: dict[str, Any] = {"split": self.split, "metrics": metrics or None}
        given |= {"negatives": self.negatives, "users": self.users}
        return {name: value for name, value in given.items() if value is not None}

    def load(self) -> "Dataset":
        from dares.simulator.experiments.presets import preset_named

        return preset_named(self.preset).load(self.data, **o.pairs("--read", self.read))

    def finish(
        self, data: "Dataset", experiment: Callable[["Study"], "Findings"], *, online: bool = False
    ) -> None:
        from dares.cli.display import progress_bar
        from dares.simulator.experiments import output
        from dares.simulator.experiments.cells import Sweep
        from dares.simulator.experiments.executors import executor_for
        from dares.simulator.experiments.judging import Judging
        from dares.simulator.experiments.presets import preset_named
        from dares.simulator.experiments.spaces import read_space
        from dares.simulator.experiments.study import Study
        from dares.simulator.experiments.tune import read_tuned
        from dares.simulator.runs import REPORT, run_folder

        given, spaces = o.pairs("--set", self.settings), read_space(o.pairs("--space", self.space))
        judging = Judging(**self.judging())
        split = None if online else judging.full_split
        tuned = read_tuned(self.tuned, data.fingerprint(), split) if self.tuned else {}
        if self.tuned and self.out and self.tuned.resolve() == self.out.resolve():
            raise SettingsError("--out would overwrite the results in --tuned: name another folder")
        seeds = range(self.seed, self.seed + self.seeds)
        with run_folder(self.out) as folder:
            with executor_for(self.jobs, self.scheduler) as executor, progress_bar("cells") as bar:
                sweep = Sweep(data, folder, executor, bar)
                study = Study(
                    sweep, seeds, given, tuned, preset_named(self.preset), judging, spaces
                )
                findings = experiment(study)
            summary = output.write(findings, study)
        if self.as_json:
            echo(json.dumps(summary | {"folder": str(folder)}))
        else:
            echo("\n".join(map(printable, output.describe(findings, study))))
            for part in output.parts_of(findings, study):
                if part.sheet:
                    table = aligned([part.sheet.headings, *part.sheet.cells()])
                    echo(f"\n{printable(part.title)}\n{table}")
            echo(f"\nReport: {folder / REPORT}")
        if failed := len(sweep.failures):
            raise DaresError(f"{failed} cell(s) failed; --out {folder} tries only those again")


def shared_options(
    without: Collection[str] = (), also: Collection[str] = ()
) -> Callable[[Command], Command]:
    """Turn a command's first parameter, a `StudyOptions`, into an option for each of its fields.

    A command declares such an option itself to change its help or its default.
    """

    def decorate(command: Command) -> Command:
        shared = inspect.signature(StudyOptions).parameters
        _, *own = inspect.signature(command).parameters.values()
        names = [parameter.name for parameter in own]

        @wraps(command)
        def with_run(**given: Any) -> None:
            run = StudyOptions(**{name: value for name, value in given.items() if name in shared})
            command(run, **{name: given[name] for name in names})

        left_out = {*names, *without, *ON_REQUEST} - {*also}
        options = [*own, *(shared[name] for name in shared if name not in left_out)]
        with_run.__signature__ = inspect.Signature(options)  # type: ignore[attr-defined]
        with_run.__annotations__ = {option.name: option.annotation for option in options}
        return with_run

    return decorate
