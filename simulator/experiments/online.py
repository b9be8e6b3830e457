"""The closed loop as an experiment: an agent and its ablations, beside central policies."""

from collections.abc import Mapping
from contextlib import closing

from dares.client.options import ClientOptions
from dares.shared.data.dataset import Dataset
from dares.shared.data.news import generate_news
from dares.shared.errors import SettingsError
from dares.shared.io.parsing import parse
from dares.simulator.experiments import closed_loop, entrants
from dares.simulator.experiments import findings as f
from dares.simulator.experiments.cells import Cell, Json
from dares.simulator.experiments.findings import Chart, Column, Findings, Part, Sheet
from dares.simulator.experiments.policies import CENTRAL, CentralOptions, Federation
from dares.simulator.experiments.readers import Readers
from dares.simulator.experiments.study import Study
from dares.simulator.experiments.tune import OTHER_AGENTS, SPACES, LogRange, Space, search, unfixed
from dares.simulator.federation.audience import SLATE

ARTICLES_A_DAY = 15
VALIDATION_SEEDS = 2**32  # added to a seed, for readers that no reported run meets
ABLATIONS = {"no actor-critic": "policy_weight", "discount 0": "discount"}  # each set to 0
CLIENT_OPTIONS = {"explore", "skip_penalty"}
RIVALS = ("popularity", "linucb")
CENTRAL_SPACES: dict[str, Space] = {
    "linucb": {
        "alpha": LogRange(0.02, 2),
        "ridge": LogRange(1, 100),
        "half_life": LogRange(0.25, 8),
        "explore": [0.0, 0.05],
        "skip_penalty": LogRange(0.3, 3),
    },
    "popularity": {
        "half_life": LogRange(0.02, 4),
        "explore": [0.0, 0.05, 0.15],
        "skip_penalty": LogRange(0.3, 10),
    },
}
CTR, RETURNS = Column("ctr", "Online CTR"), Column("return_visits", "Return visits", ".2f")


def news_site(readers: int, days: int) -> Dataset:
    """The closed loop takes its articles and profiles from this, and none of its clicks."""
    return generate_news(readers, ARTICLES_A_DAY * days, days)


def run_loop(spec: Json, site: Dataset) -> Json:
    seed, name = spec["seed"] + VALIDATION_SEEDS * spec["validating"], spec["model"]
    readers, settings = Readers(site, spec["days"], seed), dict(spec["settings"])
    more: Json = {}
    if name in CENTRAL:
        policy = CENTRAL[name](site, readers, _central_options(spec["resolved"]), seed)
        run = list(closed_loop.exchanges(readers, policy))
    else:
        config = entrants.build_agent(name, settings, seed).config
        options = {name: spec["resolved"][name] for name in CLIENT_OPTIONS}
        with closing(Federation(site, config, **options)) as federation:
            run = list(closed_loop.exchanges(readers, federation))
        more |= {"steps": federation.learner.step}
        if run and options["explore"]:
            more |= {"off_policy": closed_loop.off_policy(site, readers, run)}
    metrics, curve = closed_loop.measure(readers, run), closed_loop.daily(readers, run)
    return {"metrics": metrics, "settings": spec["resolved"], "curve": curve, **more}


