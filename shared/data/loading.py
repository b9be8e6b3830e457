"""`load_dataset` and `load_catalog`: recognise what a source is, and hand it to its reader."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from dares.shared.catalog.features import Record
from dares.shared.catalog.schema import Schema
from dares.shared.catalog.text import is_missing
from dares.shared.data.dataset import Dataset
from dares.shared.data.embedding import with_embeddings
from dares.shared.data.formats import adressa, downloads, mind, movielens, outbrain, ratings
from dares.shared.data.news import generate_news, generate_todays_news
from dares.shared.data.reading.assembly import assemble, check_kinds_used
from dares.shared.data.reading.fields import read_entities
from dares.shared.data.reading.files import Files, plain_name
from dares.shared.data.reading.headers import INTERACTION_ROLES, ITEM_ROLES, USER_ROLES, listing
from dares.shared.data.reading.options import ReadOptions, read_options
from dares.shared.data.reading.raw import Raw, Sources
from dares.shared.data.reading.tables import TABLE_SUFFIX, read_table
from dares.shared.data.rows import storage
from dares.shared.errors import DataError, SettingsError

Source = str | PathLike[str] | pd.DataFrame | Dataset
Reader = Callable[[Files, ReadOptions], Sources]

GENERATORS: dict[str, Callable[..., Dataset]] = {
    "news": generate_news,
    "news-today": generate_todays_news,
}
KNOWN_NAMES = (*GENERATORS, *downloads.CHECKSUMS)

_INTERACTIONS = (
    f"interactions{TABLE_SUFFIX}",
    r".*\.inter",
    rf"(.*_)?(ratings|interactions){TABLE_SUFFIX}",
)
_ITEMS = (f"items{TABLE_SUFFIX}", r"(?!u\.).*\.item", f"(movies|books){TABLE_SUFFIX}")
_USERS = (f"users{TABLE_SUFFIX}", r"(?!u\.).*\.user")

# A published layout is known by the name of a file. Any other folder is the plain layout.
_LAYOUTS: dict[str, Reader] = {
    r"u\.data": movielens.read_100k,
    r"ratings\.dat": movielens.read_dat,
    r"behaviors\.tsv": mind.read_mind,
    r"bx-book-ratings\.csv": ratings.read_book_crossing,
    outbrain.LOG_FILES: outbrain.read_outbrain,
    adressa.DAY_FILES: adressa.read_adressa,
    ratings.JESTER_FILES: ratings.read_jester,
    rf"{ratings.NETFLIX_FILES}|movie_titles\.(csv|txt)": ratings.read_netflix,
}


def load_dataset(source: Source, **options: object) -> Dataset:
    """Load a known name, a folder, a file or a DataFrame. docs/data.md lists the options."""
    if isinstance(source, pd.DataFrame):
        read_options(options)
        return Dataset.from_pandas(source, None, None, synthetic=False, **options)
    settings = read_options(options)
    if isinstance(source, Dataset):
        return _adjusted(source, settings)
    if isinstance(source, str) and source in GENERATORS:
        return _adjusted(GENERATORS[source](seed=settings.seed), settings)
    path, name = _locate(source)
    if path.is_dir() and (path / storage.MANIFEST).is_file():
        return _adjusted(_read_saved(path), settings)
    return Dataset(assemble(_read(path, settings), settings), settings.name or name)


def load_catalog(path: str | PathLike[str], **options: object) -> tuple[pd.DataFrame, Schema]:
    """The items of an items file, or those of a data set with its user and context fields too."""
    settings = read_options(options)
    file = None if isinstance(path, str) and path in GENERATORS else _locate(path)[0]
    if file is not None and file.is_dir():
        files = Files(file)
        has_log = any(map(files.matching, (*_INTERACTIONS, *_LAYOUTS)))
        file = None if has_log else _find(files, _ITEMS)
    if file is None:
        data = load_dataset(path, **options)
        return data.items, data.schema
    raw = movielens.read_items(file, settings) or read_table(
        file, ITEM_ROLES, settings, settings.columns
    )
    items, kinds = read_entities(raw, "item", settings)
    check_kinds_used(settings, list(items.columns[1:]))
    if items.empty:
        raise DataError(f"{file} is empty: it lists no items")
    fields = Schema(item=kinds)
    return with_embeddings(items, fields, settings.embed), fields


def _locate(source: object) -> tuple[Path, str]:
    """The file or folder to read, and the data set's name."""
    if not isinstance(source, str | PathLike) or source == "":
        raise DataError(f"expected a name, a path or a DataFrame, not {source!r:.60}")
    path = Path(source)
    try:
        path = path.expanduser()
        exists = path.exists()
    except (OSError, RuntimeError) as error:
        raise DataError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None
    name = path.resolve().name if exists and path.is_dir() else path.name
    if not exists:
        if source not in downloads.CHECKSUMS:
            raise DataError(
                f"{path} does not exist; give a file, a folder, or one of {', '.join(KNOWN_NAMES)}"
            )
        path = downloads.fetch(str(source))
    if not path.is_dir() and not path.is_file():  # readers open a file more than once
        raise DataError(f"{path} is a pipe or a device; write the data to a file first")
    if path.is_dir() and not Files(path).names:  # an archive unpacks into one more folder
        inner = [p for p in path.iterdir() if p.is_dir() and not p.name.startswith((".", "__"))]
        path = inner[0] if len(inner) == 1 else path
    return path, name


