"""The audit: what a curious server learns, under each way of sending updates."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from dares.shared.data.dataset import Dataset
from dares.shared.errors import DataError, SettingsError
from dares.shared.protocol.terms import Budget
from dares.shared.settings import with_preset
from dares.simulator.audit.clicks import ClickAttack
from dares.simulator.audit.narrow import attack_interests
from dares.simulator.audit.profiles import attack_profiles
from dares.simulator.audit.scoring import POPULARITY, PRIOR, Figures, judge, marks
from dares.simulator.audit.watching import Recording, Trails, watch
from dares.simulator.settings import SimulatorSettings

SCENARIOS = ("plain", "masked", "repeated", "noised")
PASSES = 3
EPSILON = 8.0
SHORT_UPDATES = (1, 2, 3)  # clicks

ProgressBar = Callable[[str], AbstractContextManager[Callable[[int, int], None]]]


def audit(
    data: Dataset,
    scenarios: Mapping[str, SimulatorSettings],
    progress: ProgressBar,
    gather: int = 1,
) -> dict[str, Figures]:
    """Train once with each scenario's settings, and attack what the server saw."""
    if gather > 1 and any(own.simulation.order != "time" for own in scenarios.values()):
        raise SettingsError("only devices that send as they go gather clicks: set order=time")
    figures = {}
    for name, settings in scenarios.items():
        with progress(f"{name} updates") as tell:
            figures[name] = attack(watch(data, settings, tell, gather))
    return figures


def settings_of(scenario: str, given: Mapping[str, Any]) -> SimulatorSettings:
    """A budget in `given` applies only to `noised`."""
    given = with_preset(given)
    if given.get("plain"):
        raise SettingsError("the audit tries plain and masked updates itself: leave `plain` unset")
    base = {name: value for name, value in given.items() if name not in Budget.model_fields}
    passes = SimulatorSettings.of(**base).episodes.passes
    variants = {
        "plain": base | {"plain": True},
        "masked": base,
        "repeated": base | {"passes": max(PASSES, 2 * passes)},
        "noised": {"epsilon": EPSILON} | given,
    }
    if scenario not in variants:
        raise SettingsError(f"unknown scenario {scenario!r}: use {', '.join(SCENARIOS)}")
    return SimulatorSettings.of(**variants[scenario])


def attack(run: Recording) -> Figures:
    """Every attack on one run. The headline is the view in which the prior is beaten by most."""
    learner, terms = run.learner, run.learner.terms
    rng = np.random.default_rng([learner.settings.optimizer.seed, 3])
    updates, sums = _halves(run.updates, rng), _halves(run.sums, rng)
    on_updates, on_sums = (
        ClickAttack(*halves, run.items, run.popularity, rng) for halves in (updates, sums)
    )
    # The sharpest that the server has: plain updates need no summing.
    best, halves = (on_sums, sums) if learner.scheme.masked else (on_updates, updates)
    episodes, timed, devices = [], [], []
    for each, whole in best.from_all(run.final_rows):
        episodes += marks(each)
        timed += marks(each, timed=True)
        devices += marks([whole])
    clicks = {
        "update": judge(marks(on_updates.from_one())),
        "batch": judge(marks(on_sums.from_one())),
        "chained": judge(episodes),
        "linked": judge(devices),
    }
    views = {name: view for name, view in clicks.items() if view}
    if not views:
        raise DataError("the audit found no clicks to guess in this data")
    # Planted clicks are simply added to the counts, which would be wrong under noise.
    as_they_go = run.by_time and learner.scheme.masked and terms.cells and not terms.budget
    worst = max(views, key=lambda name: views[name]["precision"] - views[name][PRIOR])
    return {
        **{name: views[worst][name] for name in ("precision", PRIOR, POPULARITY)},
        "view": worst,
        "clicks": clicks,
        "by_clicks": {str(n): judge(m for m in episodes if m.size == n) for n in SHORT_UPDATES},
        "timed": judge(timed),
        "known_click": judge(marks(best.from_known_click())),
        "narrow": attack_interests(on_sums.prior.of_any, rng) if as_they_go else None,
        "profile": {
            "update": attack_profiles(run, *updates, rng, linked=False),
            "batch": attack_profiles(run, *sums, rng, linked=False),
            "linked": attack_profiles(run, *halves, rng, linked=True),
        },
        "reading_times": "synthetic" if run.reading else None,
        "batch_size": terms.batch_size,
        "passes": learner.card.episodes.passes,
        "budget": terms.budget.model_dump() if terms.budget else None,
    }


def _halves(trails: Trails, rng: np.random.Generator) -> tuple[Trails, Trails]:
    """The devices whose data the server knows and learns from, and those that it is scored on."""
    if len(trails) < 2:
        raise DataError("the audit needs two devices or more whose updates find a batch")
    devices = rng.permutation(sorted(trails)).tolist()
    return {d: trails[d] for d in devices[::2]}, {d: trails[d] for d in devices[1::2]}
