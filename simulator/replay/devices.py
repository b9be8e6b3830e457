"""One reader's device: what it holds, where it ranks a click, and which update it makes next."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import NamedTuple

import numpy as np

from dares.client.history import LATE_SECONDS
from dares.client.options import ClientOptions
from dares.client.sending import rules
from dares.server.learning.batching import Ticket
from dares.shared.agents.agent import Query
from dares.shared.arrays import Array, Flags, Ints
from dares.shared.episodes import Cut, Episode, Log, cut_episodes, events_of
from dares.shared.privacy.consent import expiry
from dares.shared.privacy.scheme import max_update_bytes
from dares.simulator.population import Population
from dares.simulator.replay.clicks import TOP
from dares.simulator.replay.server import ReplayedUpdate, ReplayServer
from dares.simulator.replay.shortlists import Download

USUAL = ClientOptions()
LIMIT = rules.DailyLimit(USUAL.daily_updates, USUAL.daily_bytes)


class Surroundings(NamedTuple):
    """What all devices share."""

    server: ReplayServer
    people: Population  # whose items are articles
    personalize: bool
    rng: np.random.Generator
    numbers: Iterator[int]  # for updates' ids


@dataclass(eq=False, slots=True)
class ReplayedDevice:
    """An event is the number of one of its reader's clicks."""

    world: Surroundings
    reader: int
    slowness: float
    secret: bytes
    download: Download | None = None
    fetched_at: float = -np.inf
    stays_until: float = -np.inf
    busy: bool = False  # computing or uploading
    refusals: int = 0  # on this page
    outbox: ReplayedUpdate | None = None  # made, and not yet accepted
    visit: int = 0
    _visits: list[int] = field(default_factory=list)  # of each event so far
    _held: list[bool] = field(default_factory=list)  # whether each one's article was ever fetched
    _planned: int = 0  # events that are in an episode, or never will be
    _cuts: list[Cut] = field(default_factory=list)
    _expires: int = 0  # the first of `_cuts`, once it has been tried
    _outstanding: list[ReplayedUpdate] = field(default_factory=list)
    _contributions: int = 0
    _uploads: list[rules.Upload] = field(default_factory=list)
    _draw: rules.Draw | None = None

    def end_visit(self, visit: int) -> None:
        """Only to free memory: the next visit begins with a sync of its own."""
        if visit == self.visit:
            self.download = None

    def record(self) -> None:
        """The reader's next click in the log has happened."""
        event = len(self._visits)
        article = self._articles(event + 1)[event]
        self._visits.append(self.visit)
        self._held.append(bool(self._download.listing.listed[article]))

    def keep(self, download: Download, fetched_at: float) -> None:
        if fetched_at >= self.fetched_at:  # a slow download may end after a later one
            self.download, self.fetched_at = download, fetched_at
            if not all(self._held):
                listed = download.listing.listed[self._articles(len(self._held))]
                self._held = (listed | self._held).tolist()

    def place_of_next(self, now: float) -> int | None:
        """Where the list on the open page has the next click; None if the device lacks it."""
        event, download, server = len(self._visits), self._download, self.world.server
        log = self.world.people.log(self.reader)
        if not download.listing.listed[article := log.items[event]]:
            return None
        on_page = bool(event) and self._visits[-1] == self.visit
        time = max(log.times[event - 1], self.fetched_at) if on_page else now
        history = self._history(log)
        table, articles = download.listing.table(history.items)
        history = replace(history, items=articles.searchsorted(history.items))
        if download.model.step:
            query = Query(history, time, log.context[event - on_page])
            ranker = download.ranker(server.learner.agent, table)
            scores: Array = np.nan_to_num(ranker.scores(query, personalize=self.world.personalize))
        else:
            scores = server.shortlists.standing[articles]
        rivals = (scores >= scores[articles.searchsorted(article)]) & (time < table.expires)
        rivals[history.items] = False
        return min(TOP, int(np.count_nonzero(rivals)) - 1)

    def next_update(self, now: float) -> ReplayedUpdate | None:
        """On the model that it holds, if the rules let it send one now."""
        while self._may_send(now) and (self._cuts or self._plan()):
            if self._expires and self._expires <= now:  # an episode is tried for one lifetime
                self._drop_cut()
                self.world.server.updates["expired"] += 1
                continue
            world, model, cut = self.world, self._download.model, self._cuts[0]
            self._expires = self._expires or expiry(now, model.card.terms)
            ticket = Ticket(label=model.label(f"{next(world.numbers):032x}"), expires=self._expires)
            log, seed = world.people.log(self.reader), int(world.rng.integers(2**63))
            located = _among(cut, np.array(self._held))
            episode = Episode(self._history(log), located, seed) if len(located.steps) else None
            return ReplayedUpdate(self.reader, ticket, episode, log.items[cut.events])
        return None

    def start_upload(self, now: float) -> bool:
        """Each try counts against the daily limit. False if that has been reached."""
        if allowed := self._within_limit(now):
            self._uploads = [*rules.recent_uploads(self._uploads, now), (now, self._update_bytes)]
        return allowed

    def accepted(self, update: ReplayedUpdate) -> None:
        self._outstanding.append(update)
        self._drop_cut()

    @property
    def _download(self) -> Download:
        assert self.download is not None, "a visit begins with a sync"
        return self.download

    @property
    def _update_bytes(self) -> int:
        return max_update_bytes(self.world.server.learner.terms)

    def _articles(self, events: int) -> Ints:
        people = self.world.people
        return people.items[people.events(self.reader)][:events]

    def _history(self, log: Log) -> Log:
        """The clicks so far, but for those on articles that the device never had."""
        return log.take(np.flatnonzero(self._held))

    def _drop_cut(self) -> None:
        self._cuts, self._expires = self._cuts[1:], 0

    def _within_limit(self, now: float) -> bool:
        return rules.within_limit(self._uploads, now, self._update_bytes, LIMIT, live=True)

    def _may_send(self, now: float) -> bool:
        scheme, sent = self.world.server.learner.scheme, self._outstanding
        self._contributions += sum(update.state == "applied" for update in sent)
        self._outstanding = sent = [
            u for u in sent if u.state == "queued" and now < u.ticket.expires
        ]
        room = rules.has_room(len(sent), uploading=False, live=True, budgeted=scheme.noised)
        return room and self._contributions < scheme.contributions and self._within_limit(now)

    def _reading(self) -> bool:
        """Whether the latest click waits, as in a browser, though a log has no time to send."""
        people, events = self.world.people, len(self._visits)
        pauses = np.diff(people.times[people.events(self.reader)][:events][-2:])
        share = self.world.server.learner.agent.timed_share * (pauses < LATE_SECONDS).any()
        return rules.waits_for_read(self.secret, events, share)

    def _plan(self) -> bool:
        """Cut the oldest visit that has something ready. Clicks that had to wait go together."""
        learner, visits = self.world.server.learner, self._visits
        how, budgeted = learner.card.episodes, learner.scheme.noised
        clicked, share = np.ones(len(visits), bool), self._download.share
        for visit, own in groupby(visits[self._planned :]):
            start, ended = self._planned, visit != self.visit
            flags = clicked[start : start + len([*own])]
            ready = rules.ready_events(
                flags, start, how, ended=ended, budgeted=budgeted, reading=self._reading()
            )
            self._planned += ready
            self._draw = rules.draw(self.secret, "visit", visit, share, self._draw)
            if ready and self._draw.asked:
                self._cuts = cut_episodes(clicked, start + np.arange(ready), how, self.world.rng)
                if self._cuts:
                    return True
        return False


def _among(cut: Cut, held: Flags) -> Cut:
    """The cut, in a log of only the events that are `held`."""
    if held.all():
        return cut
    places: Ints = held.cumsum() - 1

    def located(steps: Ints) -> Ints:
        steps = steps[held[events_of(steps)]]
        found: Ints = np.where(steps < 0, ~places[events_of(steps)], places[events_of(steps)])
        return found

    after = located(np.array([] if cut.following is None else [cut.following], np.int64))
    return Cut(located(cut.steps), int(after[0]) if len(after) else None, located(cut.known))
