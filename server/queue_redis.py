"""The queue on Redis Streams, which several server processes can share.

The stream holds tickets, and each update's numbers have a key of their own, so that a window is
cheap to read. Every change is one Lua script, with its checks first: Lua does not roll back.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from dares.server.queue import (
    QUEUED,
    Commit,
    Document,
    Limits,
    Queue,
    QueueFullError,
    Ticket,
    counter_of,
)
from dares.shared.errors import ServiceError, SettingsError
from dares.shared.update import Receipt

TIMEOUT = 10  # seconds

# KEYS[1] is the prefix of every key. Its hash tag keeps them all in one slot.
PUT = """
local p, id, ticket, body, queued = KEYS[1], unpack(ARGV, 1, 4)
local known = redis.call('HGET', p..'receipts', id)
if known then return known end
local bytes = tonumber(redis.call('HGET', p..'counts', 'bytes') or 0)
if redis.call('XLEN', p..'updates') >= tonumber(ARGV[5]) or bytes + #body > tonumber(ARGV[6]) then
  return false
end
redis.call('SET', p..'body:'..id, body)
redis.call('HSET', p..'places', id, redis.call('XADD', p..'updates', '*', 'ticket', ticket))
redis.call('HSET', p..'receipts', id, queued)
redis.call('HINCRBY', p..'counts', 'accepted', 1)
redis.call('HINCRBY', p..'counts', 'queued', 1)
redis.call('HINCRBY', p..'counts', 'bytes', #body)
return queued
"""
COMMIT = """
local p, plan = KEYS[1], cjson.decode(ARGV[1])
if (redis.call('HGET', p..'revisions', plan.guard) or '0') ~= plan.revision then return 0 end
for i, name in ipairs(plan.write) do
  redis.call('SET', p..'document:'..name, ARGV[i + 1])
  redis.call('HINCRBY', p..'revisions', name, 1)
end
for _, name in ipairs(plan.delete) do
  redis.call('DEL', p..'document:'..name)
  redis.call('HDEL', p..'revisions', name)
end
for _, settled in ipairs(plan.settle) do
  local id, receipt, counter = unpack(settled)
  local place = redis.call('HGET', p..'places', id)
  if place then
    redis.call('HINCRBY', p..'counts', 'bytes', 0 - redis.call('STRLEN', p..'body:'..id))
    redis.call('DEL', p..'body:'..id)
    redis.call('XDEL', p..'updates', place)
    redis.call('HDEL', p..'places', id)
    redis.call('HSET', p..'receipts', id, receipt)
    redis.call('HINCRBY', p..'counts', 'queued', -1)
    redis.call('HINCRBY', p..'counts', counter, 1)
    if redis.call('RPUSH', p..'settled', id) > plan.receipts then
      redis.call('HDEL', p..'receipts', redis.call('LPOP', p..'settled'))
    end
  end
end
return 1
"""
LEASE = """
local key, owner, milliseconds = KEYS[1]..'lease', ARGV[1], ARGV[2]
if (redis.call('GET', key) or owner) ~= owner then return 0 end
if milliseconds == '0' then redis.call('DEL', key)
else redis.call('SET', key, owner, 'PX', milliseconds) end
return 1
"""


class RedisQueue(Queue):
    def __init__(self, url: str, namespace: str = "dares", limits: Limits | None = None) -> None:
        try:
            # redis-py would repeat a command whose reply was lost; callers decide that here.
            self._redis: Any = redis.Redis.from_url(
                url,
                retry=Retry(NoBackoff(), 0),
                socket_timeout=TIMEOUT,
                socket_connect_timeout=TIMEOUT,
            )
        except ValueError as error:
            raise SettingsError(f"a Redis address looks like redis://host:6379: {error}") from None
        parts = urlsplit(url)
        self._name = f"Redis at {parts.netloc.rpartition('@')[2] or parts.path}"  # no password
        self._prefix = f"{{{namespace}}}:"
        self._limits = limits or Limits()
        self._put, self._commit, self._lease = map(
            self._redis.register_script, (PUT, COMMIT, LEASE)
        )

    def check(self, *, durable: bool) -> None:
        """Refuse a Redis that would lose accepted updates."""
        with self._reporting():
            info = self._redis.info()
        if info.get("maxmemory") and info.get("maxmemory_policy") != "noeviction":
            raise ServiceError(f"{self._name} may evict the queue: set maxmemory-policy noeviction")
        if durable and not info.get("aof_enabled"):
            raise ServiceError(
                f"{self._name} would lose updates on a restart: start it with --appendonly yes, "
                "or pass --volatile for a trial"
            )

    def put(self, ticket: Ticket, body: bytes) -> Receipt:
        update: list[Any] = [
            ticket.label.id,
            ticket.model_dump_json(),
            body,
            QUEUED.model_dump_json(),
        ]
        with self._reporting():
            receipt = self._put([self._prefix], [*update, *self._limits[:2]])
        if not receipt:
            raise QueueFullError("the queue is full")
        return Receipt.model_validate_json(receipt)

    def receipts(self, ids: Sequence[str]) -> list[Receipt | None]:
        with self._reporting():
            found = self._redis.hmget(self._prefix + "receipts", ids) if ids else []
        return [Receipt.model_validate_json(receipt) if receipt else None for receipt in found]

    def window(self, limit: int) -> list[Ticket]:
        with self._reporting():
            entries = self._redis.xrange(self._prefix + "updates", count=limit)
        return [Ticket.model_validate_json(fields[b"ticket"]) for _, fields in entries]

    def bodies(self, ids: Sequence[str]) -> list[bytes | None]:
        with self._reporting():
            return self._redis.mget([f"{self._prefix}body:{name}" for name in ids]) if ids else []

    def commit(self, commit: Commit) -> bool:
        plan = {
            "guard": commit.guard,
            "revision": str(commit.revision),
            "write": list(commit.write),
            "delete": list(commit.delete),
            "settle": [[i, r.model_dump_json(), counter_of(r)] for i, r in commit.settle.items()],
            "receipts": self._limits.receipts,
        }
        with self._reporting():
            return bool(self._commit([self._prefix], [json.dumps(plan), *commit.write.values()]))

    def read(self, name: str) -> Document:
        with self._reporting():
            both = self._redis.pipeline().hget(self._prefix + "revisions", name)
            revision, body = both.get(f"{self._prefix}document:{name}").execute()
        return Document(int(revision or 0), body or b"")

    def counts(self) -> dict[str, int]:
        with self._reporting():
            counts = self._redis.hgetall(self._prefix + "counts")
        return {name.decode(): int(value) for name, value in counts.items()}

    def lease(self, owner: str, seconds: float) -> bool:
        with self._reporting():
            return bool(self._lease([self._prefix], [owner, int(seconds * 1000)]))

    def has_learner(self) -> bool:
        with self._reporting():
            return bool(self._redis.exists(self._prefix + "lease"))

    def destroy(self) -> None:
        """Delete this namespace, after a simulation."""
        with self._reporting():
            for key in self._redis.scan_iter(self._prefix + "*", count=1000):
                self._redis.delete(key)

    def close(self) -> None:
        self._redis.close()

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except redis.RedisError as error:
            raise ServiceError(f"cannot use {self._name}: {error}") from error
