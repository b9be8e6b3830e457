"""Read one file of the plain layout, whichever format its name says."""

import glob
import itertools
import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import duckdb

from dares.shared.catalog.schema import TAG_SEPARATOR
from dares.shared.data.reading import engine
from dares.shared.data.reading.delimited import find_dialect, read_delimited, table_of
from dares.shared.data.reading.engine import Table
from dares.shared.data.reading.files import lines, open_text, plain_name
from dares.shared.data.reading.headers import Spellings, column_name, spelling
from dares.shared.data.reading.options import ColumnKind, ReadOptions
from dares.shared.data.reading.raw import Raw, check_width, trimmed
from dares.shared.errors import DataError

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
TABLE_SUFFIX = r"\.(csv|tsv|txt|parquet|jsonl|ndjson|json)"
MAX_NESTING = 32
PARQUET = "read_parquet(?, hive_partitioning = false)"  # takes a `parquet_argument`
_RECBOLE_KINDS: dict[str, ColumnKind] = {"token": "category", "float": "number"}


def read_table(
    path: Path, roles: Spellings, options: ReadOptions, columns: Sequence[str] | None = None
) -> Raw:
    name = plain_name(path)
    if name.endswith(".parquet"):
        return _read_parquet(path)
    if name.endswith(JSON_SUFFIXES):
        return _read_json_lines(path, options.encoding)
    if name.endswith((".xlsx", ".xls", ".ods")):
        raise DataError(f"{path} is a workbook; save the sheet as CSV")
    chosen = {role: getattr(options, role, None) for role in roles}
    expected = {role: [*roles[role], *([spelling(c)] if c else [])] for role, c in chosen.items()}
    dialect = find_dialect(
        path, expected, encoding=options.encoding, delimiter=options.delimiter, columns=columns
    )
    if name.endswith((".inter", ".item", ".user")):
        # RecBole quotes nothing, so a title may start with a quote that never closes.
        dialect = replace(dialect, quoted=name.endswith(".inter"))
        return _with_recbole_types(read_delimited(path, dialect))
    return read_delimited(path, dialect)


def _with_recbole_types(raw: Raw) -> Raw:
    kinds: dict[str, ColumnKind] = {}
    values = []
    for position, header in enumerate(raw.headers):
        name, declared = column_name(header), header.rpartition(":")[2]
        value = f"c{position}"
        if declared == "token_seq":
            kinds[name] = "text" if "title" in name or "name" in name else "tags"
            if kinds[name] == "tags":
                value = f"replace({value}, ' ', '{TAG_SEPARATOR}')"
        elif declared in ("token", "float", "float_seq"):
            kinds[name] = _RECBOLE_KINDS.get(declared, "extra")
        values.append(f"{value} AS c{position}")
    return replace(raw, table=Table(f"SELECT {', '.join(values)} FROM {raw.table}"), kinds=kinds)


def parquet_argument(path: Path) -> str:
    """DuckDB would read `*` as a pattern, and a relative `s3:` or `~` as somewhere else."""
    return glob.escape(str(path.absolute()))


def _read_parquet(path: Path) -> Raw:
    argument = [parquet_argument(path)]
    try:
        described = engine.rows(f"DESCRIBE FROM {PARQUET}", argument)
        check_width(str(path), len(described))
        kept = [at for at, column in enumerate(described) if not column[0].startswith("__index")]
        values = [
            trimmed(f"#{at + 1}") if described[at][1] == "VARCHAR" else f"#{at + 1}" for at in kept
        ]
        selection = ", ".join(f"{value} AS c{at}" for at, value in enumerate(values))
        table = Table(f"SELECT {selection} FROM {PARQUET}", argument)
    except duckdb.Error:
        raise DataError(f"{path} is not a readable Parquet file") from None
    return Raw(table, [described[at][0] for at in kept], str(path))


def _records(path: Path, encoding: str | None) -> Iterator[tuple[int, str]]:
    """The numbered lines of a JSON Lines file, or the elements of a file that is one list."""
    with open_text(path, encoding) as text:
        is_list = text.read(4096).lstrip().startswith("[")
    with open_text(path, encoding) as text:
        try:
            records = map(json.dumps, json.load(text)) if is_list else lines(path, text)
            for number, record in enumerate(map(str.strip, records), 1):
                if record:
                    yield number, record
        except json.JSONDecodeError as error:
            raise DataError(f"{path}, row {error.lineno}: not JSON ({error.msg})") from None
        except RecursionError:
            raise DataError(f"{path} is nested more than {MAX_NESTING} deep") from None


def read_objects(paths: Sequence[Path], encoding: str | None) -> Raw:
    """One column that holds each line of JSON Lines files, every one checked to be an object."""

    def numbered() -> Iterator[tuple[Path, int, str]]:
        return ((path, *record) for path in paths for record in _records(path, encoding))

    def locate(index: int) -> str:
        path, number, _ = next(itertools.islice(numbered(), index, None))
        return f"row {number}" if len(paths) == 1 else f"{path.name}, row {number}"

    label = str(paths[0] if len(paths) == 1 else paths[0].parent)
    raw = Raw(table_of(([line] for _, _, line in numbered()), 1), ["json"], label, locate)
    bare = r"""regexp_replace(c0, '"([^"\\]|\\.)*"|[^\[\]{}"]+', '', 'g')"""
    for _ in range(MAX_NESTING):  # each round removes the innermost brackets
        bare = rf"regexp_replace({bare}, '\[\]|\{{\}}', '', 'g')"
    brackets = "length(c0) - length(replace(replace(c0, '[', ''), '{', ''))"
    for condition, problem in (
        ("NOT (prefix(c0, '{') AND json_valid(c0))", "expected one JSON object on each line"),
        (
            f"CASE WHEN {brackets} > {MAX_NESTING} THEN {bare} <> '' END",
            f"nested more than {MAX_NESTING} deep",
        ),
    ):
        if found := engine.rows(f"SELECT rowid FROM {raw.table} WHERE {condition} LIMIT 1"):
            raise DataError(f"{label}, {locate(found[0][0])}: {problem}")
    return raw


def json_text(value: str) -> str:
    """SQL for a JSON value as text: a list becomes tags, and null is missing."""
    text = f"""CASE WHEN prefix({value}, '[')
        THEN array_to_string({value} ->> '$[*]', '{TAG_SEPARATOR}') ELSE {value} ->> '$' END"""
    return f"nullif(trim({text}), '')"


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
    values = ", ".join(f"{json_text(f'v[{at + 1}]')} AS c{at}" for at in range(len(keys)))
    table = Table(
        f"SELECT {values} FROM (SELECT json_extract(c0, ?) AS v FROM {raw.table})", [pointers]
    )
    return replace(raw, table=table, headers=keys)
