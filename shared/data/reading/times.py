"""SQL for a column's Unix seconds, as `dares.shared.times` reads each of its values."""

import re
from contextlib import suppress

import duckdb
import pandas as pd

from dares.shared import times
from dares.shared.data.reading import engine, numerals
from dares.shared.data.reading.engine import Table
from dares.shared.data.reading.options import ReadOptions
from dares.shared.data.reading.raw import RawColumn
from dares.shared.errors import DataError, SettingsError

_TYPES = ("TIMESTAMP", "DATE")
_ISO = r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?(Z| UTC|[-+][01]\d(:?[0-5]\d)?)?)?)?"
_CASTS = {_ISO: "try_cast({} AS TIMESTAMPTZ)", r"\d{14}": "try_strptime({}, '%Y%m%d%H%M%S')"}
_TYPESET = r"\d+,\d+|\d{1,3}(\W\d{3}){2,}([.,]\d+)?"  # a number with a comma, or in groups
_PAST_THE_HOUR = r"([ T]\d\d?)(:[0-5]\d(:[0-5]\d(\.\d+)?)?)"
_SET_FORMAT = "correct it, or set the option time_format to excel or unix, or to a pattern"
_SET_ORDER = "no row settles it, so set the option dayfirst (--dayfirst or --monthfirst)"


def is_counted(column: RawColumn, role: times.TimeRole = "timestamp") -> bool:
    """Whether the column counts on a clock of its own, as 1, 2, 3 do."""
    plain = numerals.plain_number(column)
    if column.first(f"abs({plain}) < {times.SMALL}") != [True]:
        return False
    others = f"count(*) FILTER ({plain} IS NULL AND NOT {numerals.is_missing(column)})"
    low, high, unread = column.ask(f"min({plain}), max({plain}), {others}")
    return not unread and times.is_count(low, high, role)


def seconds(column: RawColumn, options: ReadOptions, role: times.TimeRole, *, counts: bool) -> str:
    """A DOUBLE; NULL where an item has no such time. Small numbers are refused unless `counts`.

    The SQL may hold a join, so a query that needs the rows' order must sort them.
    """
    missing = "false" if role in ("timestamp", "moment") else numerals.is_missing(column)
    if options.time_format is not None and not column.type.startswith(_TYPES):
        value = _as_told(column, options)
    elif counts and is_counted(column, role):
        value = numerals.plain_number(column)
    else:
        return _in_bulk(column, options, role, missing) or _by_hour(column, options, role, missing)
    column.refuse(f"NOT {missing} AND ({value}) IS NULL", f"is not a time; {_SET_FORMAT}")
    return f"nullif(least({value}, {times.NEVER}), {times.NEVER})" if role == "expires" else value


def _as_told(column: RawColumn, options: ReadOptions) -> str:
    if options.time_format in ("unix", "excel"):
        number = numerals.number(column, options.decimal)
        if options.time_format == "excel":
            return f"round(({number} - {times.SPREADSHEET_DAYS[0]}) * 86400, 3)"
        units = (f"WHEN abs({number}) < '{size}' THEN {unit}" for size, unit in times.UNITS.items())
        return f"({number}) / CASE {' '.join(units)} END"
    # The one piece of a caller's text inside SQL: strptime wants a constant.
    pattern = str(options.time_format).replace("'", "''")
    if "%Z" in pattern:  # which takes BST for Bangladesh
        abbreviated = rf"regexp_matches(upper({column.text}), '[\d ][A-Z]{{1,3}}[SD]T\b')"
        column.refuse(abbreviated, "has a zone's abbreviation, which is ambiguous in a pattern")
    value = f"epoch(try_strptime({column.text}, '{pattern}'))"
    try:
        column.first(value)
    except duckdb.Error:
        raise SettingsError(f"time_format {pattern!r} is no pattern such as '%d/%m/%Y'") from None
    return value


def _in_bulk(column: RawColumn, options: ReadOptions, role: times.TimeRole, missing: str) -> str:
    """DuckDB reads the forms that programs write, if the parser agrees on the first and last."""
    text, first = column.text, "".join(column.first(column.text))[:100]
    form = next((form for form in _CASTS if re.fullmatch(form, first)), "")
    if is_typed := column.type.startswith(_TYPES):
        value = f"epoch({column.sql})"
    elif form:
        value = f"if(regexp_full_match({text}, '{form}'), epoch({_CASTS[form].format(text)}), NULL)"
    elif re.fullmatch(_TYPESET, first):
        value = numerals.number(column, options.decimal)
    else:
        value = numerals.plain_number(column)
    rounded = f"bool_or(contains({column.sql}, 'E+'))" if column.type == "VARCHAR" else "false"
    count, low, high, wanted, exponents = column.ask(
        f"count({value}), min({value}), max({value}), count(*) FILTER (NOT {missing}), {rounded}"
    )
    if exponents:
        problem = "was rounded by a spreadsheet; export the column in full"
        column.refuse(f"regexp_full_match({text}, '{numerals.ROUNDED}')", problem)
    if count and count == wanted and low >= times.SMALL:
        unit = 1 if is_typed or form else times.unit_of(high)
        with suppress(DataError):
            if all(times.read_time(role, end) == end / unit for end in (low, high)):
                return f"({value}) / {unit}"
    if count:  # a bad value is most likely at an end, or unread, and is found without the others
        _by_hour(column, options, role, f"({missing} OR ({value} NOT IN ({low}, {high})) IS true)")
    return ""


def _by_hour(column: RawColumn, options: ReadOptions, role: times.TimeRole, missing: str) -> str:
    """The parser reads one value of each hour, and the others differ by minutes and seconds."""
    hour = rf"regexp_replace({column.text}, '{_PAST_THE_HOUR}', '\1:')"
    past = f"'0' || regexp_extract({column.text}, '{_PAST_THE_HOUR}', 2)"
    past = f"coalesce(epoch(try_cast({past} AS TIME)), 0)"
    rows, hours, texts, rests = engine.arrays(
        f"""SELECT row, hour, {column.text}, {past} FROM (
            SELECT min(rowid) AS row, {hour} AS hour, arg_min_null({column.sql}, rowid) AS
            {column.sql} FROM {column.raw.table} WHERE NOT {missing} GROUP BY 2
        ) ORDER BY row"""
    )
    dayfirst = times.day_comes_first(texts) if options.dayfirst is None else options.dayfirst
    starts = []
    for row, text, rest in zip(rows, texts, rests.tolist(), strict=True):
        try:
            time = times.read_time(role, text, dayfirst)
            starts.append(round(time - rest, 0) if time is not None and rest else time)
        except DataError as problem:
            advice = _SET_ORDER if "day/month" in str(problem) else _SET_FORMAT
            if row == 0 and role != "moment" and advice == _SET_FORMAT:
                advice += f"; the options {role} and kinds give the role to another column"
            column.refuse(f"rowid = {row}", f"{problem}; {advice}")
    frame = pd.DataFrame({"hour": hours, "start": pd.Series(starts, dtype=float)})
    known = Table("SELECT hour::VARCHAR AS hour, start FROM frame", frames={"frame": frame})
    column.raw.table.lookups.append(known)
    return f"(SELECT start FROM {known} WHERE hour = {hour}) + {past}"
