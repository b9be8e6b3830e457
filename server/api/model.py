"""The routes of what is public: the model and the catalogue."""

from asyncio import to_thread
from collections.abc import Iterator
from email.utils import formatdate
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from dares.server.api.caching import BRIEFLY_SHARED, Variant
from dares.server.api.published import FRESH_SECONDS, ChangeBody, Published
from dares.server.hosting.guards import Bodies
from dares.server.hosting.keys import RoleCheck, Roles
from dares.server.hosting.web import BINARY, refusals, takes
from dares.server.storage.catalog import Manner
from dares.server.storage.editing import CatalogWriter
from dares.shared.catalog.features import Record
from dares.shared.errors import DataError
from dares.shared.io.compression import PIECE, inflated
from dares.shared.io.parsing import parse
from dares.shared.protocol.catalog import (
    MAX_CATALOG_BYTES,
    CatalogChange,
    CatalogEdit,
    CatalogOutcome,
)
from dares.shared.protocol.model import Card

VERSION_HEADER, CATALOG_HEADER = "X-Dares-Version", "X-Dares-Catalog"
SHORTLIST_HEADER, SHARE_HEADER = "X-Dares-Shortlist", "X-Dares-Share"
KEYHOLDER_HEADER = "X-Dares-Keyholder"
OWN_HEADERS = VERSION_HEADER, CATALOG_HEADER, SHORTLIST_HEADER, SHARE_HEADER, KEYHOLDER_HEADER
JSON = "application/json"
PRIVATE = {"Vary": "Accept-Encoding, Authorization", "Cache-Control": "no-store"}
SHARED = PRIVATE | {"Cache-Control": BRIEFLY_SHARED}
CACHED_STALENESS = 16  # with a lower `max_staleness`, a cache's model might be too old to train
UNCHANGED: dict[int | str, dict[str, Any]] = {304: {"description": "The ETag is current."}}
DryRun = Annotated[bool, Query(description="Only say what would change.", examples=[True])]
KeepHalf = Annotated[bool, Query(description="Refuse to shrink the catalogue by more than half.")]
FromFeed = Annotated[bool, Query(description="A feed's edit: it adds nothing that was retired.")]
Since = Annotated[int, Query(ge=0, description="The version that the device has.")]
Origin = Annotated[str | None, Query(max_length=64, description="Of that version.")]
ARTICLE = {
    "item": "a17",
    "title": "Rain at last",
    "topic": "weather",
    "link": "https://example.org/a17",
    "published": "2026-03-01T08:00:00Z",
}
EDIT = {"items": [ARTICLE, {"item": "a4", "pinned": True}], "retired": ["a3"]}


class PiecewiseResponse(Response):
    """Sent in pieces, so that whoever reads it slowly, or never, holds no copy of it."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        for piece in _pieces(self.body):
            await send({"type": "http.response.body", "body": piece, "more_body": True})
        await send({"type": "http.response.body"})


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


def catalog_routes(published: Published, writer: CatalogWriter, roles: Roles) -> APIRouter:
    router = APIRouter(tags=["catalogue"], responses=refusals(401, 422, 503))
    member, admin = Depends(RoleCheck(roles, "join", "admin")), Depends(RoleCheck(roles, "admin"))
    bodies = Bodies()

    def writing(example: dict[str, Any]) -> dict[str, Any]:
        return {
            "dependencies": [admin],
            "responses": refusals(400, 403, 408, 413),
            "openapi_extra": takes(JSON, CatalogEdit.model_json_schema(), example=example),
        }

    reading: dict[str, Any] = {"response_model": CatalogChange, "responses": UNCHANGED}

    @router.get("/v1/catalog", **reading)
    async def read_catalog(
        request: Request, role: Annotated[str, member], since: Since = 0, origin: Origin = None
    ) -> Response:
        """The whole catalogue, or the changes since a version. The admin key gets what
        `/v1/catalog/all` gives, unless a cache answers with the devices' copy.
        """
        body = await published.catalog_body(since, origin, uncut=role == "admin")
        return _listing(request, body, PRIVATE if role == "admin" else SHARED)

    @router.get(
        "/v1/catalog/all",
        dependencies=[admin],
        response_model=CatalogChange,
        responses=refusals(403),
    )
    async def read_whole_catalog(request: Request) -> Response:
        """With long texts, blocked items, and items before their `published` time. Never cached."""
        return _listing(request, await published.catalog_body(0, None, uncut=True), PRIVATE)

    @router.get("/v1/shortlist", dependencies=[member], **reading)
    async def read_shortlist(request: Request, since: Since = 0, origin: Origin = None) -> Response:
        """The items that are worth ranking now, or their changes. It is the same for everyone."""
        return _listing(request, await published.shortlist_body(since, origin), SHARED)

    async def write(
        request: Request, how: Manner, *, whole: bool, feed: bool = False
    ) -> CatalogOutcome:
        async with bodies.read(request, MAX_CATALOG_BYTES) as body:
            edit = await to_thread(parse, CatalogEdit, body, "the catalogue")
        fields = (await published.model()).card.encoder.fields
        items: list[Record] = [*edit.items]
        if not whole:
            apply = writer.merge_feed if feed else writer.edit
            outcome = await to_thread(apply, items, edit.retired, fields, how)
        elif edit.retired or not items:
            raise DataError("PUT takes the whole catalogue as `items`; retire items with PATCH")
        else:
            outcome = await to_thread(writer.replace, items, fields, how)
        await published.choose_shortlist()
        return outcome

    @router.put("/v1/catalog", **writing({"items": [ARTICLE]}))
    async def replace_catalog(
        request: Request, dry_run: DryRun = False, keep_half: KeepHalf = False
    ) -> CatalogOutcome:
        """Make these items the whole catalogue. All others are retired, unless blocked."""
        return await write(request, Manner(dry_run, keep_half), whole=True)

    @router.patch("/v1/catalog", **writing(EDIT))
    async def edit_catalog(
        request: Request,
        dry_run: DryRun = False,
        keep_half: KeepHalf = False,
        feed: FromFeed = False,
    ) -> CatalogOutcome:
        """Add items, set fields of existing ones (null removes a field), and retire others."""
        return await write(request, Manner(dry_run, keep_half), whole=False, feed=feed)

    return router


def _listing(request: Request, body: ChangeBody, headers: dict[str, str]) -> Response:
    form = Variant.of(request, headers | {"ETag": f'"{body.digest}"'})
    if form.unchanged:
        return Response(status_code=304, headers=form.headers)
    if form.gzipped:
        return PiecewiseResponse(body.gzipped, headers=form.headers, media_type=JSON)
    plain = inflated(_pieces(body.gzipped), "the catalogue")
    return StreamingResponse(plain, headers=form.headers, media_type=JSON)


def _pieces(body: bytes | memoryview) -> Iterator[bytes]:
    return (bytes(body[start : start + PIECE]) for start in range(0, len(body), PIECE))
