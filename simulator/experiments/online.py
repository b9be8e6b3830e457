"""The closed loop as an experiment: an agent and its ablations, beside central policies."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np

from dares.shared.agents.registry import imported
from dares.shared.agents.sequence.agent import MYOPIC
from dares.shared.data.dataset import Dataset
from dares.shared.errors import SettingsError
from dares.shared.io.parsing import parse
from dares.simulator.experiments import closed_loop, entrants
from dares.simulator.experiments import findings as f
from dares.simulator.experiments.cells import Cell, Json
from dares.simulator.experiments.clients import Federation, LoopOptions
from dares.simulator.experiments.findings import Chart, Column, Findings, Part, Sheet
from dares.simulator.experiments.policies import CENTRAL, Central, Oracle
from dares.simulator.experiments.readers import Readers, world_named
from dares.simulator.experiments.significance import paired_part
from dares.simulator.experiments.sources import source_digest
from dares.simulator.experiments.spaces import space_of, unfixed
from dares.simulator.experiments.study import Study
from dares.simulator.experiments.tune import search
from dares.simulator.federation.audience import SLATE

VALIDATION_SEEDS = 2**32  # added to a seed, for readers that no reported run meets
ABLATIONS: dict[str, Json] = {"no-bootstrap": {"bootstrap": False}, "myopic": MYOPIC}  # of sequence
CLIENT_OPTIONS = {"explore", "skip_penalty", "browsers"}
RIVALS = ("popularity", "linucb")
CLICKS, CTR = Column("clicks_per_reader", "Clicks", ".2f"), Column("ctr", "Online CTR")
RETURNS = Column("return_visits", "Return visits", ".2f")


@dataclass(frozen=True)
class World:
    name: str  # for `world_named`
    days: int

    @property
    def lasting(self) -> bool:
        """Whether a click changes the reader's later ones, so that CTR would mislead."""
        return world_named(self.name).worths is not Readers.worths

    @property
    def columns(self) -> list[Column]:
        """The first decides."""
        return [CLICKS, RETURNS, CTR] if self.lasting else [CTR, CLICKS, RETURNS]

    @property
    def measure(self) -> str:
        return "clicks per reader" if self.lasting else "online CTR"

    def usual_policies(self, agent: str) -> tuple[str, ...]:
        central = [name for name in CENTRAL if self.lasting or name != "far-sighted-oracle"]
        ablations = [name for name in ABLATIONS if name == "myopic" or agent == "sequence"]
        return agent, *ablations, "paper", *central


def central_kind(name: str) -> type[Central] | None:
    found = imported(name, "model") if ":" in name else CENTRAL.get(name)
    return found if isinstance(found, type) and issubclass(found, Central) else None


def run_loop(spec: Json, site: Dataset) -> Json:
    seed, resolved = spec["seed"] + VALIDATION_SEEDS * spec["validating"], spec["resolved"]
    readers = world_named(spec["world"])(site, spec["days"], seed)
    more: Json = {}
    if kind := central_kind(spec["model"]):
        policy = kind(site, kind.options_type(**resolved), seed)
        if isinstance(policy, Oracle):
            policy.readers = readers
        run = list(closed_loop.exchanges(readers, policy))
    else:
        config = entrants.build_agent(spec["model"], spec["settings"], seed).config
        options = {name: resolved[name] for name in CLIENT_OPTIONS}
        with closing(Federation(site, config, **options)) as federation:
            run = list(closed_loop.exchanges(readers, federation))
        more |= {"steps": federation.learner.step}
        if run and options["explore"]:
            more |= {"off_policy": closed_loop.off_policy(site, readers, run)}
    metrics, curve = closed_loop.measure(readers, run), closed_loop.daily(readers, run)
    return {"metrics": metrics, "settings": resolved, "curve": curve, **more}


