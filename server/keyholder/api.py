"""The keyholder's HTTP API. Only its own server holds the token."""

import os
from asyncio import get_running_loop, to_thread
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

from fastapi import Depends, FastAPI, Request, Response

from dares.server.hosting.application import BINARY, new_app
from dares.server.hosting.guards import Bodies
from dares.server.hosting.keys import RoleCheck
from dares.server.keyholder.keyholder import Keyholder
from dares.shared.io.parsing import parse
from dares.shared.protocol.keyholder import (
    CLOCK_HEADER,
    MAX_OFFER_BYTES,
    CheckList,
    FindingList,
    Offer,
)


def keyholder_app(keyholder: Keyholder, tokens: Iterable[str]) -> FastAPI:
    app = new_app("dares keyholder", openapi_url=None)
    # Checks have threads of their own, so that an offer never waits behind a crowd of them.
    bodies, verifiers = Bodies(), ThreadPoolExecutor(os.cpu_count(), "verifier")
    own_server = [Depends(RoleCheck({"keyholder": tokens}, "keyholder"))]

    def reply(body: str | bytes, media_type: str = "application/json") -> Response:
        """It tells its time, and is never told the server's."""
        return Response(body, headers={CLOCK_HEADER: str(keyholder.clock())}, media_type=media_type)

    @app.post("/v1/checks", dependencies=own_server)
    async def check(request: Request) -> Response:
        async with bodies.read(request, MAX_OFFER_BYTES) as body:
            asked = parse(CheckList, body, "the checks").root
        found = await get_running_loop().run_in_executor(verifiers, keyholder.verify_all, asked)
        return reply(FindingList(found).model_dump_json())

    @app.post("/v1/offers", dependencies=own_server)
    async def offer(request: Request) -> Response:
        async with bodies.read(request, MAX_OFFER_BYTES) as body:
            offered = parse(Offer, body, "the offer")
        answer = await to_thread(keyholder.answer, offered)
        return reply(answer.to_bytes(), BINARY)

    @app.get("/v1/status", dependencies=own_server)
    def status() -> Response:
        return reply(keyholder.status().model_dump_json())

    return app
