"""Answering an offer: open the envelopes, have the ledger pick a batch, and sum its masks."""

import hmac
import logging
import re
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from dares.server.keyholder.keyring import Keyring
from dares.server.keyholder.ledger import Ledger
from dares.shared.io.files import write_private
from dares.shared.privacy.accountant import epsilon_spent, noise_for
from dares.shared.privacy.envelope import Claim, unseal
from dares.shared.privacy.identity import Identity
from dares.shared.privacy.scheme import scheme_for
from dares.shared.protocol.keyholder import (
    MAX_OFFERED,
    Answer,
    KeyholderPolicy,
    KeyholderStatus,
    Offer,
)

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
        self.policy, self._clock = policy, clock
        self.keyring = Keyring(state)
        self.ledger = open_ledger(state, clock())
        self.ledger.pin_budget(policy.budget)
        self._noise = noise_for(policy.budget) if policy.budget else 0.0
        self._issuer = policy.issuer and Ed25519PublicKey.from_public_bytes(
            bytes.fromhex(policy.issuer)
        )
        self._opened: dict[tuple[str, str], Claim] = {}  # deferred envelopes come back
        self._lock = threading.Lock()

    def answer(self, offer: Offer) -> Answer:
        terms, scheme = offer.terms, scheme_for(offer.terms)
        scheme.check_policy(self.policy)
        spoiled = {bytes.fromhex(batch): news for batch, news in offer.spoiled.items()}
        with self._lock:
            self._notice_loss(offer.mark)
            claims, unusable = self._open(offer.envelopes)
            news = spoiled if self._issuer else None
            verdict = self.ledger.decide(claims, terms, self._clock(), self.policy.rate, news)
            verdict.mark = self._mark(self.ledger.batches(), int(self._clock()))
            verdict.unusable = unusable | verdict.unusable
            for update in (*verdict.members, *verdict.unusable):
                self._opened.pop((update, offer.envelopes[update]), None)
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
            suspended=self.ledger.suspects.suspended(self._clock()),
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
            self.ledger.admit_loss(known if then <= known else max(then, self._clock()), batches)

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
