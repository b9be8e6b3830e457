"""Whether a server belongs to the federation whose queue it finds in a Redis.

A federation is known by the origins that its catalogue has had, which every state folder and
backup of it holds, and by its servers' keys. This guards against mistakes: whoever can reach the
Redis can write to it anyway.
"""

import hashlib
import secrets
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from pydantic import BaseModel, Field

from dares.server.storage.catalog import stored_origin
from dares.server.storage.checkpoint import Checkpoint
from dares.server.storage.documents import amend_document, read_document
from dares.server.storage.head import CHECKPOINT, HEAD, Head
from dares.server.storage.queue import Queue
from dares.shared.errors import DamagedError, ProtocolError, SettingsError

MEMBERS = "members"
REMEMBERED = 64  # origins, and keys
HASH_ROUNDS = 50_000  # a key that someone chose may be easy to guess


class Members(BaseModel):
    salt: str = Field(default_factory=lambda: secrets.token_hex(16))
    origins: list[str] = Field(default=[])
    keys: list[str] = Field(default=[])  # hashed


class Credentials(NamedTuple):
    """What a process has to show."""

    origins: Iterable[str]  # from its state folder, and `--federation`; "" for none
    keys: Iterable[Iterable[str]] = ()  # of each role, as they are when they are asked for
    given_join_key: bool = False  # no device can know one that was generated just now
    backup: str = ""  # the origin of a backup that it is to restore


def check_member(queue: Queue, own: Credentials, changes: Mapping[str, Any]) -> None:
    """Refuse a queue that is another federation's. `changes` are the settings to be adopted."""
    head, origin = queue.read(HEAD), stored_origin(queue)
    _, members = read_document(queue, MEMBERS, Members)
    known = [*filter(None, [*members.origins, origin])]
    if not (head.revision and known) or set(known) & {*own.origins, own.backup}:
        return
    way_out = f"If it does belong there, pass --federation {known[-1]}"
    if set(members.keys) & set(_hashed(own.keys, members.salt)):
        with suppress(DamagedError):
            if changes.get("plain") == (masked := Head.from_bytes(head.body).terms.masked):
                kind = "masked" if masked else "plain"
                raise SettingsError(
                    f"this Redis holds a federation with {kind} updates, which a server with a new "
                    f"state folder may not switch. Give a trial its own --namespace. {way_out}"
                )
    # No keys are known after release 0.1.0, or after a restore into an empty Redis.
    elif members.keys or not own.given_join_key or _would_change(queue, changes):
        raise SettingsError(
            "this Redis holds another federation's queue, which knows neither this state folder "
            f"nor its keys. Nothing was changed. Give this one its own --namespace. {way_out}"
        )


def enrol(queue: Queue, own: Credentials) -> None:
    """Have the queue know a member's credentials, and its catalogue's present origin."""

    def enrolled(members: Members) -> Members:
        # A first start that failed has left no model, and has no claim on the queue.
        # A backup that begins a federation brings its servers' folders along.
        kept = members if queue.read(HEAD).revision else Members(origins=[own.backup])
        origins = _with(kept.origins, [*own.origins, stored_origin(queue)])
        keys = _with(kept.keys, _hashed(own.keys, members.salt))
        return Members(salt=members.salt, origins=origins, keys=keys)

    amend_document(queue, MEMBERS, Members, enrolled)


def _would_change(queue: Queue, changes: Mapping[str, Any]) -> bool:
    own = changes.get("agent")
    try:
        stored = Checkpoint.from_bytes(queue.read(CHECKPOINT).body)
        return stored.learner(own, changes).settings.flat() != stored.learner(own).settings.flat()
    except (ProtocolError, SettingsError):
        return True


def _with(known: list[str], more: Iterable[str]) -> list[str]:
    return [*dict.fromkeys(filter(None, [*known, *more]))][-REMEMBERED:]


def _hashed(roles: Iterable[Iterable[str]], salt: str) -> list[str]:
    return [_hash(key, salt) for keys in roles for key in keys]


@lru_cache(REMEMBERED)
def _hash(key: str, salt: str) -> str:
    return hashlib.pbkdf2_hmac("sha256", key.encode(), salt.encode(), HASH_ROUNDS, 16).hex()
