"""The keyholder as a server reaches it."""

import threading
import time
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

GROUP = 16  # checks of the largest model that fit into a request
LINGER_SECONDS = 0.005  # for more checks to gather, while they come side by side


class AnyKeyholder(Protocol):
    def verify(self, check: Check) -> Finding: ...

    def answer(self, offer: Offer) -> Answer: ...

    def status(self) -> KeyholderStatus: ...


class RemoteKeyholder:
    def __init__(self, connection: Connection) -> None:
        self.connection, self._busy = connection, False
        self._ready, self._asking = deque[tuple[Check, Future[Finding]]](), threading.Lock()

    def verify(self, check: Check) -> Finding:
        """A request costs as much as a check, so a thread asks for all that are waiting too."""
        own = Future[Finding]()
        self._ready.append((check, own))
        with self._asking:
            while not own.done():
                if self._busy and len(self._ready) < GROUP // 2:
                    time.sleep(LINGER_SECONDS)
                group = [self._ready.popleft() for _ in range(min(GROUP, len(self._ready)))]
                self._ask(group)
                self._busy = len(group) + len(self._ready) > 1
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
