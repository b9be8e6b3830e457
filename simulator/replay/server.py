"""The server and its keyholder, by the log's clock. Masks cancel, so they are skipped."""

import hashlib
from collections import Counter
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from dares.server.keyholder.ledger import Ledger
from dares.server.learning.batching import Batcher, Ticket
from dares.server.learning.learner import Learner
from dares.server.learning.throttle import Reading, Throttle
from dares.shared.agents.contract import check_gradients
from dares.shared.arrays import Ints
from dares.shared.episodes import Episode
from dares.shared.errors import SettingsError
from dares.shared.io.database import MEMORY
from dares.shared.privacy.envelope import Claim
from dares.shared.protocol.keyholder import Answer, Offer
from dares.shared.protocol.model import Model
from dares.shared.protocol.terms import COUNTERS
from dares.shared.protocol.update import Payload, Receipt
from dares.simulator.federation.uploads import STACK_NUMBERS
from dares.simulator.replay.clicks import ClickLog
from dares.simulator.replay.settings import ReplaySettings
from dares.simulator.replay.shortlists import Download, Listing, Shortlists
from dares.simulator.training import check_own_agent

UPDATE_COUNTS = ("sent", "applied", "expired", "discarded", "recomputed", "interrupted")


@dataclass(eq=False)
class ReplayedUpdate:
    """Its numbers are worked out only when a batch needs them, together with others'."""

    reader: int
    ticket: Ticket
    episode: Episode | None  # its items are articles; None if the device holds none of its clicks
    clicks: Ints  # the articles that it counts, held or not
    payload: Payload | None = None
    state: Literal["made", "queued", "applied", "discarded"] = "made"


@dataclass(eq=False)
class ServedVersion:
    model: Model
    listing: Listing  # the last that was served with it


class ReplayServer:
    def __init__(self, log: ClickLog, settings: ReplaySettings, rng: np.random.Generator) -> None:
        """Only the catalogue of the first click's moment shapes the model and its encoder."""
        self._log, self._rng, self._now = log, rng, float(log.times[0])
        federation, first = settings.federation, log.records(self._now)
        self.learner = learner = Learner.start(federation, log.data.schema, first)
        check_own_agent(learner, log.data)
        if learner.agent.private_size:
            raise SettingsError(
                f"a replay keeps no private vectors, which the {learner.agent.name} agent needs: "
                "use `dares simulate --set order=time`"
            )
        self.shortlists = Shortlists(log, learner.card.encoder)
        self.updates: Counter[str] = Counter(dict.fromkeys(UPDATE_COUNTS, 0))
        self.first_step: float | None = None  # its time
        self._ledger, self._batcher = Ledger(MEMORY), Batcher(learner, self._answer)
        self._throttle = Throttle(
            federation.batching.updates_per_second or learner.terms.batch_size
        )
        self._followed, self._share, self.model = len(first), 1.0, learner.model()
        self._download: Download | None = None
        self._versions: dict[int, ServedVersion] = {}  # that are still admitted
        self._queued: dict[str, tuple[ReplayedUpdate, ServedVersion]] = {}

    def download(self, now: float) -> Download:
        model, last = self.model, self._download
        listing = self.shortlists.at(now, model)
        if last and (last.model, last.listing, last.share) == (model, listing, self._share):
            return last
        self._versions.setdefault(model.version, ServedVersion(model, listing)).listing = listing
        self._download = Download(model, listing, self._share)
        return self._download

    def upload(self, update: ReplayedUpdate, now: float) -> bool:
        """False if it is refused as too old."""
        if not self._batcher.admit(update.ticket):
            return False
        label, update.state, self._now = update.ticket.label, "queued", now
        self._queued[label.id] = update, self._versions[label.version]
        self.updates["sent"] += 1
        self._share = self._throttle.share(Reading(now, self.updates["applied"], 0))
        # A keyholder would find no batch among fewer devices, and asking it takes time.
        masked = self.learner.scheme.masked
        senders = {own.reader for own, _ in self._queued.values()} if masked else self._queued
        if len(senders) >= self.learner.terms.batch_size:
            self._learn()
        return True

    def close(self, now: float) -> None:
        self._now = now
        self._expire()
        self.updates["waiting"] = len(self._queued)
        self._ledger.close()

    def _learn(self) -> None:
        learner = self.learner
        self._expire()
        if self._log.published_by(self._now) > self._followed:
            learner.follow(catalog := self._log.records(self._now))
            self._followed = len(catalog)
        for members, receipt, _ in self._batcher.settle(self._summed, self._now):
            for ticket in members:
                self._settle(ticket.label.id, receipt)
        if learner.version > self.model.version:
            self.model, self.first_step = learner.model(), self.first_step or self._now
            oldest = learner.version - learner.settings.batching.max_staleness
            self._versions = {n: served for n, served in self._versions.items() if n >= oldest}

    def _expire(self) -> None:
        waiting = self._batcher.waiting.values()
        for name, receipt in self._batcher.take_over(waiting, self._now).items():
            self._settle(name, receipt)

    def _settle(self, name: str, receipt: Receipt) -> None:
        update, _ = self._queued.pop(name)
        update.state, update.episode, update.payload = receipt.state, None, None
        self.updates["expired" if receipt.reason == "expired" else receipt.state] += 1

    def _summed(self, members: list[Ticket]) -> Payload:
        """All that wait with one version are stacked, be they members or not."""
        stacks: dict[ServedVersion, list[ReplayedUpdate]] = {}
        for update, served in self._queued.values():
            if update.payload is None:
                stacks.setdefault(served, []).append(update)
        most = max(1, STACK_NUMBERS // self.learner.terms.size)
        for served, updates in stacks.items():
            for start in range(0, len(updates), most):
                self._compute(updates[start : start + most], served)
        payloads = (self._queued[ticket.label.id][0].payload for ticket in members)
        return self.learner.scheme.add(filter(None, payloads))

    def _compute(self, updates: list[ReplayedUpdate], served: ServedVersion) -> None:
        agent, scheme, model = self.learner.agent, self.learner.scheme, served.model
        gradients = np.zeros((len(updates), agent.layout.size), np.float32)
        counts = np.zeros((len(updates), len(COUNTERS)), np.int64)
        if held := {row: own.episode for row, own in enumerate(updates) if own.episode}:
            read = np.concatenate([episode.log.items for episode in held.values()])
            table, articles = served.listing.table(read)
            episodes = [
                replace(own, log=replace(own.log, items=articles.searchsorted(own.log.items)))
                for own in held.values()
            ]
            computed = agent.gradients(model.training, model.placed(table), episodes)
            check_gradients(agent, model.training, computed[0])
            gradients[[*held]], counts[[*held]] = computed
        clicks = [self.shortlists.whole.keys[update.clicks] for update in updates]
        payloads = scheme.payloads(gradients, scheme.terms.in_arm(counts), self._rng, clicks)
        for update, payload in zip(updates, payloads, strict=True):
            update.payload = payload

    def _answer(self, offer: Offer) -> Answer:
        claims, agreed = {}, offer.terms.digest()
        for name in offer.vouchers:
            update, served = self._queued[name]
            sender, tag, expires = update.reader.to_bytes(8), name.encode(), update.ticket.expires
            claims[name] = Claim(b"", sender, tag[-16:], expires, served.model.version, b"", agreed)
        verdict = self._ledger.decide(claims, offer.terms, self._now)
        noise = hashlib.sha256(f"{self.learner.settings.optimizer.seed} {verdict.batch}".encode())
        return Answer(verdict, self.learner.scheme.masks([], noise.digest()))
