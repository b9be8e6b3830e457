"""Connections to whichever Redis is the primary now: after a failover, and within a cluster."""

from collections.abc import Callable
from typing import Any, TypeVar
from urllib.parse import urlsplit

import redis
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.exceptions import AskError, ClusterDownError, MovedError, ReadOnlyError
from redis.retry import Retry

from dares.shared.errors import ServiceError, SettingsError

TIMEOUT = 10  # seconds
REDIRECTIONS = 2  # back to the given address, and on to the node that it names
REPLICA = "it is a replica: give the primary's address, or one that follows the primary"
Result = TypeVar("Result")


class RedisLink:
    """All of a queue's keys share a hash tag, so even in a cluster one node has them all."""

    def __init__(self, url: str) -> None:
        try:
            given = parse_url(url)  # type: ignore[no-untyped-call]
        except ValueError as error:
            raise SettingsError(f"a Redis address looks like redis://host:6379: {error}") from None
        self._options: dict[str, Any] = {
            "retry": Retry(NoBackoff(), 0),  # it would repeat a command whose reply was lost
            "socket_timeout": TIMEOUT,
            "socket_connect_timeout": TIMEOUT,
            **given,
        }
        self._client = self._connect()
        parts = urlsplit(url)
        self.name = f"Redis at {parts.netloc.rpartition('@')[2] or parts.path}"  # no password

    def run(self, commands: Callable[[Any], Result]) -> Result:
        """`commands` gets a client. It is called again only if Redis turned it away unexecuted."""
        redirections = 0
        while True:
            client = self._client
            try:
                return commands(client)
            except redis.RedisError as error:
                self._leave(client, error)
                redirections += 1
                if redirections > REDIRECTIONS or not isinstance(error, MovedError | ReadOnlyError):
                    raise self.refusal(reason(error)) from error

    def refusal(self, cause: str) -> ServiceError:
        return ServiceError(f"cannot use {self.name}: {cause}")

    def close(self) -> None:
        self._client.close()

    def _connect(self, **node: Any) -> Any:
        return redis.Redis.from_pool(redis.ConnectionPool(**self._options | node))

    def _leave(self, client: Any, error: redis.RedisError) -> None:
        """A connection stays with the node that it reached, even once the address has moved on."""
        if self._client is client:
            node: dict[str, object] = {}
            if isinstance(error, MovedError):  # a node that does not know its name gives none
                node = {"port": error.port} | ({"host": error.host} if error.host else {})
            self._client = self._connect(**node)
        client.connection_pool.disconnect(inuse_connections=False)


def reason(error: redis.RedisError) -> str:
    # A failed transaction quotes its command, and so part of an update.
    said = str(error).rpartition("caused error: ")[2]
    if isinstance(error, ReadOnlyError):
        return REPLICA
    if isinstance(error, AskError):
        return f"its cluster is moving the queue to the node at {error.host}:{error.port}"
    if type(error) is ClusterDownError:
        return f"its cluster does not serve the queue's slot: {said}"
    return said
