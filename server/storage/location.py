"""Where a server keeps its state: a folder, and a queue that is in it or in a Redis."""

import logging
import threading
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dares.server.storage.archive import Archive
from dares.server.storage.membership import Credentials, check_member, enrol
from dares.server.storage.queue import Limits, Queue
from dares.server.storage.queue_sqlite import SqliteQueue
from dares.shared.errors import DamagedError, ServiceError, SettingsError
from dares.shared.io.faults import log_once
from dares.shared.io.files import write_private

QUEUE_FILE = "queue.db"
NAMESPACE_FILE = "redis.namespace"  # in the folder of a server whose queue is in a Redis
WATCH_SECONDS = 1.0
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Storage:
    state: Path
    redis: str | None = None
    namespace: str = "dares"
    volatile: bool = False  # the operator accepts that the queue can lose acknowledged updates
    limits: Limits = field(default_factory=Limits)
    federation: str | None = None  # the operator's word that this folder belongs to that one

    def open(self, *, writing: bool = True) -> Queue:
        self._check_place()
        if self.redis is None:
            return SqliteQueue(self.state / QUEUE_FILE, self.limits, durable=not self.volatile)
        from dares.server.storage.queue_redis import RedisQueue

        queue = RedisQueue(self.redis, self.namespace, self.limits, durable=not self.volatile)
        queue.check_format()
        if writing:
            queue.check_server()
        return queue

    def _check_place(self) -> None:
        """With an option forgotten, a second federation would grow from the checkpoint files."""
        if not (file := self.state / NAMESPACE_FILE).exists():
            return
        namespace = file.read_text(errors="replace").strip()
        if self.redis is None or namespace != self.namespace:
            raise SettingsError(
                f"this folder's queue is in a Redis: give --redis URL --namespace {namespace}. "
                f"To leave that queue and go on from the folder's checkpoints, delete {file}"
            )

    def credentials(self) -> Credentials:
        return Credentials([self.checkpoints.origin(), self.federation or ""])

    def join(self, queue: Queue, own: Credentials, changes: Mapping[str, Any]) -> None:
        """Refuse another federation's queue. One in the state folder cannot be another's."""
        if self.redis is not None:
            check_member(queue, own, changes)
            enrol(queue, own)

    @contextmanager
    def watching(self, queue: Queue, own: Credentials) -> Iterator[None]:
        """Report a Redis's troubles, and keep it told of keys that are rotated or that it lost."""
        stopping = threading.Event()

        def watch() -> None:
            before = None
            while not stopping.wait(WATCH_SECONDS):
                if trouble := queue.trouble():
                    log_once(log, "uploads may fail", ServiceError(trouble), before, logging.ERROR)
                elif before:
                    log.info("Redis works again")
                before = trouble
                with suppress(ServiceError):
                    enrol(queue, own)

        if self.redis is not None:
            enrol(queue, own)
            if not (file := self.state / NAMESPACE_FILE).exists():
                write_private(file, f"{self.namespace}\n".encode())
            threading.Thread(target=watch, name="redis", daemon=True).start()
        try:
            yield
        finally:
            stopping.set()

    def set_aside_damaged_queue(self) -> None:
        """So that the server can start again from the checkpoint files, if there is a good one."""
        if self.redis is not None or not (self.state / QUEUE_FILE).exists():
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
