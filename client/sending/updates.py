"""The outbox: one update at a time, from a finished episode to the server's receipt."""

import secrets
from collections.abc import Callable
from typing import Literal

import numpy as np

from dares.client.consent import Consent, expiry
from dares.client.public.view import View
from dares.client.sending import episodes as planner
from dares.client.storage.store import Store
from dares.shared.counters import in_arm
from dares.shared.errors import ServiceError
from dares.shared.io.connection import Connection
from dares.shared.io.parsing import parse
from dares.shared.privacy.rounding import to_payloads
from dares.shared.protocol.model import Model
from dares.shared.protocol.update import MAX_WAIT, Receipt

State = Literal["empty", "refused", "queued", "applied", "discarded"]


class Sender:
    """The outbox holds at most one row: with its bytes until accepted, then until settled.

    Each change is conditional on what was read, so several processes may share a store.
    """

    def __init__(
        self, store: Store, connection: Connection, consent: Consent, clock: Callable[[], float]
    ) -> None:
        self._store, self._connection = store, connection
        self._consent, self._clock = consent, clock
        self.accepted = 0  # updates that the server has accepted from this object

    def waiting(self, model: Model) -> int:
        """How many more updates the episodes on this device will make."""
        passes, budget = self._passes(model), model.card.terms.budget
        with self._store.reading() as db:
            count = "SELECT coalesce(sum(:passes - passes), 0) FROM episodes WHERE passes < :passes"
            left = int(db.execute(count, {"passes": passes}).fetchone()[0])
        if budget:
            return max(0, min(left, budget.contributions - self._store.fact("contributions", 0)))
        return left

    def prepare(self, view: View, rng: np.random.Generator) -> bool:
        """Compute the next episode's update on this model. False if there is none to send."""
        model, agent = view.model, view.agent
        while model and agent and self.waiting(model):
            self._consent.check(model.card, agent)  # it may have changed during this sync
            with self._store.reading() as db:
                find = "SELECT id, cut, passes, expires FROM episodes ORDER BY passes, id"
                number, cut, passes, expires = db.execute(find).fetchone()
            terms, now = model.card.terms, self._clock()
            loaded = planner.load(self._store, view, cut, terms, int(rng.integers(2**63)))
            # The keyholder remembers an episode's tag only until its first attempt expires. A
            # server that lied about that attempt could unmask a later one too, so none is made.
            if loaded is None or (expires and expires <= now):
                self._advance(number, passes)
                continue
            gradients, counts = agent.gradients(model.training, view.items, [loaded.episode])
            counters = in_arm(counts, terms) if loaded.live_counts is None else loaded.live_counts
            if passes and loaded.live_counts is not None:
                counters = 0 * counters  # what a person did is counted once
            (payload,) = to_payloads(gradients, counters, terms, [np.random.default_rng()])
            expires = expires or expiry(now, terms)
            update = self._consent.wrap(
                payload, model, view.digest, self._secret(), f"{number} {passes}", expires
            )
            with self._store.writing() as db:
                mine = db.execute(
                    "UPDATE episodes SET expires = ? WHERE id = ? AND passes = ? AND "
                    "coalesce(expires, ?) = ? AND NOT EXISTS (SELECT 1 FROM outbox)",
                    [expires, number, passes, expires, expires],
                ).rowcount
                if mine:
                    row = update.label.id, number, passes, bool(terms.budget), update.to_bytes()
                    db.execute("INSERT INTO outbox VALUES (?, ?, ?, ?, ?)", row)
            return True
        return False

    def flush(self, wait: float = 0.0) -> State:
        """Upload the outbox, or ask what became of it, waiting up to `wait` seconds."""
        with self._store.reading() as db:
            row = db.execute("SELECT id, episode, pass, budgeted, body FROM outbox").fetchone()
        if row is None:
            return "empty"
        update, episode, passes, budgeted, body = row
        wait = min(wait, MAX_WAIT)
        reply = self._connection.request(
            "POST" if body else "GET",
            "/v1/updates" if body else f"/v1/updates/{update}",
            accept=(200, 202, 409, 413, 422) if body else (200, 202, 404),
            content=body,
            params={"wait": f"{wait:.3f}"} if wait else None,
            headers={"Content-Type": "application/octet-stream"} if body else None,
            wait=wait,
        )
        state: State = "refused" if body else "empty"
        if reply.status in (200, 202):
            receipt = parse(Receipt, reply.body, "the server's receipt")
            state = receipt.state
            budgeted &= state == "applied" or receipt.reason in ("impossible_sum", "budget_spent")
        if not body and state == "queued":
            return state
        with self._store.writing() as db:
            if body and state != "refused":
                self.accepted += self._advance(episode, passes)
            if state == "queued":
                db.execute("UPDATE outbox SET body = NULL WHERE id = ?", [update])
            elif db.execute("DELETE FROM outbox WHERE id = ?", [update]).rowcount and (
                budgeted and state != "refused"
            ):
                self._store.set_fact("contributions", self._store.fact("contributions", 0) + 1)
        if reply.status == 422:  # the same bytes would fail again, so the next sync computes anew
            raise ServiceError(f"the server refused an update: {reply.detail}")
        return state

    def _passes(self, model: Model) -> int:
        return min(model.card.episodes.passes, self._consent.max_passes)

    def _advance(self, episode: int, passes: int) -> int:
        with self._store.writing() as db:
            done = "UPDATE episodes SET passes = ?, expires = NULL WHERE id = ? AND passes = ?"
            return db.execute(done, [passes + 1, episode, passes]).rowcount

    def _secret(self) -> bytes:
        with self._store.writing():
            if (secret := self._store.fact("secret")) is None:
                self._store.set_fact("secret", secret := secrets.token_hex(32))
        return bytes.fromhex(secret)
