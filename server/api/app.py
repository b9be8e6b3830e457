"""The HTTP API, put together. Nothing in it stores or logs who is asking."""

import asyncio
import threading
from asyncio import to_thread
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager

from fastapi import FastAPI

from dares.server.api.catalog import catalog_routes
from dares.server.api.metrics import Metrics
from dares.server.api.model import model_routes
from dares.server.api.modules import module_routes
from dares.server.api.operator import operator_routes
from dares.server.api.published import Published
from dares.server.api.status import Arrivals, Monitor
from dares.server.api.updates import update_routes
from dares.server.api.waiters import Waiters
from dares.server.hosting.application import new_app, refusals
from dares.server.hosting.guards import DEFAULT_RATE, RateLimit
from dares.server.hosting.headers import editing_headers
from dares.server.hosting.keys import Roles
from dares.server.hosting.origins import as_origin, for_origins
from dares.server.storage.catalog import CatalogLog
from dares.server.storage.editing import CatalogWriter
from dares.server.storage.head import Publication
from dares.server.storage.queue import Queue
from dares.server.storage.timeline import SAMPLE_SECONDS
from dares.server.trainer import Trainer
from dares.shared.io.headers import OWN_HEADERS

FOLLOW_SECONDS = 1.0  # between looks at whether the shortlist is due
STOP_SECONDS = 5  # a learner that is stuck on the network is left behind, which is safe


def server_app(
    queue: Queue,
    catalog: CatalogLog,
    trainer: Trainer,
    roles: Roles,
    origins: Sequence[str] = (),
    rate: float = DEFAULT_RATE,
) -> FastAPI:
    """`roles` holds the `admin` and `join` keys. `origins` are web pages that may call the API."""
    published, metrics = Published(queue, catalog, trainer.request_repair), Metrics()
    waiters, arrivals = Waiters(queue, published), Arrivals()
    monitor = Monitor(queue, published, trainer, arrivals)

    def notice(publication: Publication) -> None:
        published.notice(publication)
        waiters.notice(publication.commit)

    @asynccontextmanager
    async def learning(_: FastAPI) -> AsyncIterator[None]:
        await published.choose_shortlist()  # or the first devices would get the whole catalogue
        await monitor.sample()  # the timeline begins before the first update
        loop = asyncio.get_running_loop()
        trainer.on_commit = lambda publication: loop.call_soon_threadsafe(notice, publication)
        thread = threading.Thread(target=trainer.run, name="learner", daemon=True)
        thread.start()
        choosing = _every(FOLLOW_SECONDS, published.choose_shortlist)
        chores = waiters.follow(), choosing, _every(SAMPLE_SECONDS, monitor.sample)
        tasks = list(map(asyncio.create_task, chores))
        yield
        for task in tasks:
            task.cancel()
        trainer.stop()
        await to_thread(thread.join, STOP_SECONDS)

    app = new_app("dares", lifespan=learning, responses=refusals(429))
    app.state.on_stop = waiters.close
    app.include_router(update_routes(queue, published, waiters, trainer, arrivals, roles))
    app.include_router(model_routes(published, roles))
    app.include_router(catalog_routes(published, CatalogWriter(queue, catalog), roles))
    app.include_router(operator_routes(monitor, metrics, roles))
    app.include_router(module_routes())
    if rate:
        app.add_middleware(RateLimit, rate=rate)
    app.add_middleware(metrics.middleware)
    app.add_middleware(editing_headers, monitor.mark_doubt)
    if origins:
        exposed = ["Date", "ETag", "Retry-After", *OWN_HEADERS]
        app.add_middleware(for_origins, list(map(as_origin, origins)), exposed)
    return app


async def _every(seconds: float, chore: Callable[[], Awaitable[None]]) -> None:
    while True:
        await asyncio.sleep(seconds)
        await chore()
