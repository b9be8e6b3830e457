"""The replay itself: clicks, downloads and uploads, in the order of their times."""

import heapq
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import count

import numpy as np
from threadpoolctl import threadpool_limits

from dares.client.sending.sender import MAX_REFUSALS
from dares.shared.arrays import Flags, Ints
from dares.shared.protocol.model import Model
from dares.simulator.population import Population, rows_by_user
from dares.simulator.replay.clicks import TOP, ClickLog
from dares.simulator.replay.devices import USUAL, ReplayedDevice, Surroundings
from dares.simulator.replay.server import ReplayedUpdate, ReplayServer
from dares.simulator.replay.settings import ReplaySettings
from dares.simulator.replay.shortlists import Download
from dares.simulator.replay.traffic import ByteSampler

STAY_SPREAD = 1.2  # of the logarithm: one reader in ten leaves within a fifth of the median
Watch = Callable[[int, int], None]  # clicks done, and in all


@dataclass(frozen=True, eq=False)
class Replayed:
    ranked: Flags  # [clicks]
    places: Ints  # [ranked clicks] in the device's list
    lacking: int  # ranked clicks on an article that the device did not hold
    updates: dict[str, int]
    first_step: float | None  # its time
    bytes: dict[str, int]
    model: Model  # the last


def replay(log: ClickLog, settings: ReplaySettings, watch: Watch | None = None) -> Replayed:
    with threadpool_limits(1):  # more threads would change the last bits, and gain nothing
        return ReplayClock(log, settings).run(watch)


class ReplayClock:
    """Random numbers are drawn as things happen, so nothing later can change what came before."""

    def __init__(self, log: ClickLog, settings: ReplaySettings) -> None:
        self._log, self._options, simulation = log, settings.options, settings.federation.simulation
        sampling, rounding, cutting, self._rng = np.random.default_rng([settings.seed, 2]).spawn(4)
        self._ranked = log.sample(settings.options.ranked_clicks, sampling)
        self._server = server = ReplayServer(log, settings, rounding)
        people = Population.of(log.data, server.learner.card.encoder)
        people = replace(people, items=log.articles[rows_by_user(log.data)[0]])
        self._world = Surroundings(server, people, simulation.personalize, cutting, count())
        self._spread, self._now = simulation.delay_spread, float(log.times[0])
        self._devices: dict[int, ReplayedDevice] = {}
        self._due: list[tuple[float, int, Callable[[], None]]] = []  # a heap
        self._order = count()
        self._bytes = ByteSampler(log, server.learner, server.shortlists.records)

    def run(self, watch: Watch | None) -> Replayed:
        log, server, places = self._log, self._server, []
        ends_visit = ~np.isin(np.arange(len(log)), log.previous)
        for click, time in enumerate(log.times.tolist()):
            self._advance(time)
            device, download = self._device(log.readers.item(click)), server.download(time)
            self._bytes.observe(click, download)
            if log.previous[click] < 0:
                device.visit += 1
                device.keep(download, time)
            if self._ranked[click]:
                places.append(device.place_of_next(time))
            device.record()
            self._open_page(device)
            if ends_visit[click]:
                self._at(device.stays_until + 1, partial(device.end_visit, device.visit))
            if watch and (click % 100 == 99 or click + 1 == len(log)):
                watch(click + 1, len(log))
        self._advance(end := self._now + USUAL.idle_seconds)
        server.close(end)
        return Replayed(
            ranked=self._ranked,
            places=np.array([TOP if place is None else place for place in places]),
            lacking=places.count(None),
            updates=dict(server.updates),
            first_step=server.first_step,
            bytes=self._bytes.means(),
            model=server.model,
        )

    def _advance(self, time: float) -> None:
        """What is due at a click's very moment comes after it."""
        while self._due and self._due[0][0] < time:
            self._now, _, happen = heapq.heappop(self._due)
            happen()
        self._now = time

    def _at(self, time: float, happen: Callable[[], None]) -> None:
        heapq.heappush(self._due, (time, next(self._order), happen))

    def _after(self, median: float, device: ReplayedDevice, happen: Callable[[], None]) -> None:
        """A device is slow or fast for life, and each delay varies around that."""
        delay = median * device.slowness * self._rng.lognormal(0, self._spread / 2)
        self._at(self._now + delay, happen)

    def _device(self, reader: int) -> ReplayedDevice:
        if reader not in self._devices:
            slowness, secret = self._rng.lognormal(0, self._spread), self._rng.bytes(16)
            self._devices[reader] = ReplayedDevice(self._world, reader, slowness, secret)
        return self._devices[reader]

    def _open_page(self, device: ReplayedDevice) -> None:
        stay = self._options.stay_seconds * self._rng.lognormal(0, STAY_SPREAD)
        device.stays_until, device.refusals = self._now + min(stay, USUAL.idle_seconds), 0
        self._fetch(device)

    def _fetch(self, device: ReplayedDevice) -> None:
        fetched = partial(self._fetched, device, self._server.download(self._now), self._now)
        self._after(self._options.download_seconds, device, fetched)

    def _gone(self, device: ReplayedDevice) -> bool:
        """Whatever was under way is then taken up again on the reader's next page, if any."""
        if gone := self._now > device.stays_until:
            self._server.updates["interrupted"] += 1
        return gone

    def _fetched(self, device: ReplayedDevice, download: Download, fetched_at: float) -> None:
        if not self._gone(device):
            device.keep(download, fetched_at)
            self._send(device)

    def _send(self, device: ReplayedDevice) -> None:
        if device.busy or device.refusals >= MAX_REFUSALS:
            return
        if device.outbox:
            device.busy = device.start_upload(self._now)
            if device.busy:
                uploaded = partial(self._uploaded, device, device.outbox)
                self._after(self._options.upload_seconds, device, uploaded)
        elif update := device.next_update(self._now):
            device.busy, computed = True, partial(self._computed, device, update)
            self._after(self._options.compute_seconds, device, computed)

    def _computed(self, device: ReplayedDevice, update: ReplayedUpdate) -> None:
        device.busy = False
        if not self._gone(device):
            device.outbox = update
            self._send(device)

    def _uploaded(self, device: ReplayedDevice, update: ReplayedUpdate) -> None:
        device.busy = False
        if self._gone(device):
            return
        device.outbox = None
        if self._server.upload(update, self._now):
            device.accepted(update)
            self._send(device)
        else:
            self._server.updates["recomputed"] += 1
            device.refusals += 1
            self._fetch(device)
