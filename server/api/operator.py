"""The routes for watching a server: status, dashboard, metrics, readiness and API reference."""

from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST

from dares.server.api import pages
from dares.server.api.metrics import Metrics
from dares.server.api.status import Monitor
from dares.server.hosting.application import refusals
from dares.server.hosting.keys import CHALLENGE, RoleCheck, Roles, role_of
from dares.shared.errors import ServiceError
from dares.shared.protocol.status import Status, TimeSpan

SpanQuery = Annotated[
    TimeSpan | None,
    Query(description="Adds `timeline` for this span, and `trending`.", examples=["day"]),
]


def operator_routes(monitor: Monitor, metrics: Metrics, roles: Roles) -> APIRouter:
    router, member = APIRouter(tags=["operating"]), Depends(RoleCheck(roles, "join", "admin"))

    @router.get("/v1/status", responses=refusals(401, 422, 503))
    async def status(role: Annotated[str, member], span: SpanQuery = None) -> Status:
        """How training goes, and why it waits if it does. The admin also gets arms and feeds."""
        return await monitor.status(admin=role == "admin", span=span)

    @router.get("/metrics", response_class=PlainTextResponse, responses=refusals(401))
    async def prometheus(role: Annotated[str, member]) -> Response:
        """The status and this process's requests, for Prometheus."""
        try:
            known = await monitor.status(admin=role == "admin")
        except ServiceError:
            known = None
        return Response(metrics.text(known), media_type=CONTENT_TYPE_LATEST)

    @router.get("/readyz", tags=["probes"], responses=refusals(503))
    async def ready() -> dict[str, bool]:
        """The queue, a learner and, for masked updates, the keyholder are all working."""
        if not (known := await monitor.status(admin=False)).ready:
            raise HTTPException(503, known.waiting)
        return {"ok": True}

    @router.get("/", include_in_schema=False)
    async def dashboard(request: Request) -> Response:
        """A browser cannot send a key with its first request, so the refusal is the page itself.

        It holds no figures: it asks for a key, and reads them from the status.
        """
        if role_of(roles, request.headers.get("authorization")):
            return pages.page(pages.text("dashboard.html"))
        return pages.page(pages.text("dashboard.html"), 401, CHALLENGE)

    @router.get("/docs", include_in_schema=False)
    def reference(request: Request) -> Response:
        """FastAPI's own page would load its scripts from another site."""
        return pages.page(pages.reference(request.app))

    @router.get("/assets/{name}", include_in_schema=False)
    async def asset(name: str) -> Response:
        return pages.asset(name)

    return router
