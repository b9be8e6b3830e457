"""The keyholder's HTTP API. Only its own server holds the token."""

from asyncio import to_thread
from collections.abc import Iterable

from fastapi import Depends, FastAPI, Request, Response

from dares.server.hosting.guards import Bodies
from dares.server.hosting.keys import RoleCheck
from dares.server.hosting.web import BINARY, new_app
from dares.server.keyholder.keyholder import Keyholder
from dares.shared.io.parsing import parse
from dares.shared.protocol.keyholder import MAX_OFFER_BYTES, KeyholderStatus, Offer


def keyholder_app(keyholder: Keyholder, tokens: Iterable[str]) -> FastAPI:
    app = new_app("dares keyholder", openapi_url=None)
    bodies = Bodies()
    own_server = [Depends(RoleCheck({"keyholder": tokens}, "keyholder"))]

    @app.post("/v1/offers", dependencies=own_server)
    async def offer(request: Request) -> Response:
        async with bodies.read(request, MAX_OFFER_BYTES) as body:
            offered = parse(Offer, body, "the offer")
        answer = await to_thread(keyholder.answer, offered)
        return Response(answer.to_bytes(), media_type=BINARY)

    @app.get("/v1/status", dependencies=own_server)
    def status() -> KeyholderStatus:
        return keyholder.status()

    return app
