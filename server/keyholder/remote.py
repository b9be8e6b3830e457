"""The keyholder as the learner reaches it."""

from typing import NamedTuple, Protocol

from dares.shared.io.connection import Connection
from dares.shared.protocol.keyholder import MAX_OFFER_BYTES, Answer, KeyholderStatus, Offer
from dares.shared.protocol.update import max_update_bytes


class AnyKeyholder(Protocol):
    def answer(self, offer: Offer) -> Answer: ...

    def status(self) -> KeyholderStatus: ...


class RemoteKeyholder(NamedTuple):
    connection: Connection

    def answer(self, offer: Offer) -> Answer:
        body, limit = offer.model_dump_json(), MAX_OFFER_BYTES + max_update_bytes(offer.terms)
        reply = self.connection.request("POST", "/v1/offers", content=body, limit=limit)
        return Answer.from_bytes(reply.body, offer)

    def status(self) -> KeyholderStatus:
        return self.connection.fetch(KeyholderStatus, "/v1/status", "the keyholder's status")
