"""The least privacy that a device accepts, and what it tells the keyholder about an update."""

import hmac
from typing import NamedTuple, Self

from pydantic import Field, model_validator

from dares.shared.io.parsing import Checked
from dares.shared.privacy.envelope import UNSIGNED, Claim, parse_public_key
from dares.shared.privacy.identity import PSEUDONYM_BYTES, Identity
from dares.shared.protocol.terms import DEFAULT_BATCH_SIZE, Terms

MAX_DELTA = 1e-5
TIME_STEPS = 24  # an envelope's time is rounded to this fraction of an update's lifetime


class Consent(Checked):
    """Set by the application. Nothing that a server says can weaken it."""

    keyholder: str | None = None
    plain: bool = False
    min_batch_size: int = Field(default=DEFAULT_BATCH_SIZE, ge=2)
    max_passes: int = Field(default=1, ge=1)
    max_epsilon: float | None = Field(default=None, gt=0)
    weak_episodes: bool = False
    identity: str | None = Field(default=None, repr=False)

    @model_validator(mode="after")
    def _has_usable_keys(self) -> Self:
        for given, read in (self.keyholder, parse_public_key), (self.identity, Identity.parse):
            if given:
                read(given)
        return self


class Attempt(NamedTuple):
    """One device's try at sending one pass of one episode."""

    consent: Consent
    secret: bytes  # of the device
    name: str  # the same for every try, as is `expires`
    expires: int
    model: bytes  # the SHA-256 of the model that the gradient is for

    def claim(self, seed: bytes, version: int, terms: Terms) -> Claim:
        token, tag = self.consent.identity, self._keyed(f"episode {self.name}")
        device, signature = Identity.parse(token) if token else (self._keyed("pseudonym"), UNSIGNED)
        return Claim(
            seed, device, tag, self.expires, version, self.model, terms.digest(), signature
        )

    def _keyed(self, message: str) -> bytes:
        return hmac.digest(self.secret, message.encode(), "sha256")[:PSEUDONYM_BYTES]


def expiry(now: float, terms: Terms) -> int:
    """Coarse, so that it does not say when the device was active."""
    grain = max(1, terms.lifetime // TIME_STEPS)
    return (int(max(now, 0) + terms.lifetime) // grain + 1) * grain
