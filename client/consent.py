"""The least privacy that a device accepts, and how it seals an update under it."""

import hmac
import secrets
from dataclasses import dataclass

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PublicKey

from dares.shared.agents.agent import Agent
from dares.shared.agents.floors import weakness
from dares.shared.errors import PrivacyError
from dares.shared.privacy.envelope import UNSIGNED, Claim, seal
from dares.shared.privacy.identity import PSEUDONYM_BYTES, Identity
from dares.shared.privacy.masks import SEED_BYTES, expand_mask
from dares.shared.privacy.rounding import Payload, add
from dares.shared.protocol.model import Card, Model
from dares.shared.protocol.terms import Terms
from dares.shared.protocol.update import Label, Update

MAX_DELTA = 1e-5
TIME_STEPS = 24  # an envelope's time is rounded to this fraction of an update's lifetime


@dataclass(frozen=True)
class Consent:
    """Set by the application. Nothing that a server says can weaken it."""

    keyholder: X25519PublicKey | None
    plain: bool
    min_batch_size: int
    max_passes: int
    max_epsilon: float | None
    weak_episodes: bool
    identity: Identity | None

    def check(self, card: Card, agent: Agent) -> None:
        """Raise `PrivacyError` unless this device may send updates for such a model."""
        self._check_terms(card.terms)
        # Only a budget that this client chose excuses them: a server could offer an idle one.
        if self.max_epsilon is None and (weak := self.weakness(card, agent)):
            raise PrivacyError(
                f"the server sets {weak}, so a batch's sum is easier to sort into episodes: "
                "nothing is sent unless the client sets weak_episodes=True (--weak-episodes)"
            )

    def weakness(self, card: Card, agent: Agent) -> str | None:
        """A setting, not agreed to, that hides an episode less well than the agent's default."""
        return None if self.plain or self.weak_episodes else weakness(card.episodes, agent)

    def _check_terms(self, terms: Terms) -> None:
        budget = terms.budget
        if self.max_epsilon is not None and not (
            budget and budget.epsilon <= self.max_epsilon and budget.delta <= MAX_DELTA
        ):
            raise PrivacyError(
                f"the server's privacy budget is {budget or 'none'}, and this client asks for "
                f"max_epsilon={self.max_epsilon} at a delta of {MAX_DELTA} or less"
            )
        if not terms.masked:
            if not self.plain:
                raise PrivacyError(
                    "the server asks for plain updates, which give clicks away: nothing is sent "
                    "unless the client sets plain=True (--plain)"
                )
        elif terms.batch_size < self.min_batch_size and not self.plain:
            raise PrivacyError(
                f"the server sums batches of {terms.batch_size}, and this client agreed to "
                f"min_batch_size={self.min_batch_size}"
            )
        elif self.keyholder is None:
            raise PrivacyError(
                "masked updates need the keyholder's public key: pass keyholder= "
                "(--keyholder-key), or contribute=False to send nothing"
            )

    def wrap(
        self, payload: Payload, model: Model, digest: bytes, secret: bytes, name: str, expires: int
    ) -> Update:
        """`name` is the same for every attempt at one pass of one episode."""
        terms = model.card.terms
        self._check_terms(terms)
        label = Label(
            id=secrets.token_hex(16),
            version=model.version,
            step=model.step,
            terms=terms.short_digest,
        )
        if not terms.masked or self.keyholder is None:
            return Update(label, payload)
        pseudonym, signature = self.identity or (_keyed(secret, "pseudonym"), UNSIGNED)
        seed, tag = secrets.token_bytes(SEED_BYTES), _keyed(secret, f"episode {name}")
        claim = Claim(
            seed, pseudonym, tag, expires, model.version, digest, terms.digest(), signature
        )
        masked = add([payload, expand_mask(seed, terms)], terms)
        return Update(label, masked, seal(claim, label.id, self.keyholder))


def expiry(now: float, terms: Terms) -> int:
    """Coarse, so that it does not say when the device was active."""
    grain = max(1, terms.lifetime // TIME_STEPS)
    return (int(now + terms.lifetime) // grain + 1) * grain


def _keyed(secret: bytes, message: str) -> bytes:
    return hmac.digest(secret, message.encode(), "sha256")[:PSEUDONYM_BYTES]