def _adjusted(data: Dataset, options: ReadOptions) -> Dataset:
    """Apply the options that make sense for data that is already read."""
    changed = options.model_dump(exclude_defaults=True)
    if unusable := changed.keys() - {"name", "kinds", "duplicates", "seed", "embed"}:
        raise SettingsError(f"the option {min(unusable)} is for reading files, not for {data.name}")
    if options.kinds:
        data = data.with_kinds(options.kinds)
    if options.duplicates != "keep":
        data = data.deduplicate(options.duplicates)
    if options.embed:
        items = with_embeddings(data.items, data.schema, options.embed)
        data = replace(data, contents=replace(data.contents, items=items))
    return replace(data, name=options.name) if options.name else data


def _read_saved(folder: Path) -> Dataset:
    manifest = storage.read_manifest(folder)
    data = Dataset(storage.read_contents(folder, manifest), manifest.name, manifest.synthetic)
    if data.fingerprint() != manifest.fingerprint:
        raise DataError(f"{folder} has changed since it was saved; save the data set again")
    return data


def _read(path: Path, options: ReadOptions) -> Sources:
    files = Files(path)
    reader = next((read for pattern, read in _LAYOUTS.items() if files.matching(pattern)), None)
    if options.columns is not None or files.matching(_INTERACTIONS[0]):
        reader = None
    if options.publisher is not None and reader is not outbrain.read_outbrain:
        raise SettingsError(f"the option publisher is for Outbrain's files, not for {path}")
    if reader is not None:
        return reader(files, options)
    if not path.is_dir():
        return Sources(_read_log(path, options))
    log, items, users = (_find(files, patterns) for patterns in (_INTERACTIONS, _ITEMS, _USERS))
    others = [file for file in files.matching(f".*{TABLE_SUFFIX}") if file not in (items, users)]
    if log is None and len(others) != 1:
        found = f"it holds {listing(files.names)}" if files.names else "it holds no files"
        raise DataError(f"{path} has no interactions.csv and no known layout; {found}")
    return Sources(
        _read_log(log or others[0], options),
        None if items is None else read_table(items, ITEM_ROLES, options),
        None if users is None else read_table(users, USER_ROLES, options),
    )


def _read_log(path: Path, options: ReadOptions) -> Raw:
    is_text = plain_name(path).endswith(".txt")
    if is_text and ratings.starts_like_netflix(path, options.encoding):
        return ratings.read_netflix_ratings([path], options.encoding)
    return read_table(path, INTERACTION_ROLES, options, options.columns)


def _find(files: Files, patterns: tuple[str, ...]) -> Path | None:
    """The file that matches the earliest pattern that any file matches."""
    found = next(filter(None, map(files.matching, patterns)), [None])
    if len(found) > 1:
        names = listing([path.name for path in found if path])
        raise DataError(f"{files.folder} has both {names}; keep one, or give the file itself")
    return found[0]


def records_of(frame: pd.DataFrame) -> list[Record]:
    """Each row as a dictionary of plain values, without its empty cells."""
    columns = {str(name): frame[name].tolist() for name in frame}
    return [
        {name: values[row] for name, values in columns.items() if not is_missing(values[row])}
        for row in range(len(frame))
    ]


def read_catalog(
    path: str, known: Schema, reading: Mapping[str, Any]
) -> tuple[list[Record], Schema]:
    """Read items with the kinds that a model already has, whatever this file's values suggest."""
    model = read_options(dict(reading)).embed
    reading = {**reading, "embed": None}  # it is slow, so it waits until the kinds are settled
    items, fields = load_catalog(path, **reading)
    kinds = {
        name: kind
        for name, kind in known.item.items()
        if name in items and fields.item.get(name) != kind
    }
    if kinds:
        items, fields = load_catalog(path, **{**reading, "kinds": kinds | reading.get("kinds", {})})
    if not len(items):
        raise DataError(f"{path} lists no items")
    return records_of(with_embeddings(items, fields, model)), fields
