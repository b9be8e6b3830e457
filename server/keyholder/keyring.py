"""The keyholder's secrets: its private keys, one file each, and the secret behind its noise."""

import secrets
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from dares.shared.errors import ServiceError
from dares.shared.io.files import write_private
from dares.shared.privacy.envelope import key_id

SECRET_BYTES = 32
KEY_FILES = "keys/[0-9][0-9][0-9][0-9].secret"


def load_secret(path: Path) -> bytes:
    """Thirty-two bytes from the system's secure generator, made on first use."""
    if not path.exists():
        write_private(path, f"{secrets.token_hex(SECRET_BYTES)}\n".encode(), replace=False)
    try:
        secret = bytes.fromhex(path.read_text())
    except (OSError, ValueError) as error:
        raise ServiceError(f"cannot read the secret in {path}: {error}") from error
    if len(secret) != SECRET_BYTES:
        raise ServiceError(f"the secret in {path} is damaged: restore it from a backup")
    return secret


def load_issuer(path: Path) -> Ed25519PrivateKey:
    return Ed25519PrivateKey.from_private_bytes(load_secret(path))


class Keyring:
    """Every key in `keys/` opens envelopes. Delete one once no client has it pinned."""

    def __init__(self, state: Path) -> None:
        self._folder = state / "keys"
        self.noise_secret = load_secret(state / "noise.secret")
        if not self._paths():
            self.add_key()

    def add_key(self) -> str:
        """Make a new newest key, and give its public half."""
        number = max((int(path.stem) for path in self._paths()), default=0) + 1
        load_secret(self._folder / f"{number:04}.secret")
        return self.public_key()

    def private_keys(self) -> dict[bytes, X25519PrivateKey]:
        """By key id, oldest first. They are read afresh, so rotation needs no restart."""
        keys = [X25519PrivateKey.from_private_bytes(load_secret(path)) for path in self._paths()]
        return {key_id(key.public_key()): key for key in keys}

    def public_key(self) -> str:
        return [*self.private_keys().values()][-1].public_key().public_bytes_raw().hex()

    def _paths(self) -> list[Path]:
        return sorted(self._folder.parent.glob(KEY_FILES))
