"""`Client`: one person's device."""

import json
import logging
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import httpx
import numpy as np

from dares.client.history import Event, Source, as_json, as_seconds, imported_event
from dares.client.inputs import Clicks
from dares.client.options import ClientOptions
from dares.client.public.mirror import Mirror
from dares.client.ranking.recommending import recommend
from dares.client.ranking.request import (
    ORDERS,
    Request,
    id_of,
    ids_of,
    kind_of,
    matching,
    record_of,
)
from dares.client.ranking.results import Recommendations
from dares.client.ranking.variety import VARIED_PLACES, Page
from dares.client.sending.sender import Sender, SyncReport
from dares.client.storage.arms import place_in
from dares.client.storage.clock import DeviceClock
from dares.client.storage.episodes import EpisodeTable
from dares.client.storage.events import EventTable
from dares.client.storage.private import exported_private, private_of
from dares.client.storage.store import Store
from dares.shared.agents.agent import Agent
from dares.shared.catalog.text import as_number
from dares.shared.checks import as_flag, at_least
from dares.shared.errors import DataError, ServiceError, SettingsError
from dares.shared.io.connection import Connection
from dares.shared.io.faults import log_once
from dares.shared.io.parsing import parse

USUAL = ClientOptions()
log = logging.getLogger(__name__)


