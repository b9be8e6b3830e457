"""What every service's application begins with: how it refuses, and how it describes that."""

import logging
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel

from dares import __version__
from dares.server.hosting.guards import LATER
from dares.shared.errors import BusyError, DaresError, PrivacyError, ServiceError

BINARY = "application/octet-stream"
STATUS_OF: dict[type[DaresError], int] = {
    BusyError: 429,
    ServiceError: 503,
    PrivacyError: 403,
    DaresError: 422,
}
MEANINGS = {
    400: "The body ended early.",
    401: "The key is missing or wrong.",
    403: "This needs the admin key.",
    404: "Unknown, or settled long ago.",
    408: "The body took too long.",
    409: "The model is too old or unknown: fetch it, and compute again.",
    413: "The body is too large.",
    422: "A parameter or the body is malformed.",
    429: "Too many requests, or the queue is full: see Retry-After.",
    503: "A part of the service is not working: try again.",
}
log = logging.getLogger(__name__)


class Refusal(BaseModel):
    detail: str


def refusals(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {status: {"model": Refusal, "description": MEANINGS[status]} for status in statuses}


def takes(media_type: str, schema: dict[str, Any], **more: Any) -> dict[str, Any]:
    """Describe a body that the route reads itself, so that its size is checked first."""
    return {"requestBody": {"required": True, "content": {media_type: {"schema": schema, **more}}}}


def new_app(title: str, **options: Any) -> FastAPI:
    """`state.on_stop` is called as soon as the service is asked to stop."""
    app = FastAPI(title=title, version=__version__, docs_url=None, redoc_url=None, **options)
    app.state.on_stop = lambda: None

    @app.exception_handler(DaresError)
    async def refuse(_: Request, error: DaresError) -> JSONResponse:
        status = next(code for kind, code in STATUS_OF.items() if isinstance(error, kind))
        detail = str(error)
        if status == 503:  # the cause names hosts and paths, which are not for strangers
            log.error("%s", error)
            detail = "the storage is not working; the log says why"
        return JSONResponse({"detail": detail}, status, LATER if status in (429, 503) else None)

    @app.exception_handler(RequestValidationError)
    async def explain(_: Request, error: RequestValidationError) -> JSONResponse:
        first = error.errors()[0]
        return JSONResponse({"detail": f"{first['loc'][-1]}: {first['msg']}"}, 422)

    @app.get("/healthz", tags=["probes"])
    async def alive() -> dict[str, bool]:
        """The process answers."""
        return {"ok": True}

    return app
