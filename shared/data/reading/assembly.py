"""From raw tables to a data set: check values, number the ids, and put the rows in time order."""

import itertools
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dares.shared.catalog.schema import Schema
from dares.shared.data.embedding import with_embeddings
from dares.shared.data.reading import engine
from dares.shared.data.reading.engine import Table
from dares.shared.data.reading.fields import frame_of, read_entities, read_features, read_id
from dares.shared.data.reading.headers import INTERACTION_ROLES, assign_roles, column_name
from dares.shared.data.reading.ids import Ids
from dares.shared.data.reading.numerals import boolean, number
from dares.shared.data.reading.options import ReadOptions
from dares.shared.data.reading.raw import Raw, RawColumn, Sources
from dares.shared.data.reading.times import seconds
from dares.shared.errors import DataError, SettingsError

ORDER_SAMPLE = 2000
ORDER_EVIDENCE = 200  # neighbouring rows that must all ascend by item before ties are shuffled


@dataclass(frozen=True, eq=False)
class Contents:
    """`table` has one column c0, c1, ... per name in `columns`; c0 and c1 are row positions in
    `users` and `items`."""

    table: Table
    columns: tuple[str, ...]
    users: pd.DataFrame
    items: pd.DataFrame
    schema: Schema
    order: str  # how the rows were ordered, in words

    @cached_property
    def ids(self) -> dict[str, Ids]:
        sides = {"user": self.users, "item": self.items}
        return {role: Ids(role, side[role], hint="") for role, side in sides.items()}


def assemble(sources: Sources, options: ReadOptions) -> Contents:
    raw = sources.interactions if options.timestamp else _with_clock_joined(sources.interactions)
    chosen = {role: getattr(options, role) for role in INTERACTION_ROLES}
    positions = assign_roles(raw.label, raw.headers, INTERACTION_ROLES, chosen, options.kinds)
    user, item = read_id(raw, positions, "user"), read_id(raw, positions, "item")
    if raw.table.size == 0:
        raise DataError(f"{raw.label} is empty: it has no interactions")

    values = {"user": "users.code", "item": "items.code"}
    if "timestamp" in positions:
        values["timestamp"] = seconds(raw.column(positions["timestamp"]), options, required=True)
    if "rating" in positions:
        values["rating"] = number(raw.column(positions["rating"]), options.decimal)
    if "clicked" in positions:
        values["clicked"] = boolean(raw.column(positions["clicked"]))
    others = {name: at for name, at in positions.items() if name not in INTERACTION_ROLES}
    context, context_kinds = read_features(raw, others, options)
    values |= context

    users, user_kinds = read_entities(sources.users, "user", options)
    items, item_kinds = read_entities(sources.items, "item", options)
    check_kinds_used(options, [*context, *users.columns[1:], *items.columns[1:]])
    kept = _of_active_users(user, values.get("clicked", "true"), options.min_interactions)
    users, items = _with_unlisted(users, user, kept), _with_unlisted(items, item, kept)

    keys, order = _order(values.get("timestamp"), user, item, options)
    selection = ", ".join(f"{value} AS v{at}" for at, value in enumerate(values.values()))
    names = ", ".join(f"v{at} AS c{at}" for at in range(len(values)))
    table = Table(
        f"""SELECT {names} FROM (
            SELECT {selection}, {raw.table}.rowid AS line FROM {raw.table}
            JOIN users ON users.id = {user.text} JOIN items ON items.id = {item.text}
            WHERE {kept}
        ) ORDER BY {keys}""",
        frames={"users": _numbered(users), "items": _numbered(items)},
    )
    if table.size == 0:
        raise DataError(f"{raw.label} has no user with {options.min_interactions} interactions")
    if options.duplicates != "keep":
        table = without_repeats(table, options.duplicates)
    schema = Schema(item=item_kinds, user=user_kinds, context=context_kinds)
    items = with_embeddings(items, schema, options.embed)
    return Contents(table, tuple(values), users, items, schema, order)


def _with_clock_joined(raw: Raw) -> Raw:
    """Separate columns `date` and `time` (of day) become one."""
    names = [column_name(header) for header in raw.headers]
    if "date" not in names or "time" not in names or len(set(names)) < len(names):
        return raw
    date, clock = raw.column(names.index("date")), raw.column(names.index("time"))
    if not clock.ask(rf"bool_and(regexp_matches({clock.text}, '^\d\d?:\d\d'))")[0]:
        return raw
    columns = {header: f"c{at}" for at, header in enumerate(raw.headers) if at != clock.position}
    joined = f"{date.text} || ' ' || {clock.text}"
    return raw.reshaped(columns | {raw.headers[date.position]: joined})


