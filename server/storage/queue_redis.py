"""The queue on Redis Streams, which several server processes can share.

The stream holds tickets, and each update's numbers have a key of their own, so that a window is
cheap to read. Every change is one Lua script.
"""

import json
import logging
import math
import time
from collections.abc import Iterable, Sequence
from typing import Any

import redis

from dares.server.learning.batching import Ticket
from dares.server.storage.queue import QUEUED, Commit, Document, Limits, Queue, counter_of
from dares.server.storage.redis_health import RedisHealth
from dares.server.storage.redis_link import REPLICA, RedisLink, reason
from dares.server.storage.redis_scripts import COMMIT, LEASE, PUT, REHEARSE, SHARED_KEYS
from dares.shared.errors import BusyError, ServiceError
from dares.shared.protocol.terms import Terms
from dares.shared.protocol.update import Receipt

FORMAT = b"1"
HEALTH_SECONDS = 0.5  # for which an answer of `trouble` stands
log = logging.getLogger(__name__)


class RedisQueue(Queue):
    def __init__(self, url: str, namespace: str, limits: Limits, *, durable: bool) -> None:
        """If `durable`, a Redis that can lose what it has acknowledged is at fault."""
        self._link, self._prefix, self._durable = RedisLink(url), f"{{{namespace}}}:", durable
        self._wanted, self._least = limits, Limits(0, 0, 0)
        self._health = RedisHealth({}, {}, out_of_memory=False, queued_bytes=0)
        self._trouble: str | None = None
        self._examined_at = -math.inf

    @property
    def limits(self) -> Limits:
        """They follow Redis's free memory, so that the queue is full before Redis is."""
        return self._health.fitted(self._wanted, self._least)

    @limits.setter
    def limits(self, wanted: Limits) -> None:
        self._wanted = wanted

    def make_room(self, terms: Terms, max_staleness: int) -> None:
        self._wanted = self._wanted.widened_for(terms, max_staleness)
        self._least = Limits(0, 0, 0).widened_for(terms, max_staleness)
        self._examine()
        if cause := self._health.too_small(self._least):
            raise self._link.refusal(cause)
        if (room := self.limits.bytes) < self._wanted.bytes:
            said = "the maxmemory of %s leaves the queue %.0f of its %.0f MB (--queue-megabytes)"
            log.warning(said, self._link.name, room / 2**20, self._wanted.bytes / 2**20)
        if "maxmemory_policy" not in self._health.info:
            log.warning("%s does not say if it evicts keys: see that it does not", self._link.name)

    def check_format(self) -> None:
        if self._link.run(lambda client: client.get(self._prefix + "format")) not in (None, FORMAT):
            raise ServiceError(f"the queue in {self._link.name} is from a later release")

    def check_server(self) -> None:
        """Refuse a Redis that cannot take updates, or would lose them."""
        self._examine()
        keys = self._keys(["scratch", "format"])
        if failed := self._link.run(lambda client: _rehearse(client, keys)):
            raise self._link.refusal(f"{failed.decode()}: docs/redis.md says what dares needs")

    def trouble(self) -> str | None:
        if time.monotonic() > self._examined_at + HEALTH_SECONDS:
            try:
                self._examine()
                shortage = self._health.shortage(self._wanted, self._least)
                self._trouble = shortage and str(self._link.refusal(shortage))
            except ServiceError as error:
                self._trouble = str(error)
            self._examined_at = time.monotonic()
        return self._trouble

    def put(self, ticket: Ticket, body: bytes) -> Receipt | None:
        if eviction := self._health.eviction():  # the device keeps its update meanwhile
            raise self._link.refusal(eviction)
        update = ticket.label.id
        keys = self._keys([*SHARED_KEYS, "staged:1", f"body:{update}"])
        arguments = update, ticket.model_dump_json(), QUEUED.model_dump_json(), *self.limits[:2]

        def put(client: Any) -> Any:
            try:
                return self._staged(client, [body], PUT, keys, *arguments)
            except redis.OutOfMemoryError:
                return client.hget(self._prefix + "receipts", update) or b"full"

        if (known := self._link.run(put)) == b"full":
            raise BusyError("the queue is full")
        return Receipt.model_validate_json(known) if known else None

    def receipts(self, ids: Sequence[str]) -> list[Receipt | None]:
        key = self._prefix + "receipts"
        found = self._link.run(lambda client: client.hmget(key, ids)) if ids else []
        return [Receipt.model_validate_json(receipt) if receipt else None for receipt in found]

    def window(self, limit: int) -> list[Ticket]:
        key = self._prefix + "updates"
        entries = self._link.run(lambda client: client.xrange(key, count=limit))
        return [Ticket.model_validate_json(fields[b"ticket"]) for _, fields in entries]

    def bodies(self, ids: Sequence[str]) -> list[bytes | None]:
        keys = self._keys(f"body:{update}" for update in ids)
        return self._link.run(lambda client: client.mget(keys)) if ids else []

    def commit(self, commit: Commit) -> bool:
        names = [*SHARED_KEYS, "settled", f"revision:{commit.guard}"]
        for number, name in enumerate(commit.write, 1):
            names += f"staged:{number}", f"document:{name}", f"revision:{name}"
        names += (f"{part}:{name}" for name in commit.delete for part in ("document", "revision"))
        keys = self._keys([*names, *(f"body:{update}" for update in commit.settle)])
        plan = {
            "revision": str(commit.revision),
            "written": len(commit.write),
            "settle": [[i, r.model_dump_json(), counter_of(r)] for i, r in commit.settle.items()],
            "receipts": self.limits.receipts,
        }
        text, documents = json.dumps(plan), list(commit.write.values())

        def write(client: Any) -> Any:
            try:
                return self._staged(client, documents, COMMIT, keys, text)
            except redis.OutOfMemoryError:
                return client.eval(COMMIT, len(keys), *keys, text, *documents)

        return bool(self._link.run(write))

    def read_all(self, *names: str) -> list[Document]:
        keys = self._keys(f"{part}:{name}" for name in names for part in ("revision", "document"))
        values = self._link.run(lambda client: client.mget(keys))
        found = zip(values[::2], values[1::2], strict=True)
        return [Document(int(revision or 0), body or b"") for revision, body in found]

    def counts(self) -> dict[str, int]:
        counts = self._link.run(lambda client: client.hgetall(self._prefix + "counts"))
        return {name.decode(): int(value) for name, value in counts.items()}

    def lease(self, owner: str, seconds: float, *, force: bool = False) -> bool:
        arguments = self._prefix + "lease", owner, int(seconds * 1000), int(force)
        return bool(self._link.run(lambda client: client.eval(LEASE, 1, *arguments)))

    def has_learner(self) -> bool:
        return bool(self._link.run(lambda client: client.exists(self._prefix + "lease")))

    def destroy(self) -> None:
        """Delete this namespace, after a simulation."""

        def delete(client: Any) -> None:
            client.delete(self._prefix + "format")  # in a cluster, this finds the node to scan
            for key in client.scan_iter(self._prefix + "*", count=1000):
                client.delete(key)

        self._link.run(delete)

    def close(self) -> None:
        self._link.close()

    def _examine(self) -> None:
        def examine(client: Any) -> RedisHealth:
            if (health := RedisHealth.of(client, self._prefix)).is_replica:  # one that takes writes
                raise redis.ReadOnlyError(REPLICA)
            return health

        self._health = health = self._link.run(examine)
        if cause := health.eviction() or (health.loss() if self._durable else None):
            raise self._link.refusal(cause)

    def _keys(self, names: Iterable[str]) -> list[str]:
        return [self._prefix + name for name in names]

    def _staged(
        self, client: Any, values: list[bytes], script: str, keys: list[str], *arguments: object
    ) -> Any:
        transaction = client.pipeline()
        for number, value in enumerate(values, 1):
            transaction.set(f"{self._prefix}staged:{number}", value)
        return transaction.eval(script, len(keys), *keys, *arguments).execute()[-1]


def _rehearse(client: Any, keys: list[str]) -> Any:
    arguments = REHEARSE, len(keys), *keys, FORMAT
    try:
        return client.pipeline().eval(*arguments).execute()[-1]
    except redis.OutOfMemoryError:
        return client.eval(*arguments)
    except redis.ResponseError as error:  # MULTI or EVAL itself is forbidden, or was renamed
        return reason(error).encode()
