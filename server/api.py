"""The HTTP API. Nothing here reads, stores or logs who is asking."""

import asyncio
import gzip
import threading
import time
from asyncio import to_thread
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Annotated, Any

from fastapi import APIRouter, Depends, FastAPI, HTTPException, Path, Query, Request, Response
from fastapi.middleware.cors import CORSMiddleware

from dares.server.catalog import CatalogLog
from dares.server.keys import role_check
from dares.server.learner import is_stale
from dares.server.published import Published
from dares.server.queue import QUEUED, Queue, Ticket
from dares.server.trainer import Trainer
from dares.server.web import new_app, read_body
from dares.shared.catalog import MAX_CATALOG_BYTES, CatalogChange, CatalogEdit
from dares.shared.errors import DataError
from dares.shared.features import Record
from dares.shared.model import Card
from dares.shared.parsing import parse
from dares.shared.status import Status
from dares.shared.update import ID_PATTERN, MAX_WAIT, Receipt, Update, max_update_bytes

BINARY = "application/octet-stream"
VERSION_HEADER, CATALOG_HEADER = "X-Dares-Version", "X-Dares-Catalog"
Roles = dict[str, list[str]]
Wait = Annotated[
    float, Query(ge=0, le=MAX_WAIT, description="Seconds to wait for the update to be settled.")
]


def server_app(
    queue: Queue, catalog: CatalogLog, trainer: Trainer, roles: Roles, origins: Sequence[str] = ()
) -> FastAPI:
    """`roles` holds the `join` and `admin` keys. `origins` are web pages that may call the API."""
    published = Published(queue, catalog)

    @asynccontextmanager
    async def learning(_: FastAPI) -> AsyncIterator[None]:
        loop = asyncio.get_running_loop()
        trainer.on_commit = lambda: loop.call_soon_threadsafe(published.notice_commit)
        thread = threading.Thread(target=trainer.run, name="learner", daemon=True)
        thread.start()
        waiters = asyncio.create_task(published.serve_waiters())
        yield
        waiters.cancel()
        trainer.stop()
        await to_thread(thread.join, 10)

    app = new_app("dares", lifespan=learning)
    app.include_router(_update_routes(queue, published, trainer, roles))
    app.include_router(_model_routes(published, roles))
    app.include_router(_catalog_routes(published, roles))

    @app.get("/readyz", tags=["probes"], responses={503: {"description": "Not ready."}})
    async def ready() -> dict[str, bool]:
        """The queue, a learner and, for masked updates, the keyholder are all working."""
        learner, head = await to_thread(queue.has_learner), await published.head()
        if not learner or head.situation.keyholder_trouble:
            raise HTTPException(503, f"the {'keyholder' if learner else 'learner'} is not working")
        return {"ok": True}

    if origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=origins,
            allow_methods=["GET", "POST"],
            allow_headers=["Authorization", "Content-Type", "If-None-Match"],
            expose_headers=["ETag", "Retry-After", VERSION_HEADER, CATALOG_HEADER],
        )
    return app


def _update_routes(queue: Queue, published: Published, trainer: Trainer, roles: Roles) -> APIRouter:
    router = APIRouter(tags=["updates"], dependencies=[Depends(role_check(roles, "join", "admin"))])

    async def reply(update: str, receipt: Receipt, wait: float) -> Response:
        if wait and receipt == QUEUED:
            receipt = await published.settled(update, wait)
        status = 202 if receipt == QUEUED else 200
        return Response(receipt.model_dump_json(), status, media_type="application/json")

    answers: dict[int | str, dict[str, Any]] = {
        200: {"model": Receipt, "description": "Settled."},
        202: {"model": Receipt, "description": "Queued."},
    }

    @router.post(
        "/v1/updates",
        responses=answers | {409: {"description": "Fetch the model and compute again."}},
        openapi_extra=_takes(BINARY, {"type": "string", "format": "binary"}),
    )
    async def send_update(request: Request, wait: Wait = 0) -> Response:
        """One episode's gradient, as safetensors. Sending the same id again changes nothing."""
        head = await published.head()
        body = await read_body(request, max_update_bytes(head.terms))
        update = Update.from_bytes(body)
        label, head = update.label, await published.head(update.label.version)
        unknown = label.version > head.version or label.step > head.step
        other_terms = label.terms != head.terms.short_digest
        if unknown or other_terms or is_stale(label, head.step, head.max_staleness):
            # A retry of an accepted update gets its receipt, however old it has become.
            if known := (await to_thread(queue.receipts, [label.id]))[0]:
                return await reply(label.id, known, wait)
            fault = "unknown" if unknown else "under other terms" if other_terms else "too old"
            raise HTTPException(409, f"model version {label.version} is {fault}: fetch it again")
        update.check_fits(head.terms)
        expires = int(time.time()) + 1 + head.terms.lifetime
        ticket = Ticket(label=label, envelope=update.envelope.hex(), expires=expires)
        receipt = await to_thread(queue.put, ticket, body)
        trainer.wake()
        return await reply(label.id, receipt, wait)

    @router.get("/v1/updates/{update}", responses=answers | {404: {"description": "Unknown."}})
    async def receipt(update: Annotated[str, Path(pattern=ID_PATTERN)], wait: Wait = 0) -> Response:
        """What became of an update."""
        if (known := (await to_thread(queue.receipts, [update]))[0]) is None:
            raise HTTPException(404, "no such update, or it was settled long ago")
        return await reply(update, known, wait)

    return router


