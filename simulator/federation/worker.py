"""One process of a live fleet: real clients, each with one user's rows in a store of its own.

As a program, it takes a folder with the data, reads its orders from standard input, and reports as
JSON lines on standard output.
"""

import hashlib
import json
import os
import sys
import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import httpx
import numpy as np
from pydantic import BaseModel, Field

from dares.client.client import Client
from dares.client.public.mirror import Mirror
from dares.client.public.view import NO_FIELDS
from dares.client.storage.store import Store
from dares.shared.data.dataset import Dataset
from dares.shared.data.loading import load_dataset, records_of
from dares.shared.errors import DaresError, ServiceError
from dares.shared.io.connection import Connection, is_loopback
from dares.shared.io.database import MEMORY
from dares.shared.protocol.status import fetch_status
from dares.simulator.federation.device import SimulatedClient
from dares.simulator.federation.turns import TurnQueue, cuts_for, turns_for
from dares.simulator.population import Population, rows_by_user

PATIENCE = 0.25  # seconds to wait for an update before asking why it waits
OUTAGE_SECONDS = 60  # how long the server may be away
OPEN_CLIENTS = 64  # idle ones kept open; each holds three files


Report = dict[str, Any]  # `state` (working, blocked or done), and turns `planned` and `sent`


class Orders(BaseModel):
    server: str
    key: str = Field(repr=False)
    client: dict[str, Any]  # options of each `Client`
    concurrency: int = 64
    seed: int = 0
    by_time: bool = False
    agent: str | None = None
    secret: str = Field(default="", repr=False)  # of this fleet; each device's own derives from it
    shard: int = 0
    workers: int = 2


class Worker:
    def __init__(
        self, orders: Orders, data: Dataset, stores: Path, report: Callable[[Report], None]
    ) -> None:
        self._orders, self._data, self._stores, self._tell = orders, data, stores, report
        self.stopping = False  # set it to start no more episodes
        secure = orders.server.startswith("https")
        self._http = httpx.Client(verify=secure, trust_env=secure)
        if is_loopback(httpx.URL(orders.server).host):  # where bytes cost less than gzip does
            self._http.headers["Accept-Encoding"] = "identity"
        allow_http = orders.client.get("allow_http", False)
        self._server = Connection(orders.server, orders.key, allow_http=allow_http, http=self._http)
        # The model and the catalogue are public, so the devices of a process share one copy.
        self._mirror = Mirror(Store(MEMORY), orders.agent)
        model = self._mirror.refresh(self._server).model
        assert model is not None
        self._alone = model.card.terms.batch_size == 1
        self._rows, (self._order, self._starts) = data.to_pandas(), rows_by_user(data)

        # Every worker draws the same turns, and takes those of its own devices.
        card, rng = model.card, np.random.default_rng([orders.seed, 2])
        passes = min(card.episodes.passes, orders.client.get("max_passes", 1))
        card = card.model_copy(
            update={"episodes": card.episodes.model_copy(update={"passes": passes})}
        )
        population = Population.of(data, NO_FIELDS)
        cuts = cuts_for(population, card.episodes, rng)
        turns = turns_for(cuts, population, card, rng, by_time=orders.by_time)
        self._turns = [device for device in turns if device % orders.workers == orders.shard]
        self._turn_queue = TurnQueue(self._turns)
        self._flying: dict[int, Client] = {}
        self._idle: OrderedDict[int, Client] = OrderedDict()
        self._interrupted: int | None = None  # a turn that an outage cut short is taken again
        self._sent, self._reported = 0, 0.0

    def run(self) -> None:
        try:
            self._take_turns()
        finally:
            for client in (*self._flying.values(), *self._idle.values()):
                client.close()
            self._http.close()

    def _take_turns(self) -> None:
        room, away_since = self._orders.concurrency, None
        self._report("working")
        while True:
            try:
                while len(self._flying) < room and self._launch():
                    pass
                if not self._flying:
                    return self._report("done")
                room = self._orders.concurrency
                if not self._land():
                    # Other workers may have finished, and left batches to this one alone.
                    need = fetch_status(self._server).need
                    room = len(self._flying) + need
                    if need and not self._launch():
                        self._report("blocked")
                away_since = None
            except ServiceError:
                away_since = away_since or time.monotonic()
                if time.monotonic() - away_since > OUTAGE_SECONDS:
                    raise
                time.sleep(PATIENCE)

    def _launch(self) -> bool:
        """The next device fetches the model and sends one episode."""
        if self._interrupted is None and not self.stopping:
            self._interrupted = self._turn_queue.take()
        if (device := self._interrupted) is None:
            return False
        client = self._idle[device] = self._idle.get(device) or self._open(device)
        report = client.sync(PATIENCE if self._alone else 0.0, limit=1)
        self._flying[device], self._interrupted = self._idle.pop(device), None
        self._sent += report.sent
        if not report.outstanding:
            self._release(device)
        if time.monotonic() > self._reported + PATIENCE:
            self._report("working")
        return True

    def _land(self) -> bool:
        """Wait for the oldest update, then release every device whose batch has been applied."""
        landed = False
        for device, client in list(self._flying.items()):
            if not client.settle(0.0 if landed else PATIENCE):
                break
            self._release(device)
            landed = True
        return landed

    def _release(self, device: int) -> None:
        self._idle[device] = self._flying.pop(device)
        self._turn_queue.release(device)
        if len(self._idle) > OPEN_CLIENTS:
            self._idle.popitem(last=False)[1].close()

    def _open(self, device: int) -> Client:
        orders, path = self._orders, self._stores / f"{device}.db"
        new = not path.exists()
        profile = None
        if new:
            (profile,) = records_of(self._data.users.iloc[[device]][list(self._data.schema.user)])
        client = SimulatedClient(
            orders.server,
            path,
            key=orders.key,
            profile=profile,
            http=self._http,
            mirror=self._mirror,
            seed=orders.seed * len(self._starts) + device if new else None,
            **orders.client,
        )
        client.store.skip_syncs()
        if new:
            # A shard that starts again makes the same episodes under the same tags, so the
            # keyholder refuses those that it has already unmasked.
            own = hashlib.sha256(f"{orders.secret} {device}".encode())
            client.store.set_fact("secret", own.hexdigest())
            rows = self._order[self._starts[device] : self._starts[device + 1]]
            names = self._data.schema.context
            client.import_history(
                {**row, "context": {name: row[name] for name in names if name in row}}
                for row in records_of(self._rows.iloc[rows])
            )
        return client

    def _report(self, state: str) -> None:
        self._reported = time.monotonic()
        self._tell({"state": state, "planned": len(self._turns), "sent": self._sent})


def main() -> None:
    try:
        orders, folder = Orders.model_validate_json(sys.stdin.readline()), Path(sys.argv[1])
        data = load_dataset(folder / "data")
        worker = Worker(orders, data, folder / "stores", lambda r: print(json.dumps(r), flush=True))

        def listen() -> None:
            for _ in sys.stdin:  # any line asks it to start no more episodes
                worker.stopping = True
            os._exit(0)  # the parent is gone

        threading.Thread(target=listen, daemon=True).start()
        worker.run()
    except DaresError as error:
        print(f"error: {error}", file=sys.stderr, flush=True)
        os._exit(1)
    os._exit(0)  # the listening thread holds standard input, so a normal exit could hang


if __name__ == "__main__":
    main()
