"""An API process's view of what the learner has committed."""

import asyncio
import hashlib
import logging
import math
import time
from asyncio import to_thread
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from dares.server.storage.catalog import CatalogLog
from dares.server.storage.head import HEAD, MODEL, Head, Publication
from dares.server.storage.queue import Queue
from dares.server.storage.shortlist import ShortlistLog
from dares.shared.catalog.features import Record
from dares.shared.errors import DamagedError, ServiceError
from dares.shared.io.compression import compressed
from dares.shared.io.faults import log_once
from dares.shared.protocol.model import Card, read_header

FRESH_SECONDS = 0.05  # how long a commit by another process may go unnoticed, where that is safe
RequestRepair = Callable[[int], None]
Trim = Callable[[Record], Record]
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ModelFile:
    version: int
    digest: str
    body: bytes

    @cached_property
    def card(self) -> Card:
        return read_header(self.body).card

    async def gzipped(self) -> bytes:
        """Made once, in a thread, when the first device asks for it."""
        return await asyncio.shield(self._gzipping)

    @cached_property
    def _gzipping(self) -> asyncio.Task[bytes]:
        return asyncio.create_task(to_thread(compressed, self.body, text=False))


class ChangeBody(NamedTuple):
    gzipped: bytes
    digest: str


class ChangeBodies:
    """A log's changes as compressed JSON. Each body is made once for each version of the log."""

    def __init__(self, changes: CatalogLog) -> None:
        self._changes, self._lock = changes, asyncio.Lock()
        self._stamp, self._made = "", dict[tuple[int, bool], ChangeBody]()

    async def since(self, version: int, origin: str | None, trim: Trim | None = None) -> ChangeBody:
        def body() -> ChangeBody:
            changes = self._changes
            changes.refresh()
            if changes.stamp != self._stamp:
                self._stamp, self._made = changes.stamp, {}
            base = changes.shared_base(version, origin)
            if (key := (base, trim is None)) not in self._made:
                gzipped = changes.compressed(base, trim)
                self._made[key] = ChangeBody(gzipped, hashlib.sha256(gzipped).hexdigest()[:32])
            return self._made[key]

        # One at a time: a crowd compresses a large catalogue once, and takes no other's thread.
        async with self._lock:
            return await to_thread(body)


class Published:
    """No answer is older than its request, so versions never go back between processes."""

    def __init__(self, queue: Queue, catalog: CatalogLog, request_repair: RequestRepair) -> None:
        """`request_repair` hears the highest version seen, if the store is damaged or went back."""
        self._queue, self.catalog, self._request_repair = queue, catalog, request_repair
        self._head: Head | None = None
        self._model = ModelFile(-1, "", b"")
        self.revision = 0  # of the head
        self._read_at = self._failed_at = self._catalog_at = -math.inf
        self._reading, self._loading, self._choosing = (asyncio.Lock() for _ in range(3))
        self.shortlist = ShortlistLog(queue, catalog)
        self._catalog_bodies = ChangeBodies(catalog)
        self._shortlist_bodies = ChangeBodies(self.shortlist)
        self._trouble = ""  # why the shortlist was last left as it was

    @property
    def last_head(self) -> Head | None:
        return self._head

    def notice(self, publication: Publication) -> None:
        """This process's learner has committed, which spares reading it back."""
        head, commit = publication
        self._adopt(head, commit.revision + 1)
        if MODEL in commit.write and head.version > self._model.version:
            self._model = ModelFile(head.version, head.model, commit.write[MODEL])

    async def head(self, max_age: float = 0.0) -> Head:
        """Requests that arrive during one read share the next, or the failure of this one."""
        asked = time.monotonic()
        if self._read_at < asked - max_age:
            async with self._reading:
                if self._failed_at >= asked:
                    raise ServiceError("the queue does not answer")
                if self._read_at < asked - max_age:
                    started = time.monotonic()
                    try:
                        await self._read(HEAD)
                    except ServiceError:
                        self._failed_at = time.monotonic()
                        raise
                    self._read_at = started
        assert self._head is not None
        return self._head

    async def model(self) -> ModelFile:
        head = await self.head()
        if self._model.version < head.version:
            async with self._loading:
                if self._model.version < head.version:
                    head, (body,) = await self._read(HEAD, MODEL)
                    if head.version > self._model.version:
                        self._model = ModelFile(head.version, head.model, body)
        return self._model

    async def catalog_body(
        self, since: int, origin: str | None, *, uncut: bool = False
    ) -> ChangeBody:
        """The changes that a device lacks, as compressed JSON. `uncut` is for the operator."""
        trim = None if uncut else (await self.model()).card.encoder.trimmed
        return await self._catalog_bodies.since(since, origin, trim)

    async def shortlist_body(self, since: int, origin: str | None) -> ChangeBody:
        """A small catalogue is its own shortlist."""
        body = await self._shortlist_bodies.since(since, origin) if self.shortlist.version else None
        return body if body and len(self.shortlist) else await self.catalog_body(since, origin)

    async def choose_shortlist(self) -> None:
        """And release items, if either is due. While that fails, devices get the last one."""
        try:
            async with self._choosing:
                await to_thread(self.catalog.release)
                await to_thread(self.shortlist.follow, time.time())
            self._trouble = ""
        except Exception as error:  # the task that calls this must outlive any fault
            self._trouble = log_once(log, "the shortlist stays as it is", error, self._trouble)

    async def _read(self, *names: str) -> tuple[Head, list[bytes]]:
        seen = self._head.version if self._head else 0

        def read() -> tuple[Head, int, list[bytes]]:
            if time.monotonic() > self._catalog_at + FRESH_SECONDS:
                self.catalog.refresh(patient=False)
                self.shortlist.glance()
                self._catalog_at = time.monotonic()
            stored, *models = self._queue.read_all(*names)
            head = Head.from_bytes(stored.body)
            if head.version < seen or not all(head.names(model.body) for model in models):
                raise DamagedError("the stored model is damaged, or has gone back")
            return head, stored.revision, [model.body for model in models]

        try:
            head, revision, bodies = await to_thread(read)
        except DamagedError:
            self._request_repair(seen)
            raise
        self._adopt(head, revision)
        return head, bodies

    def _adopt(self, head: Head, revision: int) -> None:
        if self._head is None or (head.version, revision) > (self._head.version, self.revision):
            self._head, self.revision = head, revision
