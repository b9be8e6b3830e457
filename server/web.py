"""What the server and the keyholder share as web services: limits, errors, and running."""

import signal
import socket
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import uvicorn
from fastapi import FastAPI, HTTPException, Request
from fastapi.responses import JSONResponse
from starlette.requests import ClientDisconnect

from dares import __version__
from dares.server.queue import QueueFullError
from dares.shared.errors import DaresError, PrivacyError, ServiceError

GRACE_SECONDS = 3
STATUS_OF: dict[type[DaresError], int] = {
    QueueFullError: 429,
    ServiceError: 503,
    PrivacyError: 403,
    DaresError: 422,
}


class Address(NamedTuple):
    host: str = "127.0.0.1"
    port: int = 0  # any free one
    certificate: Path | None = None  # with `private_key`, serve HTTPS
    private_key: Path | None = None


def new_app(title: str, **options: Any) -> FastAPI:
    app = FastAPI(title=title, version=__version__, redoc_url=None, **options)

    async def refuse(_: Request, error: Exception) -> JSONResponse:
        status = next(code for kind, code in STATUS_OF.items() if isinstance(error, kind))
        later = {"Retry-After": "1"} if status in (429, 503) else None
        return JSONResponse({"detail": str(error)}, status, later)

    app.add_exception_handler(DaresError, refuse)

    @app.get("/healthz", tags=["probes"])
    async def alive() -> dict[str, bool]:
        """The process answers."""
        return {"ok": True}

    return app


async def read_body(request: Request, limit: int) -> bytes:
    """The body, refused before it is buffered if it is, or grows, past `limit`."""
    too_large = HTTPException(413, f"the body may have up to {limit:,} bytes")
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and int(declared) > limit:
        raise too_large
    chunks, size = [], 0
    try:
        async for chunk in request.stream():
            chunks.append(chunk)
            if (size := size + len(chunk)) > limit:
                raise too_large
    except ClientDisconnect:
        raise HTTPException(400, "the body ended early") from None
    return b"".join(chunks)


def listen(address: Address) -> socket.socket:
    """Take the port before anything else, so that a taken one fails at once."""
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        listener = socket.create_server(address[:2], family=family, backlog=4096)
    except (OSError, OverflowError) as error:
        reason = str(getattr(error, "strerror", error)).partition(" (")[0]
        raise ServiceError(
            f"cannot listen on {address.host}:{address.port}: {reason}; choose another --port"
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def run(
    app: FastAPI, listener: socket.socket, address: Address, announce: Callable[[str], None]
) -> None:
    """Serve until SIGINT or SIGTERM. Access logs stay off: they would hold devices' addresses."""
    config = uvicorn.Config(
        app,
        access_log=False,
        log_config=None,
        log_level="warning",
        proxy_headers=False,
        server_header=False,
        ws="none",
        timeout_graceful_shutdown=GRACE_SECONDS,
        ssl_certfile=address.certificate,
        ssl_keyfile=address.private_key,
    )
    try:
        config.load()
    except OSError as error:
        raise ServiceError(f"cannot load the TLS certificate and key: {error}") from error
    server = uvicorn.Server(config)
    # uvicorn raises the signal again once it has stopped; a stop that was asked for is a clean one.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, server.handle_exit)
    host = f"[{address.host}]" if ":" in address.host else address.host
    announce(f"http{'s' if address.certificate else ''}://{host}:{listener.getsockname()[1]}")
    server.run([listener])
