"""Run a federation, and keep what its server saw beside what really happened."""

from collections import Counter, OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from dares.server.learning.counting import FAINT, decode
from dares.server.learning.learner import Learner
from dares.shared.agents.agent import Agent
from dares.shared.agents.sequence.depth import depth_of_read, seconds_of
from dares.shared.agents.sequence.worth import WorthOptions
from dares.shared.arrays import Array, Floats, Ints
from dares.shared.catalog.items import ItemTable
from dares.shared.data.dataset import Dataset
from dares.shared.episodes import VISIT_GAP, EpisodeRules, events_of, split_visits
from dares.shared.privacy.field import MODULUS
from dares.shared.privacy.masks import expand_mask
from dares.shared.privacy.pine import SEED
from dares.shared.privacy.sketch import TABLES, cells_of
from dares.shared.protocol.update import Payload
from dares.simulator.audit.clues import Clues, Reader, Viewpoint, item_rows
from dares.simulator.audit.contexts import ContextClues, context_clues
from dares.simulator.audit.guesser import Question
from dares.simulator.audit.public import public_question
from dares.simulator.audit.reading import ReadingTimes
from dares.simulator.audit.timed import find_reads
from dares.simulator.audit.traces import Clicked, Tracer
from dares.simulator.federation.uploads import PendingUpdate
from dares.simulator.federation.virtual import Batch, VirtualFederation
from dares.simulator.population import Population
from dares.simulator.settings import SimulatorSettings
from dares.simulator.training import Job

# These bound the audit's time and memory, whatever the size of the data.
MAX_DEVICES = 4000  # whose batches are kept
MAX_FOLLOWED = 20_000  # their updates
MAX_UPDATES = 800  # kept one by one
MIN_DEVICES = 16
MAX_ITEM_CLUES = 20_000_000  # items, summed over the sums or the updates that are kept
MAX_SNAPSHOT_NUMBERS = 50_000_000
RECENT_MODELS = 16
USUAL_READ = WorthOptions.model_fields["read_seconds"].default


@dataclass(frozen=True, eq=False)
class Sighting:
    """One gradient that the server saw."""

    public: Question  # what was known before it
    clues: Clues
    clicked: Clicked | None
    members: frozenset[int]  # the devices that it is the sum of, told apart by address
    step: int  # of the model that it was taken at
    vectors: Array  # [items, width] the items' rows in the model of about that time

    @property
    def devices(self) -> int:
        return len(self.members)


class Timing(NamedTuple):
    """What else a server can use of a device's uploads, where clicks wait for their reads."""

    earlier: Sighting  # of the upload before, or of this one if it is the first
    depth: float  # of a read that was followed by the pause since then
    until: float = np.inf  # seconds, to the next upload


class Participation(NamedTuple):
    """A device's part in a sighting."""

    sighting: Sighting
    episode: int  # the same in every pass; a server that links a device's uploads can count them
    clicks: Ints  # the truth: of a device that it is scored on, an attack may read only the length
    time: float = 0.0  # of the upload; 0 if the run does not follow the log's clock
    pause: float = 0.0  # seconds since the device's upload before
    context: ContextClues | None = None
    timing: Timing | None = None
    timed: Ints | None = None  # the truth again: those of its clicks whose reading time it told


# By device, in the order of its episodes and then their passes.
Trails = dict[int, list[Participation]]


@dataclass
class Recording:
    learner: Learner
    items: ItemTable
    population: Population
    popularity: Ints  # [items] how many devices clicked each, in the whole run
    by_time: bool  # whether it followed the log's clock
    reading: ReadingTimes | None  # if its devices had any
    updates: Trails = field(default_factory=dict)  # each update, as it was uploaded
    sums: Trails = field(default_factory=dict)  # the sum of each batch that the device was in
    final_rows: Floats = field(init=False)  # [items, width] of the trained model


