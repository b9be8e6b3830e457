"""The routes of the catalogue and its shortlist."""

from asyncio import to_thread
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import StreamingResponse

from dares.server.api.caching import PRIVATE, SHARED, UNCHANGED, PiecewiseResponse, Variant, pieces
from dares.server.api.published import ChangeBody, Published
from dares.server.hosting.application import refusals, takes
from dares.server.hosting.guards import Bodies
from dares.server.hosting.keys import RoleCheck, Roles
from dares.server.storage.catalog import Manner
from dares.server.storage.editing import CatalogWriter
from dares.shared.catalog.features import Record
from dares.shared.errors import DataError
from dares.shared.io.compression import inflated
from dares.shared.io.parsing import parse
from dares.shared.protocol.catalog import (
    MAX_CATALOG_BYTES,
    CatalogChange,
    CatalogEdit,
    CatalogOutcome,
)

JSON = "application/json"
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
    plain = inflated(pieces(body.gzipped), "the catalogue")
    return StreamingResponse(plain, headers=form.headers, media_type=JSON)
