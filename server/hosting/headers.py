"""What every answer tells a cache, whichever route, guard or fault made it."""

from collections.abc import Callable

from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send


def editing_headers(app: ASGIApp, edit: Callable[[MutableHeaders], object]) -> ASGIApp:
    async def edited(scope: Scope, receive: Receive, send: Send) -> None:
        async def sending(message: Message) -> None:
            if message["type"] == "http.response.start":
                edit(MutableHeaders(scope=message))
            await send(message)

        await app(scope, receive, sending)

    return edited


def private_by_default(app: ASGIApp) -> ASGIApp:
    return editing_headers(app, lambda own: own.setdefault("Cache-Control", "no-store"))
