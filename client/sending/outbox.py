"""Emptying the outbox: an update is uploaded, and settled by the server's receipt."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Literal, NamedTuple

import httpx

from dares.client.sending.rules import DailyLimit, recent_uploads, within_limit
from dares.client.storage.clock import TOLERANCE
from dares.client.storage.episodes import EpisodeTable, Outgoing
from dares.shared.errors import BusyError, ServiceError, SettingsError
from dares.shared.io.connection import Connection, Reply
from dares.shared.io.parsing import parse
from dares.shared.protocol.update import MAX_WAIT, Receipt

State = Literal["empty", "refused", "queued", "applied", "discarded"]
ALTERED = ("bad_proof", "unreadable")  # perhaps on its way
UNKNOWN_DEVICE = ("unsigned", "revoked")
# The episode is kept. Should the server lie, the keyholder knows the next attempt by its tag.
WORTH_REPEATING = (*ALTERED, *UNKNOWN_DEVICE, "other_terms", "rolled_back", "crowded_out")


class Delivery(NamedTuple):
    state: State
    accepted: int = 0  # 1 if this had it accepted
    reason: str | None = None  # of a discard


def outcome(receipt: Receipt | None, *, uploading: bool) -> tuple[State, bool]:
    """What became of an update, and whether the keyholder may have charged it to the budget."""
    if receipt is None:  # an upload is computed again; a forgotten update may have been unmasked
        return ("refused", False) if uploading else ("empty", True)
    if receipt.reason in WORTH_REPEATING:
        return "refused", False
    unmasked = receipt.state == "applied" or receipt.reason in ("damaged", "budget_spent")
    return receipt.state, unmasked


def deliver(
    table: EpisodeTable,
    server: Connection,
    wait: float,
    limit: DailyLimit,
    clock: Callable[[], float],
) -> Delivery:
    """Upload the newest update, or ask after the oldest."""
    if not (updates := table.outgoing()):
        return Delivery("empty")
    update, wait = updates[0], min(wait, MAX_WAIT)
    body, metered = update.body, update.body and any(limit)
    reply = server.request(
        "POST" if body else "GET",
        "/v1/updates" if body else f"/v1/updates/{update.id}",
        accept=(200, 202, 409, 413, 422) if body else (200, 202, 404),
        content=body,
        params={"wait": f"{wait:.3f}"} if wait else None,
        headers={"Content-Type": "application/octet-stream"} if body else None,
        wait=wait,
        each_try=partial(_counted, table, len(body or b""), limit, clock)
        if metered
        else nullcontext,
    )
    receipt = parse(Receipt, reply.body, "the server's receipt") if reply.status < 300 else None
    state, charged = outcome(receipt, uploading=bool(body))
    if state == "queued" and not body:
        return Delivery(state)
    reason = receipt.reason or "unknown" if receipt and receipt.state == "discarded" else None
    with table.store.writing():
        accepted = (
            table.advance(update.episode, update.passes) if body and state != "refused" else 0
        )
        if state == "queued":
            table.keep_waiting(update)
        elif table.clear(update, spent=update.budgeted and charged) and reason:
            table.note_discard(reason)
            if state == "refused":
                table.put_back(update)
    _check_answer(update, reply, reason, server.date or clock())
    return Delivery(state, accepted, reason)


def _check_answer(update: Outgoing, reply: Reply, reason: str | None, now: float) -> None:
    """Raise if further updates would fare no better until somebody acts."""
    if reply.status == 413:
        raise ServiceError(
            "the server, or a proxy before it, answered 413: an update of "
            f"{len(update.body or b''):,} bytes is too large, so its operator must raise that limit"
        )
    if reply.status == 422:
        raise ServiceError(f"the server refused an update: {reply.detail}")
    if reason in UNKNOWN_DEVICE:
        raise SettingsError(
            f"the keyholder discarded an update as {reason}: pass an identity= that it accepts"
        )
    if reason == "expired" and update.body and (update.expires or 0) > now + TOLERANCE:
        raise ServiceError(
            "a new update was discarded as expired: the server's clock or the keyholder's is wrong"
        )


@contextmanager
def _counted(
    table: EpisodeTable, size: int, limit: DailyLimit, clock: Callable[[], float]
) -> Iterator[None]:
    """Count one try at an upload against the daily limit, whatever the server makes of it."""
    with table.store.writing():
        uploads = recent_uploads(table.uploads(), now := clock())
        if not within_limit(uploads, now, size, limit, live=True):
            raise BusyError("this device has reached its daily limit")
        table.set_uploads([*uploads, (now, size)])
    try:
        yield
    except (httpx.ConnectError, httpx.ConnectTimeout):  # nothing left the device
        with table.store.writing():
            if (now, size) in (uploads := table.uploads()):
                uploads.remove((now, size))
                table.set_uploads(uploads)
        raise
