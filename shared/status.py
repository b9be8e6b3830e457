"""What `GET /v1/status` answers."""

from pydantic import BaseModel, Field

from dares.shared.terms import Budget


class Privacy(BaseModel):
    masked: bool
    batch_size: int
    budget: Budget | None = None
    epsilon_spent: float | None = Field(None, description="By the device that has spent most.")


class Status(BaseModel):
    """`accepted` always equals `applied + discarded + queued`."""

    version: int
    step: int
    catalog_version: int
    accepted: int
    applied: int
    discarded: int
    queued: int
    discard_reasons: dict[str, int]
    waiting: str | None = Field(description="Why training waits, if it does.")
    need: int = Field(description="How many more devices the next batch needs, at least.")
    staleness: float = Field(description="Mean age of recently applied updates, in steps.")
    privacy: Privacy
    notices: list[str] = Field([], description="What an operator should know, such as a recovery.")
    arms: dict[str, dict[str, int]] | None = Field(
        None, description="Summed counters of each experiment arm. Only for the admin key."
    )
