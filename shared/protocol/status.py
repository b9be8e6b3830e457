"""What `GET /v1/status` answers."""

from typing import Literal

from pydantic import BaseModel, Field

from dares.shared.io.connection import Connection
from dares.shared.protocol.terms import Budget
from dares.shared.trials import ClickRate, Lift

TimeSpan = Literal["minutes", "hour", "day", "week", "all"]


class Privacy(BaseModel):
    masked: bool
    batch_size: int
    budget: Budget | None = None
    epsilon_spent: float | None = Field(None, description="By the device that has spent most.")


class TrialStatus(BaseModel):
    shares: dict[str, float] = Field(description="Of devices, in each arm. They add up to 1.")
    lifts: list[Lift] = Field(description="Of the first arm over each of the others.")


class FeedStatus(BaseModel):
    """Times are Unix seconds."""

    source: str = Field(description="Without any password or query.")
    checked_at: float | None = Field(default=None, description="The latest attempt.")
    read_at: float | None = Field(
        default=None, description="The latest that worked, changed or not."
    )
    changed_at: float | None = Field(
        default=None, description="The latest that changed the catalogue."
    )
    items: int = Field(default=0, description="In the feed when it was last read.")
    error: str | None = Field(default=None, description="Why the latest attempt failed, if it did.")


class TimelinePeriod(BaseModel):
    """What happened between two Unix times. A click counts when its update is applied."""

    start: float
    end: float
    applied: int
    discarded: int
    queued: int = Field(description="At its end.")
    rates: dict[str, ClickRate] | None = Field(description="Of each arm. Only for the admin key.")


class Timeline(BaseModel):
    """A span of time that ends now. No period is from before the server began to keep them."""

    start: float
    end: float
    period: int = Field(description="Seconds in each. The first and the last may have fewer.")
    periods: list[TimelinePeriod]
    updates_per_second: float = Field(description="Applied in about the last half minute.")


class TrendingItem(BaseModel):
    item: str
    title: str = Field(description="Or its first text field, or its id.")
    link: str | None = Field(description="Only if it is an http or https address.")
    share: float = Field(description="Of recent clicks: minutes' worth on a busy site, or days'.")


class Trending(BaseModel):
    items: list[TrendingItem] = Field(description="Most read first. None that noise swamps.")
    counted_at: float | None = Field(description="The Unix time of the latest batch.")


class Status(BaseModel):
    """`accepted` always equals `applied + discarded + queued`."""

    version: int
    step: int
    catalog_version: int
    accepted: int
    applied: int
    discarded: int
    queued: int
    queued_bytes: int = 0
    discard_reasons: dict[str, int]
    discard_rate: float = Field(0.0, description="The share of recent updates that was discarded.")
    share: float = Field(1.0, description="The share of devices that is asked for updates.")
    ready: bool = Field(True, description="The queue, a learner and the keyholder all work.")
    clock_skew: float = Field(
        0.0, description="Seconds by which the keyholder's clock, or another process's, is ahead."
    )
    waiting: str | None = Field(description="Why training waits, if it does.")
    need: int = Field(description="How many more devices the next batch needs, at least.")
    staleness: float = Field(description="Mean age of recently applied updates, in steps.")
    privacy: Privacy
    alerts: dict[str, str] = Field({}, description="What needs attention now, by kind.")
    notices: list[str] = Field([], description="Recent recoveries. Only for the admin key.")
    arms: dict[str, dict[str, int]] | None = Field(
        None, description="Summed counters of each experiment arm. Only for the admin key."
    )
    rates: dict[str, ClickRate] | None = Field(
        None, description="Of each arm, since any trial began. Only for the admin key."
    )
    trial: TrialStatus | None = Field(None, description="If arms have shares. Only for the admin.")
    feeds: list[FeedStatus] = Field(
        default=[], description="Those that are polled. Only for the admin."
    )
    timeline: Timeline | None = Field(
        default=None, description="Only with `span`.", exclude_if=lambda part: part is None
    )
    trending: Trending | None = Field(
        default=None, description="Only with `span`.", exclude_if=lambda part: part is None
    )


def fetch_status(server: Connection) -> Status:
    return server.fetch(Status, "/v1/status", "the status")
