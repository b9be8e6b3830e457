"""The routes of the model."""

from email.utils import formatdate

from fastapi import APIRouter, Depends, Request, Response

from dares.server.api.caching import PRIVATE, SHARED, UNCHANGED, PiecewiseResponse, Variant
from dares.server.api.published import FRESH_SECONDS, Published
from dares.server.hosting.application import BINARY, refusals
from dares.server.hosting.keys import RoleCheck, Roles
from dares.shared.io.headers import (
    CATALOG_HEADER,
    KEYHOLDER_HEADER,
    SHARE_HEADER,
    SHORTLIST_HEADER,
    VERSION_HEADER,
)
from dares.shared.protocol.model import Card

CACHED_STALENESS = 16  # with a lower `max_staleness`, a cache's model might be too old to train


def model_routes(published: Published, roles: Roles) -> APIRouter:
    members = [Depends(RoleCheck(roles, "join", "admin"))]
    router = APIRouter(tags=["model"], dependencies=members, responses=refusals(401, 503))

    @router.get(
        "/v1/model",
        response_class=Response,
        responses=UNCHANGED | {200: {"content": {BINARY: {}}}},
    )
    async def model(request: Request) -> Response:
        """The latest model, as safetensors. The ETag is its SHA-256, before any compression."""
        file, head = await published.model(), await published.head(FRESH_SECONDS)
        headers = (SHARED if head.max_staleness >= CACHED_STALENESS else PRIVATE) | {
            "ETag": f'"{file.digest}"',
            "Last-Modified": formatdate(usegmt=True),  # these headers change while the file stays
            VERSION_HEADER: str(file.version),
            CATALOG_HEADER: published.catalog.stamp,
            SHARE_HEADER: f"{head.status.share:g}",
        }
        if head.terms.masked and head.status.key_ids:
            headers[KEYHOLDER_HEADER] = ",".join(head.status.key_ids)
        if len(published.shortlist):
            headers[SHORTLIST_HEADER] = published.shortlist.stamp
        form = Variant.of(request, headers)
        if form.unchanged:
            return Response(status_code=304, headers=form.headers)
        body = await file.gzipped() if form.gzipped else file.body
        return PiecewiseResponse(body, headers=form.headers, media_type=BINARY)

    @router.get("/v1/card")
    async def card() -> Card:
        """The model without its weights: agent, declared fields, and terms."""
        return (await published.model()).card

    return router
