"""An update on the wire: one episode's gradient and counters, and nothing about its owner."""

from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from dares.shared.arrays import Array
from dares.shared.errors import ProtocolError
from dares.shared.io.parsing import Checked, pack, parse, unpack

ID_PATTERN = r"^[0-9a-f]{32}$"
MAX_WAIT = 30.0  # seconds that a request may wait for its update to be settled


class Payload(NamedTuple):
    """An update's numbers. Masks, and sums of payloads, have the same form."""

    gradient: Array  # [terms.size]
    counters: Array  # [terms.n_counters], in `terms.counter_unit`


class Label(Checked):
    """The part of an update that the server may read."""

    id: Annotated[str, Field(pattern=ID_PATTERN)]  # random; a retry has the same one
    version: int = Field(ge=0, lt=2**63)  # of the model that the gradient is for
    step: int = Field(ge=0, lt=2**63)  # of that model
    terms: str = Field(default="", max_length=16)  # `Terms.short_digest` of that model


class Receipt(BaseModel):
    """What became of an update."""

    model_config = ConfigDict(frozen=True)

    state: Literal["queued", "applied", "discarded"]
    version: int | None = None  # the first model that includes an applied update
    reason: str | None = None  # why it was discarded


@dataclass(frozen=True, eq=False)
class Update:
    label: Label
    payload: Payload
    envelope: bytes = b""  # for the keyholder; empty in a plain update
    proof: bytes = b""  # the server's share of it; a plain update has none

    def to_bytes(self) -> bytes:
        tensors = self.payload._asdict() | {"envelope": np.frombuffer(self.envelope, np.uint8)}
        if self.proof:
            tensors["proof"] = np.frombuffer(self.proof, np.uint8)
        return pack(tensors, {name: str(value) for name, value in self.label})

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        tensors, metadata = unpack(data, "the update")
        proof = tensors.pop("proof", np.empty(0)).tobytes()
        if tensors.keys() != {"gradient", "counters", "envelope"}:
            raise ProtocolError("an update has the tensors gradient, counters, envelope and proof")
        label = parse(Label, metadata, "the update's metadata")
        payload = Payload(tensors["gradient"], tensors["counters"])
        return cls(label, payload, tensors["envelope"].tobytes(), proof)


def discarded(reason: str) -> Receipt:
    return Receipt(state="discarded", reason=reason)
