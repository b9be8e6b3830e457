"""Answers that a shared cache may keep. Every other answer says `no-store`.

Some caches ignore `Vary`, so such an answer must suit whoever asks for its address.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Self

from fastapi import Request, Response
from starlette.types import Receive, Scope, Send

from dares.shared.io.compression import PIECE

PRIVATE = {"Vary": "Accept-Encoding, Authorization", "Cache-Control": "no-store"}
SHARED = PRIVATE | {"Cache-Control": "public, max-age=0, s-maxage=1"}
UNCHANGED: dict[int | str, dict[str, Any]] = {304: {"description": "The ETag is current."}}
TAKES_GZIP = re.compile(r"\bgzip\b(?!\s*;\s*q=0(\.0*)?\s*(,|$))", re.IGNORECASE)


class Variant(NamedTuple):
    """The form of a body that a request gets."""

    headers: dict[str, str]
    gzipped: bool
    unchanged: bool  # the request has it already

    @classmethod
    def of(cls, request: Request, headers: Mapping[str, str], *, gzip: bool = True) -> Self:
        """`headers` have the plain body's ETag. A gzipped body's is weak, and still matches it."""
        gzipped = gzip and bool(TAKES_GZIP.search(request.headers.get("accept-encoding", "")))
        # nginx keeps its old headers after a 304. If there is a Last-Modified, it asks with that.
        dated = "Last-Modified" in headers and "if-modified-since" in request.headers
        unchanged = headers["ETag"] in request.headers.get("if-none-match", "") and not dated
        own = {"Vary": "Accept-Encoding", **headers, "ETag": "W/" * gzipped + headers["ETag"]}
        if gzipped and not unchanged:
            own["Content-Encoding"] = "gzip"
        return cls(own, gzipped, unchanged)


class PiecewiseResponse(Response):
    """Sent in pieces, so that whoever reads it slowly, or never, holds no copy of it."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        for piece in pieces(self.body):
            await send({"type": "http.response.body", "body": piece, "more_body": True})
        await send({"type": "http.response.body"})


def pieces(body: bytes | memoryview) -> Iterator[bytes]:
    return (bytes(body[start : start + PIECE]) for start in range(0, len(body), PIECE))
