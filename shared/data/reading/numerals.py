"""SQL that reads a column as numbers or as yes and no, after checking that every value fits."""

from dares.shared.data.reading.raw import RawColumn

ROUNDED = r"-?\d[.,]\d{1,5}E\+(0[89]|[1-9]\d)"  # how a spreadsheet shows a long number
_MISSING = r"('', 'na', 'n/a', '#n/a', 'nan', 'null', 'none', '\n')"
_YES = "('1', '1.0', '1,0', 'true', 't', 'yes', 'y')"
_NO = "('0', '0.0', '0,0', 'false', 'f', 'no', 'n')"
_OTHER_ROLE = "correct it, or make the column a feature with the option kinds"
_CURRENCY = "[$€£¥]"

_TYPESET = "".join(map(chr, (*range(0xFF10, 0xFF1A), 0xFF0E, 0xFF0C, 0xFF0D, 0x2212)))


def is_placeholder(column: RawColumn) -> str:
    """Missing, or what people and spreadsheets put in a feature's cell for "not known"."""
    marks = "('-', '--', '?', 'unknown', '#div/0!', '#value!', '#ref!', '#num!', '#name?')"
    return f"({is_missing(column)} OR lower({column.text}) IN {marks})"


def is_missing(column: RawColumn) -> str:
    return f"lower({column.text}) IN {_MISSING}"


def _pattern(decimal: str) -> str:
    group = "[.]" if decimal == "," else ","
    whole = rf"\d+|[1-9]\d{{0,2}}(({group}|[ \x{{a0}}\x{{202f}}''’])\d{{3}})+"  # noqa: RUF001
    return rf"[-+]?(({whole})([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d+)?"


def _bare(column: RawColumn) -> str:
    """The text without a currency sign, in ASCII digits, and with its minus sign in front."""
    text = f"translate({column.text}, '{_TYPESET}', '0123456789.,--')"
    text = rf"regexp_replace({text}, '^\((.+)\)$|^([\d.,]+)-$', '-\1\2')"
    signs = rf"^(-?){_CURRENCY}[ \x{{a0}}]?|[ \x{{a0}}]?{_CURRENCY}$"
    return rf"regexp_replace({text}, '{signs}', '\1')"


def _fits(column: RawColumn, decimal: str) -> str:
    return f"regexp_full_match({_bare(column)}, '{_pattern(decimal)}')"


def looks_numeric(column: RawColumn) -> str:
    return f"({_fits(column, '.')} OR {_fits(column, ',')})"


def plain_number(column: RawColumn) -> str:
    """NULL unless the value is a finite number as programs write it."""
    value = f"try_cast({column.sql if column.is_numeric else column.text} AS DOUBLE)"
    return f"CASE WHEN isfinite({value}) THEN {value} END"


def number(column: RawColumn, decimal: str | None, *, feature: bool = False) -> str:
    """A DOUBLE, NULL where the value is missing. One decimal mark holds for the whole column.

    In a `feature`, placeholders such as `-` also mean that the value is missing.
    """
    if column.is_numeric or column.type == "BOOLEAN":
        column.refuse(f"isinf({column.sql}::DOUBLE)", "is not a finite number")
        return f"nullif({column.sql}::DOUBLE, 'NaN')"
    # Where semicolons part the columns, a point may group thousands.
    is_open = decimal == "," or (decimal is None and column.raw.semicolons)
    pointed = f"bool_or(contains({column.text}, '.'))" if is_open else "false"
    plain, unsure = column.ask(f"count({plain_number(column)}) = count({column.sql}), {pointed}")
    if plain and not (unsure and (decimal or _decimal_mark(column.distinct())) == ","):
        return f"try_cast({column.text} AS DOUBLE)"
    column = column.distinct()
    present = f"NOT {is_placeholder(column) if feature else is_missing(column)}"
    problem = "is not a number" if feature else f"is not a number; {_OTHER_ROLE}"
    column.refuse(f"{present} AND NOT {looks_numeric(column)}", problem)
    decimal = decimal or _decimal_mark(column)
    problem = f"is not a number with the decimal mark {decimal!r}, which the column is read with"
    column.refuse(f"{present} AND NOT {_fits(column, decimal)}", problem)
    digits = f"regexp_replace({_bare(column)}, '[^-+0-9eE{decimal}]', '', 'g')"
    value = f"CASE WHEN {present} THEN replace({digits}, ',', '.')::DOUBLE END"
    column.refuse(f"isinf({value})", "is not a finite number")
    return value


def _decimal_mark(column: RawColumn) -> str:
    point, comma = _fits(column, "."), _fits(column, ",")
    only = "sum(n * ({} AND NOT {})::INT)".format
    only_point, only_comma = column.ask(f"{only(point, comma)}, {only(comma, point)}")
    if only_point or only_comma:
        return "." if only_point >= only_comma else ","
    marks = "[,.]" if column.raw.semicolons else ","
    problem = "has either a decimal mark or a thousands separator; set the option decimal to , or ."
    column.refuse(f"{comma} AND regexp_matches({column.text}, '{marks}')", problem)
    return "."


def boolean(column: RawColumn) -> str:
    text, problem = f"lower({column.text})", "is not 1 or 0, true or false, yes or no"
    column.refuse(f"{text} NOT IN {_YES} AND {text} NOT IN {_NO}", f"{problem}; {_OTHER_ROLE}")
    return f"{text} IN {_YES}"
