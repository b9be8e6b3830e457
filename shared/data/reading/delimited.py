"""CSV and its relatives: find the header and the delimiter, then read every value as text."""

import csv
import itertools
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import duckdb

from dares.shared.data.reading import engine
from dares.shared.data.reading.engine import Table
from dares.shared.data.reading.files import MAX_LINE, lines, open_text
from dares.shared.data.reading.headers import Roles, count_roles
from dares.shared.data.reading.options import ReadOptions
from dares.shared.data.reading.raw import Raw, check_width, trimmed
from dares.shared.errors import DataError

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


def _records(text: Iterable[str], dialect: Dialect, *, strict: bool = False) -> Any:
    return csv.reader(
        (line.replace(dialect.delimiter, _UNIT) for line in text),
        delimiter=_UNIT,
        skipinitialspace=True,
        strict=strict,
        quoting=csv.QUOTE_MINIMAL if dialect.quoted else csv.QUOTE_NONE,
        escapechar=None if dialect.escape == '"' else dialect.escape,
    )


def _cells(line: str, delimiter: str) -> list[str]:
    with suppress(csv.Error):
        cells: list[str] = next(_records([line], Dialect((), delimiter)), [])
        return [cell.replace(_UNIT, delimiter).strip() for cell in cells]
    return []


def find_dialect(
    path: Path, roles: Roles, options: ReadOptions, columns: Sequence[str] | None = None
) -> Dialect:
    with open_text(path, options.encoding) as text:
        head = list(itertools.islice(lines(path, text), HEADER_LINES))
    if any("\0" in line for line in head):
        raise DataError(f"{path} holds zero bytes; save it as UTF-8, or set the option encoding")
    delimiters = [options.delimiter.replace("\\t", "\t")] if options.delimiter else DELIMITERS
    splits = [
        (number, mark, cells)
        for number, line in enumerate(head)
        for mark in delimiters
        if (mark in line or mark == delimiters[0]) and not re.fullmatch(r"sep=.\s*", line)
        if mark != " " or options.delimiter or not re.search(r"[,;\t]", line)
        if any(cells := _cells(line, mark))
    ]
    return replace(find_header(str(path), splits, roles, columns), encoding=options.encoding)


def find_header(
    label: str, splits: list[tuple[int, str, list[str]]], roles: Roles, names: Sequence[str] | None
) -> Dialect:
    """Of lines as (number, delimiter, cells), the header is the first that names the most ids."""
    if not any(re.search(r"\w", cell) for _, _, cells in splits for cell in cells):
        raise DataError(f"{label} is empty")
    if names is not None:
        first = [split for split in splits if split[0] == splits[0][0]]
        number, mark, cells = min(first, key=lambda split: abs(len(split[2]) - len(names)))
        return Dialect(names, mark, number + (count_roles(cells, roles) >= min(2, len(roles) or 1)))
    ids = {role: patterns for role, patterns in roles.items() if role in ("user", "item")}

    def merit(split: tuple[int, str, list[str]]) -> tuple[int, ...]:
        _, mark, cells = split
        named, filled = count_roles(cells, ids or roles), sum(map(bool, cells))
        # A title such as "user item log" splits on spaces, so spaces come last.
        if mark == " ":
            return False, named, False, count_roles(cells, roles) if named else 0
        return named > 0, named, filled > 1, min(len(cells), 3) if named else 0

    number, mark, cells = max(splits, key=merit)
    return Dialect(cells, mark, number + 1)


def read_delimited(path: Path, dialect: Dialect) -> Raw:
    """Blank rows are skipped, values are trimmed, and a row of the wrong width is an error."""
    check_width(str(path), len(dialect.headers))
    table, mark, seen = None, dialect.delimiter, {'"'}
    with open_text(path, dialect.encoding) as text, suppress(duckdb.InvalidInputException):
        for _ in range(dialect.skip):
            text.readline()
        table, seen = _parse(_kept(text, dialect), dialect)
    # Most programs that write these never quote. Stray quotes break the parse, or enclose a mark.
    enclosed = f"SELECT bool_or(contains(COLUMNS(*), '{mark}')) FROM {table}"
    may_be_stray = dialect.quoted and mark in ("\t", "|") and '"' in seen
    if may_be_stray and (not table or any(engine.row(enclosed))):
        with suppress(DataError):
            return read_delimited(path, replace(dialect, quoted=False))
    table = table or table_of((row for _, row in _numbered(path, dialect)), len(dialect.headers))

    def locate(index: int) -> str:
        return f"row {next(itertools.islice(_numbered(path, dialect), index, None))[0]}"

    return Raw(table, dialect.headers, str(path), locate, semicolons=mark == ";")


