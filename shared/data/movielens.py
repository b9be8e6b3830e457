"""The MovieLens layouts that have no header: 100k's `u.data`, and the `::` files of 1M, 10M and
MovieTweetings. The CSV files of 20M and later are the plain layout."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from dares.shared.data.delimited import Dialect, read_delimited
from dares.shared.data.engine import Table
from dares.shared.data.options import ColumnKind, ReadOptions
from dares.shared.data.raw import Raw, Sources
from dares.shared.schema import TAG_SEPARATOR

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


def read_100k(files: Mapping[str, Path], options: ReadOptions) -> Sources:
    encoding = options.encoding or "latin-1"
    items = users = None
    if "u.item" in files:
        headers = ("item", "title", "released", "video", "link", *GENRES)
        raw = _read(files["u.item"], headers, "|", encoding)
        flags = ", ".join(f"CASE c{at + 5} WHEN '1' THEN ? END" for at in range(len(GENRES)))
        table = Table(
            f"""SELECT c0, c1, right(c2, 4) AS c2, concat_ws('{TAG_SEPARATOR}', {flags}) AS c3,
            c4 FROM {raw.table}""",
            GENRES,
        )
        items = replace(raw, table=table, headers=("item", "title", "year", "genres", "link"))
    if "u.user" in files:
        users = _read(
            files["u.user"], ("user", "age", "gender", "occupation", "zip"), "|", encoding
        )
    return Sources(_read(files["u.data"], RATINGS, "\t", options.encoding), items, users)


def read_dat(files: Mapping[str, Path], options: ReadOptions) -> Sources:
    # Only 1M has users.dat, and only 1M is latin-1.
    encoding = options.encoding or ("latin-1" if "users.dat" in files else None)
    items = users = None
    if "movies.dat" in files:
        items = _read(files["movies.dat"], ("item", "title", "genres"), "::", encoding)
    if "users.dat" in files:
        headers = ("user", "gender", "age", "occupation", "zip")
        users = _read(files["users.dat"], headers, "::", encoding)
    return Sources(_read(files["ratings.dat"], RATINGS, "::", encoding), items, users)
