"""Feature columns: infer each one's kind, and read an items or users table into a frame."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dares.shared.catalog.embeddings import FORMS, as_embedding, is_compact, numbers_in
from dares.shared.catalog.schema import TAG_SEPARATOR, Kind
from dares.shared.catalog.scripts import UNSPACED_LETTERS, UNSPACED_SYLLABLES
from dares.shared.data.reading import engine
from dares.shared.data.reading.headers import ITEM_ROLES, USER_ROLES, column_name
from dares.shared.data.reading.numerals import is_placeholder, looks_numeric, number
from dares.shared.data.reading.options import ReadOptions
from dares.shared.data.reading.raw import Raw, RawColumn
from dares.shared.data.reading.roles import Columns, assign_roles
from dares.shared.data.reading.times import is_counted, seconds
from dares.shared.errors import DataError

# By a header's last word. That of a code may be joined to the one before, unless they spell a word.
_NAMED: dict[Kind, str] = {
    "text": r"\b(title|headline|description|abstract|summary|text|body)$",
    "tags": r"\b(tags|genres|keywords|categories|topics)$",
    "category": r"^id\b|\b(zip|isbn|sku|ean|upc|gtin|version)$|code$|id$(?<!paid|grid|acid)"
    r"(?<!\b[bklm]id)(?<!valid|solid|fluid|covid|humid|rapid|lipid)(?<!liquid|hybrid)"
    r"|(order|invoice|phone|serial) ?(no|nr|number)$",
}
# Roughly a word, in scripts without spaces. DuckDB takes the characters, but not Python's escapes.
_WORD = f"[{UNSPACED_SYLLABLES}]{{2}}|[{UNSPACED_LETTERS}]{{5}}".encode().decode("unicode_escape")


def infer_kind(column: RawColumn) -> Kind:
    header = re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", column.header)
    words = " ".join(re.findall(r"\w+", column_name(header)))
    named = next((kind for kind, pattern in _NAMED.items() if re.search(pattern, words)), None)
    if named := "tags" if column.is_list and named != "text" else named:
        return named
    exact = f"bool_and(abs({column.sql}::DOUBLE) < 2 ** 53) IS NOT false"
    if column.is_numeric and ("INT" not in column.type or column.ask(exact)[0]):
        return "number"
    column, text = column.distinct(), column.text
    # A float would lose the leading zero of a code, and merge two long ids.
    code = rf"regexp_matches({text}, '^0\d|^-?\d{{16,}}$')"
    present, numeric, coded, sizes, tagged, length, distinct = engine.row(
        f"""SELECT coalesce(sum(n), 0), sum(n * numeric::INT), bool_or({code}),
            count(*) FILTER (NOT numeric) > 1 AND bool_and(regexp_full_match({text}, '[-A-Z\\d]+')),
            sum(n * contains({text}, '{TAG_SEPARATOR}')::INT),
            avg(len(regexp_extract_all({text}, ?)) + len(string_split({text}, ' '))), count(*)
        FROM (SELECT *, {looks_numeric(column)} AS numeric FROM {column.raw.table})
        WHERE NOT {is_placeholder(column)}""",
        [_WORD],
    )
    if not present:
        return "category"
    if tagged > 0.02 * present:
        return "tags"
    # Sizes such as 38, 40, XL and XXL mix numbers and capitals on purpose.
    if numeric >= (0.98 if sizes else 0.5) * present and not coded:
        problem = "is not a number, unlike the rest; correct it, or set the option kinds (category)"
        column.refuse(f"NOT {is_placeholder(column)} AND NOT {looks_numeric(column)}", problem)
        return "number"
    return "text" if length >= 3 and distinct > 0.5 * present else "category"


def read_features(
    columns: Mapping[str, RawColumn], options: ReadOptions
) -> tuple[dict[str, str], dict[str, Kind]]:
    """SQL for each column's values, and the kinds of those that belong in the schema."""
    values: dict[str, str] = {}
    kinds: dict[str, Kind] = {}
    for name, column in columns.items():
        declared = {column_name(n): k for n, k in (column.raw.kinds | options.kinds).items()}
        wanted = declared.get(name) or declared.get(column_name(column.header))
        kind: Kind = "category"
        if wanted != "extra":
            kind = kinds[name] = wanted or infer_kind(column)
        else:
            with suppress(DataError):  # no model reads it, so it may mix numbers and words
                kind = infer_kind(column)
        if kind == "number":
            values[name] = number(column, options.decimal, feature=True)
        elif kind == "tags":
            values[name] = rf"regexp_replace({column.text}, '\s*\|\s*', '{TAG_SEPARATOR}', 'g')"
        else:
            values[name] = column.text
    return values, kinds


