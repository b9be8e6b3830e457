"""A learner that real clients can call without a socket, a queue or a clock."""

import hashlib
from collections.abc import Callable, Sequence

import httpx

from dares.server.learning.batching import Batcher, Ticket
from dares.server.learning.learner import Learner
from dares.shared.catalog.features import Record
from dares.shared.io.headers import CATALOG_HEADER
from dares.shared.protocol.catalog import CatalogChange
from dares.shared.protocol.update import Payload, Receipt, Update

URL = "http://localhost"  # nothing connects to it


class Loopback(httpx.BaseTransport):
    """Serves one fixed catalogue, and takes plain updates: masks would cancel in the same sums."""

    def __init__(
        self, learner: Learner, catalog: Sequence[Record], clock: Callable[[], float]
    ) -> None:
        self._learner, self._clock = learner, clock
        listing = {"origin": "loopback", "version": 1, "full": True, "items": catalog}
        self._catalog = CatalogChange.model_validate(listing)
        self._batcher = Batcher(learner)
        self._payloads: dict[str, Payload] = {}
        self._receipts: dict[str, Receipt] = {}
        self._publish()

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        path = request.url.path
        if path == "/v1/model":
            headers = {CATALOG_HEADER: f"{self._catalog.origin}.{self._catalog.version}"}
            if request.headers.get("If-None-Match") == self._etag:
                return httpx.Response(304, headers=headers)
            return httpx.Response(200, headers=headers, content=self._model)
        if path == "/v1/catalog":
            return httpx.Response(200, content=self._catalog.model_dump_json())
        name = path.rpartition("/")[2]
        if request.method == "POST":
            update = Update.from_bytes(request.read())
            if not self._batcher.admit(Ticket(label=update.label)):
                return httpx.Response(409)
            name = update.label.id
            self._payloads[name] = update.payload
            for members, receipt, _ in self._batcher.settle(self._summed, self._clock()):
                self._receipts |= {ticket.label.id: receipt for ticket in members}
                self._publish()
        receipt = self._receipts.get(name) or Receipt(state="queued")
        status = 202 if receipt.state == "queued" else 200
        return httpx.Response(status, content=receipt.model_dump_json())

    def _summed(self, members: list[Ticket]) -> Payload:
        return self._learner.scheme.add(self._payloads.pop(ticket.label.id) for ticket in members)

    def _publish(self) -> None:
        self._model = self._learner.model().to_bytes()
        self._etag = f'"{hashlib.sha256(self._model).hexdigest()}"'
