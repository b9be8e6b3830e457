"""SQL that reads a column as Unix seconds. A time without a zone is UTC."""

import duckdb

from dares.shared.data.reading import numerals
from dares.shared.data.reading.options import ReadOptions
from dares.shared.data.reading.raw import RawColumn
from dares.shared.errors import SettingsError

_SHORT_DATE = r"^(\d{1,2})[-/.] ?(\d{1,2})[-/.] ?(\d{4}|\d{2})\b,?"
_ZONE = r"(:\d\d(?: [AP]M)?) ?(?:GMT|UTC|([-+])(\d\d):?(\d\d))$"
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
_NAMED_MONTHS = [
    date.replace("%b", month)
    for date in ("%d %b %y", "%d %b %Y", "%b %d %Y", "%a %d %b %Y", "%A %b %d %Y")
    for month in ("%b", "%B")
]
_FORMATS = [
    *(date + clock for date in ("%Y %m %d", *_NAMED_MONTHS) for clock in _CLOCKS),
    *("%Y%m%dT%H%M%S", "%Y%m%dT%H%M%SZ"),
]
_SPREADSHEET_DAYS = (25569, 73051)  # 1970 and 2100, counted from the end of 1899
_UNREADABLE = "is not a time; use Unix time or ISO 8601, or set the option time_format"


def seconds(column: RawColumn, options: ReadOptions, *, required: bool) -> str:
    """A DOUBLE, NULL where the value is missing and need not be there."""
    if options.time_format is None and not column.type.startswith(("TIMESTAMP", "DATE")):
        plain = numerals.plain_number(column)
        count, low, high, exponents = column.ask(
            f"count({plain}), min({plain}), max({plain}), bool_or(contains({column.text}, 'E+'))"
        )
        if exponents:
            column.refuse(
                f"regexp_full_match({column.text}, '{numerals.ROUNDED}')",
                "was rounded by a spreadsheet; export the column in full",
            )
        if count == column.raw.table.size and count and not _might_be_dates(low, high):
            return plain if max(-low, high) < 1e11 else _rescaled(plain)
        year_first = rf"regexp_matches({column.text}, '^\d{{4}}-[^Mm]*$')"  # and not AM or PM
        iso = f"epoch(try_cast({column.text} AS TIMESTAMPTZ))"
        if not count and column.ask(f"bool_and({year_first} AND {iso} IS NOT NULL)")[0]:
            return iso
    if required:
        column.refuse(numerals.is_missing(column), "is not a time; fill it in or remove the row")
    value = _value(column, options)
    column.refuse(f"NOT {numerals.is_missing(column)} AND ({value}) IS NULL", _UNREADABLE)
    return value


def _might_be_dates(low: float, high: float) -> bool:
    spans = (_SPREADSHEET_DAYS, (19000101, 21001231), (19000101e6, 21001232e6))
    return any(first <= low and high <= last for first, last in spans)


def _rescaled(value: str) -> str:
    """Seconds, milliseconds, microseconds or nanoseconds: each is unmistakable from 1973 on."""
    size = f"abs({value})"
    return f"""({value}) / CASE WHEN {size} < 1e11 THEN 1 WHEN {size} < 1e14 THEN 1e3
        WHEN {size} < 1e17 THEN 1e6 ELSE 1e9 END"""


def _value(column: RawColumn, options: ReadOptions) -> str:
    text = column.text
    if column.type.startswith(("TIMESTAMP", "DATE")):
        return f"epoch({column.sql})"
    if options.time_format == "unix":
        return _rescaled(numerals.number(column, options.decimal))
    if options.time_format == "excel":
        days = numerals.number(column, options.decimal)
        return f"round(({days} - {_SPREADSHEET_DAYS[0]}) * 86400, 3)"
    if options.time_format is not None:
        # The one piece of a caller's text inside SQL: strptime wants a constant.
        literal = options.time_format.replace("'", "''")
        value = f"epoch(try_strptime({text}, '{literal}'))"
        try:
            column.ask(f"count({value}) FILTER (rowid = 0)")
        except duckdb.Error:
            raise SettingsError(
                f"time_format {options.time_format!r} is not a pattern such as '%d/%m/%Y %H:%M'"
            ) from None
        return value
    compact = f"CASE WHEN regexp_full_match({text}, '(19|20)(\\d{{6}}){{1,2}}') THEN {text} END"
    compact = f"epoch(try_strptime({compact}, ['%Y%m%d', '%Y%m%d%H%M%S']))"
    present = f"FILTER (NOT {numerals.is_missing(column)})"
    all_compact, numeric, total = column.ask(
        f"bool_and({compact} IS NOT NULL) {present}, "
        f"count(*) FILTER ({numerals.looks_numeric(column)}), count(*) {present}"
    )
    if all_compact:
        return compact
    if 2 * numeric > total:
        value = numerals.number(column, options.decimal)
        if column.ask(f"bool_and({value} BETWEEN ? AND ?)", _SPREADSHEET_DAYS)[0]:
            column.refuse(
                f"{value} IS NOT NULL",
                "could be a spreadsheet's day number; set the option time_format to excel or unix",
            )
        return _rescaled(value)
    return _written(column, options.dayfirst)


def _written(column: RawColumn, dayfirst: bool | None) -> str:
    order = r"\3-\2-\1" if _day_comes_first(column, dayfirst) else r"\3-\1-\2"
    text = f"regexp_replace({column.text}, '{_SHORT_DATE}', '{order}')"
    # Two-digit years turn at 1969, as in POSIX.
    text = rf"regexp_replace({text}, '^(69|[7-9]\d)(-\d+-\d+)', '19\1\2')"
    text = rf"regexp_replace({text}, '^(\d\d-\d+-\d+)', '20\1')"
    # The zone is read here: with %z among its formats, strptime turns 30 February into 1 March.
    sign, hours, minutes = (f"regexp_extract({column.text}, '{_ZONE}', {n})" for n in (2, 3, 4))
    offset = (
        f"try_cast({sign} || {hours} AS INT) * 3600 + try_cast({sign} || {minutes} AS INT) * 60"
    )
    local = rf"regexp_replace({text}, '{_ZONE}', '\1')"
    spaced = rf"regexp_replace({local}, '([[:alnum:]])(?:[-/]|[,.]? +)', '\1 ', 'g')"
    spaced = rf"regexp_replace({spaced}, '^(\d{{4}})\.(\d+)\.', '\1 \2 ')"
    iso = rf"regexp_matches({text}, '^\d{{4}}[-/]') AND NOT regexp_matches({text}, '(?i)[ap]m$')"
    return f"""coalesce(
        CASE WHEN {iso} THEN epoch(try_cast({text} AS TIMESTAMPTZ)) END,
        epoch(try_strptime({spaced}, {_FORMATS})) - coalesce({offset}, 0)
    )"""


def _day_comes_first(column: RawColumn, dayfirst: bool | None) -> bool:
    if dayfirst is not None:
        return dayfirst
    first, second = (
        f"try_cast(regexp_extract({column.text}, '{_SHORT_DATE}', {part}) AS INTEGER)"
        for part in (1, 2)
    )
    days, months = column.ask(f"count(*) FILTER ({first} > 12), count(*) FILTER ({second} > 12)")
    if not days and not months:
        column.refuse(
            f"{first} <> {second}",
            "could be day/month or month/day, and no row settles it; set the option dayfirst "
            "(--dayfirst or --monthfirst)",
        )
    return bool(days >= months)
