"""Feature columns: infer each one's kind, and read an items or users table into a frame."""

import codecs
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dares.shared.catalog.embeddings import FORMS, as_embedding, is_compact, numbers_in
from dares.shared.catalog.schema import TAG_SEPARATOR, Kind
from dares.shared.catalog.scripts import UNSPACED_LETTERS, UNSPACED_SYLLABLES
from dares.shared.data.reading import engine, headers
from dares.shared.data.reading.headers import assign_roles, column_name, listing
from dares.shared.data.reading.numerals import ROUNDED, is_placeholder, looks_numeric, number
from dares.shared.data.reading.options import ColumnKind, ReadOptions
from dares.shared.data.reading.raw import Raw, RawColumn
from dares.shared.data.reading.times import seconds
from dares.shared.errors import DataError

MOSTLY = 0.98
_TEXT_NAMES = re.compile(r"(^|[\W_])(title|headline|description|abstract|summary|text|body)$")
_TAG_NAMES = re.compile(r"(^|[\W_])(tags|genres|keywords|categories|topics)$")
_CODE_NAMES = re.compile(r"(^|[\W_])(id|zip|zipcode|postcode|code|isbn)$")
# Roughly a word, in scripts without spaces. DuckDB takes the characters, but not Python's escapes.
_UNSPACED_WORD = codecs.decode(
    f"[{UNSPACED_SYLLABLES}]{{2}}|[{UNSPACED_LETTERS}]{{5}}", "unicode_escape"
)


def infer_kind(name: str, column: RawColumn) -> Kind:
    if _TEXT_NAMES.search(name):
        return "text"
    if _TAG_NAMES.search(name) or column.is_list:
        return "tags"
    if _CODE_NAMES.search(name):
        return "category"
    if column.is_numeric:
        return "number"
    column, text = column.distinct(), column.text
    present, numeric, padded, tagged, words, distinct = engine.row(
        f"""SELECT coalesce(sum(n), 0), sum(n * {looks_numeric(column)}::INT),
            bool_or(regexp_matches({text}, '^0\\d')),
            sum(n * contains({text}, '{TAG_SEPARATOR}')::INT),
            avg(len(regexp_extract_all({text}, ?)) + len(string_split({text}, ' '))), count(*)
        FROM {column.raw.table} WHERE NOT {is_placeholder(column)}""",
        [_UNSPACED_WORD],
    )
    if not present:
        return "category"
    if numeric >= MOSTLY * present and not padded:
        column.refuse(
            f"NOT {is_placeholder(column)} AND NOT {looks_numeric(column)}",
            "is not a number, unlike the rest; correct it, or set the column's kind to category",
        )
        return "number"
    if tagged > 0.02 * present:
        return "tags"
    return "text" if words >= 3 and distinct > 0.5 * present else "category"


def read_features(
    raw: Raw, positions: Mapping[str, int], options: ReadOptions
) -> tuple[dict[str, str], dict[str, Kind]]:
    """SQL for each column's values, and the kinds of those that belong in the schema."""
    declared: dict[str, ColumnKind] = {
        column_name(name): kind for name, kind in (*raw.kinds.items(), *options.kinds.items())
    }
    values: dict[str, str] = {}
    kinds: dict[str, Kind] = {}
    for name, position in positions.items():
        column = raw.column(position)
        wanted = declared.get(name)
        kind = infer_kind(name, column) if wanted is None or wanted == "extra" else wanted
        if wanted != "extra":
            kinds[name] = kind
        if kind == "number":
            values[name] = number(column, options.decimal, feature=True)
        elif kind == "tags":
            values[name] = rf"regexp_replace({column.text}, '\s*\|\s*', '{TAG_SEPARATOR}', 'g')"
        else:
            values[name] = column.text
    return values, kinds