def online(study: Study, agent: str, days: int) -> Findings:
    entrants.federated_kind(agent)
    study.check_names([agent, *CENTRAL], varied=["plain"])
    cells = _cells(study, agent, agent, {}, days)
    for label, setting in ABLATIONS.items():
        if cells[0].spec["resolved"].get(setting):
            cells += _cells(study, f"{agent}, {label}", agent, {setting: 0}, days)
    cells += [cell for name in CENTRAL for cell in _cells(study, name, name, {}, days)]
    runs = study.sweep.run(cells)
    rows = f.figures_of(runs)
    means = {group: sum(row["ctr"]) / len(row["ctr"]) for group, row in rows.items()}
    ratios = {r: means[agent] / means[r] for r in RIVALS if agent in means and means.get(r)}
    pairs = [(agent, other) for other in runs if other != agent]
    paired, tests = f.paired_part(runs, pairs, [CTR, RETURNS])

    pickup = [
        Column("pickup_hours", "Hours to pick up", ".1f"),
        Column("picked_up", "Picked up", ".0%"),
    ]
    quarters = [Column(f"ctr_q{n}", f"Quarter {n}") for n in range(1, 5)]
    parts = [
        Part(
            "Online figures",
            "Return visits are per reader. A new article is picked up by the first click on a "
            f"recommendation of it; {closed_loop.PICKUP_DAYS} days is the most that is counted. "
            "The oracle knows every chance of a click.",
            Sheet("Policy", [CTR, RETURNS, *pickup], rows),
            [
                Chart("Day", "Online CTR", f.curves(runs, "day", "ctr")),
                Chart("Day", "Visits per reader", f.curves(runs, "day", "visits")),
            ],
        ),
        Part(
            "CTR by quarter", "Interests shift after the second.", Sheet("Policy", quarters, rows)
        ),
        *paired,
        *_off_policy_part([r["off_policy"] for r in runs.get(agent, ()) if "off_policy" in r]),
    ]
    lead = [f"Simulated readers for {days} days, with {SLATE} articles shown in each visit."]
    lead += [f"The CTR of {agent} is {ratio:.2f} times that of {r}." for r, ratio in ratios.items()]
    # The oracle is told the truth, and an ablation is no other policy.
    criterion = f.Criterion("ctr", "online CTR", {agent, *CENTRAL} - {"oracle"})
    return Findings(
        "Closed loop", criterion, lead, parts, runs, {"ctr_ratios": ratios, "paired": tests}
    )


def tune_online(study: Study, models: list[str], count: int, days: int) -> Findings:
    study.check_names(models, varied=["plain"])
    spaces = {}
    for model in models:
        if model in CENTRAL and model not in CENTRAL_SPACES:
            raise SettingsError(f"{model} has nothing to tune")
        space = (SPACES | CENTRAL_SPACES).get(model, OTHER_AGENTS)
        spaces[model] = unfixed(space, study.settings(model, agent=model not in CENTRAL))

    def cells_for(group: str, model: str, trial: Json) -> list[Cell]:
        return _cells(study, group, model, trial, days, validating=True)

    protocol = "They are judged by online CTR, on readers whom no reported run meets."
    return search(study, spaces, count, cells_for, [CTR, RETURNS], protocol)


def _cells(
    study: Study, group: str, model: str, own: Json, days: int, *, validating: bool = False
) -> list[Cell]:
    settings = study.settings(model, agent=model not in CENTRAL) | own
    shared = {"days": days, "validating": validating}
    if model in CENTRAL:
        resolved = _central_options({**CENTRAL[model].defaults, **settings}).model_dump()
        spec = shared | {"model": model, "settings": settings, "resolved": resolved}
        return [Cell(group, run_loop, spec | {"seed": seed}) for seed in study.seeds]
    given = {name: settings.pop(name) for name in CLIENT_OPTIONS & settings.keys()}
    client = parse(ClientOptions, given, "bad setting", SettingsError)
    entrants.federated_kind(model)
    cells = study.cells(group, run_loop, model, settings | {"plain": True}, **shared)
    for cell in cells:
        cell.spec["resolved"] |= client.model_dump(include=CLIENT_OPTIONS)
    return cells


def _central_options(settings: Json) -> CentralOptions:
    return parse(CentralOptions, settings, "bad setting", SettingsError)


def _off_policy_part(found: list[Mapping[str, Mapping[str, float]]]) -> list[Part]:
    if not found:
        return []
    rows = {target: f.over_seeds(each[target] for each in found) for target in found[0]}
    headings = {"truth": "Truth", "ips": "IPS", "snips": "Self-normalised", "dr": "Doubly robust"}
    note = (
        "The CTR of policies that never ran, from the agent's logged probabilities. The truth is "
        "their expected CTR in the same visits."
    )
    columns = [Column(key, heading) for key, heading in headings.items()]
    return [Part("Off-policy estimates", note, Sheet("Policy", columns, rows))]
