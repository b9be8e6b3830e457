"""An API process's view of what the learner has committed."""

import asyncio
import math
import time
from asyncio import to_thread
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache

from dares.server.storage.catalog import CatalogLog
from dares.server.storage.head import HEAD, MODEL, Head, Publication
from dares.server.storage.queue import Queue
from dares.shared.errors import DamagedError, ServiceError
from dares.shared.io.compression import compressed
from dares.shared.protocol.model import Card, read_header

FRESH_SECONDS = 0.05  # how long a commit by another process may go unnoticed, where that is safe
RequestRepair = Callable[[int], None]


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


class Published:
    """No answer is older than its request, so versions never go back between processes."""

    def __init__(self, queue: Queue, catalog: CatalogLog, request_repair: RequestRepair) -> None:
        """`request_repair` hears the highest version seen, if the store is damaged or went back."""
        self._queue, self.catalog, self._request_repair = queue, catalog, request_repair
        self._head: Head | None = None
        self._model = ModelFile(-1, "", b"")
        self.revision = 0  # of the head
        self._read_at = self._failed_at = self._catalog_at = -math.inf
        self._reading, self._loading, self._listing = (asyncio.Lock() for _ in range(3))
        self._catalog_bodies = lru_cache(maxsize=8)(lambda _, since: catalog.compressed(since))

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

    async def catalog_body(self, since: int, origin: str | None) -> bytes:
        """The changes that a device lacks, as compressed JSON."""

        def body() -> bytes:
            self.catalog.refresh()
            return self._catalog_bodies(self.catalog.stamp, self.catalog.base_for(since, origin))

        # One at a time: a crowd compresses a large catalogue once, and takes no other's thread.
        async with self._listing:
            return await to_thread(body)

    async def _read(self, *names: str) -> tuple[Head, list[bytes]]:
        seen = self._head.version if self._head else 0

        def read() -> tuple[Head, int, list[bytes]]:
            if time.monotonic() > self._catalog_at + FRESH_SECONDS:
                self.catalog.refresh(patient=False)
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
