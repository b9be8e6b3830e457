"""What every experiment is given, and how its cells split the data and judge a model."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from dares.shared.data.dataset import Dataset
from dares.shared.data.splits import Split
from dares.shared.errors import SettingsError
from dares.shared.evaluation.one_plus_k import KS
from dares.shared.protocol.model import Model
from dares.shared.protocol.terms import REPLAY_ARM
from dares.shared.trials import click_rate
from dares.simulator.experiments import entrants
from dares.simulator.experiments.cells import Cell, Json, Sweep
from dares.simulator.experiments.entrants import Federated
from dares.simulator.experiments.judging import TEST_USERS, Judging, decisions
from dares.simulator.experiments.presets import Preset, with_item_means
from dares.simulator.experiments.sources import source_digest
from dares.simulator.experiments.spaces import Space
from dares.simulator.toolkit.recommender import Recommender
from dares.simulator.training import Progress

CURVE_USERS = 300  # judged at each point of a curve
PROTOCOL = Judging().described()


@dataclass(frozen=True)
class Study:
    sweep: Sweep
    seeds: Sequence[int] = (0,)
    given: Mapping[str, Any] = field(default_factory=dict)  # KEY for agents, or MODEL.KEY
    tuned: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    preset: Preset = field(default_factory=Preset)
    judging: Judging = field(default_factory=Judging)
    spaces: Space = field(default_factory=dict)  # for tuning, by KEY or MODEL.KEY

    def settings(self, model: str, *, agent: bool = True) -> Json:
        """Tuned values, or the preset's for the `paper` agent; then the user's.

        Unless the user asks, no agent holds rows back to stop early, so all learn from the same.
        """
        start: Json = {"validation": 0.0} if agent else {}
        if self.judging.of_ratings:
            start |= entrants.rating_settings(model, self.sweep.data)
        start |= self.tuned_for(model) or (self.preset.settings if model == "paper" else {})
        return start | self.given_for(model, agent=agent)

    def tuned_for(self, model: str) -> Mapping[str, Any] | None:
        """None if it was not tuned, or runs as its preset says."""
        if model == "paper" and self.preset.settings:
            return None
        return {_plain(name): best for name, best in self.tuned.items()}.get(_plain(model))

    def given_for(self, model: str, *, agent: bool) -> Json:
        general = {key: value for key, value in self.given.items() if agent and "." not in key}
        return general | _named_for(model, self.given)

    def space(self, model: str, known: Collection[str]) -> Space:
        """What the user asks to search. A bare KEY is for each model that has that setting."""
        general = {key: values for key, values in self.spaces.items() if key in known}
        return general | _named_for(model, self.spaces)

    def paper_settings(self, agent: str) -> Json:
        """As `settings`, but the `paper` agent always runs the paper's own algorithm."""
        return ({"preset": "paper"} if agent == "paper" else {}) | self.settings(agent)

    def check_names(
        self,
        models: Sequence[str],
        varied: Sequence[str] = (),
        is_agent: Callable[[str], bool] = entrants.is_agent,
    ) -> None:
        """Refuse a given setting that would be ignored."""
        for flag, keys in (("--set", self.given), ("--space", self.spaces)):
            for key in keys:
                model, dot, name = key.rpartition(".")
                if name in ("seed", "agent", *varied):
                    raise SettingsError(f"{flag} cannot change {name}: the experiment sets it")
                if dot and _plain(model) not in map(_plain, models):
                    raise SettingsError(
                        f"{flag} {key} names no model here: use {', '.join(models)}"
                    )
        bare = [key for key in self.given if "." not in key]
        if bare and models and not any(map(is_agent, models)):
            raise SettingsError(f"--set {bare[0]} is for agents: write {models[0]}.{bare[0]}")

    def cells(
        self,
        group: str,
        function: Callable[[Json, Dataset], Json],
        model: str,
        settings: Json,
        **more: Any,
    ) -> list[Cell]:
        """One for each seed. Bad settings are refused here, before anything runs."""
        shared = {"model": model, "settings": settings, "item_means": self.preset.item_means} | more
        # So that new defaults, or an edit to the user's files, run a cell again.
        shared |= {
            "judging": asdict(self.judging),
            "source": source_digest(entrants.kind_of(model)),
        }
        resolved = {seed: entrants.build(model, settings, seed).settings() for seed in self.seeds}
        return [
            Cell(group, function, shared | {"seed": s, "resolved": resolved[s]}) for s in resolved
        ]


def _named_for(model: str, given: Mapping[str, Any]) -> Json:
    """The values whose keys are MODEL.KEY, by KEY."""
    parts = ((key.rpartition("."), value) for key, value in given.items())
    return {name: value for (own, _, name), value in parts if _plain(own) == _plain(model)}


def _plain(name: str) -> str:
    return name.lower().replace("-", "_")


def split_for(spec: Json, data: Dataset) -> Split:
    train, test = Judging(**spec["judging"]).cut(data, validating=spec.get("validating", False))
    return Split(with_item_means(train, spec["item_means"]), test)


def judge(
    model: Recommender, split: Split, seed: int, ks: Sequence[int] = KS, users: int = TEST_USERS
) -> dict[str, float]:
    return dict(decisions(model, split, seed, ks, users))


class Trace:
    """Watches a run, and keeps its counters at even intervals; with `models`, its models too."""

    def __init__(self, points: int, *, models: bool = False) -> None:
        self._points, self._keeps_models, self._reached = points, models, 0
        self.curve: list[dict[str, float]] = []
        self.models: list[Model] = []

    def __call__(self, progress: Progress) -> None:
        applied = progress.updates["applied"]
        if (reached := applied * self._points // max(progress.planned, 1)) > self._reached:
            self._reached, counters = reached, progress.counters[REPLAY_ARM]
            self.curve.append({"updates": applied, "steps": counters["steps"]})
            rate = click_rate(counters["shown"], counters["clicked"], progress.noise)
            if rate.ctr is not None:
                self.curve[-1]["training_ctr"] = rate.ctr
            if self._keeps_models:
                self.models.append(progress.model())

    def judged(self, model: Federated, split: Split, seed: int) -> list[dict[str, float]]:
        """The curve with test figures at each point. They are drawn, and never choose a model."""
        final, curve = model.model, []
        for point, earlier in zip(self.curve, self.models, strict=True):
            model.model = earlier
            curve.append(point | judge(model, split, seed, [1], CURVE_USERS))
        model.model = final
        return curve
