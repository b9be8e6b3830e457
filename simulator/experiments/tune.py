"""The same number of trials for every model, judged on validation data only."""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dares.shared.errors import DataError, SettingsError
from dares.shared.settings import with_preset
from dares.simulator.experiments import entrants
from dares.simulator.experiments.cells import Cell, Json
from dares.simulator.experiments.compare import AUC, HALF, RECALL, train_and_judge
from dares.simulator.experiments.findings import (
    Column,
    Criterion,
    Findings,
    Part,
    Sheet,
    figures_of,
)
from dares.simulator.experiments.output import RESULTS
from dares.simulator.experiments.study import TEST_RATIO, Study


class LogRange(NamedTuple):
    low: float
    high: float


Space = Mapping[str, LogRange | list[float]]  # a list holds the values to choose from

_NETWORK: Space = {
    "learning_rate": LogRange(3e-4, 2e-2),
    "l1": LogRange(1e-5, 3e-3),
    "discount": [0.0, 0.5, 0.9],
}
_ACTOR_CRITIC: Space = {**_NETWORK, "entropy": LogRange(3e-3, 0.3)}
_Q_LEARNING: Space = {**_NETWORK, "target_period": [10, 50, 200]}
SPACES: dict[str, Space] = {
    "sequence": {
        "learning_rate": LogRange(0.01, 0.1),
        "dropout": [0.1, 0.2, 0.3],
        "policy_weight": LogRange(0.02, 0.5),
        "discount": [0.0, 0.5, 0.9],
    },
    "paper": {**_ACTOR_CRITIC, "batch_size": [2, 4, 8]},  # the baselines step after 4 or 5
    "linucb": {"alpha": LogRange(0.1, 10), "ridge": LogRange(0.1, 100)},
    "dqn": _Q_LEARNING,
    "ddqn": _Q_LEARNING,
    "a2c-d": _ACTOR_CRITIC,
    "a2c-f": _ACTOR_CRITIC,
}
OTHER_AGENTS: Space = {"learning_rate": LogRange(1e-3, 0.1)}


def trials_in(space: Space, count: int) -> list[Json]:
    """The defaults, then a Latin hypercube: each setting's range is covered evenly."""
    rng, trials = np.random.default_rng(0), [dict[str, Any]() for _ in range(count - 1)]
    for name, values in space.items():
        for trial, stratum in zip(trials, rng.permutation(len(trials)), strict=True):
            share = (stratum + 0.5) / len(trials)
            if isinstance(values, LogRange):
                trial[name] = float(f"{values.low * (values.high / values.low) ** share:.2g}")
            else:
                trial[name] = values[int(share * len(values))]
    return [{}, *trials]


def search(
    study: Study,
    spaces: Mapping[str, Space],
    count: int,
    cells_for: Callable[[str, str, Json], list[Cell]],
    columns: Sequence[Column],
    protocol: str,
) -> Findings:
    """`cells_for(group, model, trial)`. The best trial has the highest figure in `columns[0]`."""
    trials = {
        model: {f"{model} {n}": trial for n, trial in enumerate(trials_in(space, count), 1)}
        for model, space in spaces.items()
    }
    groups = [(group, model, own[group]) for model, own in trials.items() for group in own]
    runs = study.sweep.run([cell for group in groups for cell in cells_for(*group)])
    figures, best, winners, parts = figures_of(runs), {}, {}, []
    for model, own in trials.items():
        finished = [group for group in own if len(runs.get(group, ())) == len(study.seeds)]
        if not finished:
            continue
        winner = max(finished, key=lambda group: np.mean(figures[group][columns[0].key]))
        best[model], winners[winner] = own[winner], figures[winner]
        rows = {
            group: {name: [runs[group][0]["settings"][name]] for name in spaces[model]}
            | dict(figures[group])
            for group in finished
        }
        shown = [*(Column(name, name, "g") for name in spaces[model]), columns[0]]
        parts.append(Part(f"Trials of {model}", sheet=Sheet("Trial", shown, rows)))
    lead = f"{count} trials for each model, the first with its defaults. {protocol}"
    summary = Part("Best trials", "Pass this folder as --tuned.", Sheet("Trial", columns, winners))
    published = {model: _published(space) for model, space in spaces.items()}
    extra = {"best": best, "judged_by": columns[0].key, "spaces": published}
    # One model's trials are each other's rivals. Of several models, only the best trials are.
    among = winners if len(winners) > 1 else None
    criterion = Criterion(columns[0].key, f"{columns[0].heading} in validation", among)
    return Findings("Tuning", criterion, [lead], [summary, *parts], runs, extra)


def tune(study: Study, models: Sequence[str], count: int) -> Findings:
    for model in models:
        if not entrants.is_agent(model):
            raise SettingsError(f"{model} has no search space: tune takes agents and baselines")
    study.check_names(models)

    def cells_for(group: str, model: str, trial: Json) -> list[Cell]:
        settings = study.settings(model) | trial
        return study.cells(group, train_and_judge, model, settings, validating=True)

    spaces = {m: unfixed(SPACES.get(m, OTHER_AGENTS), study.settings(m)) for m in models}
    protocol = f"They are judged by AUC on the last {TEST_RATIO:.0%} of each user's training rows."
    return search(study, spaces, count, cells_for, [AUC, HALF, RECALL], protocol)


def unfixed(space: Space, fixed: Json) -> Space:
    """Without the settings that the user, or a preset, has fixed."""
    return {name: values for name, values in space.items() if name not in with_preset(fixed)}


def read_tuned(folder: Path, *, online: bool) -> dict[str, Json]:
    try:
        summary = json.loads((folder / RESULTS).read_bytes())
        best = {model: dict(settings) for model, settings in summary["best"].items()}
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        raise DataError(f"{folder} is not a folder from `dares experiment tune`") from None
    if (summary.get("judged_by") != AUC.key) != online:
        needed = "with" if online else "without"
        raise SettingsError(f"{folder} was tuned for another task: run tune {needed} --online")
    return best


def _published(space: Space) -> Json:
    return {
        name: {"log_range" if isinstance(values, LogRange) else "choices": list(values)}
        for name, values in space.items()
    }
