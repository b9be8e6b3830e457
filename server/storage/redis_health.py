"""What a Redis says of itself, and what that means for the updates in it."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple, Self

import redis

from dares.server.storage.queue import Limits

USABLE = 0.9  # of `maxmemory`; the rest is for commits and for connections' buffers
PADDING = 1.25  # the allocator rounds a value's size up, by at most so much
RECEIPT_BYTES, RECEIPTS_SHARE = 200, 0.25  # their share of `maxmemory` at most
NEARLY_FULL = 0.95


class RedisHealth(NamedTuple):
    """A hosted Redis may keep `info` or `config` to itself. They are empty then."""

    info: Mapping[str, Any]
    config: Mapping[str, str]
    out_of_memory: bool
    queued_bytes: int

    @classmethod
    def of(cls, client: Any, prefix: str) -> Self:
        """Raises what any write would, as on a replica or with a full disk."""
        info, config, out_of_memory = {}, {}, False
        try:
            client.set(prefix + "scratch", "", xx=True)  # there is no such key: it changes nothing
        except redis.OutOfMemoryError:
            out_of_memory = True
        with suppress(redis.ResponseError):
            info = client.info()
        with suppress(redis.ResponseError):
            config = client.config_get("*appendfsync*")
        return cls(info, config, out_of_memory, int(client.hget(prefix + "counts", "bytes") or 0))

    @property
    def is_replica(self) -> bool:
        return self.info.get("role") in ("slave", "replica")

    @property
    def maxmemory(self) -> int:
        """0 if there is no limit, or none is known."""
        return int(self.info.get("maxmemory", 0))

    def eviction(self) -> str | None:
        """A `volatile-*` policy can take only the lease, which no update depends on."""
        policy = self.info.get("maxmemory_policy", "")
        if policy.startswith("allkeys") and self.info.get("maxmemory") != 0:
            return f"it may evict the queue ({policy}): set maxmemory-policy noeviction"
        return None

    def loss(self) -> str | None:
        """How it can lose writes that it has acknowledged."""
        info, config = self.info, self.config
        if info.get("aof_enabled") == 0:
            cause = "it would lose updates on a restart: start it with --appendonly yes"
        elif "aof_enabled" not in info or "appendfsync" not in config:
            hidden = "CONFIG GET" if "aof_enabled" in info else "INFO"
            cause = f"{hidden} does not say if it keeps updates: allow INFO and CONFIG GET"
        elif config["appendfsync"] != "always":
            cause = "it can lose its last updates when it dies: set appendfsync always"
        elif config.get("no-appendfsync-on-rewrite") == "yes":
            cause = "it can lose updates as it rewrites its log: set no-appendfsync-on-rewrite no"
        elif info.get("connected_slaves"):
            cause = "a failover to its replica can lose the last updates: run it without one"
        else:
            return None
        return f"{cause}, or accept that risk with --volatile"

    def fitted(self, wanted: Limits, least: Limits) -> Limits:
        """The limits that its memory allows beside all else that it holds, but `least` at least."""
        receipts = int(RECEIPTS_SHARE * self.maxmemory / RECEIPT_BYTES) or wanted.receipts
        return Limits(
            wanted.updates,
            min(wanted.bytes, max(least.bytes, self._room(wanted), 1)),
            min(wanted.receipts, max(least.receipts, receipts))
            if least.receipts
            else wanted.receipts,
        )

    def too_small(self, least: Limits) -> str | None:
        """Even if it held nothing else."""
        needed = (PADDING * least.bytes + RECEIPT_BYTES * least.receipts) / USABLE
        if 0 < self.maxmemory < needed:
            return (
                f"two batches and their receipts take {_megabytes(needed)}, and its maxmemory is "
                f"{_megabytes(self.maxmemory)}: raise that"
            )
        return None

    def shortage(self, wanted: Limits, least: Limits) -> str | None:
        room = self._room(wanted)
        crowded = room < wanted.bytes and self.queued_bytes >= NEARLY_FULL * room
        if not (self.out_of_memory or crowded or room < least.bytes):
            return None
        limit = f" of {_megabytes(self.maxmemory)}" if self.maxmemory else ""
        return (
            f"it is out of memory, with {_megabytes(self.queued_bytes)} of updates queued: "
            f"raise its maxmemory{limit}, or remove what else it holds"
        )

    def _room(self, wanted: Limits) -> int:
        """For updates, those that are queued included."""
        if not self.maxmemory:
            return self.queued_bytes if self.out_of_memory else wanted.bytes
        used = self.info.get("used_memory", 0) - self.info.get("mem_not_counted_for_evict", 0)
        return self.queued_bytes + int((USABLE * self.maxmemory - used) / PADDING)


def _megabytes(size: float) -> str:
    return f"{size / 2**20:,.1f} MB"
