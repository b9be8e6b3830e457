"""The settings of a federation, which its server stores. docs/settings.md describes each."""

import difflib
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Discriminator, Field, Tag

from dares.shared.agents.agent import Agent, Options
from dares.shared.agents.registry import chosen_agent
from dares.shared.episodes import EpisodeRules
from dares.shared.errors import SettingsError
from dares.shared.io.parsing import Checked, Parsed, parse
from dares.shared.privacy.accountant import noise_for
from dares.shared.protocol import terms
from dares.shared.protocol.terms import REPLAY_ARM, ArmName, Budget, Shares, Terms

PRESETS: dict[str, dict[str, Any]] = {
    "paper": {
        "agent": "paper",
        "learning_rate": 5e-5,
        "plain": True,
        "clip": None,
        "batch_size": 1,
        "concurrency": 5,
        "workers": 5,
        "max_staleness": 1000,
    }
}
# Presets, agents' defaults and configuration files serve the simulator too. A server passes over
# these, neither checking nor storing them.
SIMULATOR_NAMES = ["concurrency", "workers", "order", "delay_spread", "click_counts"]
SIMULATOR_NAMES += ["validation", "patience", "personalize"]

Arms = Annotated[
    Annotated[Shares, Field(min_length=1), Tag("shares")]
    | Annotated[tuple[ArmName, ...], Field(min_length=1, max_length=15), Tag("names")],
    Discriminator(lambda arms: "shares" if isinstance(arms, Mapping) else "names"),
]


class Batching(Checked):
    """How updates reach the model."""

    plain: bool = False
    batch_size: int = Field(terms.DEFAULT_BATCH_SIZE, ge=1, le=terms.MAX_BATCH_SIZE)
    clip: Annotated[float, Field(ge=1e-6, le=1e6)] | Literal["auto"] | None = "auto"
    max_staleness: int = Field(128, ge=0, le=1000)
    updates_per_second: float | None = Field(None, gt=0, le=1e9)  # None for one batch
    address_share: float = Field(0.125, gt=0, le=1)  # of a batch, and of the queue
    lifetime: int = Field(86_400, ge=1, le=terms.MAX_LIFETIME)
    # With shares, devices draw their arm. With names alone, the application chooses it.
    arms: Arms = ("agent", "control")


class OptimizerSettings(Checked):
    """As they stand, they give Adam without momentum."""

    seed: int = Field(0, ge=0, lt=2**63)  # of the first weights
    learning_rate: float = Field(0.01, gt=0, le=10)
    adaptive: bool = True  # False for plain gradient descent
    second_moment: float = Field(0.99, ge=0, lt=1)
    average: float = Field(0.9, ge=0, lt=1)  # decay of the weights that rank; 0 for the latest
    anneal: int = Field(0, ge=0)  # steps until the rate has fallen by a factor of √2; 0 for never
    damping: float = Field(0.0, ge=0, le=100)  # Adam's epsilon, relative to a tensor's gradients
    caution: float = Field(0.0, ge=0, le=100)  # how much each step of staleness shortens a step
    full_clicks: float = Field(0.0, ge=0, le=1000)  # fewer counted in an update shorten a step
    row_decay: float = Field(0.0, ge=0, le=1)  # weight decay of the items' rows


@dataclass(frozen=True)
class Settings:
    agent: type[Agent]
    options: Options
    episodes: EpisodeRules
    batching: Batching
    optimizer: OptimizerSettings
    budget: Budget | None

    @classmethod
    def of(cls, /, **given: Any) -> "Settings":
        """Settings from one flat list of names."""
        agent, values = with_defaults(given)
        groups: list[Any] = [agent.options_type, EpisodeRules, Batching, OptimizerSettings]
        known = [name for group in (*groups, Budget) for name in group.model_fields]
        if unknown := [name for name in values if name not in known + SIMULATOR_NAMES]:
            close = difflib.get_close_matches(name := unknown[0], known + SIMULATOR_NAMES, n=1)
            hint = f"did you mean {close[0]!r}?" if close else "docs/settings.md lists them"
            raise SettingsError(f"unknown setting {name!r} for the {agent.name} agent: {hint}")
        options, rules, batching, optimizer = (read_group(group, values) for group in groups)
        budget = read_group(Budget, values) if values.keys() & Budget.model_fields else None
        return Settings(agent, options, rules, batching, optimizer, budget)

    def __post_init__(self) -> None:
        self.terms(size=1)

    def terms(self, size: int, cells: int = 0) -> Terms:
        """For a model of so many numbers, whose updates count clicks in so many cells."""
        batching, budget = self.batching, self.budget
        clip, steps = batching.clip, self.episodes.episode_length
        # As long as honest counters get: a masked update can spend thrice this on false ones.
        shares = batching.arms if isinstance(batching.arms, dict) else {}
        tight = math.ceil(math.sqrt(6 if shares else 5) * steps)
        given = batching.model_dump(include={"batch_size", "lifetime"}) | {
            "masked": not batching.plain,
            "size": size + cells,
            "cells": cells,
            "arms": tuple(dict.fromkeys([REPLAY_ARM, *batching.arms])),
            "shares": shares,
            "proof_version": 0 if batching.plain else terms.PROOF_VERSION,
            "counter_norm": 8 * steps if batching.plain else min(tight, terms.MAX_COUNTER_NORM),
            "clip": self.agent.usual_clip(self.options) if clip == "auto" else clip,
            "budget": budget,
            "noise": noise_for(budget) if budget else 0.0,
        }
        return parse(Terms, given, "these settings cannot work together", SettingsError)

    def flat(self) -> dict[str, Any]:
        """Every setting by name, as JSON values. The agent appears by its name."""
        values: dict[str, Any] = {"agent": self.agent.name}
        for group in (self.options, self.episodes, self.batching, self.optimizer, self.budget):
            values |= group.model_dump(mode="json") if group else {}
        return values


def with_preset(given: Mapping[str, Any]) -> dict[str, Any]:
    """`given`, with what its `preset` stands for in place of that name."""
    rest = dict(given)
    if (preset := rest.pop("preset", None)) is None:
        return rest
    if str(preset) not in PRESETS:
        raise SettingsError(f"unknown preset {preset!r}: use {', '.join(PRESETS)}")
    return PRESETS[preset] | rest


def with_defaults(given: Mapping[str, Any]) -> tuple[type[Agent], dict[str, Any]]:
    """The agent, and every other value that is set: the agent's own, a preset's, then `given`."""
    rest = with_preset(given)
    agent = chosen_agent(rest.pop("agent", "sequence"))
    repeated = {**agent.defaults, **rest}.get("passes", 1) not in (1, "1")
    usual = {**agent.defaults, **(agent.repeat_defaults if repeated else {})}
    return agent, {**usual, **(agent.budget_defaults if "epsilon" in rest else {}), **rest}


def with_changes(earlier: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """A stored model's settings, with `changes`. A first budget brings its own defaults along."""
    begins = "epsilon" in changes and "epsilon" not in earlier
    renewed = chosen_agent(earlier["agent"]).budget_defaults if begins else {}
    return {**earlier, **renewed, **changes}


def read_group(group: type[Parsed], values: Mapping[str, Any]) -> Parsed:
    own = {name: values[name] for name in group.model_fields if name in values}
    return parse(group, own, "bad setting", SettingsError)
