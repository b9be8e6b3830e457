"""Signed device identities, which stop one party from posing as many devices."""

import hashlib
from typing import NamedTuple, Self

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from dares.shared.errors import SettingsError

PSEUDONYM_BYTES = 16
SIGNED_PREFIX = b"dares identity 1 "


def pseudonym_of(name: str) -> bytes:
    return hashlib.sha256(name.encode()).digest()[:PSEUDONYM_BYTES]


class Identity(NamedTuple):
    """A secret of the device. It travels only inside envelopes."""

    pseudonym: bytes
    signature: bytes

    @classmethod
    def issue(cls, name: str, issuer: Ed25519PrivateKey) -> Self:
        pseudonym = pseudonym_of(name)
        return cls(pseudonym, issuer.sign(SIGNED_PREFIX + pseudonym))

    @classmethod
    def parse(cls, token: str) -> Self:
        try:
            raw = bytes.fromhex(token)
        except (TypeError, ValueError):
            raw = b""
        if len(raw) != PSEUDONYM_BYTES + 64:
            raise SettingsError("an identity is the token that `dares identity issue` prints")
        return cls(raw[:PSEUDONYM_BYTES], raw[PSEUDONYM_BYTES:])

    def token(self) -> str:
        return (self.pseudonym + self.signature).hex()

    def is_signed_by(self, issuer: Ed25519PublicKey) -> bool:
        try:
            issuer.verify(self.signature, SIGNED_PREFIX + self.pseudonym)
        except InvalidSignature:
            return False
        return True
