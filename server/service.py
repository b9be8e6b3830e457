"""Starting the server, from its settings to a running process."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dares.server import web
from dares.server.api import server_app
from dares.server.catalog import CatalogLog
from dares.server.checkpoint import CheckpointFiles
from dares.server.keyholder.remote import RemoteKeyholder
from dares.server.keys import load_keys
from dares.server.queue import Queue
from dares.server.queue_redis import RedisQueue
from dares.server.queue_sqlite import SqliteQueue
from dares.server.recovery import Seed, establish
from dares.server.trainer import Trainer
from dares.shared.connection import Connection
from dares.shared.errors import SettingsError

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Storage:
    state: Path
    redis: str | None = None
    namespace: str = "dares"
    volatile: bool = False  # accept a Redis that does not persist

    def open(self) -> Queue:
        if self.redis is None:
            return SqliteQueue(self.state / "queue.db")
        queue = RedisQueue(self.redis, self.namespace)
        queue.check(durable=not self.volatile)
        return queue

    @property
    def checkpoints(self) -> CheckpointFiles:
        return CheckpointFiles(self.state / "checkpoints")


@dataclass(frozen=True)
class Access:
    join_key: str | None = field(default=None, repr=False)
    admin_key: str | None = field(default=None, repr=False)
    origins: Sequence[str] = ()


def serve(
    storage: Storage,
    address: web.Address,
    access: Access,
    keyholder: Connection | None,
    seed: Seed,
    changes: Mapping[str, Any],
    announce: Callable[[str], None],
) -> None:
    """Run the API and a learner until stopped. `changes` are settings for a stored federation."""
    with web.listen(address) as listener:
        roles = {
            "admin": load_keys(access.admin_key, storage.state / "admin.key"),
            "join": load_keys(access.join_key, storage.state / "join.key"),
        }
        if set(roles["admin"]) & set(roles["join"]):
            raise SettingsError("the join key and the admin key must differ")
        queue = storage.open()
        try:
            catalog = CatalogLog(queue)
            if queue.read("catalog").revision:
                log.info("resuming: the stored catalogue stays; `dares catalog push` changes it")
            establish(queue, storage.checkpoints, catalog, seed, changes)
            remote = RemoteKeyholder(keyholder) if keyholder else None
            trainer = Trainer(queue, storage.checkpoints, catalog, remote, changes.get("agent"))
            app = server_app(queue, catalog, trainer, roles, access.origins)
            web.run(app, listener, address, announce)
        finally:
            queue.close()
