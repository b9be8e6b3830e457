"""Starting the server, from its settings to a running process."""

import logging
import socket
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from dares.server.api.app import server_app
from dares.server.hosting import web
from dares.server.hosting.guards import DEFAULT_RATE
from dares.server.hosting.keys import Keys
from dares.server.keyholder.remote import RemoteKeyholder
from dares.server.polling import Subscription, polling
from dares.server.storage.catalog import CATALOG, CatalogLog
from dares.server.storage.location import Storage
from dares.server.storage.recovery import FirstStart, establish
from dares.server.trainer import Trainer
from dares.shared.errors import SettingsError
from dares.shared.io.connection import Connection

log = logging.getLogger(__name__)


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
            own = storage.credentials()._replace(
                keys=[*roles.values()], given_join_key=bool(access.join_key)
            )
            join = partial(storage.join, queue, own, changes)
            join()
            if queue.read(CATALOG).revision:
                log.info("resuming: the stored catalogue stays; `dares catalog push` changes it")
            learner = establish(queue, archive, catalog, start, changes, join)
            queue.make_room(learner.terms, learner.settings.batching.max_staleness)
            remote = RemoteKeyholder(keyholder) if keyholder else None
            name = f"{socket.gethostname()} {listener.getsockname()[:2]}"
            trainer = Trainer(queue, archive, catalog, remote, changes.get("agent"), name)
            app = server_app(queue, catalog, trainer, roles, access.origins, access.rate)
            with storage.watching(queue, own), polling(queue, catalog, subscription):
                web.run(app, listener, address, announce)
