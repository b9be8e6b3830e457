"""The envelope: what a device tells the keyholder, sealed so that the server cannot read it.

Once an update is verified, a voucher takes its place: the claim alone, sealed by the keyholder to
itself. So the keyholder stores nothing about an update until it joins a batch.
"""

import hashlib
import hmac
import struct
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESSIV

from dares.shared.errors import SettingsError

SUITE = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_128_GCM)
LAYOUT = struct.Struct("<32s16s16sQQ32s32s64s")
KEY_ID_BYTES = 8
ENVELOPE_BYTES = KEY_ID_BYTES + 32 + LAYOUT.size + 96 + 16  # with a key, three seeds and a tag
UNSIGNED = bytes(64)

PrivateKeys = Mapping[bytes, X25519PrivateKey]  # by id


class Claim(NamedTuple):
    seed: bytes  # of the mask: the first of the four that make the keyholder's share
    pseudonym: bytes  # the same for all of a device's updates
    tag: bytes  # the same for every attempt to send one pass of one episode
    expires: int  # Unix seconds, coarse
    version: int  # of the model that the gradient is for
    model: bytes  # that model's SHA-256
    terms: bytes  # `Terms.digest()`
    signature: bytes = UNSIGNED  # the issuer's, over the pseudonym


@lru_cache(16)
def parse_public_key(text: str) -> X25519PublicKey:
    try:
        key = X25519PublicKey.from_public_bytes(bytes.fromhex(text))
        X25519PrivateKey.generate().exchange(key)  # fails for a point of small order, such as zero
    except (TypeError, ValueError):
        raise SettingsError(
            "a keyholder's public key is the 64 hexadecimal digits that `dares keyholder` prints"
        ) from None
    return key


def key_id(key: X25519PublicKey) -> bytes:
    return hashlib.sha256(key.public_bytes_raw()).digest()[:KEY_ID_BYTES]


def seal(claim: Claim, seeds: bytes, update: str, public: bytes, key: X25519PublicKey) -> bytes:
    """`seeds` are the other three. It opens only beside this update's id and public share."""
    return key_id(key) + SUITE.encrypt(LAYOUT.pack(*claim) + seeds, key, _info(update, public))


def unseal(
    envelope: bytes, update: str, public: bytes, keys: PrivateKeys
) -> tuple[Claim, bytes] | None:
    """With all four seeds. None if it is for another key or another update, or was altered."""
    try:
        key = keys[envelope[:KEY_ID_BYTES]]
        text = SUITE.decrypt(envelope[KEY_ID_BYTES:], key, _info(update, public))
    except (KeyError, InvalidTag, ValueError):
        return None
    if len(envelope) != ENVELOPE_BYTES:
        return None
    claim = Claim(*LAYOUT.unpack_from(text))
    return claim, claim.seed + text[LAYOUT.size :]


def vouch(claim: Claim, update: str, envelope: bytes, keys: PrivateKeys) -> str:
    """Under the key that opened the envelope, so that deleting that key closes both."""
    name = envelope[:KEY_ID_BYTES]
    return (name + _cipher(keys[name]).encrypt(LAYOUT.pack(*claim), [update.encode()])).hex()


def redeem(voucher: str, update: str, keys: PrivateKeys) -> Claim | None:
    try:
        sealed = bytes.fromhex(voucher)
        cipher = _cipher(keys[sealed[:KEY_ID_BYTES]])
        return Claim(*LAYOUT.unpack(cipher.decrypt(sealed[KEY_ID_BYTES:], [update.encode()])))
    except (KeyError, InvalidTag, ValueError):
        return None


def _cipher(key: X25519PrivateKey) -> AESSIV:
    return AESSIV(hmac.digest(key.private_bytes_raw(), b"dares voucher 1", "sha256"))


def _info(update: str, public: bytes) -> bytes:
    return b"dares envelope 2 " + hashlib.sha256(update.encode() + public).digest()
