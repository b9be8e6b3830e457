"""Requests that wait for their update to be settled."""

import asyncio
from asyncio import to_thread
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress

from dares.server.api.published import FRESH_SECONDS, Published
from dares.server.storage.queue import QUEUED, Commit, Queue
from dares.shared.errors import ServiceError
from dares.shared.protocol.update import Receipt


class Waiters:
    def __init__(self, queue: Queue, published: Published) -> None:
        self._queue, self._published = queue, published
        self._waiting: dict[str, list[asyncio.Future[Receipt]]] = defaultdict(list)
        self._new: set[str] = set()  # these may have been settled just before they began to wait
        self._revision = -1  # every commit up to this one has been told to the others
        self._closed = False

    async def settled(self, update: str, seconds: float) -> Receipt:
        """The receipt of a queued update, as soon as it is settled or after `seconds`."""
        if self._closed:
            return QUEUED
        waiter: asyncio.Future[Receipt] = asyncio.get_running_loop().create_future()
        self._waiting[update].append(waiter)
        self._new.add(update)
        try:
            async with asyncio.timeout(seconds):
                return await waiter
        except TimeoutError:
            return QUEUED
        finally:
            self._waiting[update].remove(waiter)
            if not self._waiting[update]:
                del self._waiting[update]
                self._new.discard(update)

    def notice(self, commit: Commit) -> None:
        """This process's learner has committed."""
        self._revision += commit.revision == self._revision
        self._tell(commit.settle)

    def close(self) -> None:
        """Answer everyone now: the process is stopping, and their updates stay queued."""
        self._closed = True
        self._tell(dict.fromkeys(self._waiting, QUEUED))

    async def follow(self) -> None:
        """Runs for ever, to hear of other processes' commits. One question serves all who wait."""
        while True:
            await asyncio.sleep(FRESH_SECONDS)
            if self._waiting:
                with suppress(ServiceError):
                    await self._ask()

    async def _ask(self) -> None:
        await self._published.head(FRESH_SECONDS / 2)
        revision = self._published.revision
        missed = revision != self._revision
        updates = list(self._waiting if missed else self._new)
        receipts = await to_thread(self._queue.receipts, updates) if updates else []
        self._new.difference_update(updates)
        if missed:
            self._revision = revision
        self._tell({u: r for u, r in zip(updates, receipts, strict=True) if r and r != QUEUED})

    def _tell(self, receipts: Mapping[str, Receipt]) -> None:
        for update, receipt in receipts.items():
            for waiter in self._waiting.get(update, ()):
                if not waiter.done():
                    waiter.set_result(receipt)
