"""The server's shortlist: a second log, which every process keeps in step with the catalogue."""

import logging
import sys
import threading
from contextlib import suppress

from dares.server.storage.catalog import CatalogLog
from dares.server.storage.head import MODEL
from dares.server.storage.queue import Queue
from dares.shared.catalog.features import Record
from dares.shared.catalog.shortlist import CatalogIndex, shortlist
from dares.shared.errors import DamagedError
from dares.shared.protocol.model import Model

PERIOD_SECONDS = 60  # between choices, while the catalogue stands still
log = logging.getLogger(__name__)


class ShortlistLog(CatalogLog):
    """It is empty while the catalogue is small enough to be sent whole."""

    lasting = ()

    def __init__(self, queue: Queue, catalog: CatalogLog) -> None:
        # It gets only public items, so its clock withholds none.
        super().__init__(queue, "shortlist", lambda: sys.float_info.max)
        self._catalog, self._choosing = catalog, threading.Lock()
        self._index, self._indexed = CatalogIndex.of([]), (0, "")  # a version, and its origin
        self._chosen_for: tuple[str, float] | None = None

    def follow(self, now: float) -> None:
        """Choose again if the catalogue has changed, or a new minute has begun."""
        with self._choosing:
            self._catalog.refresh()
            try:
                self.refresh()
            except DamagedError:
                log.warning("the stored shortlist is damaged: choosing it again")
                self.start_again(self._choose(self._model(), now))
            # All processes choose as the same minute begins, so more of them make no more versions.
            occasion = self._catalog.stamp, now // PERIOD_SECONDS
            if occasion != self._chosen_for:
                chosen = self._choose(model := self._model(), now)
                if chosen or len(self):
                    self.replace(chosen, model.card.encoder.fields)
                self._chosen_for = occasion

    def glance(self) -> None:
        """Catch up if that is quick and easy. Damage is left for `follow` to repair."""
        with suppress(DamagedError):
            self.refresh(patient=False)

    def _model(self) -> Model:
        return Model.from_bytes(self._queue.read(MODEL).body)

    def _choose(self, model: Model, now: float) -> list[Record]:
        change = self._catalog.since(*self._indexed)
        if change.full:
            self._index = CatalogIndex.of(change.items)
        elif change.items or change.retired:
            self._index = self._index.with_change(change.items, change.retired)
        self._indexed = change.version, change.origin
        before = [record["item"] for record in self.records()]
        trim = model.card.encoder.trimmed
        return shortlist(self._index, now, model.slots, model.counts.keys, before, trim) or []
