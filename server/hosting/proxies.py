"""The proxies whose X-Forwarded-For is believed, by address, network or host name."""

import asyncio
import ipaddress
import logging
import re
import socket
from collections.abc import Sequence
from typing import Any

from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.middleware.proxy_headers import ProxyHeadersMiddleware

from dares.shared.errors import SettingsError

HOST_NAME = re.compile(r"([\w-]{1,63}\.)*(?!\d+\.?$)[\w-]{1,63}\.?", re.ASCII)
LOOKUP_SECONDS = 5.0
log = logging.getLogger(__name__)


class TrustedProxies:
    """Names are looked up again and again: a container starts later, and changes its address."""

    def __init__(self, app: ASGIApp, given: Sequence[str]) -> None:
        self._app: Any = app
        self._networks: list[str] = []
        self._named: dict[str, set[str] | None] = {}  # None before the first look
        for proxy in " ".join(given).replace(",", " ").split():
            try:
                every = ["0.0.0.0/0", "::/0"]
                self._networks += every if proxy == "*" else [_network(proxy)]
            except ValueError:
                if not HOST_NAME.fullmatch(proxy):
                    raise SettingsError(
                        "--trusted-proxy takes an address, a network such as 10.0.0.0/8 or a host "
                        f"name, with no scheme and no port, not {proxy!r}"
                    ) from None
                self._named[proxy] = None
        self._trust()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._believing(scope, receive, send)

    async def follow(self) -> None:
        while self._named:
            for name, before in self._named.items():
                found = self._named[name] = await _addresses(name)
                if found != before:
                    self._trust()
                    if not found:
                        log.warning("the trusted proxy %s has no address: looking again", name)
            await asyncio.sleep(LOOKUP_SECONDS)

    def _trust(self) -> None:
        trusted = self._networks + [own for found in self._named.values() for own in found or ()]
        self._believing: Any = ProxyHeadersMiddleware(self._app, trusted) if trusted else self._app


def _network(proxy: str) -> str:
    return str(ipaddress.ip_network(proxy.strip("[]"), strict=False))


async def _addresses(name: str) -> set[str]:
    """No earlier one is kept: it may be another container's by now."""
    try:
        found = await asyncio.to_thread(socket.getaddrinfo, name, None, type=socket.SOCK_STREAM)
    except OSError:
        return set()
    return {str(address[0]) for *_, address in found}
