"""The SQL behind `Dataset`'s methods."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dares.shared.catalog.schema import Kind, Schema
from dares.shared.data.reading import engine
from dares.shared.data.reading.assembly import Contents, check_kinds_used
from dares.shared.data.reading.engine import Table
from dares.shared.data.reading.fields import frame_of, read_features
from dares.shared.data.reading.headers import INTERACTION_ROLES, column_name, listing
from dares.shared.data.reading.numerals import boolean, number
from dares.shared.data.reading.options import ColumnKind, ReadOptions, read_options
from dares.shared.data.reading.raw import Raw, cell_text, from_frame
from dares.shared.data.reading.roles import IDS
from dares.shared.data.reading.times import seconds
from dares.shared.data.rows.conditions import Condition, parse
from dares.shared.errors import DataError, SettingsError


def sql_name(contents: Contents, column: str) -> str:
    if column_name(column) not in contents.columns:
        raise DataError(f"the data has no column {column!r}; it has {listing(contents.columns)}")
    return f"c{contents.columns.index(column_name(column))}"


def frame(contents: Contents, names: Sequence[str], arrays: Sequence[NDArray[Any]]) -> pd.DataFrame:
    """Columns as they are stored, with positions turned back into ids."""
    columns = dict(zip(names, arrays, strict=True))
    ids = {"user": contents.users["user"], "item": contents.items["item"]}
    return frame_of(columns | {n: ids[n].to_numpy()[columns[n]] for n in IDS if n in columns})


def select(contents: Contents, condition: str, equal: Mapping[str, object]) -> Table:
    comparisons = parse(condition)
    for column, value in equal.items():
        values = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
        comparisons.append(Condition(column, "in", tuple(map(cell_text, values))))
    clauses, parameters = ["true"], []
    for comparison in comparisons:
        column, operator = sql_name(contents, comparison.column), comparison.operator
        bound = _operands(contents, comparison, stored := contents.table.types[column])
        if operator.endswith("in"):
            member = f"coalesce({column} IN (SELECT unnest(?::{stored}[])), false)"
            clauses.append(member if operator == "in" else f"NOT {member}")
            parameters.append(bound)
        else:
            clauses.append(f"{column} {operator} ?")
            parameters.append(bound[0])
    return Table(f"FROM {contents.table} WHERE {' AND '.join(clauses)} ORDER BY rowid", parameters)


def _operands(contents: Contents, comparison: Condition, stored: str) -> list[Any]:
    """A comparison's values, read by the same rules as the column's own."""
    name, values = column_name(comparison.column), list(comparison.values)
    if name in IDS:
        if not comparison.operator.endswith("in"):
            raise DataError(f"{name} ids have no order; compare them with ==, != or in")
        found = contents.ids[name].positions(values, skip_unknown=True)
        return list(found[found >= 0].tolist())
    if stored == "VARCHAR" or not values:
        return values
    raw = from_frame(pd.DataFrame({name: values}, dtype=str), "the condition")
    raw = replace(raw, locate=lambda index: f"value {index + 1}")
    return [value for (value,) in engine.rows(f"SELECT {_typed(name, raw)} FROM {raw.table}")]


def _typed(name: str, raw: Raw) -> str:
    if name == "timestamp":
        return seconds(raw.column(0), ReadOptions(), "moment", counts=True)
    return boolean(raw.column(0)) if name == "clicked" else number(raw.column(0), None)


def counts(contents: Contents, columns: Sequence[str]) -> pd.DataFrame:
    names = list(dict.fromkeys(map(column_name, columns)))
    keys = ", ".join(sql_name(contents, name) for name in names)
    sql = f"SELECT {keys}, count(*) FROM {contents.table} GROUP BY {keys} ORDER BY min(rowid)"
    return frame(contents, [*names, "count_" if "count" in names else "count"], engine.arrays(sql))


def extreme(contents: Contents, column: str, function: str) -> Any:
    """None if there is no value."""
    if column_name(column) in IDS:
        ids = counts(contents, [column]).iloc[:, 0]
        return getattr(ids, function)() if len(ids) else None
    return engine.row(f"SELECT {function}({sql_name(contents, column)}) FROM {contents.table}")[0]


def drop(contents: Contents, columns: Sequence[str]) -> Contents:
    dropped = {sql_name(contents, column) for column in columns}
    if dropped & {"c0", "c1"}:
        raise DataError("the user and item columns cannot be dropped")
    kept = {name: f"c{at}" for at, name in enumerate(contents.columns) if f"c{at}" not in dropped}
    table = Table(f"SELECT {engine.numbered(kept.values())} FROM {contents.table}")
    context = {name: kind for name, kind in contents.schema.context.items() if name in kept}
    schema = contents.schema.model_copy(update={"context": context})
    return replace(contents, table=table, columns=tuple(kept), schema=schema)


def apply(contents: Contents, column: str, function: Callable[[Any], object]) -> Contents:
    name, stored, table = column_name(column), sql_name(contents, column), contents.table
    if name in IDS:
        raise DataError(f"{name} ids cannot be changed; change them in to_pandas() and load that")
    if table.size == 0:
        return contents
    distinct = Table(f"SELECT DISTINCT {stored} AS old FROM {table} ORDER BY old")
    (olds,) = engine.arrays(f"FROM {distinct}")
    results = pd.DataFrame({name: [function(value) for value in olds.tolist()]})
    raw = from_frame(results, "the function's results")
    schema = contents.schema
    if name in INTERACTION_ROLES:
        value = _typed(name, raw)
    else:
        column_read, old = raw.column(0), schema.context.get(name)
        is_number = column_read.is_numeric
        value = number(column_read, None) if is_number else column_read.text
        if old is not None and is_number != (old == "number"):
            changes = {name: "number" if is_number else "category"}
            schema = schema.model_copy(update={"context": schema.context | changes})
    order = "new, " if name == "timestamp" else ""
    changed = Table(
        f"""SELECT {table}.* REPLACE (new AS {stored}) FROM {table} JOIN (
            SELECT old, {value} AS new FROM {distinct} POSITIONAL JOIN {raw.table}
        ) ON old IS NOT DISTINCT FROM {stored} ORDER BY {order}{table}.rowid"""
    )
    return replace(contents, table=changed, schema=schema)


def with_kinds(contents: Contents, kinds: Mapping[str, ColumnKind]) -> Contents:
    options = read_options({"kinds": kinds})
    schema, wanted = contents.schema, set(map(column_name, kinds))
    check_kinds_used(options, contents.fields)

    def convert(raw: Raw, old: Mapping[str, Kind]) -> tuple[dict[str, str], dict[str, Kind]]:
        changed = {name: raw.column(at) for at, name in enumerate(raw.headers) if name in wanted}
        values, new = read_features(changed, options)
        merged = {name: kind for name, kind in old.items() if name not in wanted} | new
        return values, {name: merged[name] for name in raw.headers if name in merged}

    def entities(table: pd.DataFrame, old: Mapping[str, Kind]) -> tuple[pd.DataFrame, Any]:
        raw = from_frame(table, f"the {table.columns[0]}s table")
        values, new = convert(raw, old)
        arrays = {n: engine.arrays(f"SELECT {v} FROM {raw.table}")[0] for n, v in values.items()}
        return frame_of({name: table[name].to_numpy() for name in table.columns} | arrays), new

    users, user_kinds = entities(contents.users, schema.user)
    items, item_kinds = entities(contents.items, schema.item)
    table = contents.table
    values, context_kinds = convert(Raw(table, contents.columns, "the data"), schema.context)
    if values:
        changes = ", ".join(f"{value} AS {sql_name(contents, n)}" for n, value in values.items())
        table = Table(f"SELECT * REPLACE ({changes}) FROM {table}")
    schema = Schema(item=item_kinds, user=user_kinds, context=context_kinds)
    return replace(contents, table=table, users=users, items=items, schema=schema)


def k_core(table: Table, per_user: int, per_item: int) -> Table:
    while per_user > 1 or per_item > 1:
        smaller = Table(
            f"""FROM {table}
            WHERE c0 IN (SELECT c0 FROM {table} GROUP BY c0 HAVING count(*) >= ?)
            AND c1 IN (SELECT c1 FROM {table} GROUP BY c1 HAVING count(*) >= ?) ORDER BY rowid""",
            [per_user, per_item],
        )
        if smaller.size == table.size:
            break
        table = smaller
    return table


def is_positive(contents: Contents, threshold: float | None) -> str:
    """SQL for "not a non-click, and not rated below the threshold"."""
    tests = [sql_name(contents, "clicked")] if "clicked" in contents.columns else []
    if threshold is not None:
        if not isinstance(threshold, Real) or not math.isfinite(threshold):
            raise SettingsError(f"a rating threshold must be a number, not {threshold!r}")
        rating = sql_name(contents, "rating")
        tests.append(f"coalesce({rating} >= '{float(threshold)}'::DOUBLE, true)")
    return " AND ".join(tests) or "true"


def value_of(contents: Contents) -> str:
    """SQL for what an interaction is worth: 0 if not clicked, else its rating, else 1."""
    value = f"coalesce({sql_name(contents, 'rating')}, 1)" if "rating" in contents.columns else "1"
    if "clicked" in contents.columns:
        value = f"CASE WHEN {sql_name(contents, 'clicked')} THEN {value} ELSE 0 END"
    return f"({value})::DOUBLE"


def cells(contents: Contents, where: str = "true") -> str:
    return f"""SELECT c0, c1, arg_max({value_of(contents)}, rowid)
        FROM {contents.table} WHERE {where} GROUP BY c0, c1"""


def vector(contents: Contents, role: str, position: int) -> "pd.Series[float]":
    own = IDS.index(role)
    *codes, values = engine.arrays(cells(contents, f"c{own} = {position}"))
    index = pd.Index((contents.items, contents.users)[own].iloc[:, 0])
    dense = np.zeros(len(index))
    dense[codes[1 - own]] = values
    return pd.Series(dense, index=index)