def online(study: Study, world: World, names: Sequence[str]) -> Findings:
    """The first of the policies is tested against each of the others."""
    models = ["sequence" if name in ABLATIONS else name for name in names]
    study.check_names(list(dict.fromkeys(models)), ["plain"], is_agent=_is_agent)
    first, columns = names[0], world.columns
    runs = study.sweep.run(
        [cell for name in names for cell in _cells(study, world, name, name, {}, name == first)]
    )
    rows = f.figures_of(runs)

    def ratios(key: str, others: Sequence[str]) -> dict[str, float]:
        means = {group: float(np.mean(row[key])) for group, row in rows.items()}
        known = [other for other in others if first in means and other != first]
        return {other: means[first] / means[other] for other in known if means.get(other)}

    paired, tests = paired_part(runs, [(first, name) for name in runs if name != first], columns)
    more = [
        Column("minutes_per_reader", "Minutes read", ".1f"),
        Column("pickup_hours", "Hours to pick up", ".1f"),
        Column("picked_up", "Picked up", ".0%"),
    ]
    quarters = [Column(f"ctr_q{n}", f"Quarter {n}") for n in range(1, 5)]
    parts = [
        Part(
            "Online figures",
            "Clicks, return visits and minutes are per reader. A new article is picked up by the "
            f"first click on a recommendation of it; {closed_loop.PICKUP_DAYS} days is the most "
            "that is counted. An oracle knows every chance of a click.",
            Sheet("Policy", [*columns, *more], rows),
            [
                Chart("Day", "Online CTR", f.curves(runs, "day", "ctr")),
                Chart("Day", "Visits per reader", f.curves(runs, "day", "visits")),
            ],
        ),
        Part(
            "CTR by quarter", "Interests shift after the second.", Sheet("Policy", quarters, rows)
        ),
        *paired,
        *_off_policy_part([r["off_policy"] for r in runs.get(first, ()) if "off_policy" in r]),
    ]
    clicks = ratios(CLICKS.key, ("myopic", *RIVALS))
    lead = [f"Simulated readers for {world.days} days, with {SLATE} articles shown in each visit."]
    lead += [f"{first} gets {ratio:.2f} times the clicks of {r}." for r, ratio in clicks.items()]
    # An oracle is told the truth, and an ablation is no other policy.
    oracles = {name for name in names if issubclass(central_kind(name) or object, Oracle)}
    rivals = {*names} - oracles - ABLATIONS.keys()
    criterion = f.Criterion(columns[0].key, world.measure, rivals, columns[0].style)
    extra = {"click_ratios": clicks, "ctr_ratios": ratios(CTR.key, RIVALS), "paired": tests}
    return Findings("Closed loop", criterion, lead, parts, runs, extra)


def tune_online(study: Study, world: World, models: list[str], count: int) -> Findings:
    study.check_names(models, ["plain"], is_agent=_is_agent)
    spaces = {}
    for model in models:
        central = central_kind(model)
        space = space_of(model, central)
        if not (space or study.spaces):
            raise SettingsError(f"{model} has nothing to tune")
        spaces[model] = unfixed(space, study.settings(model, agent=not central))

    def cells_for(group: str, model: str, trial: Json) -> list[Cell]:
        return _cells(study, world, group, model, trial, strict=True, validating=True)

    protocol = f"They are judged by {world.measure}, on readers whom no reported run meets."
    return search(study, spaces, count, cells_for, world.columns, protocol, _is_agent)


def _is_agent(name: str) -> bool:
    return not central_kind(name)


def _cells(
    study: Study,
    world: World,
    group: str,
    name: str,
    trial: Json,
    strict: bool,
    *,
    validating: bool = False,
) -> list[Cell]:
    """Unless `strict`, an agent passes over a setting for all agents that it does not have."""
    shared: dict[str, Any] = {"world": world.name, "days": world.days, "validating": validating}
    shared["world_source"] = source_digest(world_named(world.name))
    if kind := central_kind(name):
        settings = {**kind.defaults, **study.settings(name, agent=False), **trial}
        resolved = parse(kind.options_type, settings, "bad setting", SettingsError).model_dump()
        spec = shared | {"model": name, "settings": settings, "resolved": resolved}
        spec["source"] = source_digest(kind)
        return [Cell(group, run_loop, spec | {"seed": seed}) for seed in study.seeds]
    model = "sequence" if name in ABLATIONS else name
    settings = study.settings(model) | ABLATIONS.get(name, {}) | trial
    given = {key: settings.pop(key) for key in CLIENT_OPTIONS & settings.keys()}
    client = parse(LoopOptions, given, "bad setting", SettingsError)
    if not strict:
        own = entrants.build_agent(model, {}, 0).settings()
        settings = {k: v for k, v in settings.items() if k in own or k not in study.given}
    entrants.federated_kind(model)
    cells = study.cells(group, run_loop, model, settings | {"plain": True}, **shared)
    for cell in cells:
        cell.spec["resolved"] |= client.model_dump(include=CLIENT_OPTIONS)
    return cells


def _off_policy_part(found: list[Mapping[str, Mapping[str, float]]]) -> list[Part]:
    if not found:
        return []
    rows = {}
    for target in found[0]:
        seeds = [each[target] for each in found]
        rows[target] = f.over_seeds([own for own in seeds if "ips" in own] or seeds)
    headings = {"truth": "Truth", "ips": "IPS", "snips": "Self-normalised", "dr": "Doubly robust"}
    note = (
        "The CTR of policies that never ran, from the agent's logged probabilities. The truth is "
        "their expected CTR in the same visits. A seed whose log says too little is left out."
    )
    columns = [Column(key, heading) for key, heading in headings.items()]
    columns.append(Column("effective_size", "Effective size", ".0f"))
    return [Part("Off-policy estimates", note, Sheet("Policy", columns, rows))]