def watch(
    data: Dataset, settings: SimulatorSettings, tell: Callable[[int, int], None], gather: int = 1
) -> Recording:
    """`tell` hears how many updates are settled, and of how many.

    Devices that send as they go wait until they have `gather` clicks, or their visit ends.
    """
    job = Job.start(settings, data)
    learner, items, by_time = job.learner, job.items, settings.simulation.order == "time"
    agent, reading = learner.agent, None
    if by_time and (agent.timed_share or (gather > 1 and _has_depths(agent))):
        median = getattr(agent.options, "read_seconds", USUAL_READ)
        rng = np.random.default_rng([settings.simulation.seed, 4])
        reading = ReadingTimes(job.population, median, rng)
    people = _gathered(job.population, gather, settings.episodes)
    if reading:
        people = reading.told_by(people, agent.timed_share, as_they_go=not learner.terms.budget)
    job.population = people
    federation = VirtualFederation(job, lambda _, payload: payload)  # so that each is worked out
    run = Recording(learner, items, people, _popularity(people, len(items)), by_time, reading)
    watcher = _Watcher(run, federation)
    for batch in federation.run():
        watcher.see(batch)
        tell(federation.updates["sent"], len(federation.turns))
    final = learner.model()
    run.final_rows = item_rows(learner.agent, final.ranking, final.placed(items).slots)
    for trail in [*run.updates.values(), *run.sums.values()]:
        trail.sort(key=lambda visit: visit.episode)
    return run


