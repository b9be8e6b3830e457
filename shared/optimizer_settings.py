"""The settings of the server's optimiser."""

from pydantic import BaseModel, ConfigDict, Field


class OptimizerSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    learning_rate: float = Field(0.01, gt=0, le=10)
    second_moment: float = Field(0.99, ge=0, lt=1)
    average: float = Field(0.95, ge=0, lt=1)  # decay of the weights that rank; 0 for the latest
