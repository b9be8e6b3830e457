"""Book-Crossing, Jester and the Netflix Prize."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from dares.shared.data.reading.delimited import find_dialect, read_delimited, table_of
from dares.shared.data.reading.engine import Table
from dares.shared.data.reading.files import Files, lines, open_text
from dares.shared.data.reading.headers import INTERACTION_ROLES, ITEM_ROLES, USER_ROLES, Spellings
from dares.shared.data.reading.numerals import number
from dares.shared.data.reading.options import ColumnKind, ReadOptions
from dares.shared.data.reading.raw import Raw, Sources
from dares.shared.errors import DataError

JOKES = 100
NOT_RATED = 99
JESTER_FILES = r"jester.*\.(csv|tsv|txt)"
NETFLIX_FILES = r"(combined_data_\d+|mv_\d+)\.txt"
_BOOK_KINDS: dict[str, ColumnKind] = {
    "title": "text",
    "author": "category",
    "year": "number",
    "publisher": "category",
    "location": "tags",
    "age": "number",
}


def read_book_crossing(files: Files, options: ReadOptions) -> Sources:
    """A rating of 0 is an implicit interaction, so it becomes a row without a rating."""

    def read(name: str, roles: Spellings) -> Raw:
        path, encoding = files[name], options.encoding or "latin-1"
        dialect = find_dialect(path, roles, encoding=encoding, delimiter=None, columns=None)
        raw = read_delimited(path, replace(dialect, escape="\\"))
        return replace(raw, kinds=_BOOK_KINDS)

    def cell(raw: Raw, header: str) -> str:
        return f"nullif({raw.named(header).sql}, 'NULL')"

    raw = read("bx-book-ratings.csv", INTERACTION_ROLES)
    rating = number(raw.named("Book-Rating"), options.decimal)
    ids = {"user": raw.named("User-ID").sql, "item": raw.named("ISBN").sql}
    ratings = raw.reshaped(ids | {"rating": f"nullif({rating}, 0)"})
    books = users = None
    if "bx-books.csv" in files:
        raw = read("bx-books.csv", ITEM_ROLES)
        books = raw.reshaped(
            {
                "item": raw.named("ISBN").sql,
                "title": cell(raw, "Book-Title"),
                "author": cell(raw, "Book-Author"),
                "year": f"nullif({cell(raw, 'Year-Of-Publication')}, '0')",
                "publisher": cell(raw, "Publisher"),
            }
        )
    if "bx-users.csv" in files:
        raw = read("bx-users.csv", USER_ROLES)
        location = f"replace({cell(raw, 'Location')}, ',', '|')"
        users = raw.reshaped(
            {"user": raw.named("User-ID").sql, "location": location, "age": cell(raw, "Age")}
        )
    return Sources(ratings, books, users)


def read_jester(files: Files, options: ReadOptions) -> Sources:
    """Users are numbered from 1 by row, through the files in name order, and jokes by column."""
    headers = ["count", *(f"joke {joke}" for joke in range(1, JOKES + 1))]
    parts, queries, first_user = [], [], 1
    for path in files.matching(JESTER_FILES):
        dialect = find_dialect(
            path, {}, encoding=options.encoding, delimiter=options.delimiter, columns=headers
        )
        wide = read_delimited(path, dialect)
        number(wide.named("count"), options.decimal)  # a title would shift every user's number
        cells = ", ".join(f"c{joke}" for joke in range(1, JOKES + 1))

        def locate(index: int, wide: Raw = wide) -> str:
            return f"{wide.locate(index // JOKES)}, joke {index % JOKES + 1}"

        table = Table(f"SELECT unnest([{cells}]) AS c0 FROM {wide.table}")
        value = number(Raw(table, ["rating"], wide.label, locate).column(0), options.decimal)
        parts.append(table)
        queries.append(
            f"""SELECT rowid // {JOKES} + {first_user} AS c0, rowid % {JOKES} + 1 AS c1,
            {value} AS c2 FROM {table}"""
        )
        first_user += wide.table.size
    ratings = Table(f"FROM ({' UNION ALL '.join(queries)}) WHERE c2 <> {NOT_RATED} ORDER BY c0, c1")
    jokes = Table(f"SELECT range AS c0 FROM range(1, {JOKES + 1})")
    label = str(files.folder)
    return Sources(Raw(ratings, ["user", "item", "rating"], label), Raw(jokes, ["item"], label))


def starts_like_netflix(path: Path, encoding: str | None) -> bool:
    with open_text(path, encoding) as text:
        return re.fullmatch(r"\d+:\s*", text.readline(20)) is not None


def read_netflix(files: Files, options: ReadOptions) -> Sources:
    titles = files.matching(r"movie_titles\.(csv|txt)")
    paths = files.matching(NETFLIX_FILES)
    if not paths and (files.folder / "training_set").is_dir():
        paths = Files(files.folder / "training_set").matching(NETFLIX_FILES)
    if not paths:
        raise DataError(f"{files.folder} has no combined_data_N.txt and no training_set/mv_N.txt")
    items = _read_titles(titles[0], options.encoding or "latin-1") if titles else None
    return Sources(read_netflix_ratings(paths, options.encoding), items)


def read_netflix_ratings(paths: Sequence[Path], encoding: str | None) -> Raw:
    def numbered() -> Iterator[tuple[Path, int, list[str]]]:
        for path in paths:
            movie = ""
            with open_text(path, encoding) as text:
                for row, line in enumerate(map(str.strip, lines(path, text)), 1):
                    if line.endswith(":"):
                        movie = line[:-1]
                    elif movie and line.count(",") == 2:
                        yield path, row, [movie, *line.split(",")]
                    elif line:
                        raise DataError(
                            f"{path}, row {row}: expected 'movie:', then lines 'user,rating,date'"
                        )

    def locate(index: int) -> str:
        path, row, _ = next(itertools.islice(numbered(), index, None))
        return f"{path.name}, row {row}"

    table = table_of((cells for _, _, cells in numbered()), 4)
    return Raw(table, ["item", "user", "rating", "date"], str(paths[0].parent), locate)


def _read_titles(path: Path, encoding: str) -> Raw:
    """Titles hold commas and are not quoted."""
    with open_text(path, encoding) as text:
        records = [[*line.strip().split(",", 2), "", ""][:3] for line in lines(path, text)]
    kinds: dict[str, ColumnKind] = {"year": "number", "title": "text"}
    return Raw(table_of(records, 3), ["item", "year", "title"], str(path), kinds=kinds)
