"""The keyholder as a server reaches it."""

import threading
from collections import deque
from concurrent.futures import Future
from typing import Protocol

from dares.shared.errors import ProtocolError
from dares.shared.io.connection import Connection
from dares.shared.io.parsing import parse
from dares.shared.privacy.scheme import max_update_bytes
from dares.shared.protocol.keyholder import (
    MAX_OFFER_BYTES,
    Answer,
    Check,
    CheckList,
    Finding,
    FindingList,
    KeyholderStatus,
    Offer,
)


class AnyKeyholder(Protocol):
    def verify(self, check: Check) -> Finding: ...

    def answer(self, offer: Offer) -> Answer: ...

    def status(self) -> KeyholderStatus: ...


class RemoteKeyholder:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._ready, self._asking = deque[tuple[Check, Future[Finding]]](), threading.Lock()

    def verify(self, check: Check) -> Finding:
        """A request costs as much as a check, so a thread asks for all that are waiting too."""
        own = Future[Finding]()
        self._ready.append((check, own))
        with self._asking:
            if not own.done():
                self._ask([self._ready.popleft() for _ in range(len(self._ready))])
        return own.result()

    def _ask(self, group: list[tuple[Check, Future[Finding]]]) -> None:
        try:
            body = CheckList([check for check, _ in group]).model_dump_json()
            reply = self.connection.request("POST", "/v1/checks", content=body)
            findings = parse(FindingList, reply.body, "the keyholder's findings").root
            if len(findings) != len(group):
                raise ProtocolError("the keyholder's findings do not fit the checks")
        except Exception as error:  # it is raised in every thread that waits
            for _, future in group:
                future.set_exception(error)
        else:
            for (_, future), finding in zip(group, findings, strict=True):
                future.set_result(finding)

    def answer(self, offer: Offer) -> Answer:
        body, limit = offer.model_dump_json(), MAX_OFFER_BYTES + max_update_bytes(offer.terms)
        reply = self.connection.request("POST", "/v1/offers", content=body, limit=limit)
        return Answer.from_bytes(reply.body, offer)

    def status(self) -> KeyholderStatus:
        return self.connection.fetch(KeyholderStatus, "/v1/status", "the keyholder's status")
