"""The public catalogue on the wire, and the checks that each item passes at both ends."""

import math
import re
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from numbers import Real
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictBool,
    StrictFloat,
    StrictInt,
    StrictStr,
)

from dares.shared.catalog.embeddings import as_embedding
from dares.shared.catalog.features import Record
from dares.shared.catalog.schema import MARKS, Schema
from dares.shared.catalog.text import as_number, as_text, is_missing
from dares.shared.errors import DataError
from dares.shared.times import NEVER, SMALL, TimeRole, as_time

MAX_ITEMS = 1_000_000
MAX_CATALOG_BYTES = 256 * 2**20
MAX_ID_LENGTH = 1000
MAX_FIELDS = 1000
TIMES: tuple[TimeRole, ...] = ("published", "expires")
_EPOCH = datetime.fromtimestamp(0, UTC)
_YES, _NO = "true t yes y x on 1 1.0 ✓ ✔", "false f no n off 0 0.0 - none null na n/a nan"
MARKED = dict.fromkeys(_YES.split(), True) | dict.fromkeys(["", *_NO.split()], False)
LOOKALIKE = re.compile(
    r"(?P<published>embargo.*|publish(?:ed)?[ _-]?(?:at|on|date|time)?)"
    r"|(?P<blocked>(?:is_?)?blocked)",
    re.IGNORECASE,
)

# Taking the first type that fits reads a catalogue in half the time of finding the best one.
Value = StrictStr | StrictInt | StrictFloat | StrictBool | list[str]
Item = dict[str, Annotated[Value, Field(union_mode="left_to_right")] | None]


def _with_compact_embedding(item: Any) -> Any:
    """It alone may be a list of numbers, and it is never stored or served as one."""
    vector = item.get("embedding") if isinstance(item, dict) else None
    if isinstance(vector, list) and not any(isinstance(part, str) for part in vector):
        return item | {"embedding": as_embedding("embedding", vector)}
    return item


def _with_seconds(item: Item) -> Item:
    """Times are judged here, as they enter. One that never comes removes the field."""
    try:
        given = [role for role in TIMES if not is_missing(item.get(role))]
        return item | {role: as_time(role, item[role]) for role in given} if given else item
    except DataError as error:
        raise DataError(f"the item {item.get('item')!r:.60}: {error}") from None


def check_entering(record: Record) -> Record:
    """To guess at a mark could block a whole catalogue, and to ignore one could publish an item."""
    for name, value in record.items():
        fault = None
        if name in MARKS and not isinstance(_stored_mark(name, value), bool):
            fault = f"{name} takes true or false, not {value!r:.60}"
        elif (role := _role_meant(name)) and _withholds(role, value):
            fault = f"{name!r:.60} would not withhold it: put that under {role}"
            fault = None if _withholds(role, record.get(role)) else fault
        if fault:
            raise DataError(f"the item {record.get('item')!r:.60}: {fault}")
    return record


@lru_cache(MAX_FIELDS)
def _role_meant(name: str) -> str | None:
    """Of an ordinary field that is named like one that withholds an item."""
    found = None if name in ("published", "blocked") else LOOKALIKE.fullmatch(name)
    return found.lastgroup if found else None


def _withholds(role: str, value: object) -> bool:
    if role == "blocked":
        return _stored_mark(role, value) is True
    with suppress(DataError):
        return (as_time("published", value) or 0) > time.time()
    return False


def _stored_mark(_: str, value: object) -> object:
    """Release 0.1.0 may have stored any other value under that name."""
    return MARKED.get(str(value).strip().lower(), value)


SentItem = Annotated[
    Item,
    BeforeValidator(_with_compact_embedding),
    AfterValidator(_with_seconds),
    AfterValidator(check_entering),
]


class CatalogEdit(BaseModel):
    """What an operator sends. Each item is an object with its id under `item`."""

    model_config = ConfigDict(extra="forbid")

    items: Annotated[list[SentItem], Field(max_length=MAX_ITEMS)] = []
    retired: Annotated[list[str | int], Field(max_length=MAX_ITEMS)] = []


class CatalogOutcome(BaseModel):
    """What an edit did, or would do, in items."""

    version: int
    added: int
    changed: int
    retired: int
    withheld: int = Field(description="In the whole catalogue: blocked, or not yet published.")


class CatalogChange(BaseModel):
    """What a device receives: the whole catalogue, or all that differs from its own version."""

    origin: str = Field(max_length=64)  # versions from different origins are unrelated
    version: int = Field(ge=1, lt=2**63)
    full: bool
    items: Annotated[list[Item], Field(max_length=MAX_ITEMS)]
    retired: Annotated[list[str], Field(max_length=MAX_ITEMS)] = []


def item_id(value: object) -> str:
    """196 and "196" are the same item."""
    if type(value) is str and value.isascii() and 0 < len(value) <= MAX_ID_LENGTH:
        return value
    if getattr(value, "ndim", None) == 0 and hasattr(value, "item"):  # a NumPy scalar
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, str | int | float) or is_missing(value):
        raise DataError(f"an item's id is text or a number, not {value!r:.60}")
    text = as_text(value)
    if len(text) > MAX_ID_LENGTH or text.encode(errors="ignore").decode() != text:
        raise DataError(f"an item's id is valid text of up to {MAX_ID_LENGTH} characters")
    return text


def _stored_time(role: Any, value: object) -> float | None:
    """A number has been read already, and stays as it is: a simulation's clock may start at 0."""
    if isinstance(value, float | Real) and abs(seconds := as_number(role, value)) <= NEVER:
        return seconds
    return as_time(role, value)


def for_sending(records: Iterable[Record]) -> list[Record]:
    """Times around 1970 as ISO 8601, since a server would not believe such a small number."""

    def dated(record: Record) -> Record:
        near = [role for role in TIMES if abs(record.get(role, SMALL)) < SMALL]
        return {**record, **{role: str(_EPOCH + timedelta(0, record[role])) for role in near}}

    return list(map(dated, records))


def checked_items(records: Iterable[Record], fields: Schema) -> dict[str, Record]:
    """Items by id, in one canonical form. Fields outside the schema are kept for display."""
    numbers = [name for name, kind in fields.item.items() if kind == "number"]
    readers: dict[str, Callable[[str, Any], Any]] = dict.fromkeys([*numbers, "priority"], as_number)
    readers |= dict.fromkeys(TIMES, _stored_time)
    # A model of release 0.1.0 may have features of these names.
    later: dict[str, Any] = {"embedding": as_embedding, **dict.fromkeys(MARKS, _stored_mark)}
    readers |= {name: read for name, read in later.items() if name not in fields.item}
    items: dict[str, Record] = {}
    for record in records:
        item = item_id(record.get("item"))
        if item in items or len(record) > MAX_FIELDS:
            fault = "is listed twice" if item in items else f"has over {MAX_FIELDS} fields"
            raise DataError(f"the item {item!r:.60} {fault}")
        clean: dict[str, Any] = {}
        try:
            for name, value in record.items():
                read = readers.get(name)
                if read is None and type(value) is str and value:  # most values are
                    clean[name] = value
                elif not is_missing(value):
                    if isinstance(value, float) and not math.isfinite(value):
                        read = as_number
                    clean[name] = read(name, value) if read else value
                    if clean[name] is None and name in TIMES:  # it never comes
                        del clean[name]
        except DataError as error:
            raise DataError(f"the item {item!r:.60}: {error}") from None
        clean["item"] = item
        items[item] = clean
    return items
