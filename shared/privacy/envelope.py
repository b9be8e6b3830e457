"""The envelope: what a device tells the keyholder, sealed so that the server cannot read it."""

import hashlib
import struct
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey

from dares.shared.errors import SettingsError

SUITE = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_128_GCM)
LAYOUT = struct.Struct("<32s16s16sQQ32s32s64s")
KEY_ID_BYTES = 8
UNSIGNED = bytes(64)


class Claim(NamedTuple):
    seed: bytes  # of the mask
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


def seal(claim: Claim, update_id: str, key: X25519PublicKey) -> bytes:
    return key_id(key) + SUITE.encrypt(LAYOUT.pack(*claim), key, info=_info(update_id))


def unseal(envelope: bytes, update_id: str, keys: Mapping[bytes, X25519PrivateKey]) -> Claim | None:
    """The claim, or None if the envelope is for another key or another update, or was altered."""
    try:
        key = keys[envelope[:KEY_ID_BYTES]]
        return Claim(*LAYOUT.unpack(SUITE.decrypt(envelope[KEY_ID_BYTES:], key, _info(update_id))))
    except (KeyError, InvalidTag, ValueError, struct.error):
        return None


def _info(update_id: str) -> bytes:
    return b"dares envelope 1 " + update_id.encode()
