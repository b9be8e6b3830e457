"""CSV and its relatives: find the header and the delimiter, then read every value as text."""

import csv
import itertools
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import duckdb

from dares.shared.data.reading import engine
from dares.shared.data.reading.engine import Table
from dares.shared.data.reading.files import MAX_LINE, chunks, lines, open_text
from dares.shared.data.reading.headers import Spellings, count_roles
from dares.shared.data.reading.raw import Raw, check_width, trimmed
from dares.shared.errors import DataError

if TYPE_CHECKING:
    from _csv import Reader

DELIMITERS = (",", ";", "\t", "|", "::", " ")
HEADER_LINES = 50  # the header must be among this many first lines
_UNIT = "\x1f"  # stands in for a delimiter of several characters


@dataclass(frozen=True)
class Dialect:
    headers: Sequence[str]
    delimiter: str = ","
    skip: int = 0  # lines before the first row of data
    quoted: bool = True
    escape: str = '"'
    encoding: str | None = None
    keep: Callable[[str], bool] | None = None  # picks lines, for a file too large to copy whole


def _records(text: Iterable[str], dialect: Dialect, *, strict: bool = False) -> "Reader":
    return csv.reader(
        (line.replace(dialect.delimiter, _UNIT) for line in text),
        delimiter=_UNIT,
        skipinitialspace=True,
        strict=strict,
        quoting=csv.QUOTE_MINIMAL if dialect.quoted else csv.QUOTE_NONE,
        escapechar=None if dialect.escape == '"' else dialect.escape,
    )


def _cells(line: str, delimiter: str) -> list[str]:
    try:
        cells: list[str] = next(_records([line], Dialect((), delimiter)), [])
    except csv.Error:
        return []
    return [cell.replace(_UNIT, delimiter).strip() for cell in cells]


def find_dialect(
    path: Path,
    roles: Spellings,
    *,
    encoding: str | None,
    delimiter: str | None,
    columns: Sequence[str] | None,
) -> Dialect:
    """The header is the first line and delimiter that name the most of the expected columns."""
    with open_text(path, encoding) as text:
        head = list(itertools.islice(lines(path, text), HEADER_LINES))
    if any("\0" in line for line in head):
        raise DataError(
            f"{path} holds zero bytes; save it as UTF-8 CSV, or set the option encoding to utf-16"
        )
    delimiters = [delimiter.replace("\\t", "\t")] if delimiter else DELIMITERS
    splits = [
        (number, mark, cells)
        for number, line in enumerate(head)
        for mark in delimiters
        if not re.fullmatch(r"sep=.\s*", line) and any(cells := _cells(line, mark))
    ]
    if not splits or not re.search(r"\w", "".join(head)):
        raise DataError(f"{path} is empty")
    if columns is not None:
        first = [split for split in splits if split[0] == splits[0][0]]
        number, mark, cells = min(first, key=lambda split: abs(len(split[2]) - len(columns)))
        is_header = count_roles(cells, roles) >= 2
        return Dialect(columns, mark, number + is_header, encoding=encoding)

    def merit(split: tuple[int, str, list[str]]) -> tuple[bool, int, int]:
        _, mark, cells = split
        named = count_roles(cells, roles)
        # A title such as "user item log" splits on spaces, so spaces come last.
        return named > 0 and mark != " ", named, sum(map(bool, cells)) > 1 and mark != " "

    number, mark, cells = max(splits, key=merit)
    return Dialect(cells, mark, number + 1, encoding=encoding)


def read_delimited(path: Path, dialect: Dialect) -> Raw:
    """Blank rows are skipped, values are trimmed, and a row of the wrong width is an error."""
    check_width(str(path), len(dialect.headers))
    with open_text(path, dialect.encoding) as text:
        for _ in range(dialect.skip):
            text.readline()
        try:
            table = _parse(_kept(text, dialect), dialect)
        except duckdb.InvalidInputException:
            table = None
    if table is None:
        table = table_of(checked_rows(path, dialect), len(dialect.headers))

    def locate(index: int) -> str:
        return f"row {next(itertools.islice(_numbered(path, dialect), index, None))[0]}"

    headers, table = _without_unnamed(dialect.headers, table)
    return Raw(table, headers, str(path), locate, semicolons=dialect.delimiter == ";")


