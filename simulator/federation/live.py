"""The live driver: a keyholder, a server and a fleet, as real processes on this machine."""

import copy
import secrets
import tempfile
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from dares.client.public.mirror import MAX_MODEL_BYTES
from dares.server.learning.learner import Learner
from dares.server.storage.catalog import CatalogLog
from dares.server.storage.location import Storage
from dares.server.storage.queue_redis import RedisQueue
from dares.server.storage.recovery import FirstStart, establish
from dares.shared.agents.registry import BUILT_IN
from dares.shared.catalog.features import Record
from dares.shared.errors import SettingsError
from dares.shared.io.connection import Connection
from dares.shared.io.files import split_keys
from dares.shared.protocol.model import Model
from dares.shared.settings import Settings
from dares.simulator.federation.fleet import Fleet
from dares.simulator.federation.processes import SCRATCH, Child
from dares.simulator.federation.turns import check_enough_devices, cuts_for
from dares.simulator.settings import Simulation
from dares.simulator.training import Job, Progress


@dataclass(frozen=True)
class LocalFederation:
    url: str
    join_key: str = field(repr=False)
    admin_key: str = field(repr=False)
    keyholder_key: str | None
    settings: Settings
    services: list[Child]

    def fleet(self, simulation: Simulation, visit_rate: float | None = None) -> Fleet:
        """Devices that agree to exactly the terms of this federation."""
        settings = self.settings
        client = {
            "keyholder": self.keyholder_key,
            "plain": settings.batching.plain,
            "min_batch_size": max(2, settings.batching.batch_size),
            "max_passes": settings.episodes.passes,
            "weak_episodes": True,
        }
        return Fleet(
            server=self.url,
            key=self.join_key,
            client=client,
            workers=simulation.workers,
            concurrency=simulation.in_flight(settings.batching.batch_size),
            seed=simulation.seed,
            by_time=simulation.order == "time",
            visit_rate=visit_rate,
            agent=_import_path(settings),
        )

    def check_running(self) -> None:
        for service in self.services:
            service.has_finished()


@contextmanager
def local_federation(
    learner: Learner,
    catalog: list[Record],
    *,
    redis: str | None = None,
    port: int = 0,
    join_key: str | None = None,
    admin_key: str | None = None,
    origins: Sequence[str] = (),
) -> Iterator[LocalFederation]:
    """Serve this learner on loopback. All of its state is temporary, in Redis too."""
    settings, terms = learner.settings, learner.terms
    join_key, admin_key = join_key or secrets.token_hex(24), admin_key or secrets.token_hex(24)
    token = secrets.token_hex(24)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="dares-")))
        storage = Storage(folder / "server", redis, f"dares-{secrets.token_hex(8)}", volatile=True)
        queue = stack.enter_context(closing(storage.open()))
        if isinstance(queue, RedisQueue):
            stack.callback(queue.destroy)
        seed = FirstStart(lambda: catalog, lambda _: _unthrottled(learner))
        establish(queue, storage.checkpoints, CatalogLog(queue), seed, {})

        def start(what: str, *arguments: object, **env: str) -> Child:
            env |= {"DARES_KEYHOLDER_TOKEN": token, SCRATCH: str(folder)}
            return stack.enter_context(Child(what, "dares", [*arguments, "--json"], env))

        services, mode, keyholder_key = [], ["--plain"], None
        if learner.scheme.masked:
            budget = terms.budget.model_dump() if terms.budget else {}
            options = {"state": folder / "keyholder", "port": 0, "min-batch-size": terms.batch_size}
            flags = [f"--{name}={value}" for name, value in (options | budget).items()]
            services.append(start("the keyholder", "keyholder", *flags))
            started = services[0].first_report()
            mode, keyholder_key = ["--keyholder", started["url"]], started["public_key"]
        if path := _import_path(settings):
            mode += ["--agent", path]
        server = start(
            "the server",
            *("serve", "--state", storage.state, "--port", port, *mode),
            *("--namespace", storage.namespace, "--volatile"),
            *("--rate-limit", 0),  # the whole fleet shares one address
            *(f"--cors-origin={origin}" for origin in origins),
            DARES_JOIN_KEY=join_key,
            DARES_ADMIN_KEY=admin_key,
            **({"DARES_REDIS": redis} if redis else {}),
        )
        url = server.first_report()["url"]
        keys = split_keys(join_key)[0], split_keys(admin_key)[0]
        yield LocalFederation(url, *keys, keyholder_key, settings, [*services, server])


def live_driver(job: Job, redis: str | None = None) -> Generator[Progress, None, None]:
    learner = job.learner
    cuts = cuts_for(job.population, learner.card.episodes, np.random.default_rng(0))
    check_enough_devices(sum(map(bool, cuts)), learner.terms.batch_size)
    with (
        local_federation(learner, job.catalog, redis=redis) as federation,
        closing(Connection(federation.url, federation.admin_key)) as admin,
        closing(
            federation.fleet(job.simulation).run(job.data, admin, lambda: job.stop, job.private)
        ) as fleet,
    ):

        def download() -> Model:
            """In the precision of a file, so that a saved run scores as this one does."""
            served = admin.request("GET", "/v1/model", limit=MAX_MODEL_BYTES).body
            return Model.from_bytes(Model.from_bytes(served).to_bytes())

        for status, _, planned, *_ in fleet:
            federation.check_running()
            if status:
                counts = status.applied, status.discarded
                updates = {"sent": status.accepted, "applied": counts[0], "discarded": counts[1]}
                progress = Progress(planned, updates, status.arms or {}, download)
                yield progress
        # Updates that still wait for a batch are discarded with the federation.
        updates, final = updates | {"discarded": updates["sent"] - updates["applied"]}, download()
    yield progress._replace(updates=updates, model=lambda: final)


def _unthrottled(learner: Learner) -> Learner:
    """A fleet sends as fast as it can, which is no reason to turn a real client away."""
    served, batching = copy.copy(learner), learner.settings.batching
    rate = {"updates_per_second": batching.updates_per_second or 1e9}
    served.settings = replace(learner.settings, batching=batching.model_copy(update=rate))
    return served


def _import_path(settings: Settings) -> str | None:
    """How other processes find an agent of the user's own."""
    agent = settings.agent
    if agent in BUILT_IN.values():
        return None
    if agent.__module__ == "__main__" or "." in agent.__qualname__:
        raise SettingsError("for a live run, define the agent at the top of an importable module")
    return f"{agent.__module__}:{agent.__qualname__}"
