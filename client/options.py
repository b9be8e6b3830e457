"""The bounds and defaults of a `Client`'s options. docs/client.md describes each."""

from pydantic import Field

from dares.shared.privacy.consent import Consent
from dares.shared.protocol.terms import ARM_PATTERN


class ClientOptions(Consent):
    allow_http: bool = False
    whole_catalog: bool = False
    explore: float = Field(default=0.05, ge=0, le=1)
    skip_penalty: float = Field(default=1.0, ge=0, le=100)
    personalize: bool = False
    arm: str | None = Field(default=None, pattern=ARM_PATTERN)
    idle_seconds: float = Field(default=1800, gt=0)
    daily_updates: int | None = Field(default=30, ge=1)
    daily_bytes: int | None = Field(default=10_000_000, ge=1)
    seed: int | None = Field(default=None, ge=0)  # for exploration; never for masks or noise
