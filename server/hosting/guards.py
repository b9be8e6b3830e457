"""Limits on what one address's requests and their bodies may cost."""

import asyncio
import time
from array import array
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from fastapi import HTTPException, Request
from fastapi.responses import JSONResponse
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from dares.server.hosting.shares import Room, owner_of

DEFAULT_RATE = 1000  # requests a second from one address, which a whole office may share
BURST_SECONDS = 10
BUCKETS = 2**16
BUFFERED_BYTES = 2**29  # of all the bodies that a process holds at once
BODY_SECONDS = 300
LATER = {"Retry-After": "1"}


class RateLimit:
    """Token buckets that addresses share by a secret hash, so that no address is ever stored."""

    def __init__(
        self, app: ASGIApp, rate: float, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._app, self._rate, self._clock = app, rate, clock
        self._full_at = array("d", bytes(8 * BUCKETS))  # when each bucket will be full again

    def allows(self, address: str) -> bool:
        bucket, now = owner_of(address) % BUCKETS, self._clock()
        full_at = max(now, self._full_at[bucket])
        if full_at - now >= BURST_SECONDS:
            return False
        self._full_at[bucket] = full_at + 1 / self._rate
        return True

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app, client = self._app, scope.get("client")
        if client and scope["path"] != "/healthz" and not self.allows(client[0]):
            detail = f"over {self._rate:g} requests a second from one address"
            app = JSONResponse({"detail": detail}, 429, LATER)
        await app(scope, receive, send)


def sender_of(request: Request) -> int:
    return owner_of(request.client.host if request.client else "")


class Bodies:
    """Reads request bodies, within a limit for each and a limit for all of them together."""

    def __init__(self, room: int = BUFFERED_BYTES) -> None:
        self._room = Room(room)

    @asynccontextmanager
    async def read(self, request: Request, limit: int) -> AsyncIterator[bytes]:
        too_large = f"the body may have up to {limit:,} bytes"
        declared = request.headers.get("content-length", "")
        if declared.isdecimal() and int(declared) > limit:
            raise HTTPException(413, too_large)
        owner = sender_of(request)
        timeout, evicted = asyncio.timeout(BODY_SECONDS), False

        def evict() -> None:
            """Even once the body is whole: every request may be repeated safely."""
            nonlocal evicted
            evicted = True
            if not timeout.expired():
                timeout.reschedule(0)

        try:
            async with timeout:
                chunks, size = [], 0
                async for chunk in request.stream():
                    if (size := size + len(chunk)) > limit:
                        raise HTTPException(413, too_large)
                    chunks.append(chunk)
                    self._room.take(owner, evict, len(chunk))
                if evicted:
                    raise TimeoutError
                timeout.reschedule(None)
                chunks = [b"".join(chunks)]
                yield chunks[0]
        except ClientDisconnect:
            raise HTTPException(400, "the body ended early") from None
        except TimeoutError:
            if evicted:
                raise HTTPException(429, "too many uploads are under way", LATER) from None
            raise HTTPException(408, f"the body took over {BODY_SECONDS} seconds") from None
        finally:
            self._room.release(owner, evict)
