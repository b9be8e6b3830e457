"""A learner that real clients can call without a socket, a queue or a clock."""

import hashlib
from collections.abc import Sequence

import httpx

from dares.server.learning.learner import Learner, is_stale
from dares.shared.catalog.features import Record
from dares.shared.privacy.rounding import add
from dares.shared.protocol.catalog import CatalogChange
from dares.shared.protocol.update import Receipt, Update

URL = "http://localhost"  # nothing connects to it


class Loopback(httpx.BaseTransport):
    """Serves one fixed catalogue, and takes plain updates: masks would cancel in the same sums."""

    def __init__(self, learner: Learner, catalog: Sequence[Record]) -> None:
        self._learner = learner
        listing = {"origin": "loopback", "version": 1, "full": True, "items": catalog}
        self._catalog = CatalogChange.model_validate(listing)
        self._queue: list[Update] = []
        self._receipts: dict[str, Receipt] = {}
        self._publish()

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        path = request.url.path
        if path == "/v1/model":
            headers = {"X-Dares-Catalog": f"{self._catalog.origin}.{self._catalog.version}"}
            if request.headers.get("If-None-Match") == self._etag:
                return httpx.Response(304, headers=headers)
            return httpx.Response(200, headers=headers, content=self._model)
        if path == "/v1/catalog":
            return httpx.Response(200, content=self._catalog.model_dump_json())
        name = path.rpartition("/")[2]
        if request.method == "POST":
            update, learner = Update.from_bytes(request.read()), self._learner
            if is_stale(update.label, learner.step, learner.settings.batching.max_staleness):
                return httpx.Response(409)
            self._admit(update)
            name = update.label.id
        receipt = self._receipts[name]
        status = 202 if receipt.state == "queued" else 200
        return httpx.Response(status, content=receipt.model_dump_json())

    def _admit(self, update: Update) -> None:
        terms = self._learner.terms
        self._queue.append(update)
        self._receipts[update.label.id] = Receipt(state="queued")
        if len(self._queue) == terms.batch_size:
            labels = [member.label for member in self._queue]
            total = add((member.payload for member in self._queue), terms)
            receipt = self._learner.apply(total, labels)
            self._receipts |= {label.id: receipt for label in labels}
            self._queue = []
            self._publish()

    def _publish(self) -> None:
        self._model = self._learner.model().to_bytes()
        self._etag = f'"{hashlib.sha256(self._model).hexdigest()}"'
