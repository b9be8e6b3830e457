"""The settings of a federation, live or simulated. docs/settings.md describes each."""

import difflib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from dares.shared.agents.agent import Agent, Options
from dares.shared.agents.registry import chosen_agent
from dares.shared.episodes import EpisodeRules
from dares.shared.errors import SettingsError
from dares.shared.io.parsing import parse
from dares.shared.optimizer_settings import OptimizerSettings
from dares.shared.protocol.terms import (
    DEFAULT_BATCH_SIZE,
    MAX_BATCH_SIZE,
    MAX_LIFETIME,
    ArmName,
    Budget,
)

VISIT_GAP = 1800  # seconds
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


class Group(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Batching(Group):
    """How updates reach the model."""

    plain: bool = False
    batch_size: int = Field(DEFAULT_BATCH_SIZE, ge=1, le=MAX_BATCH_SIZE)
    clip: float | None = Field(1.0, ge=1e-6, le=1e6)
    max_staleness: int = Field(128, ge=0, le=1000)
    lifetime: int = Field(86_400, ge=1, le=MAX_LIFETIME)
    arms: tuple[ArmName, ...] = Field(("agent", "control"), min_length=1, max_length=15)


class Simulation(Group):
    """What only a simulated federation has."""

    seed: int = Field(0, ge=0, lt=2**63)
    concurrency: int | None = Field(None, ge=1)  # devices in flight; by default, two batches
    workers: int = Field(2, ge=1, le=256)  # processes of a live fleet
    order: Literal["shuffled", "time"] = "shuffled"
    delay_spread: float = Field(1.0, ge=0, le=5)
    click_counts: bool = False
    validation: float = Field(0.0, ge=0, le=0.5)
    patience: int = Field(4, ge=1)
    personalize: bool = False


@dataclass(frozen=True)
class Settings:
    agent: type[Agent]
    options: Options
    episodes: EpisodeRules
    batching: Batching
    optimizer: OptimizerSettings
    simulation: Simulation
    budget: Budget | None

    @classmethod
    def of(cls, /, **given: Any) -> Self:
        """Settings from one flat list of names: the agent's defaults, a preset's, then `given`."""
        given = with_preset(given)
        agent = chosen_agent(given.pop("agent", "sequence"))
        values = {**agent.defaults, **given}
        if values.get("passes", 1) not in (1, "1"):
            values = {**agent.defaults, **agent.repeat_defaults, **given}
        if values.get("order") == "time":  # or months of old clicks would arrive with the last one
            values.setdefault("visit_gap", VISIT_GAP)
        groups = (agent.options_type, EpisodeRules, Batching, OptimizerSettings, Simulation, Budget)
        _refuse_unknown(values, [name for group in groups for name in group.model_fields], agent)

        def read(group: Any) -> Any:
            own = {name: values[name] for name in group.model_fields if name in values}
            if group is Budget and not own:
                return None
            return parse(group, own, "bad setting", SettingsError)

        return cls(agent, *map(read, groups))

    def __post_init__(self) -> None:
        batching = self.batching
        if not batching.plain and (batching.clip is None or batching.batch_size < 2):
            raise SettingsError(
                "masked updates need a clip and a batch_size of at least 2; plain=true has neither"
            )
        if self.budget and batching.plain:
            raise SettingsError("epsilon needs masked updates, and plain is set")
        if self.concurrency < batching.batch_size:
            raise SettingsError(
                f"a concurrency of {self.concurrency} can never fill a batch_size of "
                f"{batching.batch_size}"
            )

    @property
    def concurrency(self) -> int:
        return self.simulation.concurrency or 2 * self.batching.batch_size

    def flat(self) -> dict[str, Any]:
        """Every setting by name, as JSON values. The agent appears by its name."""
        groups = self.options, self.episodes, self.batching, self.optimizer, self.simulation
        values: dict[str, Any] = {"agent": self.agent.name}
        for group in (*groups, *filter(None, [self.budget])):
            values |= group.model_dump(mode="json")
        return values


def with_preset(given: Mapping[str, Any]) -> dict[str, Any]:
    """`given`, with what its `preset` stands for in place of that name."""
    rest = dict(given)
    if (preset := rest.pop("preset", None)) is None:
        return rest
    if str(preset) not in PRESETS:
        raise SettingsError(f"unknown preset {preset!r}: use {', '.join(PRESETS)}")
    return PRESETS[preset] | rest


def _refuse_unknown(values: Mapping[str, Any], known: list[str], agent: type[Agent]) -> None:
    for name in values:
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1)
            hint = f"did you mean {close[0]!r}?" if close else "docs/settings.md lists them"
            raise SettingsError(f"unknown setting {name!r} for the {agent.name} agent: {hint}")
