"""An API process's view of what the learner has committed, and waiting for more."""

import asyncio
import gzip
import hashlib
import time
from asyncio import to_thread
from collections import defaultdict
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from dares.server.catalog import CatalogLog
from dares.server.head import HEAD, MODEL, Head
from dares.server.queue import QUEUED, Queue
from dares.shared.errors import ProtocolError, ServiceError
from dares.shared.model import Header, read_header
from dares.shared.parsing import parse
from dares.shared.status import Privacy, Status
from dares.shared.update import Receipt

FRESH_SECONDS = 0.05  # how long a commit by another process may go unnoticed


class ModelFile(NamedTuple):
    body: bytes
    etag: str
    header: Header


class Published:
    def __init__(self, queue: Queue, catalog: CatalogLog) -> None:
        self._queue, self.catalog = queue, catalog
        self._head: Head | None = None
        self._model: ModelFile | None = None
        self._read_at = 0.0
        self._commits = self._commits_seen = 0
        self._reading, self._loading = asyncio.Lock(), asyncio.Lock()
        self._committed = asyncio.Event()
        self._waiters: dict[str, list[asyncio.Future[Receipt]]] = defaultdict(list)
        self._catalog_bodies = lru_cache(maxsize=8)(self._compress_catalog)

    def notice_commit(self) -> None:
        """Called on the event loop when this process's learner has committed."""
        self._commits += 1
        self._committed.set()

    async def head(self, at_least: int = 0) -> Head:
        """Read again if the copy is old, or below the version `at_least`."""
        async with self._reading:
            if (
                self._head is None
                or self._head.version < at_least
                or self._commits_seen != self._commits
                or time.monotonic() > self._read_at + FRESH_SECONDS
            ):
                seen = self._commits
                self._head = await to_thread(self._read_head)
                self._read_at, self._commits_seen = time.monotonic(), seen
            return self._head

    async def model(self) -> ModelFile:
        head = await self.head()
        async with self._loading:
            if self._model is None or self._model.header.version < head.version:
                self._model = await to_thread(self._read_model)
            return self._model

    def catalog_body(self, since: int, origin: str | None) -> bytes:
        """The changes that a device lacks, as compressed JSON."""
        self.catalog.refresh()
        return self._catalog_bodies(self.catalog.stamp, self.catalog.base_for(since, origin))

    async def status(self, *, with_arms: bool) -> Status:
        counts, learning = await to_thread(
            lambda: (self._queue.counts(), self._queue.has_learner())
        )
        self._read_at = 0.0  # the version shown must include every update counted as applied
        head = await self.head()
        situation, terms, queued = head.situation, head.terms, counts.get("queued", 0)
        need = max(situation.need if queued >= terms.batch_size else 0, terms.batch_size - queued)
        waiting = None
        if not learning:
            waiting = "no learner is running"
        elif situation.keyholder_trouble:
            waiting = situation.keyholder_trouble
        elif need:
            waiting = f"needs {need} more device(s) to fill a batch of {terms.batch_size}"
        reasons = {
            name.removeprefix("discarded:"): count
            for name, count in counts.items()
            if name.startswith("discarded:")
        }
        return Status(
            version=head.version,
            step=head.step,
            catalog_version=self.catalog.version,
            accepted=counts.get("accepted", 0),
            applied=counts.get("applied", 0),
            discarded=sum(reasons.values()),
            queued=queued,
            discard_reasons=reasons,
            waiting=waiting,
            need=need,
            staleness=head.staleness,
            privacy=Privacy(
                masked=terms.masked,
                batch_size=terms.batch_size,
                budget=terms.budget,
                epsilon_spent=situation.epsilon_spent,
            ),
            notices=situation.notices,
            arms=head.arms if with_arms else None,
        )

    async def settled(self, update: str, seconds: float) -> Receipt:
        """The receipt of a queued update, as soon as it is settled or after `seconds`."""
        waiter: asyncio.Future[Receipt] = asyncio.get_running_loop().create_future()
        self._waiters[update].append(waiter)
        try:
            receipt = await asyncio.wait_for(waiter, seconds)
        except TimeoutError:
            return QUEUED
        finally:
            self._waiters[update].remove(waiter)
            if not self._waiters[update]:
                del self._waiters[update]
        await self.head(receipt.version or 0)
        return receipt

    async def serve_waiters(self) -> None:
        """Runs for ever. One question to the queue serves all who wait."""
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._committed.wait(), FRESH_SECONDS)
            self._committed.clear()
            if updates := list(self._waiters):
                with suppress(ServiceError):
                    receipts = await to_thread(self._queue.receipts, updates)
                    for update, receipt in zip(updates, receipts, strict=True):
                        for waiter in self._waiters.get(update, ()):
                            if receipt and receipt != QUEUED and not waiter.done():
                                waiter.set_result(receipt)

    def _read_head(self) -> Head:
        self.catalog.refresh(patient=False)
        return parse(Head, self._queue.read(HEAD).body, "the queue has no model yet", ServiceError)

    def _read_model(self) -> ModelFile:
        body = self._queue.read(MODEL).body
        try:
            return ModelFile(body, f'"{hashlib.sha256(body).hexdigest()}"', read_header(body))
        except ProtocolError as error:
            raise ServiceError(f"the stored model is damaged: {error}") from error

    def _compress_catalog(self, stamp: str, since: int) -> bytes:
        """`stamp` is there so that a new version misses the cache."""
        return gzip.compress(self.catalog.since(since).model_dump_json().encode(), 3)