def _model_routes(published: Published, roles: Roles) -> APIRouter:
    member = Depends(role_check(roles, "join", "admin"))
    router = APIRouter(tags=["model"], dependencies=[member])

    @router.get(
        "/v1/model",
        response_class=Response,
        responses={200: {"content": {BINARY: {}}}, 304: {"description": "The ETag is current."}},
    )
    async def model(request: Request) -> Response:
        """The latest model, as safetensors. The ETag is its SHA-256."""
        file = await published.model()
        headers = {
            "ETag": file.etag,
            "Cache-Control": "no-cache",
            VERSION_HEADER: str(file.header.version),
            CATALOG_HEADER: published.catalog.stamp,
        }
        if file.etag in request.headers.get("if-none-match", ""):
            return Response(status_code=304, headers=headers)
        return Response(file.body, headers=headers, media_type=BINARY)

    @router.get("/v1/card")
    async def card() -> Card:
        """The model without its weights: agent, declared fields, and terms."""
        return (await published.model()).header.card

    @router.get("/v1/status")
    async def status(role: Annotated[str, member]) -> Status:
        """How training goes, and why it waits if it does."""
        return await published.status(with_arms=role == "admin")

    return router


def _catalog_routes(published: Published, roles: Roles) -> APIRouter:
    router, catalog = APIRouter(tags=["catalogue"]), published.catalog
    members = [Depends(role_check(roles, "join", "admin"))]
    writing: dict[str, Any] = {
        "dependencies": [Depends(role_check(roles, "admin"))],
        "openapi_extra": _takes("application/json", CatalogEdit.model_json_schema()),
    }

    @router.get("/v1/catalog", dependencies=members, response_model=CatalogChange)
    async def read(
        request: Request,
        since: Annotated[int, Query(ge=0, description="The version that the device has.")] = 0,
        origin: Annotated[str | None, Query(max_length=64, description="Of that version.")] = None,
    ) -> Response:
        """The whole catalogue, or the changes since a version. No request names an item."""
        body = await to_thread(published.catalog_body, since, origin)
        headers = {"Vary": "Accept-Encoding"}
        if "gzip" in request.headers.get("accept-encoding", ""):
            headers["Content-Encoding"] = "gzip"
        else:
            body = await to_thread(gzip.decompress, body)
        return Response(body, headers=headers, media_type="application/json")

    async def write(request: Request, *, whole: bool) -> dict[str, int]:
        body = await read_body(request, MAX_CATALOG_BYTES)
        edit = await to_thread(parse, CatalogEdit, body, "the catalogue")
        fields = (await published.model()).header.card.encoder.fields
        items: list[Record] = [*edit.items]
        if not whole:
            await to_thread(catalog.edit, items, edit.retired, fields)
        elif edit.retired or not items:
            raise DataError("PUT takes the whole catalogue as `items`; retire items with PATCH")
        else:
            await to_thread(catalog.replace, items, fields)
        return {"version": catalog.version}

    @router.put("/v1/catalog", **writing)
    async def replace(request: Request) -> dict[str, int]:
        """Make these items the whole catalogue. All others are retired."""
        return await write(request, whole=True)

    @router.patch("/v1/catalog", **writing)
    async def edit(request: Request) -> dict[str, int]:
        """Add items, set fields of existing ones (null removes a field), and retire others."""
        return await write(request, whole=False)

    return router


def _takes(media_type: str, schema: dict[str, Any]) -> dict[str, Any]:
    """Describe a body that the route reads itself, so that its size is checked first."""
    return {"requestBody": {"required": True, "content": {media_type: {"schema": schema}}}}
