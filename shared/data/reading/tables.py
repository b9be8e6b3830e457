"""Read one file of the plain layout, whichever format its name says."""

import glob
import itertools
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import duckdb

from dares.shared.catalog.schema import TAG_SEPARATOR
from dares.shared.data.reading import engine
from dares.shared.data.reading.delimited import find_dialect, read_delimited, table_of
from dares.shared.data.reading.engine import Table
from dares.shared.data.reading.files import lines, open_text, parquet_parts, plain_name
from dares.shared.data.reading.headers import Roles, column_name, spelling
from dares.shared.data.reading.options import ColumnKind, ReadOptions
from dares.shared.data.reading.raw import LISTED, Raw, check_width, trimmed, with_lists
from dares.shared.data.reading.workbooks import read_workbook
from dares.shared.errors import DataError

TABLE_SUFFIX = r"\.(csv|tsv|txt|parquet|jsonl|ndjson|json|xlsx|xlsm|xls|ods)"
MAX_NESTING = 32
_RECBOLE_KINDS: dict[str, ColumnKind] = {"token": "category", "float": "number"}
_RECBOLE_KINDS |= {"token_seq": "tags", "float_seq": "extra"}


def read_table(
    path: Path, roles: Roles, options: ReadOptions, columns: Sequence[str] | None = None
) -> Raw:
    name = plain_name(path)
    if name.endswith(".parquet"):
        return _read_parquet(path)
    if name.endswith((".jsonl", ".ndjson", ".json")):
        return _read_json_lines(path, options.encoding)
    if name.endswith((".xls", ".ods")):
        raise DataError(f"{path} is a workbook of another kind; save it as .xlsx or CSV")
    chosen = {role: re.escape(spelling(getattr(options, role, None) or role)) for role in roles}
    expected = {role: [*roles[role], chosen[role]] for role in roles}
    if name.endswith((".xlsx", ".xlsm")):
        return read_workbook(path, expected, columns, options.sheet)
    dialect = find_dialect(path, expected, options, columns)
    # RecBole quotes nothing, so a title may start and end with a quote of its own.
    raw = read_delimited(path, replace(dialect, quoted=not name.endswith((".item", ".user"))))
    return _with_recbole_types(raw) if name.endswith((".inter", ".item", ".user")) else raw


def _with_recbole_types(raw: Raw) -> Raw:
    kinds: dict[str, ColumnKind] = {}
    tags = {}
    for at, header in enumerate(raw.headers):
        name, declared = column_name(header), header.lower().rpartition(":")[2]
        if declared in _RECBOLE_KINDS:
            is_text = declared == "token_seq" and ("title" in name or "name" in name)
            kinds[name] = "text" if is_text else _RECBOLE_KINDS[declared]
        if kinds.get(name) == "tags":
            tags[at] = f"replace(c{at}, ' ', '{TAG_SEPARATOR}')"
    return replace(raw.changed(tags), kinds=kinds)


def parquet_source(path: Path) -> tuple[str, list[object]]:
    """SQL for a file or a folder of parts, and its parameters."""
    # DuckDB would read `*` as a pattern, and a relative `s3:` or `~` as somewhere else.
    files = [glob.escape(str(part.absolute())) for part in parquet_parts(path) or [path]]
    keyed = f"hive_partitioning = {path.is_dir()}, hive_types_autocast = false"
    return f"read_parquet(?, union_by_name = true, {keyed})", [files]


def _read_parquet(path: Path) -> Raw:
    source, files = parquet_source(path)
    try:
        described = engine.rows(f"DESCRIBE FROM {source}", files)
        check_width(str(path), len(described))
        kept = [(f"#{n}", *c) for n, c in enumerate(described, 1) if not c[0].startswith("__index")]
        values = (trimmed(sql) if kind == "VARCHAR" else sql for sql, _, kind, *_ in kept)
        table = Table(f"SELECT {engine.numbered(values)} FROM {source}", files)
        return Raw(table, [column[1] for column in kept], str(path))
    except duckdb.Error:
        raise DataError(f"{path} is not a readable Parquet file") from None


def _records(path: Path, encoding: str | None) -> Iterator[str]:
    """A file's lines, or the elements of a file that is one JSON list."""
    with open_text(path, encoding) as text:
        is_list = text.read(4096).lstrip().startswith("[")
    with open_text(path, encoding) as text:
        try:
            yield from map(json.dumps, json.load(text)) if is_list else lines(path, text)
        except json.JSONDecodeError as error:
            raise DataError(f"{path}, row {error.lineno}: not JSON ({error.msg})") from None
        except RecursionError:
            raise DataError(f"{path} is nested more than {MAX_NESTING} deep") from None


def read_lines(paths: Sequence[Path], encoding: str | None) -> Raw:
    """One column that holds each line of these files that is not blank."""

    def numbered() -> Iterator[tuple[Path, int, str]]:
        for path in paths:
            records = enumerate(map(str.strip, _records(path, encoding)), 1)
            yield from ((path, number, record) for number, record in records if record)

    def locate(index: int) -> str:
        path, number, _ = next(itertools.islice(numbered(), index, None))
        return f"row {number}" if len(paths) == 1 else f"{path.name}, row {number}"

    label = str(paths[0] if len(paths) == 1 else paths[0].parent)
    return Raw(table_of(([line] for _, _, line in numbered()), 1), ["line"], label, locate)


def read_objects(paths: Sequence[Path], encoding: str | None) -> Raw:
    """The lines of JSON Lines files, every one checked to be an object."""
    raw = read_lines(paths, encoding)
    bare = r"""regexp_replace(c0, '"([^"\\]|\\.)*"|[^\[\]{}"]+', '', 'g')"""
    for _ in range(MAX_NESTING):  # each round removes the innermost brackets
        bare = rf"regexp_replace({bare}, '\[\]|\{{\}}', '', 'g')"
    brackets = "length(c0) - length(replace(replace(c0, '[', ''), '{', ''))"
    raw.refuse("NOT (prefix(c0, '{') AND json_valid(c0))", "expected one JSON object on each line")
    deep = f"CASE WHEN {brackets} > {MAX_NESTING} THEN {bare} <> '' END"
    raw.refuse(deep, f"nested more than {MAX_NESTING} deep")
    return raw


def json_text(value: str, mark: str = TAG_SEPARATOR, lead: str = "") -> str:
    """SQL for a JSON value as text: a list is joined by `mark`, and null is missing."""
    joined = f"concat('{lead}', array_to_string({value} ->> '$[*]', '{mark}'))"
    return f"nullif(trim(if(prefix({value}, '['), {joined}, {value} ->> '$')), '')"


def _read_json_lines(path: Path, encoding: str | None) -> Raw:
    raw = read_objects([path], encoding)
    found = engine.rows(
        f"""SELECT key FROM (
            SELECT rowid AS line, unnest(json_keys(c0)) AS key,
                generate_subscripts(json_keys(c0), 1) AS place FROM {raw.table}
        ) GROUP BY key ORDER BY min((line, place))"""
    )
    keys = [key for (key,) in found]
    check_width(str(path), len(keys))
    pointers = ["/" + key.replace("~", "~0").replace("/", "~1") for key in keys]
    values = (json_text(f"v[{at + 1}]", LISTED, LISTED) for at in range(len(keys)))
    cells = f"SELECT json_extract(c0, ?) AS v FROM {raw.table}"
    table = Table(f"SELECT {engine.numbered(values)} FROM ({cells})", [pointers])
    return with_lists(replace(raw, table=table, headers=keys), range(len(keys)))
