"""The routes for watching a server: status, dashboard, metrics, readiness and API reference."""

import base64
import hashlib
import re
from collections.abc import Awaitable, Callable
from functools import cache, lru_cache
from importlib.resources import files
from typing import Annotated

from fastapi import APIRouter, Depends, FastAPI, HTTPException, Request, Response
from fastapi.responses import HTMLResponse, PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST

from dares.server.api.metrics import Metrics
from dares.server.hosting.keys import CHALLENGE, RoleCheck, Roles, role_of
from dares.server.hosting.web import refusals
from dares.shared.errors import ServiceError
from dares.shared.protocol.status import Status


def operator_routes(
    status_of: Callable[..., Awaitable[Status]], metrics: Metrics, roles: Roles
) -> APIRouter:
    router, member = APIRouter(tags=["operating"]), Depends(RoleCheck(roles, "join", "admin"))

    @router.get("/v1/status", responses=refusals(401, 503))
    async def status(role: Annotated[str, member]) -> Status:
        """How training goes, and why it waits if it does."""
        return await status_of(admin=role == "admin")

    @router.get("/metrics", response_class=PlainTextResponse, responses=refusals(401))
    async def prometheus(role: Annotated[str, member]) -> Response:
        """The status and this process's requests, for Prometheus."""
        try:
            known = await status_of(admin=role == "admin")
        except ServiceError:
            known = None
        return Response(metrics.text(known), media_type=CONTENT_TYPE_LATEST)

    @router.get("/readyz", tags=["probes"], responses=refusals(503))
    async def ready() -> dict[str, bool]:
        """The queue, a learner and, for masked updates, the keyholder are all working."""
        if not (known := await status_of(admin=False)).ready:
            raise HTTPException(503, known.waiting)
        return {"ok": True}

    @router.get("/", include_in_schema=False)
    async def dashboard(request: Request) -> Response:
        """A browser cannot send a key with its first request, so the refusal is the page itself.

        It holds no figures: it asks for a key, and reads them from the status.
        """
        if role_of(roles, request.headers.get("authorization")):
            return _page(_text("dashboard.html"))
        return _page(_text("dashboard.html"), 401, CHALLENGE)

    @router.get("/docs", include_in_schema=False)
    def reference(request: Request) -> Response:
        """FastAPI's own page would load its scripts from another site."""
        return _page(_reference(request.app))

    return router


@lru_cache(maxsize=1)
def _reference(app: FastAPI) -> str:
    from jinja2 import Template

    return str(Template(_text("reference.html"), autoescape=True).render(app.openapi()))


@cache
def _text(name: str) -> str:
    return files(__package__).joinpath(name).read_text("utf-8")


def _page(html: str, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    """The browser is told to run only the page's own script, and to reach only this server."""
    policy = ["default-src 'none'", "connect-src 'self'", "img-src data:", "frame-ancestors 'none'"]
    policy += ["form-action 'none'", "base-uri 'none'"]
    for kind, content in re.findall(r"<(script|style)>(.*?)</\1>", html, re.DOTALL):
        digest = base64.b64encode(hashlib.sha256(content.encode()).digest()).decode()
        policy.append(f"{kind}-src 'sha256-{digest}'")
    return HTMLResponse(
        html, status, {"Content-Security-Policy": "; ".join(policy), **(headers or {})}
    )
