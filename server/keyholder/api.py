"""The keyholder's HTTP API. Only its own server holds the token."""

from asyncio import to_thread

from fastapi import Depends, FastAPI, Request, Response

from dares.server.keyholder.keyholder import Keyholder
from dares.server.keyholder.messages import MAX_OFFER_BYTES, KeyholderStatus, Offer
from dares.server.keys import role_check
from dares.server.web import new_app, read_body
from dares.shared.parsing import parse


def keyholder_app(keyholder: Keyholder, tokens: list[str]) -> FastAPI:
    app = new_app("dares keyholder", docs_url=None, openapi_url=None)
    own_server = [Depends(role_check({"keyholder": tokens}, "keyholder"))]

    @app.post("/v1/offers", dependencies=own_server)
    async def offer(request: Request) -> Response:
        offered = parse(Offer, await read_body(request, MAX_OFFER_BYTES), "the offer")
        answer = await to_thread(keyholder.answer, offered)
        return Response(answer.to_bytes(), media_type="application/octet-stream")

    @app.get("/v1/status", dependencies=own_server)
    def status() -> KeyholderStatus:
        return keyholder.status()

    return app
