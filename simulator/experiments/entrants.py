"""Models by name: agents, the paper's baselines and toolkit recommenders, ours or anyone's."""

from collections.abc import Callable, Mapping
from typing import Any

from dares.shared.agents import registry
from dares.shared.agents.agent import Agent
from dares.shared.data.dataset import Dataset
from dares.shared.errors import SettingsError
from dares.simulator.experiments.rating_means import ItemMean, OverallMean
from dares.simulator.federation.virtual import virtual_driver
from dares.simulator.model import Dares
from dares.simulator.rl.a2c import DistributedA2C, FederatedA2C
from dares.simulator.rl.central import Baseline, central_driver
from dares.simulator.rl.dqn import DQN, DoubleDQN
from dares.simulator.rl.linucb import LinUCB
from dares.simulator.rl.local_steps import LocalStepsAgent
from dares.simulator.rl.ratings import RatingAgent
from dares.simulator.toolkit import recommender
from dares.simulator.toolkit.recommender import Recommender
from dares.simulator.training import Driver, Progress

CENTRALISED = LinUCB, DQN, DoubleDQN, DistributedA2C, FederatedA2C  # the paper's five
BASELINES: dict[str, type[Agent]] = {kind.name: kind for kind in CENTRALISED}
LEARNERS = ("sequence", "paper", *BASELINES)  # of the paper's comparison
REFERENCES = ("random", "popularity")
MEANS: dict[str, type[Recommender]] = {"overall mean": OverallMean, "item mean": ItemMean}
VARIANTS: dict[str, type[Agent]] = {kind.name: kind for kind in (LocalStepsAgent, RatingAgent)}
TOOLKIT = {name.lower(): f"{home}:{name}" for name, home in recommender.BUILT_IN.items()}
del TOOLKIT["dares"]
RATERS = ("rating", "userknn", "itemknn", *MEANS)  # the built-in models whose scores can be ratings
MAX_CLASSES = 11  # of the rating agent


class Federated(Dares):
    """A `Dares` that knows its driver."""

    def train(
        self, data: Dataset, watch: Callable[[Progress], None], driver: Driver | None = None
    ) -> None:
        own = central_driver if issubclass(self.config.agent, Baseline) else virtual_driver
        self.fit(data, driver=driver or own, watch=watch)


def kind_of(name: str) -> type[Agent] | type[Recommender]:
    agents: dict[str, type[Agent]] = {**registry.BUILT_IN, **BASELINES, **VARIANTS}
    if name in agents:
        return agents[name]
    if name in MEANS:
        return MEANS[name]
    if ":" not in (path := TOOLKIT.get(name.lower(), name)):
        known = ", ".join([*agents, *TOOLKIT])
        raise SettingsError(f"unknown model {name!r}: use {known}, or module:Class")
    found = registry.imported(path, "model")
    if not (isinstance(found, type) and issubclass(found, Agent | Recommender)):
        raise SettingsError(f"{name} is neither a dares.Agent nor a toolkit Recommender")
    return found


def is_agent(name: str) -> bool:
    return issubclass(kind_of(name), Agent)


def rating_settings(name: str, data: Dataset) -> dict[str, Any]:
    """Those with which a built-in model's scores are ratings, on the scale of this data."""
    if name.lower() in ("userknn", "itemknn"):
        return {"scoring": "explicit"}
    if name != "rating" or len(levels := data.unique("rating")["rating"].dropna()) < 2:
        return {}
    ends = {"lowest": float(levels.min()), "highest": float(levels.max())}
    return ends | {"classes": min(len(levels), MAX_CLASSES)}


def build(name: str, settings: Mapping[str, Any], seed: int) -> Recommender:
    kind = kind_of(name)
    if issubclass(kind, Agent):
        return Federated(**{**settings, "agent": kind, "seed": seed})
    seeded = {"seed": seed} if "seed" in kind.argument_names() else {}
    try:
        return kind(**{**settings, **seeded})
    except TypeError as error:
        raise SettingsError(f"bad setting for {name}: {error}") from None


def build_agent(name: str, settings: Mapping[str, Any], seed: int) -> Federated:
    return Federated(**{**settings, "agent": federated_kind(name), "seed": seed})


def federated_kind(name: str) -> type[Agent]:
    """Only what devices can train."""
    kind = kind_of(name)
    if not issubclass(kind, Agent) or issubclass(kind, Baseline):
        raise SettingsError(f"{name} is centralised, and this experiment needs a federated agent")
    return kind
