"""Starting the server, from its settings to a running process."""

import logging
import socket
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dares.server.api.app import server_app
from dares.server.hosting import web
from dares.server.hosting.guards import DEFAULT_RATE
from dares.server.hosting.keys import Keys
from dares.server.keyholder.remote import RemoteKeyholder
from dares.server.polling import Subscription, polling
from dares.server.storage.archive import Archive
from dares.server.storage.catalog import CatalogLog
from dares.server.storage.queue import Limits, Queue
from dares.server.storage.queue_sqlite import SqliteQueue
from dares.server.storage.recovery import FirstStart, establish
from dares.server.trainer import Trainer
from dares.shared.errors import DamagedError, SettingsError
from dares.shared.io.connection import Connection

QUEUE_FILE = "queue.db"
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Storage:
    state: Path
    redis: str | None = None
    namespace: str = "dares"
    volatile: bool = False  # for a trial: the queue need not survive a restart of the machine
    limits: Limits = field(default_factory=Limits)

    def open(self) -> Queue:
        if self.redis is None:
            return SqliteQueue(self.state / QUEUE_FILE, self.limits, durable=not self.volatile)
        from dares.server.storage.queue_redis import RedisQueue

        queue = RedisQueue(self.redis, self.namespace, self.limits)
        queue.check(durable=not self.volatile)
        return queue

    def set_aside_damaged_queue(self) -> None:
        """So that the server can start again from the checkpoint files, if there is a good one."""
        if self.redis is not None:
            return
        try:
            with closing(SqliteQueue(self.state / QUEUE_FILE)) as queue:
                queue.check()
        except DamagedError:
            if self.checkpoints.newest_good()[0] is None:
                raise
            log.error("%s is damaged: moving it aside, with any updates in it", QUEUE_FILE)
            for path in sorted(self.state.glob(f"{QUEUE_FILE}*"), reverse=True):
                path.replace(path.with_name(f"damaged-{path.name}"))

    @property
    def checkpoints(self) -> Archive:
        return Archive(self.state / "checkpoints")


@dataclass(frozen=True)
class Access:
    join_key: str | None = field(default=None, repr=False)
    admin_key: str | None = field(default=None, repr=False)
    origins: Sequence[str] = ()
    rate: float = DEFAULT_RATE  # requests a second from one address; 0 for any number


def serve(
    storage: Storage,
    address: web.Address,
    access: Access,
    keyholder: Connection | None,
    start: FirstStart,
    changes: Mapping[str, Any],
    announce: Callable[[str], None],
    subscription: Subscription | None = None,
) -> None:
    """Run the API, a learner and any poller. `changes` are settings for a stored federation."""
    with web.listen(address) as listener:
        roles = {
            "admin": Keys(access.admin_key, storage.state / "admin.key"),
            "join": Keys(access.join_key, storage.state / "join.key"),
        }
        if set(roles["admin"]) & set(roles["join"]):
            raise SettingsError("the join key and the admin key must differ")
        storage.set_aside_damaged_queue()
        with closing(storage.open()) as queue:
            catalog, archive = CatalogLog(queue), storage.checkpoints
            if queue.read("catalog").revision:
                log.info("resuming: the stored catalogue stays; `dares catalog push` changes it")
            learner = establish(queue, archive, catalog, start, changes)
            max_staleness = learner.settings.batching.max_staleness
            queue.limits = queue.limits.widened_for(learner.terms, max_staleness)
            remote = RemoteKeyholder(keyholder) if keyholder else None
            name = f"{socket.gethostname()} {listener.getsockname()[:2]}"
            trainer = Trainer(queue, archive, catalog, remote, changes.get("agent"), name)
            app = server_app(queue, catalog, trainer, roles, access.origins, access.rate)
            with polling(queue, catalog, subscription):
                web.run(app, listener, address, announce)