class _Watcher:
    def __init__(self, run: Recording, federation: VirtualFederation) -> None:
        learner, items = run.learner, run.learner.model().placed(run.items)
        self._run, self._cuts, self._terms = run, federation.cuts, learner.terms
        self._reader = Reader(learner.agent, items, learner.card.episodes)
        self._tracer = Tracer(learner.agent)
        self._places = cells_of(items.keys, self._terms.cells or TABLES).T.copy()
        self._rng = np.random.default_rng([learner.settings.optimizer.seed, 2])
        self._recent: OrderedDict[int, Viewpoint] = OrderedDict()

        turns = Counter(federation.turns)
        devices = self._rng.permutation(sorted(turns))[:MAX_DEVICES]
        so_far = np.cumsum([turns[device] for device in devices])
        batches = len(federation.turns) // self._terms.batch_size
        room = MAX_ITEM_CLUES // len(items)

        def first(fits: Array) -> set[int]:
            return set(devices[: max(MIN_DEVICES, int(fits.sum()))].tolist())

        self._in_sums = first((np.minimum(so_far, batches) <= room) & (so_far <= MAX_FOLLOWED))
        self._in_updates = first(so_far <= min(room, MAX_UPDATES)) & self._in_sums
        self._vectors = item_rows(learner.agent, learner.optimizer.weights, items.slots)
        self._stride = 1 + batches * self._vectors.size // MAX_SNAPSHOT_NUMBERS

    def see(self, batch: Batch) -> None:
        run, model = self._run, batch.model
        now = self._reader.viewpoint(model, max(map(self._time, batch.members)))
        if model.step % self._stride == 0:
            vectors = item_rows(run.learner.agent, model.training, now.items.slots)
            self._vectors = vectors.astype(np.float16)
        self._recent[model.step] = now
        if len(self._recent) > RECENT_MODELS:
            self._recent.popitem(last=False)

        if not any(member.device in self._in_sums for member in batch.members):
            return
        public = public_question(now)
        total = self._sighting(public, batch.total, batch.members)
        contexts: Sequence[ContextClues | None] = [None] * len(batch.members)
        if total.clicked:
            contexts = context_clues(total.clicked, total.vectors[total.clicked.items])
        for member, context in zip(batch.members, contexts, strict=True):
            if member.device in self._in_sums:
                self._note(run.sums, member, total, context)
            if member.device in self._in_updates and (upload := member.payload):
                if run.learner.scheme.masked:  # a share's low bits: all would overflow the clues
                    mask = expand_mask(self._rng.bytes(SEED), self._terms)
                    shares = map(np.subtract, upload, mask)
                    upload = Payload(*((share % MODULUS).astype(np.int16) for share in shares))
                self._note(run.updates, member, self._sighting(public, upload, [member]))

    def _sighting(
        self, public: Question, payload: Payload, members: list[PendingUpdate]
    ) -> Sighting:
        step = round(np.median([member.label.step for member in members]))
        at, gradient = self._at(step), self._gradient(payload)
        counts, devices = self._counts(payload), frozenset(member.device for member in members)
        clues = self._reader.read(gradient, counts, at, len(members))
        clicked = None
        if len(members) > 1:
            contexts, opening = map(np.array, zip(*map(_circumstances, members), strict=True))
            clicked = self._tracer.read(gradient, counts, at, contexts, opening)
        if clicked and self._run.reading and _has_depths(agent := self._run.learner.agent):
            told, model = map(agent.layout.split, (gradient * (self._terms.clip or 1), at.weights))
            clicked = clicked._replace(reads=find_reads(told, model, at.items, clicked.items))
        return Sighting(public, clues, clicked, devices, step, self._vectors)

    def _at(self, step: int) -> Viewpoint:
        return self._recent.get(step) or next(iter(self._recent.values()))

    def _gradient(self, payload: Payload) -> Floats:
        """In units of the clip."""
        terms = self._terms
        clip = np.float32((terms.clip or 1) * self._run.learner.scheme.scale)
        return payload.gradient[: terms.size - terms.cells].astype(np.float32) / clip

    def _counts(self, payload: Payload) -> Floats:
        """[items] clicks, as the learner decodes them."""
        counts = np.zeros(len(self._run.items), np.float32)
        if self._terms.cells:
            cells, noise = self._run.learner.scheme.clicks(payload)
            found, clicks = decode(cells, self._places, max(FAINT, noise))
            counts[found] = clicks
        return counts

    def _time(self, member: PendingUpdate) -> float:
        """Of its upload."""
        people = self._run.population
        last = people.starts[member.device] + events_of(member.episode.cut.steps)[-1]
        return (
            float((people.times if people.sent is None else people.sent)[last]) * self._run.by_time
        )

    def _episode(self, member: PendingUpdate) -> int:
        return member.turn % len(self._cuts[member.device])

    def _note(
        self,
        trails: Trails,
        member: PendingUpdate,
        sighting: Sighting,
        context: ContextClues | None = None,
    ) -> None:
        trail, time = trails.setdefault(member.device, []), self._time(member)
        pause = max(0.0, time - trail[-1].time) if trail else 0.0
        clicks = np.unique(member.episode.clicks)
        visit = Participation(sighting, self._episode(member), clicks, time, pause, context)
        if reading := self._run.reading:
            if trail and (before := trail[-1].timing):
                trail[-1] = trail[-1]._replace(timing=before._replace(until=pause))
            depth = depth_of_read(reading.before(np.array(pause), 0.5), reading.median)
            timing = Timing(trail[-1].sighting if trail else sighting, float(depth))
            timed = member.episode.clicks[np.isfinite(seconds_of(member.episode))]
            visit = visit._replace(timing=timing, timed=np.unique(timed))
        trail.append(visit)


def _has_depths(agent: Agent) -> bool:
    return any(agent.layout.shapes.get("depths", ()))


def _circumstances(member: PendingUpdate) -> tuple[Floats, bool]:
    """The context of an update's last event, and whether that began a visit."""
    log, last = member.episode.log, events_of(member.episode.cut.steps)[-1]
    return log.context[last], not last or log.times[last] - log.times[last - 1] > VISIT_GAP


def _gathered(population: Population, clicks: int, rules: EpisodeRules) -> Population:
    """Each run of so many clicks in a visit gets the time of its last, so they go out together."""
    if clicks == 1:
        return population
    times, clicked = population.times.copy(), population.clicked
    for start, stop in pairwise(population.starts):
        for visit in split_visits(np.arange(start, stop), population.times, rules):
            runs = (clicked[visit].cumsum() - clicked[visit]) // clicks
            times[visit] = times[visit[runs.searchsorted(runs, side="right") - 1]]
    return replace(population, times=times)


def _popularity(population: Population, n_items: int) -> Ints:
    owners = np.repeat(np.arange(len(population)), np.diff(population.starts))
    pairs = np.unique((owners * n_items + population.items)[population.clicked])
    return np.bincount(pairs % n_items, minlength=n_items)
