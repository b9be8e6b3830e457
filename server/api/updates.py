"""The routes that take updates and give their receipts."""

import asyncio
import time
from asyncio import to_thread
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Any

import numpy as np
from fastapi import APIRouter, Depends, HTTPException, Path, Query, Request, Response

from dares.server.api.published import FRESH_SECONDS, Published
from dares.server.api.waiters import Waiters
from dares.server.hosting.guards import Bodies
from dares.server.hosting.keys import RoleCheck, Roles
from dares.server.hosting.web import BINARY, refusals, takes
from dares.server.storage.head import Head
from dares.server.storage.queue import QUEUED, Queue, Ticket
from dares.server.trainer import Trainer
from dares.shared.errors import ProtocolError
from dares.shared.privacy.rounding import MAX_UNCLIPPED_NORM, norm
from dares.shared.protocol.terms import Terms
from dares.shared.protocol.update import (
    ID_PATTERN,
    MAX_WAIT,
    Label,
    Receipt,
    Update,
    max_update_bytes,
)

WRITERS = 16
Wait = Annotated[
    float, Query(ge=0, le=MAX_WAIT, description="Seconds to wait for the update to be settled.")
]
RECEIPTS: dict[int | str, dict[str, Any]] = {
    200: {"model": Receipt, "description": "Settled: applied, or discarded for a reason."},
    202: {"model": Receipt, "description": "Queued."},
}


def update_routes(
    queue: Queue, published: Published, waiters: Waiters, trainer: Trainer, roles: Roles
) -> APIRouter:
    members = [Depends(RoleCheck(roles, "join", "admin"))]
    router = APIRouter(tags=["updates"], dependencies=members, responses=refusals(401, 422, 503))
    # Uploads write side by side, so that they share an fsync. They have threads of their own, so
    # that a crowd of them delays no other route; and only those with a turn are decoded.
    bodies, turns = Bodies(), asyncio.Semaphore(WRITERS)
    writers = ThreadPoolExecutor(WRITERS, "writer")

    async def admit(request: Request) -> tuple[str, Receipt]:
        """Apart from the route, so that a request that waits no longer holds its body."""
        head = await published.head(FRESH_SECONDS)
        async with bodies.read(request, max_update_bytes(head.terms)) as body, turns:
            update = Update.from_bytes(body)
            label, head = update.label, await published.head(FRESH_SECONDS)
            if _fault(label, head) and (fault := _fault(label, head := await published.head())):
                # A retry of an accepted update gets its receipt, however old it has become.
                if known := (await to_thread(queue.receipts, [label.id]))[0]:
                    return label.id, known
                raise HTTPException(409, f"model version {label.version} {fault}: fetch it again")
            _check(update, head.terms)
            expires = int(time.time()) + 1 + head.terms.lifetime
            ticket = Ticket(label=label, envelope=update.envelope.hex(), expires=expires)
            known = await asyncio.get_running_loop().run_in_executor(
                writers, queue.put, ticket, body
            )
        if known is None:
            trainer.notice_update(ticket, update.payload)
        return label.id, known or QUEUED

    async def reply(update: str, receipt: Receipt, wait: float) -> Response:
        if wait and receipt.state == "queued":
            receipt = await waiters.settled(update, wait)
        status = 202 if receipt.state == "queued" else 200
        return Response(receipt.model_dump_json(), status, media_type="application/json")

    @router.post(
        "/v1/updates",
        responses=RECEIPTS | refusals(400, 408, 409, 413),
        openapi_extra=takes(BINARY, {"type": "string", "format": "binary"}),
    )
    async def send_update(request: Request, wait: Wait = 0) -> Response:
        """One episode's gradient, as safetensors. Sending the same id again changes nothing."""
        return await reply(*await admit(request), wait)

    @router.get("/v1/updates/{update}", responses=RECEIPTS | refusals(404))
    async def receipt(update: Annotated[str, Path(pattern=ID_PATTERN)], wait: Wait = 0) -> Response:
        """What became of an update."""
        if (known := (await to_thread(queue.receipts, [update]))[0]) is None:
            raise HTTPException(404, "no such update, or it was settled long ago")
        return await reply(update, known, wait)

    return router


def _fault(label: Label, head: Head) -> str | None:
    versions, steps = head.version - label.version, head.step - label.step
    if not 0 <= steps <= versions:  # every step makes a version
        return "is unknown"
    if label.terms != head.terms.short_digest:
        return "is under other terms"
    # Age counts in versions, which are at least as many as steps: a batch leaves alone every row
    # that changed hands since its oldest version, so a fresh step must not excuse an ancient one.
    if label.version < head.status.floor or versions > head.max_staleness:
        return "is too old"
    return None


def _check(update: Update, terms: Terms) -> None:
    """A plain update of impossible size would cost the rest of its batch theirs."""
    update.check_fits(terms)
    if not terms.masked:
        gradient, counters = update.payload
        if norm(counters.astype(np.float32)) > 1.001 * terms.counter_norm:
            raise ProtocolError(f"the counters may have a length of up to {terms.counter_norm}")
        if not terms.clip and norm(gradient) > MAX_UNCLIPPED_NORM:
            raise ProtocolError(f"the gradient may have a length of up to {MAX_UNCLIPPED_NORM:g}")
