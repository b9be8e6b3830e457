"""What the learner and the keyholder say to each other."""

from typing import Annotated, NamedTuple, Self

from pydantic import BaseModel, Field

from dares.shared.errors import ProtocolError
from dares.shared.io.parsing import Checked, pack, parse, unpack
from dares.shared.protocol.terms import DEFAULT_BATCH_SIZE, Budget, Terms
from dares.shared.protocol.update import ENVELOPE_BYTES, ID_PATTERN, Payload

MAX_OFFERED = 20_000
MAX_REPORTS = 32
MAX_OFFER_BYTES = 2**12 + MAX_OFFERED * (2 * ENVELOPE_BYTES + 64)


class Offer(Checked):
    terms: Terms
    envelopes: dict[Annotated[str, Field(pattern=ID_PATTERN)], str] = Field(
        max_length=MAX_OFFERED, description="By update id, oldest first, in hexadecimal."
    )
    mark: str = Field("", max_length=64, description="That of the latest batch heard of.")
    spoiled: dict[Annotated[str, Field(pattern=ID_PATTERN)], bool] = Field(
        {}, max_length=MAX_REPORTS, description="For earlier batches: was the sum impossible?"
    )


class Verdict(BaseModel):
    """Offered updates that are neither members nor unusable are deferred."""

    members: list[str]
    unusable: dict[str, str]
    need: int
    batch: str = ""  # names the members, in hexadecimal
    mark: str = ""  # how far the ledger has come; hearing it again reveals one that went back


class Answer(NamedTuple):
    verdict: Verdict
    masks: Payload | None = None  # the sum of the members' masks and the noise

    def to_bytes(self) -> bytes:
        tensors = self.masks._asdict() if self.masks else {}
        return pack(tensors, {"verdict": self.verdict.model_dump_json()})

    @classmethod
    def from_bytes(cls, data: bytes, offer: Offer) -> Self:
        tensors, metadata = unpack(data, "the keyholder's answer")
        verdict = parse(Verdict, metadata.get("verdict", ""), "the keyholder's answer")
        terms, members = offer.terms, set(verdict.members)
        expected = {
            "gradient": (terms.dtype.str, (terms.size,)),
            "counters": ("<i4", (terms.n_counters,)),
        }
        found = {name: (tensor.dtype.str, tensor.shape) for name, tensor in tensors.items()}
        if (
            not members | verdict.unusable.keys() <= offer.envelopes.keys()
            or members & verdict.unusable.keys()
            or len(members) != len(verdict.members)
            or (members and (len(members) != terms.batch_size or found != expected))
        ):
            raise ProtocolError("the keyholder's answer does not fit the offer")
        return cls(verdict, Payload(**tensors) if members else None)


class KeyholderPolicy(Checked):
    """The keyholder's own rules, which no server can change."""

    min_batch_size: int = Field(DEFAULT_BATCH_SIZE, ge=2)
    budget: Budget | None = None
    issuer: str | None = Field(None, pattern="^[0-9a-f]{64}$")  # requires signed identities
    rate: int | None = Field(None, ge=1)  # updates unmasked per device and hour


class KeyholderStatus(BaseModel):
    """What `GET /v1/status` answers at the keyholder."""

    policy: KeyholderPolicy
    key_ids: list[str]
    epsilon_spent: float | None
    suspended: int = 0  # devices that are shut out for spoiling batches