def read_id(raw: Raw, positions: Mapping[str, int], role: str) -> RawColumn:
    if role not in positions:
        raise DataError(
            f"{raw.label} has no {role} column among {listing(raw.headers)}; name it with the "
            f"option {role}, or give the option columns if the file has no header"
        )
    column = raw.column(positions[role])
    blank = f"{column.sql} IS NULL" if column.type == "VARCHAR" else f"{column.text} = ''"
    column.refuse(blank, f"is not an id; every row needs its {role}")
    if column.type in ("FLOAT", "DOUBLE"):
        exact = 2 ** (24 if column.type == "FLOAT" else 53)
        column.refuse(f"abs({column.sql}) >= {exact}", "is too long for a float; read ids as text")
    elif column.type == "VARCHAR" and column.ask(f"bool_or(contains({column.sql}, '.'))")[0]:
        column.refuse(
            rf"regexp_full_match({column.sql}, '{ROUNDED}')",
            "was rounded by a spreadsheet; export the column as text",
        )
        # pandas writes whole numbers this way once their column has held a blank.
        if column.ask(rf"bool_and(regexp_full_match({column.sql}, '-?\d+\.0'))")[0]:
            return replace(column, without_point=True)
    return column


def frame_of(columns: Mapping[str, NDArray[Any]]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            name: pd.Series(values, dtype=str if values.dtype.kind in "OU" else None)
            for name, values in columns.items()
        }
    )


def read_entities(
    raw: Raw | None, role: str, options: ReadOptions
) -> tuple[pd.DataFrame, dict[str, Kind]]:
    """The table of items or of users, in its file's order, and the kinds of its features."""
    if raw is None:
        return frame_of({role: np.array([], object)}), {}
    roles = headers.ITEM_ROLES if role == "item" else headers.USER_ROLES
    if "embedding" in map(column_name, [*raw.kinds, *options.kinds]):  # then it is no vector
        roles = {name: spellings for name, spellings in roles.items() if name != "embedding"}
    chosen = getattr(options, role)
    if chosen is not None and column_name(chosen) not in map(column_name, raw.headers):
        chosen = None  # the option named the interactions' column only
    positions = assign_roles(raw.label, raw.headers, roles, {role: chosen})
    values = {role: read_id(raw, positions, role).text}
    features, kinds = read_features(
        raw, {name: at for name, at in positions.items() if name not in roles}, options
    )
    values |= features
    times = options.model_copy(update={"time_format": None})
    for name in roles:
        if name in positions and name != role:
            column = raw.column(positions[name])
            if name in ("published", "expires"):
                values[name] = _item_time(column, options, times)
            elif name == "embedding":
                values[name] = f"CASE WHEN {is_placeholder(column)} THEN '' ELSE {column.text} END"
            else:
                values[name] = column.text if name == "link" else number(column, options.decimal)
    selection = ", ".join(f"{value} AS v{at}" for at, value in enumerate(values.values()))
    arrays = dict(zip(values, engine.arrays(f"SELECT {selection} FROM {raw.table}"), strict=True))
    if "embedding" in roles and "embedding" in positions:
        arrays["embedding"] = _embeddings(raw.column(positions["embedding"]), arrays["embedding"])
    return _without_repeats(frame_of(arrays), role, raw), kinds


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


def _item_time(column: RawColumn, options: ReadOptions, without_format: ReadOptions) -> str:
    """`time_format` may have been meant for the interactions alone."""
    try:
        return seconds(column, options, required=False)
    except DataError:
        if options.time_format is None:
            raise
        return seconds(column, without_format, required=False)


def _without_repeats(frame: pd.DataFrame, role: str, raw: Raw) -> pd.DataFrame:
    if frame[role].is_unique:
        return frame
    frame = frame.drop_duplicates()
    clashes = frame[frame.duplicated(role)]
    if len(clashes):
        repeated = clashes[role].iloc[0]
        first, second = frame.index[frame[role] == repeated][:2]
        raise DataError(
            f"{raw.label}: {raw.locate(first)} and {raw.locate(second)} describe {role} "
            f"{repeated!r} differently; keep one"
        )
    return frame.reset_index(drop=True)
