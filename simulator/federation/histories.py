"""A worker that replays a data set: each device imports one user's rows, and sends them."""

import hashlib
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path

import numpy as np

from dares.client.client import Client
from dares.client.public.view import NO_FIELDS
from dares.client.storage.private import private_of
from dares.shared.data.dataset import Dataset
from dares.shared.data.loading import records_of
from dares.shared.protocol.status import fetch_status
from dares.simulator.federation.turns import TurnQueue, cuts_for, turns_for
from dares.simulator.federation.worker import PATIENCE, Orders, Report, Worker
from dares.simulator.population import Population, rows_by_user

OPEN_CLIENTS = 64  # idle ones kept open; each holds three files


class HistoryWorker(Worker):
    def __init__(
        self, orders: Orders, data: Dataset, stores: Path, report: Callable[[Report], None]
    ) -> None:
        super().__init__(orders, data, report)
        self._stores, self._alone = stores, self._card.terms.batch_size == 1
        self._rows, (self._order, self._starts) = data.to_pandas(), rows_by_user(data)

        # Every worker draws the same turns, and takes those of its own devices.
        card, rng = self._card, np.random.default_rng([orders.seed, 2])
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
        self._room = orders.concurrency

    def close(self) -> None:
        for client in (*self._flying.values(), *self._idle.values()):
            client.close()

    def _advance(self) -> bool:
        while len(self._flying) < self._room and self._launch():
            pass
        if not self._flying:
            return False
        self._room = self._orders.concurrency
        if not self._land():
            # Other workers may have finished, and left batches to this one alone.
            need = fetch_status(self._server).need
            self._room = len(self._flying) + need
            if need and not self._launch():
                self._report("blocked")
        return True

    def _counts(self) -> dict[str, int]:
        return {"planned": len(self._turns)}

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
        if (vector := private_of(client.store, self._mirror.view.agent)) is not None:
            self._private[device] = vector.tolist()
        if not report.outstanding:
            self._release(device)
        self._report_if_due()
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
        seed = orders.seed * len(self._starts) + device
        client = self._client(path, device if new else None, seed=seed if new else None)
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
