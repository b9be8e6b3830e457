"""Which column is which, from the usual spellings of their headers."""

import re
from collections.abc import Iterable, Mapping, Sequence

from dares.shared.errors import DataError

Spellings = Mapping[str, Sequence[str]]


def _ids(nouns: str) -> list[str]:
    return [noun + suffix for noun in nouns.split() for suffix in ("", "id")]


# Earlier spellings win when a file has several.
USER = [*_ids("user customer reader visitor member reviewer"), "uid", "uuid", "clientid"]
ITEM = [
    *_ids("item movie product article book document news song track video film"),
    *("iid", "isbn", "sku", "asin", "stockcode", "contentid"),
]
TIME = [
    *("timestamp", "datetime", "time", "date", "ts", "eventtime", "createdat", "unixtime"),
    *("invoicedate", "unixreviewtime"),
]
INTERACTION_ROLES: Spellings = {
    "user": USER,
    "item": ITEM,
    "timestamp": TIME,
    "rating": ["rating", "bookrating", "stars", "score"],
    "clicked": ["clicked", "click", "isclick", "isclicked"],
}
ITEM_ROLES: Spellings = {
    "item": [*ITEM, "id"],
    "published": ["published", "publishedat", "publishtime", "publishdate", "pubdate"],
    "expires": ["expires", "expiresat", "expiry", "expirydate", "expiretime", "validuntil"],
    "priority": ["priority"],
    "link": ["link", "url", "href", "permalink"],
    "embedding": ["embedding", "embeddings"],
}
USER_ROLES: Spellings = {"user": [*USER, "id"]}

_RECBOLE_TYPE = re.compile(r":(token|token_seq|float|float_seq)$")


def column_name(header: str) -> str:
    """The name that a column goes by: lower case, trimmed, without RecBole's `:type`."""
    return _RECBOLE_TYPE.sub("", " ".join(header.lower().split()))


def spelling(header: str) -> str:
    return re.sub(r"[\W_]", "", column_name(header))


def count_roles(headers: Sequence[str], roles: Spellings) -> int:
    present = {spelling(header) for header in headers}
    return sum(not present.isdisjoint(spellings) for spellings in roles.values())


def assign_roles(
    label: str,
    headers: Sequence[str],
    roles: Spellings,
    chosen: Mapping[str, str | None],
    features: Iterable[str] = (),
) -> dict[str, int]:
    """Map each column's name to its position: the roles that are present, then the others.

    Columns named in `features` take no role that is merely a guess, such as `time` or `score`.
    """
    names = [column_name(header) for header in headers]
    for name in names:
        if names.count(name) > 1:
            raise DataError(f"{label} has two columns called {name!r}; rename or remove one")
    found: dict[str, int] = {}
    for role in roles:
        if (wanted := chosen.get(role)) is not None:
            if column_name(wanted) not in names:
                raise DataError(f"{label} has no column {wanted!r}; it has {listing(headers)}")
            found[role] = names.index(column_name(wanted))
    declared = set(map(column_name, features)) - set(roles)
    spelled = ["" if name in declared else spelling(name) for name in names]
    for role, spellings in roles.items():
        matches = (at for s in spellings for at, other in enumerate(spelled) if other == s)
        free = [at for at in matches if at not in found.values()]
        if role not in found and free:
            found[role] = free[0]
    columns = {role: found[role] for role in roles if role in found}
    for position, name in enumerate(names):
        if position not in found.values():
            while name in columns or name in roles:  # another column was chosen for this role
                name += "_"
            columns[name] = position
    return columns


def listing(headers: Sequence[str], most: int = 12) -> str:
    shown = ", ".join(repr(header[:40]) for header in headers[:most])
    return shown + (", ..." if len(headers) > most else "")
