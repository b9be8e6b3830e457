"""A table as it was read, before any value is interpreted, and the way back to its source."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import duckdb
import numpy as np
import pandas as pd
from pandas.api.types import is_object_dtype, is_string_dtype

from dares.shared.catalog.schema import TAG_SEPARATOR
from dares.shared.catalog.text import as_text, is_missing
from dares.shared.data.reading import engine
from dares.shared.data.reading.engine import Table
from dares.shared.data.reading.headers import listing, spelling
from dares.shared.data.reading.options import ColumnKind
from dares.shared.errors import DataError

MAX_COLUMNS = 1000
LISTED = "\x1f"  # before each element of a list, while it travels as text
_NUMERIC = ("INT", "FLOAT", "DOUBLE", "DECIMAL")


@dataclass(frozen=True)
class Raw:
    """`table` has the columns c0, c1, ... under `headers`, and its rows in the source's order."""

    table: Table
    headers: Sequence[str]
    label: str
    locate: Callable[[int], str] = lambda index: f"row {index + 1}"
    kinds: dict[str, ColumnKind] = field(default_factory=dict)  # those that the format fixes
    semicolons: bool = False  # as spreadsheets save CSV where the comma is the decimal mark
    unrated: str = "NULL"  # SQL for the rating that stands for none

    def column(self, position: int) -> "RawColumn":
        return RawColumn(self, position)

    def named(self, header: str) -> "RawColumn":
        """The column that a published format promises."""
        spelled = [spelling(other) for other in self.headers]
        if spelling(header) not in spelled:
            raise self.lacks(header)
        return RawColumn(self, spelled.index(spelling(header)))

    def lacks(self, header: str) -> DataError:
        return DataError(f"{self.label} has no column {header!r}; it has {listing(self.headers)}")

    def refuse(self, condition: str, problem: str) -> None:
        for (index,) in engine.rows(f"SELECT rowid FROM {self.table} WHERE {condition} LIMIT 1"):
            raise DataError(f"{self.label}, {self.locate(index)}: {problem}")

    def reshaped(self, columns: Mapping[Any, str], where: str = "true") -> "Raw":
        """New columns, given as SQL over the old, whose errors still name the source's rows."""
        values = f"{engine.numbered(columns.values())}, rowid AS origin"
        return self.derived(Table(f"SELECT {values} FROM {self.table} WHERE {where}"), [*columns])

    def changed(self, values: Mapping[int, str], where: str = "true") -> "Raw":
        """The same columns, but for those whose positions are given new SQL."""
        columns = {at: values.get(at, f"c{at}") for at in range(len(self.headers))}
        same = not values and where == "true"
        return self if same else replace(self.reshaped(columns, where), headers=self.headers)

    def derived(self, table: Table, headers: Sequence[str]) -> "Raw":
        """`table` has a column `origin`: the row of this table from which each row came."""
        locate = self.locate

        def via_origin(index: int) -> str:
            return locate(engine.row(f"SELECT origin FROM {table} WHERE rowid = {index}")[0])

        return replace(self, table=table, headers=headers, locate=via_origin)


@dataclass(frozen=True)
class Sources:
    """What a reader found."""

    interactions: Raw
    items: Raw | None = None
    users: Raw | None = None
    ignored: Sequence[str] = ()  # the names of other tables beside them


@dataclass(frozen=True)
class RawColumn:
    raw: Raw
    position: int
    without_point: bool = False  # read "196.0" as "196"

    @property
    def sql(self) -> str:
        return f"c{self.position}"

    @property
    def header(self) -> str:
        return self.raw.headers[self.position]

    @property
    def type(self) -> str:
        return self.raw.table.types[self.sql]

    @property
    def is_list(self) -> bool:
        return self.type.endswith("]")

    @property
    def is_numeric(self) -> bool:
        nested = self.is_list or self.type.startswith(("STRUCT", "MAP", "ENUM", "INTERVAL"))
        return not nested and any(word in self.type for word in _NUMERIC)

    @property
    def text(self) -> str:
        """SQL for the value as text, "" where it is missing. 196.0 is "196"."""
        value = self.sql
        if self.is_list:
            value = f"array_to_string({value}, '{TAG_SEPARATOR}')"
        elif self.without_point or self.type in ("FLOAT", "DOUBLE"):
            value = rf"regexp_replace({value}::VARCHAR, '\.0$|^-?nan$', '')"
        return f"coalesce({value}::VARCHAR, '')"

    def ask(self, aggregates: str) -> tuple[Any, ...]:
        return engine.row(f"SELECT {aggregates} FROM {self.raw.table}")

    def first(self, value: str, count: int = 1) -> list[Any]:
        """SQL's value in the first rows in which this column is filled."""
        filled = f"FROM {self.raw.table} WHERE {self.sql} IS NOT NULL LIMIT {count}"
        return [found for (found,) in engine.rows(f"SELECT {value} FROM ({filled})")]

    def distinct(self) -> "RawColumn":
        """Each value once, with its number of rows in `n`, so that a costly check runs once."""
        table = Table(
            f"""SELECT {self.sql}, count(*) AS n, min(rowid) AS origin FROM {self.raw.table}
            GROUP BY 1 ORDER BY origin"""
        )
        return replace(self, raw=self.raw.derived(table, self.raw.headers))

    def refuse(self, condition: str, problem: str) -> None:
        """Raise at the first row that meets the condition, naming file, row, column and value."""
        first = f"FROM {self.raw.table} WHERE {condition} ORDER BY rowid LIMIT 1"
        for index, value in engine.rows(f"SELECT rowid, {self.text} {first}"):
            shown = repr(value if len(value) <= 60 else value[:60] + "...") if value else "a blank"
            place = f"{self.raw.label}, {self.raw.locate(index)}, column {self.header!r}"
            raise DataError(f"{place}: {shown} {problem}")


