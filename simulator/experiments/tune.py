"""The same number of trials for every model, judged on validation data only."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from dares.shared.errors import DataError, SettingsError
from dares.simulator.experiments import entrants
from dares.simulator.experiments.cells import Cell, Json
from dares.simulator.experiments.compare import RECALL, check_models, train_and_judge
from dares.simulator.experiments.findings import (
    Column,
    Criterion,
    Findings,
    Part,
    Sheet,
    figures_of,
)
from dares.simulator.experiments.judging import AUC, Judging
from dares.simulator.experiments.output import RESULTS
from dares.simulator.experiments.spaces import Space, published, space_of, trials_in, unfixed
from dares.simulator.experiments.study import Study

CellsFor = Callable[[str, str, Json], list[Cell]]  # given a group, a model and a trial


def search(
    study: Study,
    spaces: Mapping[str, Space],
    count: int,
    cells_for: CellsFor,
    columns: Sequence[Column],
    protocol: str,
    is_agent: Callable[[str], bool] = entrants.is_agent,
) -> Findings:
    """The best trial is that by `columns[0]`. A space that the user gives replaces a model's."""
    spaces = {**spaces, **_given_spaces(study, [*spaces], cells_for)}
    trials = {
        model: {f"{model} {n}": trial for n, trial in enumerate(trials_in(space, count), 1)}
        for model, space in spaces.items()
    }
    groups = [(group, model, own[group]) for model, own in trials.items() for group in own]
    runs = study.sweep.run([cell for group in groups for cell in cells_for(*group)])
    figures, best, winners, parts = figures_of(runs), {}, {}, []
    (key, heading, style), lowest = columns[0], study.judging.criterion.lowest
    ranked = list[str]()
    for model, own in trials.items():
        finished = [group for group in own if len(runs.get(group, ())) == len(study.seeds)]
        if not finished:
            continue
        ranked = sorted(finished, key=lambda g: np.mean(figures[g][key]), reverse=not lowest)
        winner = ranked[0]
        fixed = study.given_for(model, agent=is_agent(model))  # it was the best only with these
        best[model], winners[winner] = fixed | own[winner], figures[winner]
        rows = {
            group: {name: [_shown(runs[group][0]["settings"].get(name))] for name in spaces[model]}
            | {key: figures[group][key]}
            for group in finished
        }
        shown = [*(Column(name, name, "g") for name in spaces[model]), columns[0]]
        parts.append(Part(f"Trials of {model}", sheet=Sheet("Trial", shown, rows)))
    fewer = any(len(own) < count for own in trials.values())
    lead = f"{count} trials for each model{', or fewer in a small space' * fewer}"
    lead += f", the first with its defaults. {protocol}"
    summary = Part("Best trials", "Pass this folder as --tuned.", Sheet("Trial", columns, winners))
    extra = {"best": best, "judged_by": key, "spaces": {m: published(spaces[m]) for m in spaces}}
    among = [*winners] if len(winners) > 1 else ranked[:2]  # one model's rival is its next best
    criterion = Criterion(key, f"{heading} in validation", among, style, lowest)
    return Findings("Tuning", criterion, [lead], [summary, *parts], runs, extra)


def tune(study: Study, models: Sequence[str], count: int) -> Findings:
    check_models(study, models)
    judging, fixed = (
        study.judging,
        {m: study.settings(m, agent=entrants.is_agent(m)) for m in models},
    )

    def cells_for(group: str, model: str, trial: Json) -> list[Cell]:
        return study.cells(group, train_and_judge, model, fixed[model] | trial, validating=True)

    given = _given_spaces(study, models, cells_for)
    spaces = {model: given.get(model) or space_of(model) for model in models}
    if bare := [model for model in models if not spaces[model]]:
        raise SettingsError(
            f"{bare[0]} has no search space: give its class a search_space, or pass "
            f"--space {bare[0]}.KEY=LOW:HIGH"
        )
    spaces = {model: unfixed(space, fixed[model]) for model, space in spaces.items()}
    columns = judging.columns + [RECALL] * (
        judging.one_plus_k and RECALL.key not in judging.metrics
    )
    protocol = f"They are judged by {columns[0].heading}. {judging.described(validating=True)}"
    found = search(study, spaces, count, cells_for, columns, protocol)
    return replace(found, extra=found.extra | {"split": judging.full_split})


def read_tuned(folder: Path, fingerprint: str, split: str | None) -> dict[str, Json]:
    """For a test on the data with this fingerprint. `split` is None in the closed loop."""
    try:
        summary = json.loads((folder / RESULTS).read_bytes())
        best = {model: dict(settings) for model, settings in summary["best"].items()}
        same_data = summary.get("data", {}).get("sha256") == fingerprint
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        raise DataError(f"{folder} is not a folder from `dares experiment tune`") from None
    former = Judging().full_split if summary.get("judged_by") == AUC.key else None
    if ((tuned_on := summary.get("split", former)) is None) != (split is None):
        needed = "with" if split is None else "without"
        raise SettingsError(f"{folder} was tuned for another task: run tune {needed} --online")
    if same_data and tuned_on != split:
        raise SettingsError(
            f"{folder} was tuned with --split {tuned_on}, so on rows that {split} may test: "
            "give both the same split"
        )
    return best


def _given_spaces(study: Study, models: Sequence[str], cells_for: CellsFor) -> dict[str, Space]:
    if not study.spaces:
        return {}
    spaces, fixed = {}, {key.rpartition(".")[2] for key in study.given}
    for model in models:
        spec = cells_for(model, model, {})[0].spec
        if space := study.space(model, spec["resolved"]):
            spaces[model] = space
        if both := fixed & space.keys() & spec["settings"].keys():
            raise SettingsError(f"--set fixes {min(both)} of {model}, and --space varies it")
    for key in study.spaces:
        if "." not in key and not any(key in space for space in spaces.values()):
            raise SettingsError(f"--space {key} is no setting of {', '.join(models)}")
    return spaces


def _shown(setting: Any) -> float | str:
    plain = isinstance(setting, str | int | float) and not isinstance(setting, bool)
    return setting if plain else json.dumps(setting)
