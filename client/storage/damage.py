"""Rows that are not what was written. Each costs only itself, and never weakens a protection."""

import logging
from contextlib import suppress
from typing import Annotated, Any, NamedTuple

from pydantic import Field, Json, TypeAdapter, ValidationError

from dares.shared.io.database import Database

log = logging.getLogger(__name__)
FORGET_ATTEMPTS = ("DELETE FROM episodes WHERE expires", "DELETE FROM outbox")
WITHDRAW = (
    "INSERT OR REPLACE INTO facts VALUES ('contribute', 'false')",
    "UPDATE events SET consented = 0 WHERE consented",
    "DELETE FROM facts WHERE name = 'private'",  # or it would carry those events into later updates
    "DELETE FROM episodes",
    "DELETE FROM outbox",
)


class Shape(NamedTuple):
    """What a column holds in some rows, and what is done about a value that does not fit."""

    what: str
    values: str  # a query
    adapter: TypeAdapter[Any]
    remedy: tuple[str, ...]  # statements, in which :value is the damaged one


def _fact(name: str, kind: Any, *remedy: str, what: str = "") -> Shape:
    row = f"FROM facts WHERE name = '{name}'"
    values, adapter = f"SELECT CAST(value AS BLOB) {row}", TypeAdapter(Json[kind])
    return Shape(what or f"the record {name!r}", values, adapter, (f"DELETE {row}", *remedy))


def _column(what: str, table: str, column: str, kind: Any, remedy: str = "") -> Shape:
    value = f"CAST({column} AS BLOB)"
    remedy = f"{remedy or f'DELETE FROM {table}'} WHERE {value} IS :value"
    return Shape(what, f"SELECT DISTINCT {value} FROM {table}", TypeAdapter(kind), (remedy,))


Fields = Json[dict[str, Any]]
StoredCut = Json[tuple[list[int], list[int], list[int], bool]]
SHAPES = (
    _fact("contribute", bool, *WITHDRAW, what="the choice to contribute, which is now off"),
    # Under a new secret an episode has a new tag, and could be unmasked again.
    _fact("secret", Annotated[str, Field(pattern="^[0-9a-f]{64}$")], *FORGET_ATTEMPTS),
    _fact(
        "visit",
        tuple[int, float | None],
        "INSERT INTO facts SELECT 'visit', json_array(max(0, coalesce(max(visit), 0)), NULL) "
        "FROM events",
    ),
    _fact("profile", Fields),
    _fact("arm", str),
    _fact("erasure", str),
    _fact("trial", tuple[dict[str, float], str, int]),
    _fact("contributions", int),
    _fact("uploads", list[tuple[float, int]]),
    _fact("asked visit", tuple[int, bool]),
    _fact("asked hour", tuple[int, bool]),
    _fact("clock", tuple[float, float]),
    _fact("discarded", list[str]),
    _fact("not finite", int),
    _fact("private", tuple[str, list[float]]),
    _column("an event's context", "events", "context", Fields, "UPDATE events SET context = '{}'"),
    _column("an event", "events", "item", str),
    _column("an event", "events", "typeof(time) = 'real'", Annotated[int, Field(ge=1)]),
    _column("a hidden item", "hidden", "item", str),
    _column("an episode", "episodes", "cut", StoredCut),
)


def mend(store: Database) -> None:
    for shape in SHAPES:
        for (value,) in store.run(shape.values):
            with suppress(ValidationError):
                shape.adapter.validate_python(value)
                continue
            with store.writing() as db:
                for statement in shape.remedy:
                    db.execute(statement, {"value": value})
            log.warning("%s was damaged, and has lost %s", store.name, shape.what)
