"""From raw tables to a data set: check values, number the ids, and put the rows in time order."""

import itertools
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from dares.shared.catalog.schema import RESERVED_ITEM_COLUMNS, Schema
from dares.shared.data.embedding import with_embeddings
from dares.shared.data.reading import engine
from dares.shared.data.reading.engine import Table
from dares.shared.data.reading.fields import frame_of, read_entities, read_features
from dares.shared.data.reading.headers import INTERACTION_ROLES, column_name, spelling
from dares.shared.data.reading.ids import Ids
from dares.shared.data.reading.numerals import boolean, number
from dares.shared.data.reading.options import ReadOptions
from dares.shared.data.reading.raw import Raw, RawColumn, Sources
from dares.shared.data.reading.roles import IDS, assign_roles
from dares.shared.data.reading.times import is_counted, seconds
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
    notes: tuple[str, ...] = ()  # which column got which role, and what was left out

    @property
    def fields(self) -> list[str]:
        """Features and extra columns. Data saved before a name was reserved may use it for one."""
        reserved = set(RESERVED_ITEM_COLUMNS) - self.schema.item.keys()
        context = [name for name in self.columns if name not in INTERACTION_ROLES]
        items = [name for name in self.items.columns if name not in reserved]
        return [*context, *items, *self.users.columns[1:]]

    @cached_property
    def ids(self) -> dict[str, Ids]:
        sides = {"user": self.users, "item": self.items}
        return {role: Ids(role, side[role], hint="") for role, side in sides.items()}


def assemble(sources: Sources, options: ReadOptions) -> Contents:
    raw = sources.interactions if options.timestamp else _with_clock_joined(sources.interactions)
    for role, side in zip(IDS, (sources.users, sources.items), strict=True):
        wanted, headers = getattr(options, role), [*raw.headers, *(side.headers if side else ())]
        if wanted is not None and column_name(wanted) not in map(column_name, headers):
            raise raw.lacks(wanted)
    log = assign_roles(raw, INTERACTION_ROLES, options)
    raw, user, item = log.raw, log.roles["user"], log.roles["item"]
    if raw.table.size == 0:
        raise DataError(f"{raw.label} is empty: it has no interactions")

    values, time = {"user": "users.code", "item": "items.code"}, log.roles.get("timestamp")
    counts = time is not None and options.time_format in (None, "unix") and is_counted(time)
    if time is not None:
        values["timestamp"] = seconds(time, options, "timestamp", counts=counts)
    if rating := log.roles.get("rating"):
        # Book-Crossing, known by this header under any file's name, writes 0 for no rating.
        unrated = "0" if spelling(rating.header) == "bookrating" else raw.unrated
        values["rating"] = f"nullif({number(rating, options.decimal)}, {unrated})"
    if "clicked" in log.roles:
        values["clicked"] = boolean(log.roles["clicked"])
    context, context_kinds = read_features(log.features, options)
    values |= context

    clock = "; its times are counts, not dates" * counts if time else "; no timestamp"
    notes = [log.note + clock]
    items, item_kinds = read_entities(sources.items, "item", options, notes, log)
    users, user_kinds = read_entities(sources.users, "user", options, notes, log)
    notes += [f"ignored: {', '.join(sources.ignored)}"] if sources.ignored else []
    check_kinds_used(options, [*context, *users.columns[1:], *items.columns[1:]])
    kept = _of_active_users(user, values.get("clicked", "true"), options.min_interactions)
    users, items = (_with_unlisted(*side, kept, notes) for side in ((users, user), (items, item)))

    keys, order = _order(values.get("timestamp"), user, item, options)
    table = Table(
        f"""SELECT * EXCLUDE (line) FROM (
            SELECT {engine.numbered(values.values())}, {raw.table}.rowid AS line FROM {raw.table}
            JOIN users ON users.id = {user.text} JOIN items ON items.id = {item.text} WHERE {kept}
        ) ORDER BY {keys}""",
        frames={"users": _numbered(users), "items": _numbered(items)},
    )
    if table.size == 0:
        raise DataError(f"{raw.label} has no user with {options.min_interactions} interactions")
    if options.duplicates != "keep":
        table = without_repeats(table, options.duplicates)
    schema = Schema(item=item_kinds, user=user_kinds, context=context_kinds)
    items = with_embeddings(items, schema, options.embed)
    return Contents(table, tuple(values), users, items, schema, order, tuple(notes))


