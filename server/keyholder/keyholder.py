"""Answering an offer: open the envelopes, have the ledger pick a batch, and sum its masks."""

import hmac
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from dares.server.keyholder.keyring import Keyring
from dares.server.keyholder.ledger import Ledger
from dares.server.keyholder.messages import (
    MAX_OFFERED,
    Answer,
    KeyholderStatus,
    Offer,
    Policy,
    Verdict,
)
from dares.shared.errors import PrivacyError
from dares.shared.privacy.accountant import epsilon_spent, noise_for
from dares.shared.privacy.envelope import Claim, unseal
from dares.shared.privacy.identity import Identity
from dares.shared.privacy.masks import expand_mask, expand_noise
from dares.shared.privacy.rounding import add
from dares.shared.terms import Terms

LEDGER_FILE = "ledger.db"


class Keyholder:
    def __init__(self, state: Path, policy: Policy, clock: Callable[[], float] = time.time) -> None:
        self.policy, self._clock = policy, clock
        self.keyring = Keyring(state)
        self.ledger = Ledger(state / LEDGER_FILE)
        self.ledger.pin_budget(policy.budget)
        self._noise = noise_for(policy.budget) if policy.budget else 0.0
        self._issuer = policy.issuer and Ed25519PublicKey.from_public_bytes(
            bytes.fromhex(policy.issuer)
        )
        self._opened: dict[tuple[str, str], Claim] = {}  # deferred envelopes come back
        self._lock = threading.Lock()

    def answer(self, offer: Offer) -> Answer:
        terms = offer.terms
        self._check(terms)
        with self._lock:
            claims, unusable = self._open(offer.envelopes)
            decision = self.ledger.decide(claims, terms, self._clock(), self.policy.rate)
            for update in (*decision.members, *decision.unusable):
                self._opened.pop((update, offer.envelopes[update]), None)
        verdict = Verdict(
            members=decision.members, unusable=unusable | decision.unusable, need=decision.need
        )
        if not decision.members:
            return Answer(verdict, None)
        masks = add((expand_mask(claims[update].seed, terms) for update in decision.members), terms)
        if terms.noise:
            # The same batch always gets the same noise, so asking again cannot average it away.
            seed = hmac.digest(self.keyring.noise_secret, decision.batch, "sha256")
            masks = add([masks, expand_noise(seed, terms)], terms)
        return Answer(verdict, masks)

    def status(self) -> KeyholderStatus:
        budget, most = self.policy.budget, self.ledger.most_contributions()
        return KeyholderStatus(
            policy=self.policy,
            key_ids=[key.hex() for key in self.keyring.private_keys()],
            epsilon_spent=epsilon_spent(self._noise, most, budget.delta) if budget else None,
        )

    def _check(self, terms: Terms) -> None:
        policy = self.policy
        if not terms.masked or terms.batch_size < policy.min_batch_size:
            raise PrivacyError(f"this keyholder unmasks batches of {policy.min_batch_size} or more")
        if terms.budget != policy.budget or terms.noise < self._noise:
            raise PrivacyError(
                f"this keyholder's privacy budget is {policy.budget or 'none'}, and the server's "
                f"is {terms.budget or 'none'}: give both the same"
            )

    def _open(self, envelopes: Mapping[str, str]) -> tuple[dict[str, Claim], dict[str, str]]:
        keys = self.keyring.private_keys()
        if len(self._opened) > 2 * MAX_OFFERED:
            self._opened.clear()
        claims, unusable = {}, {}
        for update, envelope in envelopes.items():
            claim = self._opened.get((update, envelope))
            if claim is None:
                claim = unseal(_from_hex(envelope), update, keys)
                if claim is None or not self._is_vouched_for(claim):
                    unusable[update] = "unreadable" if claim is None else "unsigned"
                    continue
            claims[update] = self._opened[update, envelope] = claim
        return claims, unusable

    def _is_vouched_for(self, claim: Claim) -> bool:
        identity = Identity(claim.pseudonym, claim.signature)
        return not self._issuer or identity.is_signed_by(self._issuer)


def _from_hex(text: str) -> bytes:
    try:
        return bytes.fromhex(text)
    except ValueError:
        return b""
