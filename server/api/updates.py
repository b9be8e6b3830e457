"""The routes that take updates and give their receipts."""

import asyncio
from asyncio import to_thread
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Any
from weakref import WeakValueDictionary

from fastapi import APIRouter, Depends, HTTPException, Path, Query, Request, Response

from dares.server.api.published import FRESH_SECONDS, Published
from dares.server.api.status import Arrivals
from dares.server.api.waiters import Waiters
from dares.server.hosting.application import BINARY, refusals, takes
from dares.server.hosting.guards import Bodies, sender_of
from dares.server.hosting.keys import RoleCheck, Roles
from dares.server.storage.head import Head
from dares.server.storage.queue import QUEUED, Queue
from dares.server.tickets import ticket_for
from dares.server.trainer import Trainer
from dares.shared.privacy.scheme import max_update_bytes
from dares.shared.protocol.update import ID_PATTERN, MAX_WAIT, Receipt, Update, discarded

WRITERS = 32
Wait = Annotated[
    float, Query(ge=0, le=MAX_WAIT, description="Seconds to wait for the update to be settled.")
]
RECEIPTS: dict[int | str, dict[str, Any]] = {
    200: {"model": Receipt, "description": "Settled: applied, or discarded for a reason."},
    202: {"model": Receipt, "description": "Queued."},
}


def update_routes(
    queue: Queue,
    published: Published,
    waiters: Waiters,
    trainer: Trainer,
    arrivals: Arrivals,
    roles: Roles,
) -> APIRouter:
    members = [Depends(RoleCheck(roles, "join", "admin"))]
    router = APIRouter(tags=["updates"], dependencies=members, responses=refusals(401, 422, 503))
    # Uploads are verified and written side by side, so that they share an fsync. They have threads
    # of their own, so that a crowd of them delays no other route; and only those with a turn are
    # decoded. An address first waits in its own line, so that it delays no other by much.
    bodies, turns = Bodies(), asyncio.Semaphore(WRITERS)
    lines = WeakValueDictionary[int, asyncio.Semaphore]()
    writers = ThreadPoolExecutor(WRITERS, "writer")

    def enqueue(update: Update, body: bytes, owner: int, head: Head) -> Receipt:
        ticket = ticket_for(update, body, owner, head, trainer.keyholder, trainer.others.latest)
        if known := queue.put(ticket, b"" if ticket.fault else body):
            return known
        if ticket.fault:  # the learner will only count it
            return discarded(ticket.fault)
        trainer.notice_update(ticket, update.payload)
        return QUEUED

    async def admit(request: Request) -> tuple[str, Receipt]:
        """Apart from the route, so that a request that waits no longer holds its body."""
        head = await published.head(FRESH_SECONDS)
        arrivals.count(head)
        owner = sender_of(request)
        line = lines.setdefault(owner, asyncio.Semaphore(WRITERS))
        async with bodies.read(request, max_update_bytes(head.terms)) as body, line, turns:
            update = Update.from_bytes(body)
            label, head = update.label, await published.head(FRESH_SECONDS)
            if head.refusal(label) and (fault := (head := await published.head()).refusal(label)):
                # A retry of an accepted update gets its receipt, however old it has become.
                if known := (await to_thread(queue.receipts, [label.id]))[0]:
                    return label.id, known
                raise HTTPException(409, f"model version {label.version} {fault}: fetch it again")
            loop = asyncio.get_running_loop()
            return label.id, await loop.run_in_executor(writers, enqueue, update, body, owner, head)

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