def _with_clock_joined(raw: Raw) -> Raw:
    """Separate columns such as `Order Date` and `Order Time` (of day) become one."""
    names = [spelling(header) for header in raw.headers]
    for at, name in enumerate(names):
        if "date" in name and (twin := name.replace("date", "time")) in names:
            date, clock = raw.column(at), raw.column(names.index(twin))
            if clock.ask(rf"bool_and(regexp_matches({clock.text}, '^\d\d?:\d\d'))")[0]:
                day = rf"regexp_replace({date.text}, '[T ]00:00:00(\.0+)?$', '')"
                joined = {at: f"{day} || ' ' || {clock.text}", clock.position: "NULL"}
                headers = ["" if header == clock.header else header for header in raw.headers]
                return replace(raw.changed(joined), headers=headers)
    return raw


def check_kinds_used(options: ReadOptions, names: list[str]) -> None:
    for name in options.kinds:
        if not {column_name(name), column_name(name) + "_"} & set(names):
            raise SettingsError(f"the option kinds names {name!r}, which is not a feature column")


def without_repeats(table: Table, keep: str) -> Table:
    pick = "min" if keep == "first" else "max"
    picked = f"SELECT {pick}(rowid) FROM {table} GROUP BY c0, c1"
    return Table(f"FROM {table} WHERE rowid IN ({picked}) ORDER BY rowid")


def _of_active_users(user: RawColumn, clicked: str, least: int) -> str:
    """SQL that keeps the rows of users who have so many interactions, non-clicks aside."""
    users = f"SELECT {user.text} FROM {user.raw.table} WHERE {clicked} GROUP BY 1"
    return f"{user.text} IN ({users} HAVING count(*) >= {least})" if least else "true"


def _with_unlisted(listed: pd.DataFrame, column: RawColumn, kept: str, notes: list[str]) -> Any:
    """Append, sorted and without features, the ids that only the interactions name."""
    role, rows = listed.columns[0], f"{column.raw.table} WHERE {kept}"
    (seen,) = engine.arrays(f"SELECT DISTINCT {column.text} FROM {rows} ORDER BY 1")
    unlisted = seen[pd.Index(listed[role]).get_indexer(pd.Index(seen)) < 0]
    if len(listed) and len(unlisted) == len(seen):
        notes.append(f"no {role} of the interactions is in the {role}s table: check their ids")
    if len(listed) and len(unlisted) > 1:
        # A spreadsheet turns 007 into 7 in one file and not the other, and all features are lost.
        unused = {id_.lstrip("0"): id_ for id_ in listed[role][~listed[role].isin(seen)].tolist()}
        if all(id_.lstrip("0") in unused for id_ in unlisted):
            raise DataError(
                f"{column.raw.label} has the {role} {unlisted[0]!r} where the {role}s table has "
                f"{unused[unlisted[0].lstrip('0')]!r}; one file lost its leading zeros"
            )
    columns = {}
    for name in listed.columns:
        known = listed[name].to_numpy()
        blank = np.full(len(unlisted), np.nan if known.dtype.kind == "f" else "", known.dtype)
        columns[name] = np.concatenate([known, unlisted if name == role else blank])
    return frame_of(columns) if len(unlisted) else listed


def _numbered(entities: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame({"id": entities.iloc[:, 0], "code": np.arange(len(entities), dtype="i4")})


def _order(
    time: str | None, user: RawColumn, item: RawColumn, options: ReadOptions
) -> tuple[str, str]:
    """The sort keys, in which c2 is the timestamp, and their description."""
    if time is None:
        return "line", "file order (no timestamps)"
    if options.order == "file":
        return "line", "file order"
    if options.ties == "file" or (options.ties == "auto" and not _sorted_by_item(user, item)):
        return "c2, line", "time order, ties in file order"
    # An integer hash of our own, since DuckDB's may change from one version to the next.
    mixed = f"((line + {options.seed * 2654435761 % 2**32}) & 4294967295)"
    for _ in range(3):
        mixed = f"((xor({mixed}, {mixed} >> 16) * 73244475) & 4294967295)"
    return f"c2, {mixed}, line", f"time order, ties shuffled with seed {options.seed}"


def _sorted_by_item(user: RawColumn, item: RawColumn) -> bool:
    """Whether the file starts sorted by item, as a whole or within each user."""
    head = f"SELECT {user.text}, {item.text} FROM {user.raw.table} LIMIT {ORDER_SAMPLE}"
    pairs = list(itertools.pairwise(engine.rows(head)))
    return any(
        all((by_length * len(a[1]), a[1]) <= (by_length * len(b[1]), b[1]) for a, b in compared)
        for compared in (pairs, [(a, b) for a, b in pairs if a[0] == b[0]])
        for by_length in (False, True)
        if len(compared) >= ORDER_EVIDENCE
    )
