"""An update's way: computed and sealed into the outbox, uploaded, and settled."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Literal

import httpx
import numpy as np

from dares.client.public.view import View
from dares.client.sending.episodes import Due
from dares.client.sending.rules import DailyLimit, recent_uploads, within_limit
from dares.client.storage.episodes import EpisodeTable, Outgoing
from dares.shared.agents.agent import Agent
from dares.shared.errors import BusyError, PrivacyError, ServiceError, UpgradeError
from dares.shared.io.connection import Connection
from dares.shared.io.parsing import parse
from dares.shared.privacy.consent import Attempt, Consent, expiry
from dares.shared.privacy.scheme import scheme_for
from dares.shared.protocol.model import Model
from dares.shared.protocol.update import MAX_WAIT, Receipt

State = Literal["empty", "refused", "queued", "applied", "discarded"]
ALTERED = ("bad_proof", "unreadable")  # perhaps on its way, so it is worth making again
BINDING = ("terms.", "episodes.")  # a device must understand all of these to contribute


def check_terms(model: Model, agent: Agent, consent: Consent) -> bool:
    """Raise unless this device may train this model. True if only noise excuses its episodes."""
    card = model.card
    unknown = [f"options.{name}" for name in card.options.keys() - vars(agent.options)]
    if unknown := unknown + [path for path in model.unknown if path.startswith(BINDING)]:
        raise UpgradeError(
            f"the server sets {min(unknown)!r:.60}, which this client does not know: it goes on "
            "ranking, and sends nothing until dares is upgraded"
        )
    scheme_for(card.terms).check_consent(consent)
    weak = None if consent.plain or consent.weak_episodes else agent.weakness(card.episodes)
    # Only a budget that this client chose excuses them: a server could offer an idle one.
    if weak and consent.max_epsilon is None:
        raise PrivacyError(
            f"the server sets {weak}, so a batch's sum is easier to sort into episodes: "
            "nothing is sent unless the client sets weak_episodes=True (--weak-episodes)"
        )
    return bool(weak)


def compute(
    table: EpisodeTable, due: Due, view: View, consent: Consent, now: float
) -> tuple[Outgoing, int]:
    """Take the episode's gradient at the view's model, and seal it. Also gives when it expires."""
    (model, agent), stored = view.loaded(), due.stored
    terms, scheme = model.card.terms, scheme_for(model.card.terms)
    gradients, counters = np.zeros((1, model.layout.size), np.float32), due.live_counts
    if due.episode:
        gradients, counts = agent.gradients(model.training, view.items, [due.episode])
        counters = terms.in_arm(counts) if counters is None else counters
    assert counters is not None
    (payload,) = scheme.payloads(gradients, counters, np.random.default_rng(), [due.clicks])
    name, expires = f"{stored.id} {stored.passes}", stored.expires or expiry(now, terms)
    attempt = Attempt(consent, table.store.secret(), name, expires, view.digest)
    update = scheme.seal(payload, model.label(secrets.token_hex(16)), attempt)
    body = update.to_bytes()
    return Outgoing(update.label.id, stored.id, stored.passes, scheme.noised, body), expires


def outcome(receipt: Receipt | None, *, uploading: bool) -> tuple[State, bool]:
    """What became of an update, and whether the keyholder may have charged it to the budget."""
    if receipt is None:  # an upload is computed again; a forgotten update may have been unmasked
        return ("refused", False) if uploading else ("empty", True)
    if uploading and receipt.reason in ALTERED:
        return "refused", False
    unmasked = receipt.state == "applied" or receipt.reason in ("damaged", "budget_spent")
    return receipt.state, unmasked


def deliver(
    table: EpisodeTable,
    server: Connection,
    wait: float,
    limit: DailyLimit,
    clock: Callable[[], float],
) -> tuple[State, int]:
    """Upload the newest update, or ask after the oldest. Also gives 1 if this had it accepted."""
    if not (updates := table.outgoing()):
        return "empty", 0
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
        return state, 0
    with table.store.writing():
        accepted = (
            table.advance(update.episode, update.passes) if body and state != "refused" else 0
        )
        if state == "queued":
            table.keep_waiting(update)
        else:
            table.clear(update, spent=update.budgeted and charged)
    if reply.status == 422:  # the same bytes would fail again, so the next sync computes anew
        raise ServiceError(f"the server refused an update: {reply.detail}")
    return state, accepted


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
