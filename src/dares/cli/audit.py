"""`dares audit`."""

import json
from collections.abc import Mapping
from typing import Annotated, Any

from typer import Option, echo

from dares.cli import options as o

VIEWS = {"update": "one update", "batch": "one batch's sum", "linked": "all of its batches"}
COLUMNS = {"precision": "best attack", "prior": "prior", "popularity": "popularity", "lead": "lead"}
CONVINCING = 0.9  # of the clicks in plain updates


def audit(
    data: o.Data = "news",
    agent: o.AgentName = None,
    settings: o.Set = None,
    seed: o.Seed = None,
    only: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="plain, masked, repeated or noised. Default: all four."),
    ] = None,
    gather: Annotated[
        int, Option(min=1, help="With order=time: the clicks that a device gathers for an update.")
    ] = 1,
    read: o.Read = None,
    as_json: o.Json = False,
) -> None:
    """Measure, in simulation, what a curious server learns about a device's clicks and profile."""
    from dares.cli.display import progress_bar
    from dares.shared.data.loading import load_dataset
    from dares.simulator.audit import scenarios

    given = o.settings_from(settings, agent=agent, seed=seed)
    chosen = {name: scenarios.settings_of(name, given) for name in only or scenarios.SCENARIOS}
    dataset = load_dataset(data, **o.pairs("--read", read))
    figures = scenarios.audit(dataset, chosen, progress_bar, gather)
    if as_json:
        return echo(json.dumps(figures))
    echo(_verdict(figures, synthetic=dataset.synthetic))
    for name, scenario in figures.items():
        _print_scenario(name, scenario)
    echo("\nEach figure is the share of guesses that are right, as a mean over devices.")
    echo("The prior knows the clock and the public model, and the lead is over the prior.")
    if "plain" in figures and figures["plain"]["precision"] < CONVINCING:
        echo("These attacks miss clicks even in plain updates, so the figures understate the leak.")


def _verdict(figures: Mapping[str, Any], *, synthetic: bool) -> str:
    """The attacks win where their lead is over two standard errors."""
    outcomes = []
    for name, scenario in figures.items():
        if own := scenario["clicks"]["chained"]:
            wins = own["devices"] > 1 and own["precision"] - own["prior"] > 2 * own["error"]
            outcome = "win" if wins else "have no clear lead"
            outcomes.append(f"{outcome} in {name} ({own['precision']:.3f} to {own['prior']:.3f})")
    return (
        f"Guessing an episode's clicks{' on synthetic data' * synthetic} against public knowledge, "
        f"the attacks {'; '.join(outcomes) or 'had nothing to guess'}."
    )


def _print_scenario(name: str, scenario: Mapping[str, Any]) -> None:
    from dares.cli.display import print_table

    views = VIEWS | ({"linked": "all of its updates"} if name == "plain" else {})
    clicks, linked = scenario["clicks"], views["linked"]
    rows = {f"an episode, from {views[view]}": clicks[view] for view in ("update", "batch")}
    rows[f"an episode, from {linked}"] = clicks["chained"]
    rows |= {f"  of {n} click(s)": own for n, own in scenario["by_clicks"].items()}
    rows["  its timed clicks alone"] = scenario["timed"]
    rows[f"all clicks, from {linked}"] = clicks["linked"]
    rows["an episode, given one click"] = scenario["known_click"]
    for view, fields in scenario["profile"].items():
        rows |= {f"{field}, from {views[view]}": own for field, own in fields.items()}
    terms = {key: scenario[key] for key in ("batch_size", "passes")} | (scenario["budget"] or {})
    echo(f"\n{name}: {', '.join(f'{key}={value:g}' for key, value in terms.items())}")
    leads = {
        row: own | {"lead": own["precision"] - own["prior"]} for row, own in rows.items() if own
    }
    print_table(leads, COLUMNS)
    if scenario["reading_times"]:
        echo("Devices had synthetic reading times, and told them as real ones do.")
    if narrow := scenario["narrow"]:
        shares = ", ".join(f"{share:.0%} after {n}" for n, share in narrow["named"].items())
        echo(f"Synthetic readers of one rare subject, named by visit: {shares}")