class Client:
    """Keeps one person's history in `store`, ranks on the device, and sends only gradients.

    Only `sync` uses the network. Threads and processes may share a store. docs/client.md
    describes each option.
    """

    def __init__(
        self,
        server: str,
        store: str | os.PathLike[str] = "history.db",
        *,
        key: str | None = None,
        profile: Mapping[str, Any] | None = None,
        contribute: bool | None = None,
        agent: str | type[Agent] | None = None,
        http: httpx.Client | None = None,
        mirror: Mirror | None = None,
        clock: Callable[[], float] | None = None,
        keyholder: str | None = None,
        plain: bool = False,
        min_batch_size: int = USUAL.min_batch_size,
        max_passes: int = USUAL.max_passes,
        max_epsilon: float | None = None,
        weak_episodes: bool = False,
        identity: str | None = None,
        allow_http: bool = False,
        whole_catalog: bool = False,
        explore: float = USUAL.explore,
        skip_penalty: float = USUAL.skip_penalty,
        personalize: bool = False,
        arm: str | None = None,
        idle_seconds: float = USUAL.idle_seconds,
        daily_updates: int | None = USUAL.daily_updates,
        daily_bytes: int | None = USUAL.daily_bytes,
        seed: int | None = None,
    ) -> None:
        keyholder = keyholder or os.environ.get("DARES_KEYHOLDER_KEY") or None
        given = parse(ClientOptions, locals(), "bad option", SettingsError, extra="ignore")
        key = key or os.environ.get("DARES_JOIN_KEY", "").split(",")[0]
        self._connection = Connection(server, key, allow_http=given.allow_http, http=http)
        self.store, self._options = Store(Path(store).expanduser()), given
        self._clock, self._unwritten = DeviceClock(self.store, clock), ""
        self._mirror = mirror or Mirror(self.store, agent, shortlist=not given.whole_catalog)
        self._events = EventTable(self.store, given.idle_seconds, self._clock)
        self._clicks, episodes = Clicks(self._events), EpisodeTable(self.store)
        self._sender = Sender(
            self._events, episodes, self._mirror, self._connection, given, self._clock
        )
        (self._exploring,) = np.random.default_rng(given.seed).spawn(1)
        self._syncing, self._page = threading.Lock(), Page()
        if profile is not None:
            self.store.set_fact("profile", as_json("a profile", profile))
        if arm is not None:
            self.store.set_fact("arm", given.arm)
        if contribute is not None:
            self.contribute = contribute

    @property
    def arm(self) -> str:
        """The one that was chosen, or else drawn for the server's trial. The store keeps it."""
        return place_in(self.store).arm

    @property
    def contribute(self) -> bool:
        """Whether the person helps train the model. The choice is kept in the store.

        What happens while it is off never enters an update. Turning it off drops what is unsent.
        """
        return self.store.consented

    @contribute.setter
    def contribute(self, consented: bool) -> None:
        if consented not in (True, False):
            raise SettingsError(f"contribute is True or False, not {consented!r:.60}")
        self.store.set_consent(bool(consented))

    def recommend(
        self,
        n: int = 10,
        *,
        related_to: object = None,
        where: Mapping[str, Any] | None = None,
        by: str | None = None,
        candidates: Iterable[object] | None = None,
        exclude: Iterable[object] = (),
        context: Mapping[str, Any] | None = None,
        include_seen: bool = False,
        varied: bool = True,
        shown: bool = True,
    ) -> Recommendations:
        """The n best items that are available now, or all of them if there are fewer.

        They are remembered as shown, and as skipped until `record` says otherwise; pass
        `shown=False` for a list that the person will not see. docs/lists.md has each kind of list.
        """
        if by not in (None, *ORDERS) or (by and related_to is not None):
            raise SettingsError(f"by is one of {ORDERS}, and does not go with related_to")
        now, options, view = self._clock.now(), self._options, self._mirror.view
        arm = None
        with self._if_writable():
            self._events.mend_times(now)
            arm = place_in(self.store, view.model.card.terms if view.model else None).arm
        arm = arm or self.arm
        kind = kind_of(by, related_to is not None, where)
        request = Request(
            n=at_least("n", n, 0),
            time=now,
            clicks=self._clicks.log(view),
            context=self._checked_context(context),
            candidates=None if candidates is None else ids_of("candidates", candidates),
            exclude=ids_of("exclude", exclude) + self._events.hidden(),
            include_seen=include_seen,
            skips=self._events.skips(now),
            where=where,
            related_to=None if related_to is None else record_of(related_to, view),
            by=by or (arm if arm in ORDERS else None),
            pins=not by,
            varied=varied,
            on_page=self._page.beside(kind, now),
            private=private_of(self.store, view.agent),
        )
        result = recommend(view, request, options, self._exploring)
        if shown and result:
            # A list that is the same in every arm would only blur their difference.
            how, counted = (now, False, None, request.context, Source.SHOWN), None if by else arm
            listed = enumerate(result, 1)
            events = [Event(r.item, *how, r.probability, counted, place=n) for n, r in listed]
            with self._if_writable():
                self._events.show(events)
            first = (r.item for r in result[:VARIED_PLACES])
            self._page.add(kind, now, {item: view.records.gist_of(item) for item in first})
        return result

    def item(self, item: object) -> dict[str, Any] | None:
        """An item's fields, if the device holds it. It may have expired or been retired."""
        records, name = self._mirror.view.records, id_of(item)
        return records.fields_of(name) if name in records else None

    def catalog(self, where: Mapping[str, Any] | None = None) -> list[dict[str, Any]]:
        """The fields of the available items that the device holds, newest first."""
        view = self._mirror.view
        found = np.flatnonzero(matching(view, self._clock.now(), where))
        found = found[view.items.published[found].argsort(kind="stable")[::-1]]
        return [view.records.fields_of(view.items.ids[at]) for at in found.tolist()]

    def record(
        self,
        item: object,
        clicked: bool = True,
        *,
        rating: float | None = None,
        seconds: float | None = None,
        context: Mapping[str, Any] | None = None,
        shown: bool = False,
    ) -> None:
        """Note a click, a skip (`clicked=False`) or a rating, on any item, recommended or not.

        `seconds` and `rating` may follow the click, even after its visit, and then complete it.
        `shown=True` says that the application itself recommended it, as in a control arm.
        """
        clicked = as_flag("clicked", clicked, DataError)
        event = Event(
            item=id_of(item),
            time=self._clock.now(),
            clicked=clicked,
            rating=None if rating is None else as_number("rating", rating),
            context=self._checked_context(context),
            source=Source.SHOWN if shown else Source.FOUND,
            arm=self.arm,
            seconds=as_seconds(seconds),
        )
        self._events.react(event)
        if clicked:
            self._page.leave()

    def hide(self, item: object, hidden: bool = True) -> None:
        """Never recommend this item again, and count a skip. `hidden=False` lets it return."""
        hidden = as_flag("hidden", hidden, DataError)
        with self.store.writing():
            self._events.set_hidden(id_of(item), hidden)
            if hidden:
                self.record(item, clicked=False)

    def end_visit(self) -> None:
        """Let the next sync send the rest of the visit. It also ends after `idle_seconds`."""
        self._events.end_visit()
        self._page.leave()

    def sync(self, wait: float = 0.0, *, limit: int | None = None) -> SyncReport:
        """Fetch the model and the catalogue's changes, and send what has been clicked since.

        Only a few updates may be outstanding. `wait` is how many seconds in all to spend waiting
        for their batches, and after `limit` updates it stops, and fetches nothing more.
        If this raises, nothing is lost, and `recommend` goes on with what the device has.
        """
        with self._syncing:
            return self._sender.sync(wait, limit)

    def settle(self, wait: float = 0.0) -> bool:
        """Wait for the outstanding updates, and fetch nothing. True once there is none."""
        with self._syncing:
            return self._sender.settle(wait)

    def import_history(self, events: Iterable[object]) -> int:
        """Add earlier history: item ids, oldest first, or mappings as in `export()["events"]`.

        Events that are already here are left out. Gives the number added.
        """
        if isinstance(events, str | bytes | Mapping) or hasattr(events, "columns"):
            raise DataError("import_history takes a list of item ids, or of mappings with 'item'")
        return self._events.add_earlier([imported_event(entry) for entry in events])

    def export(self) -> dict[str, Any]:
        """All that the device holds about the person, as JSON values."""
        return {
            "profile": json.loads(self.store.fact("profile", "{}")),
            "contribute": self.contribute,
            "arm": self.arm,
            "hidden": self._events.hidden(),
            "events": [
                e._asdict() | {"clicked": bool(e.clicked), "context": json.loads(e.context)}
                for e in self._events.everything()
            ],
        } | exported_private(self.store)

    def erase(self) -> None:
        """Delete the history, all that was learned from it here, the profile and the pseudonym."""
        with self._syncing:
            self._mirror.forget_clicked()
            try:
                self.store.erase()
            finally:
                self._clicks.forget()
                self._page.leave()

    def close(self) -> None:
        self.store.close()
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @contextmanager
    def _if_writable(self) -> Iterator[None]:
        """A list is worth more than the note that it was shown."""
        try:
            yield
        except ServiceError as error:
            consequence = "lists go on, but are not remembered"
            self._unwritten = log_once(log, consequence, error, self._unwritten)

    def _checked_context(self, context: Mapping[str, Any] | None) -> str:
        text = as_json("a context", context)
        if context:
            self._mirror.view.encoder.contexts([json.loads(text)])
        return text
