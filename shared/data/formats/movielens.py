"""The MovieLens layouts that have no header: 100k's `u.data`, and the `::` files of 1M, 10M and
MovieTweetings. The CSV files of 20M and later are the plain layout."""

from dataclasses import replace
from pathlib import Path

from dares.shared.catalog.schema import TAG_SEPARATOR
from dares.shared.data.reading.delimited import read_bare
from dares.shared.data.reading.files import LEGACY, Files, plain_name
from dares.shared.data.reading.headers import INTERACTION_ROLES
from dares.shared.data.reading.options import ColumnKind, ReadOptions
from dares.shared.data.reading.raw import Raw, Sources, trimmed
from dares.shared.data.reading.tables import read_lines, read_table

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
    raw = replace(read_lines([path], options.encoding or LEGACY), kinds=_KINDS)
    cells, width = "string_split(c0, '|')", 5 + len(GENRES)  # faster than so many columns
    flags = f"[try_cast(flag AS FLOAT)::BOOLEAN FOR flag IN {cells}[6:{width}]]"
    raw.refuse(f"list_count({flags}) < {len(GENRES)}", f"expected {width} values, the last 0 or 1")
    names = ", ".join(f"$${genre}$$" for genre in GENRES)
    genres = f"array_to_string(list_where([{names}], {flags}), '{TAG_SEPARATOR}')"
    item, title, released, _, link = (trimmed(f"{cells}[{at + 1}]") for at in range(5))
    columns = {"item": item, "title": title, "year": f"right({released}, 4)", "genres": genres}
    return raw.reshaped(columns | {"link": link})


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
