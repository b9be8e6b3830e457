"""`Client`: one person's device."""

import json
import os
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

import httpx
import numpy as np

from dares.client.encoding import Clicks
from dares.client.history import Event, History, Source, as_json, imported_event
from dares.client.options import ClientOptions
from dares.client.public.mirror import Mirror
from dares.client.ranking.choosing import Recommendations
from dares.client.ranking.recommending import Request, id_of, ids_of, recommend
from dares.client.sending import episodes as planner
from dares.client.sending.updates import Sender
from dares.client.storage.store import Store
from dares.shared.agents.agent import Agent
from dares.shared.catalog.features import as_number
from dares.shared.checks import at_least
from dares.shared.errors import DataError, SettingsError
from dares.shared.io.connection import BusyError, Connection
from dares.shared.io.parsing import parse

MAX_REFUSALS = 3  # in one sync; a device that is always too slow must not spin


class SyncReport(NamedTuple):
    version: int  # of the model on the device
    sent: int  # updates that the server accepted in this call
    waiting: int  # updates that finished episodes have yet to make
    outstanding: bool  # whether an update is still on its way into the model


class Client:
    """Keeps one person's history in `store`, ranks on the device, and sends only gradients.

    Only `sync` uses the network. Threads and processes may share a store. docs/client.md lists
    the `options`.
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
        clock: Callable[[], float] = time.time,
        **options: Any,
    ) -> None:
        options.setdefault("keyholder", os.environ.get("DARES_KEYHOLDER_KEY") or None)
        self._options = given = parse(ClientOptions, options, "bad option", SettingsError)
        self._consent, self._clock = given.consent(), clock
        key = key or os.environ.get("DARES_JOIN_KEY", "").split(",")[0]
        self._connection = Connection(server, key, allow_http=given.allow_http, http=http)
        self.store = Store(Path(store).expanduser())
        self._mirror = mirror or Mirror(self.store, agent)
        self._history = History(self.store, given.idle_seconds)
        self._clicks = Clicks(self.store)
        self._sender = Sender(self.store, self._connection, self._consent, clock)
        self._exploring, self._training = np.random.default_rng(given.seed).spawn(2)
        self._syncing = threading.Lock()
        if profile is not None:
            self.store.set_fact("profile", as_json("a profile", profile))
        if contribute is not None:
            self.contribute = contribute

    @property
    def contribute(self) -> bool:
        """Whether the person helps train the model. The choice is kept in the store.

        What happens while it is off never enters an update. Turning it off drops what is unsent.
        """
        return bool(self.store.fact("contribute", True))

    @contribute.setter
    def contribute(self, consented: bool) -> None:
        if consented not in (True, False):
            raise SettingsError(f"contribute is True or False, not {consented!r:.60}")
        with self.store.writing() as db:
            self.store.set_fact("contribute", bool(consented))
            if not consented:
                db.execute("UPDATE events SET consented = 0 WHERE consented")
                db.execute("DELETE FROM episodes")
                db.execute("DELETE FROM outbox")

    def recommend(
        self,
        n: int = 10,
        *,
        candidates: Iterable[object] | None = None,
        exclude: Iterable[object] = (),
        context: Mapping[str, Any] | None = None,
        include_seen: bool = False,
        shown: bool = True,
    ) -> Recommendations:
        """The n best items that are available now, or all of them if there are fewer.

        They are remembered as shown, and as skipped until `record` says otherwise; pass
        `shown=False` for a list that the person will not see.
        """
        now, options, view = self._clock(), self._options, self._mirror.view
        request = Request(
            n=at_least("n", n, 0),
            time=now,
            context=self._checked_context(context),
            candidates=None if candidates is None else ids_of("candidates", candidates),
            exclude=ids_of("exclude", exclude),
            include_seen=include_seen,
            clicks=self._clicks.log(view),
            skips=self._history.skips(now) if options.skip_penalty else [],
        )
        result = recommend(view, request, options, self._exploring)
        if shown and result:
            how = now, False, None, request.context, Source.SHOWN
            events = [Event(r.item, *how, r.probability, options.arm) for r in result]
            self._history.show(events, now)
        return result

    def record(
        self,
        item: object,
        clicked: bool = True,
        *,
        rating: float | None = None,
        context: Mapping[str, Any] | None = None,
        shown: bool = False,
    ) -> None:
        """Note a click, a skip (`clicked=False`) or a rating, on any item, recommended or not.

        `shown=True` says that the application itself recommended it, as in a control arm.
        """
        if clicked not in (True, False):
            raise DataError(f"clicked is True or False, not {clicked!r:.60}")
        event = Event(
            item=id_of(item),
            time=self._clock(),
            clicked=bool(clicked),
            rating=None if rating is None else as_number("rating", rating),
            context=self._checked_context(context),
            source=Source.SHOWN if shown else Source.FOUND,
            arm=self._options.arm,
        )
        self._history.react(event)

    def end_visit(self) -> None:
        """Finish the episode under way. A visit also ends after `idle_seconds` without activity."""
        self._history.end_visit()

    def sync(self, wait: float = 0.0, *, limit: int | None = None) -> SyncReport:
        """Fetch the model and the catalogue's changes, and send finished episodes.

        An update is sent only when the one before has been settled. `wait` is how many seconds in
        all to spend waiting for that, and after `limit` updates it stops, and fetches nothing more.
        If this raises, nothing is lost, and `recommend` goes on with what the device has.
        """
        with self._syncing:
            deadline, before, refusals = time.monotonic() + wait, self._sender.accepted, 0
            view, outstanding = self._mirror.refresh(self._connection), False
            assert view.model is not None and view.agent is not None
            if not self.contribute:
                return SyncReport(view.model.version, 0, 0, outstanding=False)
            card, visit = view.model.card, self._history.open_visit(self._clock())
            self._consent.check(card, view.agent)
            weak = bool(self._consent.weakness(card, view.agent))
            planner.plan(self.store, card.episodes, visit, self._training, needs_noise=weak)
            while refusals < MAX_REFUSALS:
                try:
                    state = self._sender.flush(max(0.0, deadline - time.monotonic()))
                except BusyError:
                    state, deadline = "queued", 0.0
                if outstanding := state == "queued":
                    if time.monotonic() < deadline:
                        continue
                    break
                refusals += state == "refused"
                if limit is not None and self._sender.accepted - before >= limit:
                    break
                if state != "empty":
                    view = self._mirror.refresh(self._connection)
                if refusals == MAX_REFUSALS or not self._sender.prepare(view, self._training):
                    break
            assert view.model is not None
            sent, waiting = self._sender.accepted - before, self._sender.waiting(view.model)
            return SyncReport(view.model.version, sent, waiting, outstanding)

    def settle(self, wait: float = 0.0) -> bool:
        """Wait for the outstanding update, if any, and fetch nothing. True once there is none."""
        with self._syncing:
            try:
                return self._sender.flush(wait) != "queued"
            except BusyError:
                return False

    def import_history(self, events: Iterable[object]) -> int:
        """Add earlier history: item ids, oldest first, or mappings as in `export()["events"]`.

        Events that are already here are left out. Gives the number added.
        """
        if isinstance(events, str | bytes | Mapping) or hasattr(events, "columns"):
            raise DataError("import_history takes a list of item ids, or of mappings with 'item'")
        return self._history.add_earlier([imported_event(entry) for entry in events])

    def export(self) -> dict[str, Any]:
        """All that the device holds about the person, as JSON values."""
        return {
            "profile": json.loads(self.store.fact("profile", "{}")),
            "contribute": self.contribute,
            "events": self._history.export(),
        }

    def erase(self) -> None:
        """Delete the history, the profile, unsent episodes and the device's pseudonym."""
        with self._syncing:
            self.store.erase()
            self._clicks.forget()

    def close(self) -> None:
        self.store.close()
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _checked_context(self, context: Mapping[str, Any] | None) -> str:
        text = as_json("a context", context)
        if context:
            self._mirror.view.encoder.contexts([json.loads(text)])
        return text
