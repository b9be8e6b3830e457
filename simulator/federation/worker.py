"""What every worker of a live fleet has: its orders, the server, and the model that it serves."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import httpx
from pydantic import BaseModel, Field

from dares.client.client import Client
from dares.client.public.mirror import MAX_MODEL_BYTES, Mirror
from dares.client.storage.store import Store
from dares.shared.agents.contract import with_checked_gradients
from dares.shared.agents.registry import named_agent
from dares.shared.data.dataset import Dataset
from dares.shared.data.loading import records_of
from dares.shared.errors import ServiceError
from dares.shared.io.connection import Connection, http_for, is_loopback
from dares.shared.io.database import MEMORY
from dares.shared.protocol.model import read_header
from dares.simulator.federation.device import SimulatedClient

PATIENCE = 0.25  # seconds to wait for an update before asking why it waits, and between reports
OUTAGE_SECONDS = 60  # how long the server may be away

# `state` (working, blocked or done), any of `FleetProgress`'s counts, and `private` vectors
Report = dict[str, Any]


class Orders(BaseModel):
    server: str
    key: str = Field(repr=False)
    client: dict[str, Any]  # options of each `Client`
    concurrency: int = 64
    seed: int = 0
    by_time: bool = False
    visit_rate: float | None = None  # of readers, a second; None to replay the data's rows
    agent: str | None = None
    secret: str = Field(default="", repr=False)  # of this fleet; each device's own derives from it
    shard: int = 0
    workers: int = 2


class Worker(ABC):
    def __init__(self, orders: Orders, data: Dataset, report: Callable[[Report], None]) -> None:
        self._orders, self._data, self._tell = orders, data, report
        self.stopping = False  # set it to start no more episodes
        self._http = http_for(orders.server)
        if is_loopback(httpx.URL(orders.server).host):  # where bytes cost less than gzip does
            self._http.headers["Accept-Encoding"] = "identity"
        allow_http = orders.client.get("allow_http", False)
        self._server = Connection(orders.server, orders.key, allow_http=allow_http, http=self._http)
        # The model and the catalogue are public, so the devices of a process share one copy.
        served = self._server.request("GET", "/v1/model", limit=MAX_MODEL_BYTES).body
        agent = named_agent(read_header(served).card.agent, orders.agent)
        self._mirror = Mirror(Store(MEMORY), with_checked_gradients(agent))
        self._card = self._mirror.refresh(self._server).loaded()[0].card
        self._sent, self._reported = 0, 0.0
        self._private: dict[int, list[float]] = {}  # for the simulation alone to score with

    def run(self) -> None:
        with closing(self._http), closing(self):
            self._report("working")
            away_since = None
            while True:
                try:
                    if not self._advance():
                        return self._report("done")
                    away_since = None
                except ServiceError:
                    away_since = away_since or time.monotonic()
                    if time.monotonic() - away_since > OUTAGE_SECONDS:
                        raise
                    time.sleep(PATIENCE)

    @abstractmethod
    def close(self) -> None:
        """Close every client."""

    @abstractmethod
    def _advance(self) -> bool:
        """Do a little of the work; False if none is left. An outage may cut it short."""

    @abstractmethod
    def _counts(self) -> dict[str, int]:
        """For a report, beside the updates sent."""

    def _client(self, store: Path | str, user: int | None, **options: Any) -> Client:
        """With the profile of this row of the data's users, or else as stored."""
        orders, profile = self._orders, None
        if user is not None:
            (profile,) = records_of(self._data.users.iloc[[user]][list(self._data.schema.user)])
        shared = {"key": orders.key, "http": self._http, "mirror": self._mirror, **orders.client}
        return SimulatedClient(orders.server, store, profile=profile, **shared, **options)

    def _report(self, state: str) -> None:
        self._reported = time.monotonic()
        last = {"private": [*self._private.items()]} if self._private and state != "working" else {}
        self._tell({"state": state, "sent": self._sent, **self._counts(), **last})

    def _report_if_due(self) -> None:
        if time.monotonic() > self._reported + PATIENCE:
            self._report("working")
