"""Devices that speak the protocol without computing a gradient, and a model that costs little."""

import secrets
import time

import numpy as np

from dares.server.learning.batching import Ticket
from dares.server.learning.learner import Learner
from dares.server.storage.recovery import FirstStart
from dares.shared.catalog.items import item_keys
from dares.shared.catalog.schema import Schema
from dares.shared.privacy.consent import expiry
from dares.shared.privacy.envelope import UNSIGNED, Claim, parse_public_key, seal
from dares.shared.privacy.scheme import scheme_for
from dares.shared.protocol.terms import COUNTERS
from dares.shared.protocol.update import Label, Payload, Update
from dares.shared.settings import Settings

TINY = {"width": 2, "slots": 32, "units": 1, "batch_size": 4}
ITEMS = [{"item": f"item-{number}"} for number in range(30)]


def tiny_seed(**settings):
    chosen = Settings.of(**TINY | settings)
    return FirstStart(lambda: ITEMS, lambda items: Learner.start(chosen, Schema(), items))


def ticket_of(update, lifetime=3600):
    expires = int(time.time()) + lifetime
    return Ticket(label=update.label, envelope=update.envelope.hex(), expires=expires)


class Forger:
    """Each honest update counts one step in the last arm, so a double effect shows in the sum."""

    def __init__(self, terms, public_key=None, seed=0, clock=time.time):
        self.terms, self._clock, self._rng = terms, clock, np.random.default_rng(seed)
        self._key = public_key and parse_public_key(public_key)

    def honest(self, clicks=()):
        """A random gradient, and clicks on the items with these ids."""
        gradient = self._rng.standard_normal((1, self.terms.size - self.terms.cells), np.float32)
        counters = np.zeros((1, self.terms.n_counters), np.int64)
        counters[0, -len(COUNTERS)] = 1
        return scheme_for(self.terms).payloads(gradient, counters, self._rng, [item_keys(clicks)])[
            0
        ]

    def garbage(self):
        noise = self._rng.bytes(self.terms.size * self.terms.dtype.itemsize)
        return Payload(np.frombuffer(noise, self.terms.dtype), self.honest().counters)

    def update(self, version=0, step=0, payload=None, device=None, signature=UNSIGNED, **claimed):
        terms, payload = self.terms, payload or self.honest()
        name = secrets.token_hex(16)
        label = Label(id=name, version=version, step=step, terms=terms.short_digest)
        if not terms.masked:
            return Update(label, payload)
        claim = Claim(
            seed=secrets.token_bytes(32),
            pseudonym=device or secrets.token_bytes(16),
            tag=secrets.token_bytes(16),
            expires=expiry(self._clock(), terms),
            version=version,
            model=bytes(32),
            terms=terms.digest(),
            signature=signature,
        )._replace(**claimed)
        masked = scheme_for(terms).mask(payload, claim.seed)
        return Update(label, masked, seal(claim, name, self._key))


def forged_steps(arms):
    """How many of a `Forger`'s updates the model's counters include."""
    return [*arms.values()][-1]["steps"]
