"""The keyholder's two jobs: verifying an update, and summing the masks of a batch."""

import hmac
import logging
import re
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from functools import lru_cache
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from dares.server.keyholder.keyring import Keyring
from dares.server.keyholder.ledger import Ledger
from dares.shared.io.files import write_private
from dares.shared.privacy.accountant import epsilon_spent, noise_for
from dares.shared.privacy.envelope import Claim, PrivateKeys, redeem, unseal, vouch
from dares.shared.privacy.identity import Identity
from dares.shared.privacy.masks import pine_for
from dares.shared.privacy.pine import HELPER, ProofError
from dares.shared.privacy.scheme import BAD_PROOF, scheme_for
from dares.shared.protocol.keyholder import (
    MAX_OFFERED,
    Answer,
    Check,
    Finding,
    KeyholderPolicy,
    KeyholderStatus,
    Offer,
)
from dares.shared.protocol.terms import PROOF_VERSION

LEDGER_FILE = "ledger.db"
USED_FILE = "keys/used"  # travels with the keys, and says that they have had a ledger
log = logging.getLogger(__name__)


def open_ledger(state: Path, now: float) -> Ledger:
    """Used keys without their ledger get one that knows how little it knows."""
    path, used = state / LEDGER_FILE, state / USED_FILE
    if used.exists() and not (path.exists() and path.stat().st_size):
        log.warning("%s is new: the keys may have unmasked anything until now", path)
        with closing(Ledger(draft := path.with_suffix(".draft"))) as ledger:
            ledger.admit_loss(now)
        for journal in state.glob(f"{LEDGER_FILE}-*"):
            journal.unlink()
        draft.replace(path)
    ledger = Ledger(path)
    if not used.exists():
        write_private(used, b"")
    return ledger


class Keyholder:
    def __init__(
        self, state: Path, policy: KeyholderPolicy, clock: Callable[[], float] = time.time
    ) -> None:
        self.policy, self.clock = policy, clock
        self.keyring = Keyring(state)
        self.ledger = open_ledger(state, clock())
        self.ledger.pin_budget(policy.budget)
        self._noise = noise_for(policy.budget) if policy.budget else 0.0
        self._lock = threading.Lock()

    def verify(self, check: Check) -> Finding:
        """It stores nothing, and of its share of the verifier it reveals only the decision."""
        return self.verify_all([check])[0]

    def verify_all(self, checks: Iterable[Check]) -> list[Finding]:
        keys = self.keyring.private_keys()
        return [self._verify(check, keys) for check in checks]

    def _verify(self, check: Check, keys: PrivateKeys) -> Finding:
        terms = check.terms
        scheme_for(terms).check_policy(self.policy)
        if not (opened := unseal(check.envelope, check.update, check.public, keys)):
            return Finding(fault="unreadable")
        claim, own = opened
        if claim.terms != terms.digest():
            return Finding(fault="other_terms")
        if claim.expires <= self.clock():
            return Finding(fault="expired")
        pine, nonce = pine_for(terms.dimension), bytes.fromhex(check.update)
        try:
            share, seeds = pine.prepare(HELPER, check.key, nonce, check.public, own)
            if pine.decide(check.share, share) != seeds:
                return BAD_PROOF
        except ProofError:
            return BAD_PROOF
        return Finding(voucher=vouch(claim, check.update, check.envelope, keys), seeds=seeds)

    def answer(self, offer: Offer) -> Answer:
        terms, scheme = offer.terms, scheme_for(offer.terms)
        scheme.check_policy(self.policy)
        with self._lock:
            self._notice_loss(offer.mark)
            claims, unusable = self._open(offer.vouchers)
            verdict = self.ledger.decide(claims, terms, self.clock(), self.policy.rate)
            verdict.mark = self._mark(self.ledger.batches(), int(self.clock()))
            verdict.unusable = unusable | verdict.unusable
        if "clock_went_back" in verdict.unusable.values():
            log.warning("this clock has gone back: refusing updates that expired by its old time")
        if not verdict.members:
            return Answer(verdict)
        # The same batch always gets the same noise, so asking again cannot average it away.
        noise = hmac.digest(self.keyring.noise_secret, bytes.fromhex(verdict.batch), "sha256")
        return Answer(verdict, scheme.masks((claims[u].seed for u in verdict.members), noise))

    def status(self) -> KeyholderStatus:
        budget, most = self.policy.budget, self.ledger.most_contributions()
        return KeyholderStatus(
            policy=self.policy,
            key_ids=[key.hex() for key in self.keyring.private_keys()],
            proof_version=PROOF_VERSION,
            epsilon_spent=epsilon_spent(self._noise, most, budget.delta) if budget else None,
        )

    def _mark(self, batches: int, time: int) -> str:
        proof = hmac.digest(self.keyring.noise_secret, b"mark %d %d" % (batches, time), "sha256")
        return f"{batches}.{time}.{proof[:16].hex()}"

    def _notice_loss(self, mark: str) -> None:
        """A mark of its own that is ahead of the ledger proves that an old copy was put back."""
        if not (found := re.fullmatch(r"([0-9]+)\.([0-9]+)\.[0-9a-f]+", mark)):
            return
        batches, then = map(int, found.groups())
        if batches > self.ledger.batches() and hmac.compare_digest(mark, self._mark(batches, then)):
            log.error("the ledger lacks batches: the server has seen %d", batches)
            # A loss that is already on record covers every mark from before it.
            known = self.ledger.restored() or 0
            self.ledger.admit_loss(known if then <= known else max(then, self.clock()), batches)

    def _open(self, vouchers: Mapping[str, str]) -> tuple[dict[str, Claim], dict[str, str]]:
        keys, issuer = self.keyring.private_keys(), self.policy.issuer
        claims, unusable = {}, {}
        for update, voucher in vouchers.items():
            if (claim := redeem(voucher, update, keys)) is None:
                unusable[update] = "unreadable"
            elif issuer and not _is_signed(Identity(claim.pseudonym, claim.signature), issuer):
                unusable[update] = "unsigned"
            else:
                claims[update] = claim
        return claims, unusable


@lru_cache(MAX_OFFERED)  # deferred updates are offered again and again
def _is_signed(identity: Identity, issuer: str) -> bool:
    return identity.is_signed_by(Ed25519PublicKey.from_public_bytes(bytes.fromhex(issuer)))
