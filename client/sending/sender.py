"""One `sync`: it fetches, cuts, computes and uploads for as long as the rules allow."""

import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from dares.client.options import ClientOptions
from dares.client.public.mirror import Mirror
from dares.client.public.view import View
from dares.client.sending import episodes, outbox, rules, sealing
from dares.client.storage.arms import place_in
from dares.client.storage.clock import DeviceClock
from dares.client.storage.episodes import EpisodeTable, StoredEpisode
from dares.client.storage.events import EventTable
from dares.shared.errors import BusyError, ServiceError
from dares.shared.io.connection import Connection
from dares.shared.privacy.scheme import max_update_bytes, scheme_for
from dares.shared.protocol.model import Card
from dares.shared.protocol.terms import Terms
from dares.shared.times import HOUR

MAX_REFUSALS = 3  # in one sync; a device that is always too slow must not spin
SEED_BITS = 128
Hold = Literal["daily limit", "not asked", "reading"]


class _SyncCounts(NamedTuple):
    version: int  # of the model on the device
    sent: int  # updates that the server accepted in this call
    waiting: int  # updates yet to be made, but for those that are `held`
    outstanding: bool  # whether an update is still on its way into the model


class SyncReport(_SyncCounts):
    """It unpacks as its four counts."""

    held: Hold | None = None  # why there is something that syncing again will not send now
    discarded: tuple[str, ...] = ()  # why each update was, since the last report
    not_finite: int = 0  # updates since then in which the agent gave NaN or infinity

    def __repr__(self) -> str:
        more = (f", {name}={getattr(self, name)!r}" for name in ("held", "discarded", "not_finite"))
        return f"{super().__repr__()[:-1]}{''.join(more)})"


def secure_seed() -> int:
    """An episode's seed keys the noise that protects its clicks, so nobody may predict it."""
    return secrets.randbits(SEED_BITS)