def check_width(label: str, count: int) -> None:
    if count > MAX_COLUMNS:
        raise DataError(f"{label} has {count} columns; the limit is {MAX_COLUMNS}")
    if count == 0:
        raise DataError(f"{label} is empty")


def from_frame(frame: pd.DataFrame, label: str) -> Raw:
    if not isinstance(frame, pd.DataFrame):
        raise DataError(f"{label} must be a pandas DataFrame, not {type(frame).__name__}")
    named = [level for level in frame.index.names if level is not None]
    if named and not set(named) & set(frame.columns):
        frame = frame.reset_index(named)
    check_width(label, frame.shape[1])
    columns = {f"c{at}": _storable(frame.iloc[:, at]) for at in range(frame.shape[1])}
    stored = pd.DataFrame({name: values.array for name, values in columns.items()}, copy=False)
    casts = (trimmed(f"{c}::VARCHAR") if columns[c].dtype.kind == "O" else c for c in columns)
    try:
        table = Table(f"SELECT {engine.numbered(casts)} FROM frame", frames={"frame": stored})
    except (duckdb.InvalidInputException, duckdb.NotImplementedException) as error:
        raise DataError(f"cannot store {label}: {str(error).splitlines()[0]}") from None
    mixed = [at for at, dtype in enumerate(frame.dtypes) if is_object_dtype(dtype)]
    return with_lists(Raw(table, [str(header) for header in frame.columns], label), mixed)


def with_lists(raw: Raw, positions: Sequence[int]) -> Raw:
    """Of these columns, each that has a `LISTED` value becomes a column of lists."""
    tests = ", ".join(f"bool_or(prefix(c{at}, '{LISTED}'))" for at in positions)
    found = itertools.compress(positions, raw.column(0).ask(tests) if positions else ())
    split = f"list_filter(string_split(c{{}}, '{LISTED}'), lambda part: part <> '')"
    return raw.changed({at: split.format(at) for at in found})


def trimmed(text: str) -> str:
    """SQL for a value without the spaces around it, NULL if that leaves nothing."""
    # This test is far cheaper than `trim`. An empty text has the code -1.
    padded = f"ord({text}) IN (-1, 9, 32, 160) OR suffix({text}, ' ') OR suffix({text}, '\u00a0')"
    return f"CASE WHEN {padded} THEN nullif(trim({text}, ' \t\u00a0'), '') ELSE {text} END"


def _storable(values: "pd.Series[float]") -> "pd.Series[float] | pd.Series[str]":
    if values.dtype.kind in "biufM" or isinstance(values.dtype, pd.StringDtype):
        return values
    if isinstance(values.dtype, pd.CategoricalDtype) and is_string_dtype(values.cat.categories):
        return values if len(values.cat.categories) else values.astype(object)
    return values.astype(object).map(partial(cell_text, listed=True)).astype(object)


def cell_text(value: object, *, listed: bool = False) -> str:
    """A Python value as a file would spell it, so that 196, 196.0 and "196" are one id."""
    if isinstance(value, str):
        return value
    if isinstance(value, set | frozenset):
        value = sorted(map(str, value))
    if isinstance(value, list | tuple | np.ndarray):
        parts = map(as_text, value)
        return LISTED + LISTED.join(parts) if listed else TAG_SEPARATOR.join(parts)
    if isinstance(value, np.floating):
        value = float(str(value))  # by way of text, or a float32's 0.1 would gain digits
    return "" if value is pd.NA or value is pd.NaT or is_missing(value) else as_text(value)