def read_bare(
    path: Path, headers: Sequence[str], mark: str, kinds: dict[str, Any], encoding: str | None
) -> Raw:
    """A published file, which has neither a header nor quoting."""
    raw = read_delimited(path, Dialect(headers, mark, quoted=False, encoding=encoding))
    raw.refuse("rowid = 0 AND coalesce(c1, c2) IS NULL", "expected data here, not a title")
    return replace(raw, kinds=kinds)


def _kept(text: Iterable[str], dialect: Dialect) -> Iterable[str]:
    """Dropped lines turn blank, so that the others keep their numbers."""
    keep = dialect.keep
    return text if keep is None else (line if keep(line) else "\n" for line in text)


def table_of(records: Iterable[Sequence[str]], width: int) -> Table:
    """Store rows that Python parsed, without holding them in memory."""
    quoted = (",".join('"' + v.replace('"', '""') + '"' for v in row) + "\n" for row in records)
    return _parse(quoted, Dialect([""] * width))[0]


def _parse(text: Iterable[str], dialect: Dialect) -> tuple[Table, set[str]]:
    """DuckDB reads a plain UTF-8 copy, so encodings, compression and line ends are Python's job.
    Also gives the quotes and spaces that were seen."""
    names = [f"c{position}" for position in range(len(dialect.headers))]
    quote, escape = ('"', dialect.escape) if dialect.quoted else ("", "")
    sought, seen = {*'" \t\u00a0'} - {dialect.delimiter}, {dialect.delimiter} & {" "}
    rest = iter(text)  # an open file is copied fastest in blocks
    read = getattr(text, "read", lambda _: "".join(itertools.islice(rest, 256)))
    with tempfile.TemporaryDirectory(prefix="dares-") as folder:
        copy = Path(folder, "copy")
        with copy.open("w", encoding="utf-8", newline="\n") as target:
            while chunk := read(1 << 18):
                seen |= {mark for mark in sought - seen if mark in chunk}
                target.write(chunk)
        values = engine.numbered(map(trimmed, names)) if seen - {'"'} else "*"
        return Table(
            f"""FROM (SELECT {values} FROM read_csv(
                ?, delim = ?, quote = ?, escape = ?, header = false, auto_detect = false,
                new_line = '\\n', max_line_size = {4 * MAX_LINE}, buffer_size = {8 * MAX_LINE},
                columns = {dict.fromkeys(names, "VARCHAR")}
            )) WHERE coalesce({", ".join(names)}) IS NOT NULL""",
            [str(copy), dialect.delimiter, quote, escape],
        ), seen


def _numbered(path: Path, dialect: Dialect) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not blank, with the number of its first line. Python's parser is slower
    than DuckDB's, more lenient, and able to name a bad row."""
    width, mark = len(dialect.headers), dialect.delimiter
    named = max((at + 1 for at, header in enumerate(dialect.headers) if header), default=0)
    with open_text(path, dialect.encoding) as text:
        body = _kept(itertools.islice(lines(path, text), dialect.skip, None), dialect)
        # A quote that never closes swallows this last line.
        parsed, read = itertools.tee(itertools.chain(body, ["\n", "\0"]))
        reader, row = _records(parsed, dialect), dialect.skip + 1
        with suppress(csv.Error):
            for cells in reader:
                spanned = list(itertools.islice(read, reader.line_num + dialect.skip + 1 - row))
                if cells == ["\0"]:
                    return
                if len(spanned) > 1:  # two stray quotes must not merge the rows between them
                    next(_records(spanned, dialect, strict=True))
                filled = [at for at, cell in enumerate(cells) if cell.strip()]
                if filled and (len(cells) < named or filled[-1] >= width):
                    advice = f"; quote values that hold {mark!r}" * (len(cells) > width)
                    counts = f"expected {named} values, found {len(cells)}"
                    raise DataError(f"{path}, row {row}: {counts}{advice}")
                if filled:
                    yield row, [c.replace(_UNIT, mark) for c in (cells + [""] * width)[:width]]
                row += len(spanned)
    long = f"a value is longer than {csv.field_size_limit():,} characters"
    raise DataError(f"{path}, row {row}: a quote opens here and never closes, or {long}")