@dataclass(frozen=True)
class Sender:
    """All of its state is in the store, which other processes may change between any two steps."""

    events: EventTable
    table: EpisodeTable
    mirror: Mirror
    server: Connection
    options: ClientOptions
    clock: DeviceClock
    new_seed: Callable[[], int] = secure_seed
    read_share: Callable[[str | None], float] = rules.asked_share
    waits_for_read: Callable[[bytes, int, float], bool] = rules.waits_for_read

    def sync(self, wait: float, limit: int | None) -> SyncReport:
        deadline, sent, refusals = time.monotonic() + wait, 0, 0
        view = self._refreshed()
        if not self.table.store.consented:
            return SyncReport(view.loaded()[0].version, 0, 0, outstanding=False)
        self._check(view)
        patient = stale = False  # it waits for a batch only once nothing else can be sent
        while refusals < MAX_REFUSALS:
            try:
                state, accepted, reason = self._deliver(deadline if patient else 0.0)
            except BusyError:
                break
            sent, refusals = sent + accepted, refusals + (state == "refused")
            if refusals == MAX_REFUSALS and reason in outbox.ALTERED:
                raise ServiceError(
                    f"updates keep being discarded as {reason}: check keyholder= "
                    "(--keyholder-key), and that no proxy alters uploads"
                )
            stale = stale or state not in ("empty", "queued")
            if state != "queued" and self.table.outgoing():
                continue
            if limit is None or sent < limit:
                if stale:
                    view, stale = self._refreshed(), False
                if refusals < MAX_REFUSALS and (posted := self._fill_outbox(view)):
                    patient = not posted.live
                    continue
            if state != "queued" or time.monotonic() >= deadline:
                break
            patient = True
        return self._report(view, sent)

    def settle(self, wait: float) -> bool:
        deadline = time.monotonic() + wait
        try:
            while self.table.outgoing():
                if self._deliver(deadline).state == "queued":
                    return False
        except BusyError:
            return False
        return True

    def _refreshed(self) -> View:
        try:
            view = self.mirror.refresh(self.server)
        finally:  # a device that cannot use the download goes on ranking, and needs the time too
            first = self.clock.hear(self.server.date)
            self.events.mend_times(self.clock.now(), thorough=first)
        place_in(self.table.store, view.loaded()[0].card.terms)
        return view

    def _check(self, view: View) -> bool:
        """Raise unless updates may be made. True if only noise excuses their episodes."""
        model, agent = view.loaded()
        weak = sealing.check_terms(model, agent, self.options)
        sealing.check_key(model, self.options, self.mirror.key_ids)
        return weak

    @property
    def _limit(self) -> rules.DailyLimit:
        return rules.DailyLimit(self.options.daily_updates, self.options.daily_bytes)

    def _deliver(self, deadline: float) -> outbox.Delivery:
        wait = max(0.0, deadline - time.monotonic())
        return outbox.deliver(self.table, self.server, wait, self._limit, self.clock.own)

    def _fill_outbox(self, view: View) -> StoredEpisode | None:
        """With the next episode, if there is one that may be sent now."""
        card, table = view.loaded()[0].card, self.table
        while True:
            with table.store.writing():
                # Clicks that cannot go at once are left to gather into a larger episode.
                self._plan(view, lazy=bool(self._left(card)[0]) or not self._may_send(card, True))
                stored = table.first() if any(self._left(card)) else None
                if stored is None or not self._may_send(card, stored.live):
                    return None
            now, group = self.server.date or self.clock.own(), place_in(table.store).group
            if stored.expires and stored.expires <= now:
                if table.advance(stored.id, stored.passes):
                    table.note_discard("expired")
                continue
            if due := episodes.load(self.events, stored, view, group, self.new_seed()):
                computed = sealing.compute(table, due, view, self.options, now)
                # After a power cut, a device that forgot this attempt would date the next anew.
                with table.store.writing_durably():
                    if self._may_send(card, stored.live):
                        sealing.post(table, computed, view.loaded()[1])
                return stored
            table.advance(stored.id, stored.passes)

    def _plan(self, view: View, *, lazy: bool) -> int:
        card, weak = view.loaded()[0].card, self._check(view)  # terms may change during a sync
        rng = np.random.default_rng(self.new_seed())
        return episodes.plan(
            self.events,
            self.table,
            card,
            rng,
            self._asked,
            weak,
            lazy=lazy,
            reading=self._reading(view),
        )

    def _reading(self, view: View) -> bool:
        """Whether the latest click waits for the end of its read."""
        click, share = self.events.open_read(), view.loaded()[1].timed_share
        return click is not None and self.waits_for_read(self.table.store.secret(), click, share)

    def _left(self, card: Card) -> tuple[int, int]:
        """How many more updates the stored episodes will make: live ones, and others."""
        return self.table.passes_left(min(card.episodes.passes, self.options.max_passes))

    def _budget_left(self, terms: Terms) -> int:
        spent: int = self.table.store.fact("contributions", 0)
        return max(0, scheme_for(terms).contributions - spent)

    def _may_send(self, card: Card, live: bool) -> bool:
        updates, terms = self.table.outgoing(), card.terms
        uploading, budgeted = any(update.body for update in updates), scheme_for(terms).noised
        room = rules.has_room(len(updates), uploading=uploading, live=live, budgeted=budgeted)
        return room and self._budget_left(terms) > 0 and not self._hold(terms, live)

    def _hold(self, terms: Terms, live: bool) -> Hold | None:
        now, size = self.clock.own(), max_update_bytes(terms)
        if not rules.within_limit(self.table.uploads(), now, size, self._limit, live=live):
            return "daily limit"
        # A live episode exists only if its visit was asked.
        return None if live or self._asked("hour", int(now // HOUR)) else "not asked"

    def _asked(self, kind: str, number: int) -> bool:
        store, share = self.table.store, self.read_share(self.mirror.share)
        with store.writing():
            kept = store.fact(f"asked {kind}")
            last = rules.Draw(*kept) if kept else None
            if (drawn := rules.draw(store.secret(), kind, number, share, last)) != last:
                store.set_fact(f"asked {kind}", drawn)
        return drawn.asked

    def _report(self, view: View, sent: int) -> SyncReport:
        model = view.loaded()[0]
        with self.table.store.writing():
            uncut, terms = self._plan(view, lazy=True), model.card.terms
            live, others = self._left(model.card)
            counts = (True, live + uncut), (False, others)
            holds = [(self._hold(terms, kind), count) for kind, count in counts if count]
            waiting = min(self._budget_left(terms), sum(n for hold, n in holds if not hold))
            report = SyncReport(model.version, sent, waiting, bool(self.table.outgoing()))
            report.held = next((hold for hold, _ in holds if hold), None)
            report.discarded = self.table.take_discards()
            report.not_finite = self.table.take_not_finite()
            if (visit := self.events.open_visit()) and not self._asked("visit", visit):
                report.held = report.held or "not asked"
            if self._reading(view):
                report.held = report.held or "reading"
        return report
