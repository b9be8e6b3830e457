"""The settings of the server's optimiser. As they stand, they give Adam without momentum."""

from pydantic import BaseModel, ConfigDict, Field


class OptimizerSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    learning_rate: float = Field(0.01, gt=0, le=10)
    adaptive: bool = True  # False for plain gradient descent
    second_moment: float = Field(0.99, ge=0, lt=1)
    average: float = Field(0.9, ge=0, lt=1)  # decay of the weights that rank; 0 for the latest
    anneal: int = Field(0, ge=0)  # steps until the rate has fallen by a factor of √2; 0 for never
    damping: float = Field(0.0, ge=0, le=100)  # Adam's epsilon, relative to a tensor's gradients
    caution: float = Field(0.0, ge=0, le=100)  # how much each step of staleness shortens a step
    row_decay: float = Field(0.0, ge=0, le=1)  # weight decay of the items' rows
