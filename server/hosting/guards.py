"""Limits on what one request, one connection and one address may cost."""

import asyncio
import ipaddress
import secrets
import time
from array import array
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from fastapi import HTTPException, Request
from fastapi.responses import JSONResponse
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

DEFAULT_RATE = 1000  # requests a second from one address, which a whole office may share
BURST_SECONDS = 10
BUCKETS = 2**16
BUFFERED_BYTES = 2**29  # of all the bodies that a process holds at once
BODY_SECONDS = 300
HEAD_BYTES = 2**16
HEAD_SECONDS = 30
LATER = {"Retry-After": "1"}


class RateLimit:
    """Token buckets that addresses share by a secret hash, so that no address is ever stored."""

    def __init__(
        self, app: ASGIApp, rate: float, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._app, self._rate, self._clock = app, rate, clock
        self._salt = secrets.token_hex(16)
        self._full_at = array("d", bytes(8 * BUCKETS))  # when each bucket will be full again

    def allows(self, address: str) -> bool:
        bucket, now = hash(self._salt + _network(address)) % BUCKETS, self._clock()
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


def _network(address: str) -> str:
    """Whoever has one IPv6 address has the 2**64 around it too."""
    if ":" not in address:
        return address
    try:
        parsed = ipaddress.IPv6Address(address)
    except ValueError:
        return address
    return str(parsed.ipv4_mapped or int(parsed) >> 64)


class Bodies:
    """Reads request bodies, within a limit for each and a limit for all of them together."""

    def __init__(self, room: int = BUFFERED_BYTES) -> None:
        self._room = room

    @asynccontextmanager
    async def read(self, request: Request, limit: int) -> AsyncIterator[bytes]:
        too_large = f"the body may have up to {limit:,} bytes"
        declared = request.headers.get("content-length", "")
        if declared.isdecimal() and int(declared) > limit:
            raise HTTPException(413, too_large)
        chunks, size = [], 0
        try:
            try:
                async with asyncio.timeout(BODY_SECONDS):
                    async for chunk in request.stream():
                        chunks.append(chunk)
                        size, self._room = size + len(chunk), self._room - len(chunk)
                        if size > limit:
                            raise HTTPException(413, too_large)
                        if self._room < 0:
                            raise HTTPException(429, "too many uploads are under way", LATER)
            except ClientDisconnect:
                raise HTTPException(400, "the body ended early") from None
            except TimeoutError:
                raise HTTPException(408, f"the body took over {BODY_SECONDS} seconds") from None
            chunks = [b"".join(chunks)]
            yield chunks[0]
        finally:
            self._room += size


class WaryProtocol(HttpToolsProtocol):
    """uvicorn alone would wait for a request's headers for ever, and buffer any amount of them."""

    _deadline: asyncio.TimerHandle | None = None
    _unanswered = 0  # bytes since the parser last passed anything on

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._expect_head()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_expecting()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._unanswered += len(data)
        super().data_received(data)
        if self._unanswered > HEAD_BYTES and not self.transport.is_closing():
            self.send_400_response(f"the headers may have up to {HEAD_BYTES} bytes")

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._expect_head()

    def on_headers_complete(self) -> None:
        self._stop_expecting()
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._unanswered = 0
        super().on_body(body)

    def _expect_head(self) -> None:
        self._deadline = self._deadline or self.loop.call_later(HEAD_SECONDS, self.transport.close)

    def _stop_expecting(self) -> None:
        if self._deadline:
            self._deadline.cancel()
        self._deadline, self._unanswered = None, 0
