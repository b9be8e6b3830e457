"""Bearer keys. There is no default: each is given, or generated on first start."""

import hmac
import logging
import secrets
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from fastapi import HTTPException
from fastapi.requests import HTTPConnection
from fastapi.security import HTTPBearer

from dares.shared.errors import SettingsError
from dares.shared.io.files import IN_FILE, split_keys, write_private

MIN_KEY_LENGTH = 8
REREAD_SECONDS = 1.0
CHALLENGE = {"WWW-Authenticate": "Bearer"}
Roles = Mapping[str, Iterable[str]]
log = logging.getLogger(__name__)


class Keys:
    """The keys that open one door. Listing several, separated by commas, lets them rotate.

    A file of keys is read again while the service runs. If it is spoiled, the last good keys stay.
    """

    def __init__(self, given: str | None, path: Path) -> None:
        self._given, self._name = given or f"{IN_FILE}{path}", path.name
        file = Path(self._given.removeprefix(IN_FILE))
        if self._given.startswith(IN_FILE) and not file.exists():
            write_private(file, f"{secrets.token_hex(24)}\n".encode(), replace=False)
        self._keys, self._read_at = self._read(), time.monotonic()

    def __iter__(self) -> Iterator[str]:
        if time.monotonic() > self._read_at + REREAD_SECONDS:
            self._read_at = time.monotonic()
            try:
                self._keys = self._read()
            except SettingsError as error:
                log.warning("keeping the earlier keys: %s", error)
        return iter(self._keys)

    def _read(self) -> list[str]:
        keys = split_keys(self._given)
        if not keys or not all(len(key) >= MIN_KEY_LENGTH and key.isascii() for key in keys):
            raise SettingsError(
                f"each {self._name} is ASCII, of at least {MIN_KEY_LENGTH} characters"
            )
        return keys


def role_of(roles: Roles, authorization: str | None) -> str | None:
    """A key that is listed twice has the later role, so list the weakest last."""
    scheme, _, key = (authorization or "").partition(" ")
    offered, found = key.strip().encode() if scheme.lower() == "bearer" else b"", None
    for role, keys in roles.items():
        if any(hmac.compare_digest(offered, known.encode()) for known in keys):
            found = role
    return found


class RoleCheck(HTTPBearer):
    """A dependency that gives the role of the request's key, and refuses all but `allowed`."""

    def __init__(self, roles: Roles, *allowed: str) -> None:
        """The API's description names the first of `allowed`, so list the weakest first."""
        super().__init__(scheme_name=allowed[0], description=f"The {' or the '.join(allowed)} key.")
        self._roles, self._allowed = roles, allowed

    async def __call__(self, request: HTTPConnection) -> Any:
        role, wanted = role_of(self._roles, request.headers.get("authorization")), self._allowed[0]
        if role is None:
            detail = f"the {wanted} key is missing or wrong: send it as 'Authorization: Bearer KEY'"
            raise HTTPException(401, detail, CHALLENGE)
        if role not in self._allowed:
            raise HTTPException(403, f"this needs the {wanted} key")
        return role
