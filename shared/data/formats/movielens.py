"""The MovieLens layouts that have no header: 100k's `u.data`, and the `::` files of 1M, 10M and
MovieTweetings. The CSV files of 20M and later are the plain layout."""

from pathlib import Path

from dares.shared.catalog.schema import TAG_SEPARATOR
from dares.shared.data.reading.delimited import read_bare
from dares.shared.data.reading.files import LEGACY, Files, plain_name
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
_KINDS: dict[str, ColumnKind] = {"title": "text", "year": "number", "genres": "tags"}
_KINDS |= {"age": "number", "gender": "category", "occupation": "category", "zip": "extra"}


def read_items(path: Path, options: ReadOptions) -> Raw | None:
    """`u.item` or `movies.dat`; None for any other file."""
    if plain_name(path) == "movies.dat":
        return read_bare(
            path, ("item", "title", "genres"), "::", _KINDS, options.encoding or LEGACY
        )
    if plain_name(path) != "u.item":
        return None
    headers = ("item", "title", "released", "video", "link", *GENRES)
    raw = read_bare(path, headers, "|", _KINDS, options.encoding or LEGACY)
    flags = (f"if({raw.named(genre).sql} IN ('1', '1.0'), $${genre}$$, NULL)" for genre in GENRES)
    genres = f"concat_ws('{TAG_SEPARATOR}', {', '.join(flags)})"
    columns = {"item": "c0", "title": "c1", "year": "right(c2, 4)", "genres": genres, "link": "c4"}
    return raw.reshaped(columns)


def read_movielens(files: Files, options: ReadOptions) -> Sources:
    is_100k = "u.data" in files
    names = "u.data u.item u.user" if is_100k else "ratings.dat movies.dat users.dat"
    log, films, people = names.split()
    encoding = options.encoding or LEGACY
    traits = ("age", "gender") if is_100k else ("gender", "age")
    headers, mark = ("user", *traits, "occupation", "zip"), "|" if is_100k else "::"
    return Sources(
        read_table(files[log], INTERACTION_ROLES, options, options.columns or RATINGS),
        read_items(files[films], options) if films in files else None,
        read_bare(files[people], headers, mark, _KINDS, encoding) if people in files else None,
    )
