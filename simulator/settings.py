"""The settings that only a simulated federation has. docs/settings.md describes each."""

from dataclasses import dataclass
from typing import Any, Literal, Self

from pydantic import Field

from dares.shared.episodes import VISIT_GAP
from dares.shared.errors import SettingsError
from dares.shared.io.parsing import Checked
from dares.shared.settings import Settings, read_group, with_defaults


class Simulation(Checked):
    seed: int = Field(0, ge=0, lt=2**63)
    concurrency: int | None = Field(None, ge=1)  # devices in flight; by default, two batches
    workers: int = Field(2, ge=1, le=256)  # processes of a live fleet
    order: Literal["shuffled", "time"] = "shuffled"
    delay_spread: float = Field(1.0, ge=0, le=5)
    click_counts: bool = False
    validation: float = Field(0.0, ge=0, le=0.5)
    patience: int = Field(4, ge=1)
    personalize: bool = False

    def in_flight(self, batch_size: int) -> int:
        return self.concurrency or 2 * batch_size


@dataclass(frozen=True)
class SimulatorSettings(Settings):
    simulation: Simulation

    @classmethod
    def of(cls, /, **given: Any) -> Self:
        values = with_defaults(given)[1]
        if values.get("order") == "time":  # or months of old clicks would arrive with the last one
            given["visit_gap"] = values.get("visit_gap", VISIT_GAP)
        served, simulation = Settings.of(**given), read_group(Simulation, values)
        if (devices := simulation.in_flight(size := served.batching.batch_size)) < size:
            if "concurrency" in given:
                fault = f"a concurrency of {devices} can never fill a batch_size of {size}"
                raise SettingsError(fault)
            simulation = simulation.model_copy(update={"concurrency": None})  # it was a preset's
        return cls(**vars(served), simulation=simulation)

    def keywords(self) -> dict[str, Any]:
        """Every setting, as `of` takes them."""
        return self.flat() | self.simulation.model_dump(mode="json")
