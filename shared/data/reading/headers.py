"""What a header may mean, by its words in any case and however they are joined."""

import re
from collections.abc import Mapping, Sequence

from dares.shared.catalog.schema import MARKS

# For each role, patterns over a header's `spelling`, the best first. What a group `guess` matches
# has the role only if the column's values look the part.
Roles = Mapping[str, Sequence[str]]

USERS = "(user|customer|reader|visitor|member|reviewer|subscriber|shopper|buyer|listener)"
ITEMS = "(item|movie|product|article|book|document|news|song|track|video|film|episode)"
_WHEN = "(at|on|date|time|timestamp|ts|unix|iso|epoch|utc|gmt|sec|ms|us|ns|seconds|millis|micros)"
_PUBLISHING = "pub(lish(ing)?|lication)?"
_OPEN = "(valid|available|live|visible|publish(ed)?)"
_EMBARGO = "embargo((ed)?(until|till|to)|ends?|lifts?)?"
_NOT_OF_THE_EVENT = "birth|sign|regist|join|releas|publi|expir|first|previous|ship|deliver"
_NOT_OF_THE_EVENT += f"|({USERS}|{ITEMS}|account)(creat|since)"


def _ids(nouns: str, codes: str, lesser: str) -> list[str]:
    """An id beats a number, which beats the bare noun, which beats a name."""
    return [
        f"(full|unique|external)?{nouns}(pseudo|unique)?(id|uuid|guid)(?P<guess>s)?|id{nouns}|{codes}",
        f"{nouns}(key|code|number|num|no|nr|idx|ref|hash)",
        f"{nouns}|{lesser}|(?P<guess>{nouns}s)",
        f"{nouns}(name|title|email)",
    ]


def _times(verbs: str, nouns: str) -> list[str]:
    """A column in UTC beats its twin in local time."""
    after = f"(first|web|content|story|post|{ITEMS})?(({verbs}){_WHEN}*|({nouns}){_WHEN}+)"
    words = f"{after}|(date|time)(of)?({verbs}|{nouns})"
    return [f"(?=.*(utc|gmt))({words})", words]


_USER = ("uid|clientid", "uuid|(anonymous|account|person|profile)id|(cust|usr)(id|no|nr|code)")
_CODES = "iid|contentid|stockcode|(item|product|variant)?(isbn|sku|asin)"
_ITEM = "(post|page|story|listing|recipe|game|course|joke|business|sku|variant)id"
_ITEM += "|(prod|art|doc)(id|no|nr|code)"
INTERACTION_ROLES: Roles = {
    "user": _ids(USERS, *_USER),
    "item": _ids(ITEMS, _CODES, _ITEM),
    "timestamp": [
        f"(event|interaction|utc|epoch|unix(review)?)?(timestamp|datetime|time|ts){_WHEN}*",
        f"(?!.*({_NOT_OF_THE_EVENT}|updat|modif|last))((.*timestamp|.*(?<!i)date|createdat){_WHEN}*"
        f"|(?P<guess>(.*(time|stamp|ts|(ed|read|seen)(at|on))|created|when){_WHEN}*|(date|time).*))",
        f"(?!.*({_NOT_OF_THE_EVENT}))(?P<guess>.*(updated|modified){_WHEN}*)",
    ],
    "rating": [f"({USERS}|book|movie|review|star)?rating(value)?|stars|score|(?P<guess>overall)"],
    "clicked": ["(is|was|has|did)?click(ed)?", "(?P<guess>label)"],
}
ITEM_ROLES: Roles = {
    "item": _ids(ITEMS, f"id|{_CODES}", _ITEM),
    "published": _times(f"published|posted|{_OPEN}from|{_EMBARGO}", f"{_PUBLISHING}|post"),
    "expires": _times(f"expir(es?|y|ation)|{_OPEN}(until|till|to|through)", "exp(ired)?|unpublish"),
    "priority": ["priority"],
    "link": ["link|url|href|permalink", "(item|product|article|post|page|canonical)(link|url)"],
    "embedding": ["embeddings?"],
    **{mark: [f"(is)?{mark}"] for mark in MARKS},
}
USER_ROLES: Roles = {"user": _ids(USERS, f"id|{_USER[0]}", _USER[1])}

_RECBOLE_TYPE = re.compile(r"\s*:(token|token_seq|float|float_seq)\s*$", re.IGNORECASE)


def column_name(header: str) -> str:
    """The name that a column goes by: lower case, trimmed, without RecBole's `:type`."""
    return _RECBOLE_TYPE.sub("", " ".join(header.lower().split()))


def spelling(header: str) -> str:
    """`User ID`, `userId` and `USER_ID` are all `userid`."""
    return re.sub(r"[\W_]", "", column_name(header[:200]))


def count_roles(headers: Sequence[str], roles: Roles) -> int:
    present = set(map(spelling, headers))
    return sum(any(re.fullmatch(p, n) for p in own for n in present) for own in roles.values())


def listing(headers: Sequence[str], most: int = 12) -> str:
    shown = ", ".join(repr(header[:40]) for header in headers[:most])
    return shown + (", ..." if len(headers) > most else "")
