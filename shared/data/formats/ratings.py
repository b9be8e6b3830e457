"""Book-Crossing, Jester and the Netflix Prize."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from dares.shared.data.reading.delimited import find_dialect, read_delimited
from dares.shared.data.reading.engine import Table, numbered
from dares.shared.data.reading.files import LEGACY, Files, open_text
from dares.shared.data.reading.headers import INTERACTION_ROLES, spelling
from dares.shared.data.reading.numerals import number
from dares.shared.data.reading.options import ColumnKind, ReadOptions
from dares.shared.data.reading.raw import Raw, Sources, trimmed
from dares.shared.data.reading.tables import TABLE_SUFFIX, read_lines, read_table
from dares.shared.errors import DataError

JOKES = 100
NOT_RATED = 99
JESTER_FILES = f"jester.*{TABLE_SUFFIX}"
NETFLIX_FILES = r"(combined_data_\d+|mv_\d+)\.txt"
_RATINGS = ("User-ID", "ISBN", "Book-Rating")
_BOOKS = ("ISBN", "Book-Title", "Book-Author", "Year-Of-Publication", "Publisher", "", "", "")
_KINDS: dict[str, ColumnKind] = {"title": "text", "year": "number", "age": "number"}
_KINDS |= {"author": "category", "publisher": "category", "location": "tags"}


def read_book_crossing(files: Files, options: ReadOptions) -> Sources:
    """Each file may lack its header."""
    options = options.model_copy(update={"encoding": options.encoding or LEGACY})

    def read(name: str, headers: Sequence[str]) -> Raw:
        dialect = find_dialect(path := files[name], INTERACTION_ROLES, options)
        if {"user", *map(spelling, headers[:3])}.isdisjoint(map(spelling, dialect.headers)):
            dialect = find_dialect(path, INTERACTION_ROLES, options, headers)
        return replace(read_delimited(path, replace(dialect, escape="\\")), kinds=_KINDS)

    def cells(raw: Raw, names: str, headers: Sequence[str]) -> dict[str, str]:
        values = (f"nullif({raw.named(header).sql}, 'NULL')" for header in headers if header)
        return dict(zip(names.split(), values, strict=True))

    ratings = read("bx-book-ratings.csv", options.columns or _RATINGS)
    books = users = None
    if "bx-books.csv" in files:
        raw = read("bx-books.csv", _BOOKS)
        columns = cells(raw, "item title author year publisher", _BOOKS)
        books = raw.reshaped(columns | {"year": f"nullif({columns['year']}, '0')"})
    if "bx-users.csv" in files:
        raw = read("bx-users.csv", headers := ("User-ID", "Location", "Age"))
        columns = cells(raw, "user location age", headers)
        users = raw.reshaped(columns | {"location": f"replace({columns['location']}, ',', '|')"})
    return Sources(replace(ratings, unrated="0"), books, users)


def read_jester(files: Files, options: ReadOptions) -> Sources:
    """Users are numbered from 1 by row, through the files in name order, and jokes by column."""
    headers = ["count", *(f"joke {joke}" for joke in range(1, JOKES + 1))]
    cells = ", ".join(f"c{joke}" for joke in range(1, JOKES + 1))
    parts: dict[Table, str] = {}
    for path in files.matching(JESTER_FILES):
        wide = read_table(path, {}, options, headers)
        number(wide.named("count"), options.decimal)  # a title would shift every user's number

        def locate(index: int, wide: Raw = wide) -> str:
            return f"{wide.locate(index // JOKES)}, joke {index % JOKES + 1}"

        table = Table(f"SELECT unnest([{cells}]) AS c0 FROM {wide.table}")
        value = number(Raw(table, ["rating"], wide.label, locate).column(0), options.decimal)
        user = f"(rowid + {sum(earlier.size for earlier in parts)}) // {JOKES} + 1"
        parts[table] = f"SELECT {numbered([user, f'rowid % {JOKES} + 1', value])} FROM {table}"
    rows = " UNION ALL ".join(parts.values())
    ratings = Table(f"FROM ({rows}) WHERE c2 <> {NOT_RATED} ORDER BY c0, c1")
    jokes = Table(f"SELECT range AS c0 FROM range(1, {JOKES + 1})")
    label = str(files.folder)
    return Sources(Raw(ratings, ["user", "item", "rating"], label), Raw(jokes, ["item"], label))


def starts_like_netflix(path: Path, encoding: str | None) -> bool:
    with open_text(path, encoding) as text:
        return re.fullmatch(r"\d+:\s*", text.readline(20)) is not None


def read_netflix(files: Files, options: ReadOptions) -> Sources:
    paths = files.matching(NETFLIX_FILES)
    if not paths and (files.folder / "training_set").is_dir():
        paths = Files(files.folder / "training_set").matching(NETFLIX_FILES)
    if not paths:
        raise DataError(f"{files.folder} has no combined_data_N.txt and no training_set/mv_N.txt")
    items = None
    if titles := files.matching(r"movie_titles\.(csv|txt)"):
        raw = replace(read_lines(titles[:1], options.encoding or LEGACY), kinds=_KINDS)
        raw.refuse(r"NOT regexp_matches(c0, '^\d+,')", "expected 'movie,year,title'")
        title = "regexp_extract(c0, ',.*?,(.*)', 1)"  # it may hold commas, and is not quoted
        items = raw.reshaped({"item": _part(1), "year": _part(2), "title": trimmed(title)})
    return Sources(read_netflix_ratings(paths, options.encoding), items)


def read_netflix_ratings(paths: Sequence[Path], encoding: str | None) -> Raw:
    raw, is_movie = read_lines(paths, encoding), "suffix(c0, ':')"
    is_bad = f"NOT {is_movie} AND (rowid = 0 OR len(string_split(c0, ',')) <> 3)"
    raw.refuse(is_bad, "expected 'movie:', then lines 'user,rating,date'")
    movies = f"SELECT rowid AS start, c0[:-2] AS movie FROM {raw.table} WHERE {is_movie}"
    table = Table(
        f"""SELECT {numbered(["movie", *map(_part, (1, 2, 3))])}, rowid AS origin FROM {raw.table}
        ASOF JOIN ({movies}) ON rowid >= start WHERE NOT {is_movie} ORDER BY origin"""
    )
    return raw.derived(table, ["item", "user", "rating", "date"])


def _part(number: int) -> str:
    return trimmed(f"split_part(c0, ',', {number})")
