"""Run a federation, and keep what its server saw beside what really happened."""

from collections import Counter, OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from dares.server.learning.learner import Learner
from dares.shared.arrays import Array, Floats, Ints
from dares.shared.catalog.items import ItemTable
from dares.shared.data.dataset import Dataset
from dares.shared.privacy.masks import SEED_BYTES
from dares.shared.protocol.update import Payload
from dares.simulator.audit.clues import Clues, Reader, Viewpoint
from dares.simulator.federation.uploads import PendingUpdate
from dares.simulator.federation.virtual import Batch, VirtualFederation
from dares.simulator.population import Population
from dares.simulator.settings import SimulatorSettings
from dares.simulator.training import Job

# These bound the audit's time and memory, whatever the size of the data.
MAX_DEVICES = 1000  # whose batches are kept
MAX_UPDATES = 800  # kept one by one
MIN_DEVICES = 16
MAX_ITEM_CLUES = 20_000_000  # items, summed over the sums or the updates that are kept
MAX_SNAPSHOT_NUMBERS = 50_000_000
RECENT_MODELS = 16


@dataclass(frozen=True, eq=False)
class Sighting:
    """One gradient that the server saw."""

    clues: Clues
    devices: int  # that it is the sum of
    step: int  # of the model that it was taken at
    vectors: Array  # [items, width] the items' rows in the model of about that time


class Participation(NamedTuple):
    """A device's part in a sighting."""

    sighting: Sighting
    episode: int  # the same in every pass; a server that links a device's uploads can count them
    clicks: Ints  # the truth, which no attack may read for a device that it is scored on


# By device, in the order of its episodes and then their passes.
Trails = dict[int, list[Participation]]


@dataclass
class Recording:
    learner: Learner
    population: Population
    popularity: Ints  # [items] how many devices clicked each
    updates: Trails = field(default_factory=dict)  # each update, as it was uploaded
    sums: Trails = field(default_factory=dict)  # the sum of each batch that the device was in
    final_rows: Floats = field(init=False)  # [items, width] of the trained model


def watch(
    data: Dataset, settings: SimulatorSettings, tell: Callable[[int, int], None]
) -> Recording:
    """`tell` hears how many updates are settled, and of how many."""
    job = Job.start(settings, data)
    learner, items, population = job.learner, job.items, job.population
    federation = VirtualFederation(job, lambda _, payload: payload)
    run = Recording(learner, population, _popularity(population, len(items)))
    watcher = _Watcher(run, federation, items.with_slots(learner.slots))
    for batch in federation.run():
        watcher.see(batch)
        tell(federation.updates["sent"], len(federation.turns))
    run.final_rows = watcher.reader.item_rows(learner.model().ranking)
    for trail in [*run.updates.values(), *run.sums.values()]:
        trail.sort(key=lambda visit: visit.episode)
    return run


class _Watcher:
    def __init__(self, run: Recording, federation: VirtualFederation, items: ItemTable) -> None:
        learner = run.learner
        self._run, self._cuts, self._terms = run, federation.cuts, learner.terms
        self.reader = Reader(learner.agent, items, learner.card.episodes, run.popularity)
        self._rng = np.random.default_rng([learner.settings.optimizer.seed, 2])
        self._recent: OrderedDict[int, Viewpoint] = OrderedDict()

        turns = Counter(federation.turns)
        devices = self._rng.permutation(sorted(turns))[:MAX_DEVICES]
        so_far = np.cumsum([turns[device] for device in devices])
        batches = len(federation.turns) // self._terms.batch_size
        room = MAX_ITEM_CLUES // len(items)

        def first(fits: Array) -> set[int]:
            return set(devices[: max(MIN_DEVICES, int(fits.sum()))].tolist())

        self._in_sums = first(np.minimum(so_far, batches) <= room)
        self._in_updates = first(so_far <= min(room, MAX_UPDATES)) & self._in_sums
        self._vectors = self.reader.item_rows(learner.optimizer.weights)
        self._stride = 1 + batches * self._vectors.size // MAX_SNAPSHOT_NUMBERS

    def see(self, batch: Batch) -> None:
        model = batch.model
        if model.step % self._stride == 0:
            self._vectors = self.reader.item_rows(model.training).astype(np.float16)
        self._recent[model.step] = self.reader.viewpoint(model.training, model.step)
        if len(self._recent) > RECENT_MODELS:
            self._recent.popitem(last=False)

        if watched := [member for member in batch.members if member.device in self._in_sums]:
            total = self._sighting(batch.total, batch.members)
        for member in watched:
            self._note(self._run.sums, member, total)
            if member.device in self._in_updates and (upload := member.payload):
                upload = self._run.learner.scheme.mask(upload, self._rng.bytes(SEED_BYTES))
                self._note(self._run.updates, member, self._sighting(upload, [member]))

    def _sighting(self, payload: Payload, members: list[PendingUpdate]) -> Sighting:
        terms, step = self._terms, round(np.median([member.label.step for member in members]))
        at = self._recent.get(step) or next(iter(self._recent.values()))
        clip = np.float32((terms.clip or 1) * self._run.learner.scheme.scale)
        clues = self.reader.read(payload.gradient.astype(np.float32) / clip, at, len(members))
        return Sighting(clues, len(members), step, self._vectors)

    def _note(self, trails: Trails, member: PendingUpdate, sighting: Sighting) -> None:
        log, steps = member.episode.log, member.episode.cut.steps
        events = steps[steps >= 0]
        clicks = np.unique(log.items[events[log.clicked[events]]])
        episode = member.turn % len(self._cuts[member.device])
        trails.setdefault(member.device, []).append(Participation(sighting, episode, clicks))


def _popularity(population: Population, n_items: int) -> Ints:
    owners = np.repeat(np.arange(len(population)), np.diff(population.starts))
    pairs = np.unique((owners * n_items + population.items)[population.clicked])
    return np.bincount(pairs % n_items, minlength=n_items)
