"""A learner, a queue and a keyholder in this thread, moved one round at a time."""

import secrets
import time

from dares.server.keyholder.keyholder import Keyholder
from dares.server.storage.catalog import CatalogLog
from dares.server.storage.checkpoint import Checkpoint
from dares.server.storage.head import CHECKPOINT, HEAD, Head
from dares.server.storage.location import Storage
from dares.server.storage.recovery import establish
from dares.server.tickets import ticket_for
from dares.server.trainer import Trainer
from dares.shared.protocol.keyholder import KeyholderPolicy
from rig.devices import Forger, tiny_seed


class Bench:
    def __init__(self, folder, redis_url=None, policy=None, seed=None, **settings):
        self.folder, self.seed = folder, seed or tiny_seed(**settings)
        self.storage = Storage(folder / "server", redis_url, secrets.token_hex(6), volatile=True)
        self.queue, self.archive = self.storage.open(), self.storage.checkpoints
        self.terms = terms = self.establish().terms
        self.ahead = 0  # seconds, on the clocks of the keyholder and the devices
        self.keyholder = key = None
        if terms.masked:
            rules = {"min_batch_size": terms.batch_size, "budget": terms.budget}
            self.policy = KeyholderPolicy(**rules | (policy or {}))
            self.keyholder = Keyholder(folder / "keyholder", self.policy, self.now)
            key = self.keyholder.keyring.public_key()
        self.forger = Forger(terms, key, clock=self.now)
        self.restart()

    def now(self):
        return time.time() + self.ahead

    def establish(self, **changes):
        return establish(self.queue, self.archive, CatalogLog(self.queue), self.seed, changes)

    def new_trainer(self, name, queue=None, keyholder=None):
        queue = queue or self.queue
        return Trainer(
            queue, self.archive, CatalogLog(queue), keyholder or self.keyholder, name=name
        )

    def restart(self, **parts):
        """As after kill -9: nothing in memory survives."""
        self.trainer = self.new_trainer("first", **parts)

    def head(self):
        return Head.from_bytes(self.queue.read(HEAD).body)

    def checkpoint(self):
        return Checkpoint.from_bytes(self.queue.read(CHECKPOINT).body)

    def weights(self):
        return self.checkpoint().arrays["optimizer/weights"]

    def send(self, count=1, owner=0, **options):
        head = self.head()
        updates = [self.forger.update(head.version, head.step, **options) for _ in range(count)]
        for update in updates:
            body = update.to_bytes()
            self.queue.put(ticket_for(update, body, owner, head, self.keyholder), body)
        return updates

    def drain(self):
        while self.trainer.work():
            pass

    def train(self, batches=1):
        updates = self.send(batches * self.terms.batch_size)
        self.drain()
        return updates

    def counts(self):
        """Without the zeros, and having checked that they add up."""
        counts = {name: count for name, count in self.queue.counts().items() if count}
        counts.pop("bytes", None)
        accepted = counts.pop("accepted", 0)
        assert accepted == sum(counts.values())
        return {name.removeprefix("discarded:"): count for name, count in counts.items()}

    def close(self):
        self.queue.close()
        if self.keyholder:
            self.keyholder.ledger.close()
