"""A keyholder on its own, without a server."""

import numpy as np

from dares.server.keyholder.keyholder import Keyholder
from dares.shared.privacy.accountant import noise_for
from dares.shared.privacy.scheme import scheme_for
from dares.shared.protocol.keyholder import KeyholderPolicy, Offer
from dares.shared.protocol.terms import PROOF_VERSION, Terms
from dares.shared.protocol.update import Payload
from rig.devices import Forger

VERIFY_KEY = bytes(range(32))


def make_terms(budget=None, **changes):
    usual = {"masked": True, "batch_size": 4, "size": 300, "clip": 1.0, "arms": ("agent",)}
    noise = noise_for(budget) if budget else 0.0
    usual |= {"counter_norm": 80, "lifetime": 86_400, "budget": budget, "noise": noise}
    usual["proof_version"] = PROOF_VERSION * changes.get("masked", True)
    return Terms(**usual | changes)


class Desk:
    """A keyholder with a clock that the test moves, and devices that write to it."""

    def __init__(self, state, terms, **policy):
        self.state, self.terms, self.now = state, terms, 1_800_000_000.0
        self.policy = KeyholderPolicy(
            min_batch_size=terms.batch_size, budget=terms.budget, **policy
        )
        self.keyholder = Keyholder(state, self.policy, lambda: self.now)
        self.payloads = {}

    def restart(self):
        self.keyholder.ledger.close()
        self.keyholder = Keyholder(self.state, self.policy, lambda: self.now)

    def updates(self, count=1, terms=None, key=None, **claimed):
        key = key or self.keyholder.keyring.public_key()
        forger = Forger(terms or self.terms, key, len(self.payloads), lambda: self.now)
        payloads = [forger.honest() for _ in range(count)]
        updates = [forger.update(payload=payload, **claimed) for payload in payloads]
        self.payloads |= {u.label.id: p for u, p in zip(updates, payloads, strict=True)}
        return updates

    def verify(self, update, terms=None):
        return scheme_for(terms or self.terms).verify(update, VERIFY_KEY, self.keyholder.verify)

    def vouchers(self, updates, terms=None):
        return vouchers_of(updates, terms or self.terms, self.keyholder)

    def offer(self, updates, terms=None):
        vouchers = self.vouchers(updates, terms)
        return self.keyholder.answer(Offer(terms=terms or self.terms, vouchers=vouchers))

    def error(self, updates, answer):
        """What the server is left with, less the true sum of the batch."""
        members = [update for update in updates if update.label.id in answer.verdict.members]
        assert len(members) == self.terms.batch_size
        scheme = scheme_for(self.terms)
        seen = scheme.unmask(scheme.add(update.payload for update in members), answer.masks)
        truth = scheme.add(self.payloads[update.label.id] for update in members)
        return Payload(*map(np.subtract, seen, truth))

    def unmasks(self, updates):
        """Whether an offer gives the exact sum of a batch."""
        answer = self.offer(updates)
        return bool(answer.masks) and not np.concatenate(self.error(updates, answer)).any()


def vouchers_of(updates, terms, keyholder):
    """Empty for an update that fails."""
    verify = scheme_for(terms).verify
    return {own.label.id: verify(own, VERIFY_KEY, keyholder.verify).voucher for own in updates}
