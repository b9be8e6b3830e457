"""`dares experiment`: the paper's experiments, and the closed loop."""

from typing import TYPE_CHECKING, Annotated

from typer import Option, Typer

from dares.cli.experiment_run import JUDGING, Seeds, StudyOptions, shared_options
from dares.shared.errors import SettingsError

if TYPE_CHECKING:
    from dares.shared.data.dataset import Dataset

app = Typer(help="The paper's experiments, and the closed loop.", no_args_is_help=True)

DAYS = 20
Models = Annotated[
    list[str] | None,
    Option("--model", "--agent", metavar="NAME", help="One more model: a name or module:Class."),
]
Only = Annotated[str | None, Option(metavar="NAME,...", help="In place of the usual models.")]
Agent = Annotated[str, Option(metavar="NAME", help="sequence, paper, mf or module:Class.")]
World = Annotated[
    str, Option(metavar="NAME", help="Of the closed loop: news, bait or module:Class.")
]
Readers = Annotated[
    int | None, Option(min=1, max=100_000, help="Default: 300, and 1,000 for bait.")
]
Days = Annotated[int, Option(min=1, max=365, help="Of the closed loop.")]


@app.command()
@shared_options(also=JUDGING)
def compare(
    run: StudyOptions,
    models: Models = None,
    only: Only = None,
    best_five: Annotated[
        bool, Option("--best-five", help="Add the paper's mean of its best five: optimistic.")
    ] = False,
) -> None:
    """Any models, on a split and metrics of your choice, with tests paired over users."""
    from dares.simulator.experiments.compare import compare
    from dares.simulator.experiments.entrants import LEARNERS

    names = _names(only, LEARNERS, models)
    run.finish(run.load(), lambda study: compare(study, names, optimistic=best_five))


@app.command()
@shared_options(without=["tuned"])
def episode_length(
    run: StudyOptions,
    agent: Agent = "paper",
    lengths: Annotated[str, Option(metavar="M,...")] = "1,2,5,10,20,50,100",
) -> None:
    """The episode length against CTR, convergence, and messages and bytes per user."""
    numbers = _numbers("--lengths", lengths)
    from dares.simulator.experiments.episode_length import episode_length

    run.finish(run.load(), lambda study: episode_length(study, agent, numbers))


@app.command()
@shared_options(without=["tuned"])
def workers(
    run: StudyOptions,
    agent: Annotated[
        str | None, Option(metavar="NAME", help="Default: paper, and sequence for the race.")
    ] = None,
    counts: Annotated[str, Option(metavar="N,...", help="Of workers.")] = "1,2,5,10,20,50,100",
    wall_clock: Annotated[bool, Option(help="Also time real processes, up to one a core.")] = True,
    dropout: Annotated[float, Option(min=0, max=0.9, help="Attempts that never answer.")] = 0.2,
) -> None:
    """CTR and speed-up against the number of workers; asynchronous against synchronous."""
    numbers = _numbers("--counts", counts)
    if not dropout >= 0:
        raise SettingsError("--dropout takes a number from 0 to 0.9")
    from dares.simulator.experiments.executors import cores
    from dares.simulator.experiments.workers import workers

    live = cores() if wall_clock else 0
    run.finish(run.load(), lambda study: workers(study, agent, numbers, live, dropout))


@app.command()
@shared_options(without=["preset", "read"])
def online(
    run: StudyOptions,
    data: Annotated[str, Option(metavar="NAME", help="Only `news` can react.")] = "news",
    world: World = "news",
    agent: Agent = "sequence",
    models: Models = None,
    only: Only = None,
    readers: Readers = None,
    days: Days = DAYS,
    seeds: Seeds = 3,
) -> None:
    """The closed loop: simulated readers react to what real clients show them."""
    from dares.simulator.experiments import online

    site, loop = _site(data, world, readers, days), online.World(world, days)
    if not (names := _names(only, loop.usual_policies(agent), models)):
        raise SettingsError("--only names no policy")
    run.finish(site, lambda study: online.online(study, loop, names), online=True)


@app.command()
@shared_options()
def variants(run: StudyOptions, models: Models = None, only: Only = None) -> None:
    """Top-N ranking, rating prediction, and sharing weights after local steps."""
    from dares.shared.agents.registry import BUILT_IN
    from dares.simulator.experiments.variants import variants

    names = _names(only, tuple(BUILT_IN), models)
    run.finish(run.load(), lambda study: variants(study, names))


@app.command()
@shared_options(without=["tuned"], also=[*JUDGING, "space"])
def tune(
    run: StudyOptions,
    trials: Annotated[int, Option(min=1, max=1000, help="For each model.")] = 5,
    models: Models = None,
    only: Only = None,
    closed_loop: Annotated[bool, Option("--online", help="Tune for the closed loop.")] = False,
    world: World = "news",
    readers: Readers = None,
    days: Days = DAYS,
) -> None:
    """The same number of trials for every model, judged on validation data."""
    from dares.simulator.experiments import online
    from dares.simulator.experiments.entrants import LEARNERS
    from dares.simulator.experiments.tune import tune

    names = _names(only, ("sequence", *online.RIVALS) if closed_loop else LEARNERS, models)
    if not closed_loop and world != "news":
        raise SettingsError("--world is for the closed loop: add --online")
    if not closed_loop:
        return run.finish(run.load(), lambda study: tune(study, names, trials))
    if run.preset or run.read or run.judging():
        flags = ", ".join(f"--{name}" for name in ("preset", "read", *JUDGING))
        raise SettingsError(f"{flags} are for logs, and --online has none")
    site, loop = _site(run.data, world, readers, days), online.World(world, days)
    run.finish(site, lambda study: online.tune_online(study, loop, names, trials))


def _site(data: str, world: str, readers: int | None, days: int) -> "Dataset":
    if data != "news":
        raise SettingsError(f"the closed loop needs readers who react: `news`, not {data!r}")
    from dares.simulator.experiments.readers import world_named

    kind = world_named(world)
    return kind.site(readers or kind.size, days)


def _names(only: str | None, usual: tuple[str, ...], more: list[str] | None) -> list[str]:
    names = usual if only is None else only.replace(",", " ").split()
    return list(dict.fromkeys([*names, *(more or ())]))


def _numbers(flag: str, text: str) -> list[int]:
    parts = text.replace(",", " ").split()
    if not parts or not all(part.isdecimal() and len(part) < 7 and int(part) for part in parts):
        raise SettingsError(f"{flag} takes whole numbers above 0, such as 1,5,20, not {text!r}")
    return [int(part) for part in parts]
