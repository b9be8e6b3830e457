"""The settings of a replay: a federation's, and a few of its own. docs/replay.md describes each."""

from dataclasses import dataclass
from typing import Any, Self

from pydantic import Field

from dares.shared.errors import SettingsError
from dares.shared.io.parsing import Checked
from dares.shared.settings import read_group
from dares.simulator.settings import SimulatorSettings

FIXED = {
    "passes": (1, "a live device sends each click once"),
    "click_counts": (False, "it would tell the model of clicks before they happen"),
    "validation": (0, "every click is ranked before anything learns from it"),
}


class ReplayOptions(Checked):
    """The seconds are medians. A log records none of them, so they are assumptions."""

    download_seconds: float = Field(0.5, ge=0, le=86_400)
    compute_seconds: float = Field(0.3, ge=0, le=86_400)
    upload_seconds: float = Field(0.7, ge=0, le=86_400)
    stay_seconds: float = Field(30.0, ge=0, le=86_400)  # on a page
    ranked_clicks: int = Field(60_000, ge=1)  # of a larger log, a sample of so many is ranked


@dataclass(frozen=True)
class ReplaySettings:
    federation: SimulatorSettings
    options: ReplayOptions

    @classmethod
    def of(cls, /, **given: Any) -> Self:
        rest = {name: given[name] for name in given if name not in ReplayOptions.model_fields}
        usual = {name: value for name, (value, _) in FIXED.items()}  # whatever the agent's defaults
        settings = cls(SimulatorSettings.of(**usual | rest), read_group(ReplayOptions, given))
        for name, (value, reason) in FIXED.items():
            if settings.federation.keywords()[name] != value:
                raise SettingsError(f"a replay cannot set {name}: {reason}")
        return settings

    @property
    def seed(self) -> int:
        return self.federation.simulation.seed
