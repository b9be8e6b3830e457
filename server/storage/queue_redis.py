"""The queue on Redis Streams, which several server processes can share.

The stream holds tickets, and each update's numbers have a key of their own, so that a window is
cheap to read. Every change is one Lua script, with its checks first: Lua does not roll back.
"""

import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from dares.server.learning.batching import Ticket
from dares.server.storage.queue import QUEUED, Commit, Document, Limits, Queue, counter_of
from dares.shared.errors import BusyError, ServiceError, SettingsError
from dares.shared.protocol.update import Receipt

FORMAT = b"1"
TIMEOUT = 10  # seconds
log = logging.getLogger(__name__)

# KEYS[1] is the prefix of every key. Its hash tag keeps them all in one slot. Lua would copy and
# hash a large argument, so those wait in the keys `staged:1`, `staged:2`, ... instead.
PUT = """
local p, id, ticket, queued = KEYS[1], unpack(ARGV, 1, 3)
local known = redis.call('HGET', p..'receipts', id)
local size = redis.call('STRLEN', p..'staged:1')
local bytes = size + tonumber(redis.call('HGET', p..'counts', 'bytes') or 0)
if known or redis.call('XLEN', p..'updates') >= tonumber(ARGV[4]) or bytes > tonumber(ARGV[5]) then
  redis.call('DEL', p..'staged:1')
  return known or 'full'
end
redis.call('RENAME', p..'staged:1', p..'body:'..id)
redis.call('HSET', p..'places', id, redis.call('XADD', p..'updates', '*', 'ticket', ticket))
redis.call('HSET', p..'receipts', id, queued)
redis.call('HINCRBY', p..'counts', 'accepted', 1)
redis.call('HINCRBY', p..'counts', 'queued', 1)
redis.call('HINCRBY', p..'counts', 'bytes', size)
return false
"""
# A Redis that is out of memory lets a script go on if its first write is a deletion. So the
# learner can always hold its lease and commit, which is what frees the memory.
COMMIT = """
local p, plan = KEYS[1], cjson.decode(ARGV[1])
if (redis.call('GET', p..'revision:'..plan.guard) or '0') ~= plan.revision then
  for i in ipairs(plan.write) do redis.call('DEL', p..'staged:'..i) end
  return 0
end
for i, name in ipairs(plan.write) do
  redis.call('DEL', p..'document:'..name)
  if ARGV[i + 1] then redis.call('SET', p..'document:'..name, ARGV[i + 1])
  else redis.call('RENAME', p..'staged:'..i, p..'document:'..name) end
  redis.call('INCR', p..'revision:'..name)
end
for _, name in ipairs(plan.delete) do
  redis.call('DEL', p..'document:'..name, p..'revision:'..name)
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
if ARGV[3] == '0' and (redis.call('GET', key) or owner) ~= owner then return 0 end
redis.call('DEL', key)
if milliseconds ~= '0' then redis.call('SET', key, owner, 'PX', milliseconds) end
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
        self.limits = limits or Limits()

    def check(self, *, durable: bool) -> None:
        """Refuse a Redis that would lose accepted updates."""
        with self._reporting():
            info = self._redis.info()
            if (found := self._redis.get(self._prefix + "format")) is None:
                self._redis.set(self._prefix + "format", FORMAT)
        if found not in (None, FORMAT):
            raise ServiceError(f"the queue in {self._name} is from a later release")
        if info.get("maxmemory") and info.get("maxmemory_policy") != "noeviction":
            raise ServiceError(f"{self._name} may evict the queue: set maxmemory-policy noeviction")
        if durable and not info.get("aof_enabled"):
            raise ServiceError(
                f"{self._name} would lose updates on a restart: start it with --appendonly yes, "
                "or pass --volatile for a trial"
            )
        with suppress(redis.RedisError):  # a hosted Redis may keep its configuration to itself
            if durable and self._redis.config_get("appendfsync").get("appendfsync") != "always":
                log.warning(
                    "%s can lose its last seconds when it dies: set appendfsync always", self._name
                )

    def put(self, ticket: Ticket, body: bytes) -> Receipt | None:
        update = ticket.label.id, ticket.model_dump_json(), QUEUED.model_dump_json()
        with self._reporting():
            try:
                known = self._run(PUT, *update, *self.limits[:2], staged=[body])
            except redis.OutOfMemoryError:
                known = self._redis.hget(self._prefix + "receipts", ticket.label.id) or b"full"
        if known == b"full":
            raise BusyError("the queue is full")
        return Receipt.model_validate_json(known) if known else None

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
            "receipts": self.limits.receipts,
        }
        text, documents = json.dumps(plan), list(commit.write.values())
        with self._reporting():
            try:
                return bool(self._run(COMMIT, text, staged=documents))
            except redis.OutOfMemoryError:
                return bool(self._run(COMMIT, text, *documents))

    def read_all(self, *names: str) -> list[Document]:
        keys = [
            f"{self._prefix}{part}:{name}" for name in names for part in ("revision", "document")
        ]
        with self._reporting():
            values = self._redis.mget(keys)
        found = zip(values[::2], values[1::2], strict=True)
        return [Document(int(revision or 0), body or b"") for revision, body in found]

    def counts(self) -> dict[str, int]:
        with self._reporting():
            counts = self._redis.hgetall(self._prefix + "counts")
        return {name.decode(): int(value) for name, value in counts.items()}

    def lease(self, owner: str, seconds: float, *, force: bool = False) -> bool:
        with self._reporting():
            return bool(self._run(LEASE, owner, int(seconds * 1000), int(force)))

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

    def _run(self, script: str, *arguments: object, staged: Sequence[bytes] = ()) -> Any:
        if not staged:
            return self._redis.eval(script, 1, self._prefix, *arguments)
        transaction = self._redis.pipeline()
        for number, value in enumerate(staged, 1):
            transaction.set(f"{self._prefix}staged:{number}", value)
        return transaction.eval(script, 1, self._prefix, *arguments).execute()[-1]

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except redis.RedisError as error:
            # A failed transaction quotes its command, and so part of an update.
            reason = str(error).rpartition("caused error: ")[2]
            raise ServiceError(f"cannot use {self._name}: {reason}") from error
