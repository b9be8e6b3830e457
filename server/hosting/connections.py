"""Limits on connections. uvicorn alone would keep any number of them, for ever."""

import asyncio
from typing import Any

from fastapi.responses import JSONResponse
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from dares.server.hosting.shares import Room, owner_of

MAX_CONNECTIONS = 10_000
MAX_PIPELINED = 16  # requests that wait for the answer to an earlier one
HEAD_BYTES = 2**16
HEAD_SECONDS = 30
EXCHANGE_SECONDS = 600  # from a request's headers to the end of its answer
IDLE_SECONDS = 75  # longer than clients and proxies keep a connection, so that they close it first
TOO_LONG = f"the headers may have up to {HEAD_BYTES} bytes"


class WaryProtocol(HttpToolsProtocol):
    """A connection always has a deadline, which only the next stage of a request moves."""

    _deadline: asyncio.TimerHandle | None = None
    _unanswered = 0  # bytes since the parser last passed anything on

    def __init__(self, room: Room, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._room = room

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._owner = owner_of(self.client[0] if self.client else "")
        self._allow(HEAD_SECONDS)
        self._room.take(self._owner, self._drop, 1)

    def connection_lost(self, exc: Exception | None) -> None:
        self._room.release(self._owner, self._drop)
        if self._deadline:
            self._deadline.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._unanswered += len(data)
        super().data_received(data)
        if self._unanswered > HEAD_BYTES and not self.transport.is_closing():
            self.send_400_response(TOO_LONG)

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._allow(HEAD_SECONDS)

    def on_headers_complete(self) -> None:
        self._unanswered = 0
        self._allow(EXCHANGE_SECONDS)
        if len(self.url) + sum(len(b": \r\n".join(line)) for line in self.headers) > HEAD_BYTES:
            self.app = JSONResponse({"detail": TOO_LONG}, 400, {"Connection": "close"})
        if len(self.pipeline) >= MAX_PIPELINED:
            raise ValueError("too many requests at once")  # uvicorn answers 400, and hangs up
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._unanswered = 0
        super().on_body(body)

    def on_response_complete(self) -> None:
        self._allow(EXCHANGE_SECONDS if self.pipeline else IDLE_SECONDS)
        super().on_response_complete()

    def _allow(self, seconds: float) -> None:
        if self._deadline:
            self._deadline.cancel()
        self._deadline = self.loop.call_later(seconds, self._drop)

    def _drop(self) -> None:
        self.transport.abort()  # `close` would wait until the rest of an answer has been read
