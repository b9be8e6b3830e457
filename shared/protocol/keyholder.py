"""What the server and the keyholder say to each other."""

from typing import Annotated, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field, RootModel

from dares.shared.errors import ProtocolError
from dares.shared.io.parsing import Checked, pack, parse, unpack
from dares.shared.protocol.terms import DEFAULT_BATCH_SIZE, Budget, Terms
from dares.shared.protocol.update import ID_PATTERN, Payload

MAX_OFFERED = 20_000
MAX_OFFER_BYTES = 2**12 + MAX_OFFERED * 600
CLOCK_HEADER = "X-Dares-Clock"  # the keyholder's Unix time; a proxy writes its own into `Date`
BASE64 = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

UpdateId = Annotated[str, Field(pattern=ID_PATTERN)]


class Check(Checked):
    """The server's part in verifying one update."""

    model_config = BASE64

    terms: Terms
    update: UpdateId
    envelope: bytes
    public: bytes  # PINE's public share
    key: bytes  # its verification key, which is the same whenever this update is verified
    share: bytes  # the server's share of the verifier


class Finding(BaseModel):
    model_config = BASE64

    fault: str = Field(default="", pattern="^[a-z_]{0,32}$")  # a reason to discard it
    voucher: str = Field(default="", max_length=512)  # otherwise this lets it join a batch
    seeds: bytes = b""  # of the joint randomness, which must be those that the server used


class CheckList(RootModel[list[Check]]):
    """Those that were ready together share a request."""


class FindingList(RootModel[list[Finding]]):
    pass


class Offer(Checked):
    terms: Terms
    vouchers: dict[UpdateId, str] = Field(max_length=MAX_OFFERED, description="The first go first.")
    mark: str = Field("", max_length=64, description="That of the latest batch heard of.")


class Verdict(BaseModel):
    """Offered updates that are neither members nor unusable are deferred."""

    members: list[str]
    unusable: dict[str, str]
    need: int
    early: int = 0  # deferred updates that were sealed by a clock ahead of the keyholder's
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
            "gradient": ("<u4", (terms.size,)),
            "counters": ("<u4", (terms.n_counters,)),
        }
        found = {name: (tensor.dtype.str, tensor.shape) for name, tensor in tensors.items()}
        if (
            not members | verdict.unusable.keys() <= offer.vouchers.keys()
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
    proof_version: int = 0
    epsilon_spent: float | None
    ahead: float = Field(default=0.0, exclude=True)  # its clock's lead, as the asker measured it