def check_kinds_used(options: ReadOptions, names: list[str]) -> None:
    for name in options.kinds:
        if column_name(name) not in names:
            raise SettingsError(f"the option kinds names {name!r}, which is not a feature column")


def without_repeats(table: Table, keep: str) -> Table:
    pick = "min" if keep == "first" else "max"
    return Table(
        f"""FROM {table} WHERE rowid IN (SELECT {pick}(rowid) FROM {table} GROUP BY c0, c1)
        ORDER BY rowid"""
    )


def _of_active_users(user: RawColumn, clicked: str, least: int) -> str:
    """SQL that keeps the rows of users who have so many interactions, non-clicks aside."""
    if least == 0:
        return "true"
    return f"""{user.text} IN (
        SELECT {user.text} FROM {user.raw.table} WHERE {clicked}
        GROUP BY 1 HAVING count(*) >= {least}
    )"""


def _with_unlisted(listed: pd.DataFrame, column: RawColumn, kept: str) -> pd.DataFrame:
    """Append, sorted and without features, the ids that only the interactions name."""
    (seen,) = engine.arrays(
        f"SELECT DISTINCT {column.text} FROM {column.raw.table} WHERE {kept} ORDER BY 1"
    )
    role = listed.columns[0]
    unlisted = seen[pd.Index(listed[role]).get_indexer(pd.Index(seen)) < 0]
    if len(unlisted) == 0:
        return listed
    if len(listed):
        _check_leading_zeros(listed[role], seen, unlisted, column)
    columns = {}
    for name in listed.columns:
        known = listed[name].to_numpy()
        blank = np.full(len(unlisted), np.nan if known.dtype.kind == "f" else "", known.dtype)
        columns[name] = np.concatenate([known, unlisted if name == role else blank])
    return frame_of(columns)


def _check_leading_zeros(
    listed: "pd.Series[str]", seen: NDArray[Any], unlisted: NDArray[Any], column: RawColumn
) -> None:
    """A spreadsheet turns 007 into 7 in one file and not the other, and all features are lost."""
    unused = listed[~listed.isin(seen)]
    by_digits = dict(zip(unused.str.lstrip("0"), unused, strict=True))
    if len(unlisted) > 1 and by_digits and all(id_.lstrip("0") in by_digits for id_ in unlisted):
        raise DataError(
            f"{column.raw.label} has the {listed.name} {unlisted[0]!r} where the {listed.name}s "
            f"table has {by_digits[unlisted[0].lstrip('0')]!r}; one file lost its leading zeros"
        )


def _numbered(entities: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame({"id": entities.iloc[:, 0], "code": np.arange(len(entities), dtype="i4")})


def _order(
    time: str | None, user: RawColumn, item: RawColumn, options: ReadOptions
) -> tuple[str, str]:
    """The sort keys, in which v2 is the timestamp, and their description."""
    if time is None:
        return "line", "file order (no timestamps)"
    if options.order == "file":
        return "line", "file order"
    if options.ties == "file" or (options.ties == "auto" and not _sorted_by_item(user, item)):
        return "v2, line", "time order, ties in file order"
    # An integer hash of our own, since DuckDB's may change from one version to the next.
    mixed = f"((line + {options.seed * 2654435761 % 2**32}) & 4294967295)"
    for _ in range(3):
        mixed = f"((xor({mixed}, {mixed} >> 16) * 73244475) & 4294967295)"
    return f"v2, {mixed}, line", f"time order, ties shuffled with seed {options.seed}"


def _sorted_by_item(user: RawColumn, item: RawColumn) -> bool:
    """Whether the file starts sorted by item, as a whole or within each user."""
    head = engine.rows(
        f"SELECT {user.text}, {item.text} FROM {user.raw.table} LIMIT {ORDER_SAMPLE}"
    )
    pairs = list(itertools.pairwise(head))
    for compared in (pairs, [(a, b) for a, b in pairs if a[0] == b[0]]):
        if len(compared) >= ORDER_EVIDENCE and (
            all(a[1] <= b[1] for a, b in compared)
            or all((len(a[1]), a[1]) <= (len(b[1]), b[1]) for a, b in compared)
        ):
            return True
    return False
