"""An update's way: computed and sealed into the outbox, uploaded, and settled."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Literal, NamedTuple

import httpx
import numpy as np

from dares.client.public.view import View
from dares.client.sending.episodes import Due
from dares.client.sending.rules import DailyLimit, recent_uploads, within_limit
from dares.client.storage.clock import TOLERANCE
from dares.client.storage.episodes import EpisodeTable, Outgoing
from dares.client.storage.private import keep_private, private_of
from dares.shared.agents.agent import Agent
from dares.shared.agents.private import adapted, is_same
from dares.shared.arrays import Floats
from dares.shared.errors import BusyError, PrivacyError, ServiceError, SettingsError, UpgradeError
from dares.shared.io.connection import Connection, Reply
from dares.shared.io.parsing import parse
from dares.shared.privacy.consent import Attempt, Consent, expiry
from dares.shared.privacy.envelope import key_id, parse_public_key
from dares.shared.privacy.rounding import clip_factor
from dares.shared.privacy.scheme import scheme_for
from dares.shared.protocol.model import Model
from dares.shared.protocol.update import MAX_WAIT, Receipt

State = Literal["empty", "refused", "queued", "applied", "discarded"]
ALTERED = ("bad_proof", "unreadable")  # perhaps on its way
UNKNOWN_DEVICE = ("unsigned", "revoked")
# The episode is kept. Should the server lie, the keyholder knows the next attempt by its tag.
WORTH_REPEATING = (*ALTERED, *UNKNOWN_DEVICE, "other_terms", "rolled_back", "crowded_out")
BINDING = ("terms.", "episodes.")  # a device must understand all of these to contribute


class Delivery(NamedTuple):
    state: State
    accepted: int = 0  # 1 if this had it accepted
    reason: str | None = None  # of a discard


class Computed(NamedTuple):
    update: Outgoing
    finite: bool  # or else it has zeros for a gradient, or the private vector could not learn
    before: Floats | None  # the private vector that it started from
    after: Floats | None  # to keep in its place; None to leave it


def check_key(model: Model, consent: Consent, key_ids: str | None) -> None:
    """Raise if the server says that the keyholder lacks the key that updates would be sealed to."""
    own = model.card.terms.masked and consent.keyholder
    if own and key_ids and key_id(parse_public_key(own)).hex() not in key_ids:
        raise SettingsError(
            "the server's keyholder does not have the key that keyholder= (--keyholder-key) "
            "names: get today's from whoever runs it. Nothing is sent until then"
        )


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


def compute(table: EpisodeTable, due: Due, view: View, consent: Consent, now: float) -> Computed:
    """Take the episode's gradient at the view's model, and seal it.

    The keyholder remembers a tag until its envelope expires. So every attempt expires when the
    first does, whatever any clock says, or a server that kept one could have both unmasked.
    The private vector learns in the first attempt alone.
    """
    (model, agent), stored = view.loaded(), due.stored
    terms, scheme = model.card.terms, scheme_for(model.card.terms)
    gradients, counters = np.zeros((1, model.layout.size), np.float32), due.live_counts
    before, after, finite = private_of(table.store, agent), None, True
    if due.episode:
        episode = replace(due.episode, private=before)
        if agent.private_size and stored.expires is None:
            if learned := adapted(agent, model.training, view.items, episode):
                episode, after = learned, learned.private
            finite = learned is not None
        gradients, counts = agent.gradients(model.training, view.items, [episode])
        finite = finite and bool(clip_factor(gradients[0], None))
        counters = terms.in_arm(counts) if counters is None else counters
    assert counters is not None
    (payload,) = scheme.payloads(gradients, counters, np.random.default_rng(), [due.clicks])
    name, expires = f"{stored.id} {stored.passes}", stored.expires or expiry(now, terms)
    attempt = Attempt(consent, table.store.secret(), name, expires, view.digest)
    update = scheme.seal(payload, model.label(secrets.token_hex(16)), attempt)
    body = update.to_bytes()
    outgoing = Outgoing(update.label.id, stored.id, stored.passes, scheme.noised, body, expires)
    return Computed(outgoing, finite, before, after)


def post(table: EpisodeTable, computed: Computed, agent: Agent) -> None:
    """Put an update into the outbox and keep what it taught the private vector, or do neither."""
    with table.store.writing():
        # If another process has changed the vector meanwhile, the episode is computed afresh.
        current = is_same(private_of(table.store, agent), computed.before)
        if current and table.post(computed.update):
            if computed.after is not None:
                keep_private(table.store, agent, computed.after)
            if not computed.finite:
                table.note_not_finite()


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
