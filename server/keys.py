"""Bearer keys. There is no default: each is given, or generated on first start."""

import hmac
import secrets
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Annotated

from fastapi import Depends, HTTPException
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from dares.shared.errors import SettingsError
from dares.shared.files import IN_FILE, split_keys, write_private

MIN_KEY_LENGTH = 8
Credentials = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


def load_keys(given: str | None, path: Path) -> list[str]:
    """The keys that open one door. Several, separated by commas, let an operator rotate them."""
    given = given or f"{IN_FILE}{path}"
    if given.startswith(IN_FILE) and not (file := Path(given.removeprefix(IN_FILE))).exists():
        write_private(file, f"{secrets.token_hex(24)}\n".encode(), replace=False)
    keys = split_keys(given)
    if not keys or not all(len(key) >= MIN_KEY_LENGTH and key.isascii() for key in keys):
        raise SettingsError(f"each {path.name} is ASCII, of at least {MIN_KEY_LENGTH} characters")
    return keys


def role_check(roles: dict[str, list[str]], *allowed: str) -> Callable[..., Awaitable[str]]:
    """A dependency that gives the role of the request's key, and refuses all but `allowed`."""

    async def role_of(credentials: Credentials) -> str:
        offered = credentials.credentials.encode() if credentials else b""
        for role, keys in roles.items():
            if any(hmac.compare_digest(offered, key.encode()) for key in keys):
                if role not in allowed:
                    raise HTTPException(403, f"this needs the {allowed[0]} key")
                return role
        raise HTTPException(
            401,
            f"the {allowed[0]} key is missing or wrong: send it as 'Authorization: Bearer KEY'",
            {"WWW-Authenticate": "Bearer"},
        )

    return role_of
