"""The keyholder as a server reaches it."""

import re
import threading
import time
from collections import deque
from concurrent.futures import Future
from typing import Any, Protocol

from dares.shared.errors import ProtocolError, ServiceError
from dares.shared.io.connection import Connection
from dares.shared.io.parsing import parse
from dares.shared.privacy.scheme import max_update_bytes
from dares.shared.protocol.keyholder import (
    CLOCK_HEADER,
    MAX_OFFER_BYTES,
    Answer,
    Check,
    CheckList,
    Finding,
    FindingList,
    KeyholderStatus,
    Offer,
)
from dares.shared.protocol.skew import keyholder_skew, lead
from dares.shared.protocol.terms import Terms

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
            reply = self._timely("/v1/checks", group[0][0].terms, content=body)
            findings = parse(FindingList, reply, "the keyholder's findings").root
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
        reply = self._timely("/v1/offers", offer.terms, content=body, limit=limit)
        return Answer.from_bytes(reply, offer)

    def status(self) -> KeyholderStatus:
        body, ahead = self._request("GET", "/v1/status")
        told = parse(KeyholderStatus, body, "the keyholder's status", extra="ignore")
        return told.model_copy(update={"ahead": ahead})

    def _timely(self, path: str, terms: Terms, **options: Any) -> bytes:
        """A judgement by another clock is not acted on, so the updates stay queued."""
        body, ahead = self._request("POST", path, **options)
        if skew := keyholder_skew(ahead, terms):
            raise ServiceError(skew)
        return body

    def _request(self, method: str, path: str, **options: Any) -> tuple[bytes, float]:
        """With the lead of the keyholder's clock. One of an earlier release tells no time."""
        sent = time.monotonic()
        reply = self.connection.request(method, path, **options)
        now, told = time.time(), reply.headers.get(CLOCK_HEADER, "")
        if not re.fullmatch(r"-?[0-9]{1,12}(\.[0-9]+)?", told):
            return reply.body, 0.0
        return reply.body, lead(float(told), now - (time.monotonic() - sent), now)