def _kept(text: Iterable[str], dialect: Dialect) -> Iterable[str]:
    """Dropped lines turn blank, so that the others keep their numbers."""
    keep = dialect.keep
    return text if keep is None else (line if keep(line) else "\n" for line in text)


def table_of(records: Iterable[Sequence[str]], width: int) -> Table:
    """Store rows that Python parsed, without holding them in memory."""
    quoted = (",".join('"' + v.replace('"', '""') + '"' for v in row) + "\n" for row in records)
    return _parse(quoted, Dialect([""] * width))


def _parse(text: Iterable[str], dialect: Dialect) -> Table:
    """DuckDB reads a plain UTF-8 copy, so encodings, compression and line ends are Python's job."""
    names = [f"c{position}" for position in range(len(dialect.headers))]
    quote, escape = ('"', dialect.escape) if dialect.quoted else ("", "")
    spaces, has_spaces = set(" \t\u00a0") - {dialect.delimiter}, dialect.delimiter == " "
    with tempfile.TemporaryDirectory(prefix="dares-") as folder:
        copy = Path(folder, "copy")
        with copy.open("w", encoding="utf-8", newline="\n") as target:
            for chunk in chunks(text):
                has_spaces = has_spaces or any(space in chunk for space in spaces)
                target.write(chunk)
        values = ", ".join(f"{trimmed(name)} AS {name}" for name in names) if has_spaces else "*"
        return Table(
            f"""FROM (SELECT {values} FROM read_csv(
                ?, delim = ?, quote = ?, escape = ?, header = false, auto_detect = false,
                new_line = '\\n', max_line_size = {4 * MAX_LINE}, buffer_size = {8 * MAX_LINE},
                columns = {dict.fromkeys(names, "VARCHAR")}
            )) WHERE coalesce({", ".join(names)}) IS NOT NULL""",
            [str(copy), dialect.delimiter, quote, escape],
        )


def _numbered(path: Path, dialect: Dialect) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not blank, with the number of the line on which it starts."""
    with open_text(path, dialect.encoding) as text:
        body = _kept(itertools.islice(lines(path, text), dialect.skip, None), dialect)
        # A quote that never closes swallows this last line.
        parsed, read = itertools.tee(itertools.chain(body, ["\n", "\0"]))
        reader, done = _records(parsed, dialect), 0
        try:
            for cells in reader:
                spanned = list(itertools.islice(read, reader.line_num - done))
                if cells == ["\0"]:
                    return
                if len(spanned) > 1:  # two stray quotes must not merge the rows between them
                    next(_records(spanned, dialect, strict=True))
                if any(cell.strip() for cell in cells):
                    values = [cell.replace(_UNIT, dialect.delimiter) for cell in cells]
                    yield dialect.skip + done + 1, values
                done = reader.line_num
        except csv.Error:
            pass
        raise DataError(
            f"{path}, row {dialect.skip + done + 1}: a quote opens here and never closes, or a "
            f"value is longer than {csv.field_size_limit():,} characters"
        )


def checked_rows(path: Path, dialect: Dialect) -> Iterator[list[str]]:
    """Rows as Python parses them: slower than DuckDB, more lenient, and able to name a bad row."""
    width = len(dialect.headers)
    named = max((at + 1 for at, header in enumerate(dialect.headers) if header), default=0)
    for number, cells in _numbered(path, dialect):
        if len(cells) < named or any(cell.strip() for cell in cells[width:]):
            advice = f"; quote values that hold {dialect.delimiter!r}" * (len(cells) > width)
            raise DataError(
                f"{path}, row {number}: expected {named} values, found {len(cells)}{advice}"
            )
        yield (cells + [""] * width)[:width]


def _without_unnamed(headers: Sequence[str], table: Table) -> tuple[list[str], Table]:
    """Drop a spreadsheet's empty columns, and the unnamed row numbers that pandas and R write."""
    if all(headers):
        return list(headers), table
    filled = engine.row(f"SELECT count(COLUMNS(*)) FROM {table}")
    kept = [at for at, header in enumerate(headers) if header or (at > 0 and filled[at])]
    selection = ", ".join(f"c{old} AS c{new}" for new, old in enumerate(kept))
    names = [headers[at] or f"column_{at + 1}" for at in kept]
    return names, Table(f"SELECT {selection} FROM {table}")
