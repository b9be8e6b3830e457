"""Devices that speak the protocol without computing a gradient, and a model that costs little."""

import secrets
import time
import zlib
from types import SimpleNamespace

import numpy as np

from dares.server.learning.batching import Ticket
from dares.server.learning.learner import Learner
from dares.server.storage.recovery import FirstStart
from dares.shared.catalog.items import item_keys
from dares.shared.catalog.schema import Schema
from dares.shared.privacy.consent import Consent, expiry
from dares.shared.privacy.envelope import UNSIGNED, Claim
from dares.shared.privacy.scheme import scheme_for
from dares.shared.protocol.terms import COUNTERS
from dares.shared.protocol.update import Label, Update
from dares.shared.settings import Settings

TINY = {"width": 2, "slots": 32, "units": 1, "batch_size": 4}
ITEMS = [{"item": f"item-{number}"} for number in range(30)]


def tiny_seed(**settings):
    chosen = Settings.of(**TINY | settings)
    return FirstStart(lambda: ITEMS, lambda items: Learner.start(chosen, Schema(), items))


def ticket_of(update, lifetime=3600):
    """As if the keyholder had been away when it arrived."""
    expires = int(time.time()) + lifetime
    return Ticket(label=update.label, expires=expires, checksum=zlib.crc32(update.to_bytes()))


class Forger:
    """Each honest update counts one step in the last arm, so a double effect shows in the sum."""

    def __init__(self, terms, public_key=None, seed=0, clock=time.time):
        self.terms, self._clock, self._rng = terms, clock, np.random.default_rng(seed)
        self._consent = Consent(keyholder=public_key)

    def honest(self, clicks=()):
        """A random gradient, and clicks on the items with these ids."""
        gradient = self._rng.standard_normal((1, self.terms.size - self.terms.cells), np.float32)
        counters = np.zeros((1, self.terms.n_counters), np.int64)
        counters[0, -len(COUNTERS)] = 1
        return scheme_for(self.terms).payloads(gradient, counters, self._rng, [item_keys(clicks)])[
            0
        ]

    def garbage(self):
        """Far too long."""
        return self.honest()._replace(gradient=self._rng.integers(2**31, size=self.terms.size))

    def update(self, version=0, step=0, payload=None, device=None, signature=UNSIGNED, **claimed):
        terms, payload = self.terms, payload or self.honest()
        name = secrets.token_hex(16)
        label = Label(id=name, version=version, step=step, terms=terms.short_digest)
        if not terms.masked:
            return Update(label, payload)
        claim = Claim(
            seed=b"",
            pseudonym=device or secrets.token_bytes(16),
            tag=secrets.token_bytes(16),
            expires=expiry(self._clock(), terms),
            version=version,
            model=bytes(32),
            terms=terms.digest(),
            signature=signature,
        )._replace(**claimed)
        attempt = SimpleNamespace(
            consent=self._consent, claim=lambda seed, *_: claim._replace(seed=seed)
        )
        return scheme_for(terms).seal(payload, label, attempt)


def forged_steps(arms):
    """How many of a `Forger`'s updates the model's counters include."""
    return [*arms.values()][-1]["steps"]
