"""The keyholder as a server reaches it."""

from typing import NamedTuple, Protocol

from dares.shared.io.connection import Connection
from dares.shared.io.parsing import parse
from dares.shared.privacy.scheme import max_update_bytes
from dares.shared.protocol.keyholder import (
    MAX_OFFER_BYTES,
    Answer,
    Check,
    Finding,
    KeyholderStatus,
    Offer,
)


class AnyKeyholder(Protocol):
    def verify(self, check: Check) -> Finding: ...

    def answer(self, offer: Offer) -> Answer: ...

    def status(self) -> KeyholderStatus: ...


class RemoteKeyholder(NamedTuple):
    connection: Connection

    def verify(self, check: Check) -> Finding:
        reply = self.connection.request("POST", "/v1/checks", content=check.model_dump_json())
        return parse(Finding, reply.body, "the keyholder's finding")

    def answer(self, offer: Offer) -> Answer:
        body, limit = offer.model_dump_json(), MAX_OFFER_BYTES + max_update_bytes(offer.terms)
        reply = self.connection.request("POST", "/v1/offers", content=body, limit=limit)
        return Answer.from_bytes(reply.body, offer)

    def status(self) -> KeyholderStatus:
        return self.connection.fetch(KeyholderStatus, "/v1/status", "the keyholder's status")