def frame_of(columns: Mapping[str, NDArray[Any]]) -> pd.DataFrame:
    types = {name: str if values.dtype.kind in "OU" else None for name, values in columns.items()}
    return pd.DataFrame({name: pd.Series(columns[name], dtype=types[name]) for name in columns})


def read_entities(
    raw: Raw | None, role: str, options: ReadOptions, notes: list[str], log: Columns | None = None
) -> tuple[pd.DataFrame, dict[str, Kind]]:
    """The items or users in their file's order, and their features' kinds. The interactions, if
    there are any, say which column is likelier the id, and whether times may be counts."""
    if raw is None:
        return frame_of({role: np.array([], object)}), {}
    raw = replace(raw, kinds={**raw.kinds, **options.known}) if role == "item" else raw
    usual, clock = (log.roles[role].header, log.roles.get("timestamp")) if log else ("", None)
    found = assign_roles(raw, ITEM_ROLES if role == "item" else USER_ROLES, options, usual)
    notes.append(found.note)
    features, kinds = read_features(found.features, options)
    values = {role: ""} | features
    for name, column in found.roles.items():
        if name in ("published", "expires"):
            values[name] = _item_time(column, options, name, bool(clock and is_counted(clock)))
        elif name == "embedding":
            values[name] = f"CASE WHEN {is_placeholder(column)} THEN '' ELSE {column.text} END"
        else:
            values[name] = number(column, options.decimal) if name == "priority" else column.text
    rows = f"(FROM {found.raw.table} SELECT {engine.numbered(values.values())} ORDER BY rowid)"
    arrays = dict(zip(values, engine.arrays(rows), strict=True))
    if "embedding" in found.roles:
        arrays["embedding"] = _embeddings(found.roles["embedding"], arrays["embedding"])
    return _without_repeats(frame_of(arrays), role, found.raw), kinds


def _embeddings(column: RawColumn, cells: NDArray[Any]) -> NDArray[Any]:
    compact, length = np.full(len(cells), "", object), 0
    for row, cell in enumerate(cells):
        try:
            compact[row] = as_embedding("embedding", cell) or ""
        except DataError:
            column.refuse(f"rowid = {row}", f"is not {FORMS}; correct it, or set the column's kind")
        if compact[row] and not is_compact(cell):
            count = len(numbers_in(cell))
            if count != (length := length or count):  # cut short, or from another model
                column.refuse(f"rowid = {row}", f"has {count} numbers, and those above {length}")
    return compact


def _item_time(column: RawColumn, options: ReadOptions, role: Any, counts: bool) -> str:
    """`time_format` may be meant for the interactions alone, and `unix` would fit any number."""
    tries = [options, options.model_copy(update={"time_format": None})]
    first, second = tries[::-1] if options.time_format in ("unix", "excel") else tries
    with suppress(DataError):
        return seconds(column, first, role, counts=counts)
    return seconds(column, second, role, counts=counts)


def _without_repeats(frame: pd.DataFrame, role: str, raw: Raw) -> pd.DataFrame:
    frame = frame if frame[role].is_unique else frame.drop_duplicates()
    for repeated in frame[role][frame.duplicated(role)]:
        rows = " and ".join(map(raw.locate, frame.index[frame[role] == repeated][:2]))
        raise DataError(f"{raw.label}: {rows} describe {role} {repeated!r} differently; keep one")
    return frame.reset_index(drop=True)
