"""The MovieLens layouts that have no header: 100k's `u.data`, and the `::` files of 1M, 10M and
MovieTweetings. The CSV files of 20M and later are the plain layout."""

from dataclasses import replace
from pathlib import Path

from dares.shared.catalog.schema import TAG_SEPARATOR
from dares.shared.data.reading.delimited import Dialect, checked_rows, read_delimited, table_of
from dares.shared.data.reading.files import Files, plain_name
from dares.shared.data.reading.headers import INTERACTION_ROLES
from dares.shared.data.reading.options import ColumnKind, ReadOptions
from dares.shared.data.reading.raw import Raw, Sources
from dares.shared.data.reading.tables import read_table

RATINGS = ("user", "item", "rating", "timestamp")
GENRES = (
    *("unknown", "Action", "Adventure", "Animation", "Children's", "Comedy", "Crime"),
    *("Documentary", "Drama", "Fantasy", "Film-Noir", "Horror", "Musical", "Mystery", "Romance"),
    *("Sci-Fi", "Thriller", "War", "Western"),
)
_KINDS: dict[str, ColumnKind] = {
    "title": "text",
    "year": "number",
    "genres": "tags",
    "age": "number",
    "gender": "category",
    "occupation": "category",
    "zip": "extra",
}


def _read(path: Path, headers: tuple[str, ...], delimiter: str, encoding: str | None) -> Raw:
    raw = read_delimited(path, Dialect(headers, delimiter, quoted=False, encoding=encoding))
    return replace(raw, kinds=_KINDS)


def read_items(path: Path, options: ReadOptions) -> Raw | None:
    """`u.item` or `movies.dat`; None for any other file."""
    if plain_name(path) == "movies.dat":
        return _read(path, ("item", "title", "genres"), "::", _dat_encoding(path, options))
    if plain_name(path) != "u.item":
        return None
    headers = ("item", "title", "released", "video", "link", *GENRES)
    dialect = Dialect(headers, "|", quoted=False, encoding=options.encoding or "latin-1")
    films = (
        (item, title, released.strip()[-4:], _genres(flags), link)
        for item, title, released, _, link, *flags in checked_rows(path, dialect)
    )
    names = ("item", "title", "year", "genres", "link")
    return Raw(table_of(films, len(names)), names, str(path), kinds=_KINDS)


def _genres(flags: list[str]) -> str:
    named = zip(GENRES, flags, strict=True)
    return TAG_SEPARATOR.join(genre for genre, flag in named if flag.strip() == "1")


def _dat_encoding(path: Path, options: ReadOptions) -> str | None:
    """Only 1M has users.dat, and only 1M is latin-1."""
    return options.encoding or ("latin-1" if "users.dat" in Files(path.parent) else None)


def read_100k(files: Files, options: ReadOptions) -> Sources:
    items = read_items(files["u.item"], options) if "u.item" in files else None
    users = None
    if "u.user" in files:
        headers = ("user", "age", "gender", "occupation", "zip")
        users = _read(files["u.user"], headers, "|", options.encoding or "latin-1")
    return Sources(read_table(files["u.data"], INTERACTION_ROLES, options, RATINGS), items, users)


def read_dat(files: Files, options: ReadOptions) -> Sources:
    encoding = _dat_encoding(files["ratings.dat"], options)
    items = read_items(files["movies.dat"], options) if "movies.dat" in files else None
    users = None
    if "users.dat" in files:
        headers = ("user", "gender", "age", "occupation", "zip")
        users = _read(files["users.dat"], headers, "::", encoding)
    return Sources(_read(files["ratings.dat"], RATINGS, "::", encoding), items, users)
