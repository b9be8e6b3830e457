"""Writes to the catalogue that leave an editor's work alone.

The catalogue cannot show that an item was retired on purpose, or who gave it its priority. So
that is noted in a document of its own.
"""

from collections.abc import Collection, Iterable

from pydantic import BaseModel

from dares.server.storage.catalog import CatalogLog, Manner
from dares.server.storage.documents import amend_document, read_document
from dares.server.storage.queue import Queue
from dares.shared.catalog.features import Record
from dares.shared.catalog.schema import Schema
from dares.shared.feeds.merging import ADDED_BY
from dares.shared.protocol.catalog import CatalogOutcome, item_id

EDITS = "edits"
REMEMBERED = 10_000  # ids of each kind


class EditedItems(BaseModel):
    """Ids, the latest last."""

    retired: list[str] = []  # a feed does not add them again
    boosted: list[str] = []  # their priority outlasts a push that does not name it


class CatalogWriter:
    def __init__(self, queue: Queue, catalog: CatalogLog) -> None:
        self._queue, self._catalog = queue, catalog

    def replace(self, records: list[Record], fields: Schema, how: Manner) -> CatalogOutcome:
        named = set(_with_priority(records))
        done = self._catalog.replace(records, fields, how, {*self._read().boosted} - named)
        if not how.dry_run:
            self._note(unboosted=named)
        return done

    def edit(
        self, records: list[Record], retired: Iterable[object], fields: Schema, how: Manner
    ) -> CatalogOutcome:
        gone = [item_id(item) for item in retired]
        done = self._catalog.edit(records, gone, fields, how)
        if not how.dry_run:
            self._note(retired=gone, boosted=_with_priority(records), listed=set(_ids(records)))
        return done

    def merge_feed(
        self, records: list[Record], retired: Iterable[object], fields: Schema, how: Manner
    ) -> CatalogOutcome:
        """What a feed retires for its age may come back, so that is not noted."""
        out = set(self._read().retired)
        wanted = [r for r in records if not (ADDED_BY in r and item_id(r.get("item")) in out)]
        return self._catalog.edit(wanted, retired, fields, how)

    def _read(self) -> EditedItems:
        return read_document(self._queue, EDITS, EditedItems)[1]

    def _note(
        self,
        *,
        retired: Collection[str] = (),
        listed: Collection[str] = (),
        boosted: Collection[str] = (),
        unboosted: Collection[str] = (),
    ) -> None:
        def noted(before: EditedItems) -> EditedItems:
            return EditedItems(
                retired=_latest(before.retired, retired, listed),
                boosted=_latest(before.boosted, boosted, unboosted),
            )

        amend_document(self._queue, EDITS, EditedItems, noted)


def _ids(records: Iterable[Record]) -> list[str]:
    return [item_id(record.get("item")) for record in records]


def _with_priority(records: Iterable[Record]) -> list[str]:
    return _ids(record for record in records if "priority" in record)


def _latest(known: list[str], more: Collection[str], less: Collection[str]) -> list[str]:
    dropped = {*more, *less}
    return [*(item for item in known if item not in dropped), *dict.fromkeys(more)][-REMEMBERED:]
