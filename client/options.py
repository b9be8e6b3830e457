"""The options of a `Client`. docs/client.md describes each."""

from pydantic import BaseModel, ConfigDict, Field

from dares.client.consent import Consent
from dares.shared.privacy.envelope import parse_public_key
from dares.shared.privacy.identity import Identity
from dares.shared.protocol.terms import DEFAULT_BATCH_SIZE, ArmName


class ClientOptions(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    keyholder: str | None = None
    plain: bool = False
    min_batch_size: int = Field(DEFAULT_BATCH_SIZE, ge=2)
    max_passes: int = Field(1, ge=1)
    max_epsilon: float | None = Field(None, gt=0)
    weak_episodes: bool = False
    identity: str | None = Field(None, repr=False)
    allow_http: bool = False

    explore: float = Field(0.05, ge=0, le=1)
    skip_penalty: float = Field(1.0, ge=0, le=100)
    personalize: bool = False
    arm: ArmName = "agent"
    idle_seconds: float = Field(1800, gt=0)
    seed: int | None = Field(None, ge=0)  # for exploration and episodes; never for masks

    def consent(self) -> Consent:
        return Consent(
            keyholder=parse_public_key(self.keyholder) if self.keyholder else None,
            plain=self.plain,
            min_batch_size=self.min_batch_size,
            max_passes=self.max_passes,
            max_epsilon=self.max_epsilon,
            weak_episodes=self.weak_episodes,
            identity=Identity.parse(self.identity) if self.identity else None,
        )
