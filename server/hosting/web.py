"""Running a web service: its socket, TLS, starting and stopping."""

import asyncio
import logging
import signal
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import uvicorn
from fastapi import FastAPI

from dares.server.hosting import connections
from dares.server.hosting.headers import private_by_default
from dares.server.hosting.proxies import TrustedProxies
from dares.server.hosting.shares import Room
from dares.shared.errors import ServiceError, SettingsError

GRACE_SECONDS = 3
BACKLOG = 4096
log = logging.getLogger(__name__)


class Address(NamedTuple):
    host: str = "127.0.0.1"
    port: int = 0  # any free one
    certificate: Path | None = None  # with `private_key`, serve HTTPS
    private_key: Path | None = None
    proxies: Sequence[str] = ()  # those whose X-Forwarded-For is believed


def listen(address: Address, option: str = "--port") -> socket.socket:
    """Take the port before anything else, so that a taken one fails at once."""
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        listener = socket.create_server(address[:2], family=family, backlog=BACKLOG)
    except (OSError, OverflowError) as error:
        reason = str(getattr(error, "strerror", error)).partition(" (")[0]
        raise ServiceError(
            f"cannot listen on {address.host}:{address.port}: {reason}; choose another {option}"
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class Server(uvicorn.Server):
    def __init__(self, app: FastAPI, address: Address) -> None:
        if address.private_key and not address.certificate:
            raise SettingsError("--private-key needs --certificate")
        self._proxies = TrustedProxies(private_by_default(app), address.proxies)
        config = uvicorn.Config(
            self._proxies,
            http=partial(connections.WaryProtocol, Room(_allow_many_connections())),  # type: ignore[arg-type]
            ws="none",
            backlog=BACKLOG,
            access_log=False,  # it would hold devices' addresses
            log_config=None,
            log_level="warning",
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=connections.IDLE_SECONDS,
            timeout_graceful_shutdown=GRACE_SECONDS,
            ssl_certfile=address.certificate,
            ssl_keyfile=address.private_key,
        )
        try:
            config.load()
        except OSError as error:
            raise ServiceError(f"cannot load the TLS certificate and key: {error}") from error
        super().__init__(config)
        self._app = app

    async def main_loop(self) -> None:
        following = asyncio.create_task(self._proxies.follow())
        await super().main_loop()
        following.cancel()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._app.state.on_stop()
        await super().shutdown(sockets)


def run(
    app: FastAPI, listener: socket.socket, address: Address, announce: Callable[[str], None]
) -> None:
    """Serve until SIGINT or SIGTERM."""
    server = Server(app, address)
    # uvicorn raises the signal again once it has stopped; a stop that was asked for is a clean one.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, server.handle_exit)
    host = f"[{address.host}]" if ":" in address.host else address.host
    announce(f"http{'s' if address.certificate else ''}://{host}:{listener.getsockname()[1]}")
    server.run([listener])
    log.info("stopped")


def _allow_many_connections() -> int:
    """How many it may keep. A process often starts with leave to open only 1,024 files."""
    files = 2 * connections.MAX_CONNECTIONS  # storage needs some, and so do those not yet evicted
    with suppress(ImportError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        files = files if hard == resource.RLIM_INFINITY else min(files, hard)
        try:
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, files), hard))
        except (ValueError, OSError):
            files = soft
    return min(connections.MAX_CONNECTIONS, files * 3 // 4)
