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
from dares.shared.data.reading import headers
from dares.shared.data.reading.assembly import assemble, check_kinds_used
from dares.shared.data.reading.fields import read_entities
from dares.shared.data.reading.files import Files, is_table, plain_name, reading, unpacked
from dares.shared.data.reading.headers import INTERACTION_ROLES, ITEM_ROLES, USER_ROLES, listing
from dares.shared.data.reading.options import ReadOptions, read_options
from dares.shared.data.reading.raw import Raw, Sources
from dares.shared.data.reading.tables import TABLE_SUFFIX, read_table
from dares.shared.data.rows import storage
from dares.shared.errors import DataError, SettingsError

Source = str | PathLike[str] | pd.DataFrame | Dataset

GENERATORS: dict[str, Callable[..., Dataset]]
GENERATORS = {"news": generate_news, "news-today": generate_todays_news}
KNOWN_NAMES = (*GENERATORS, *downloads.CHECKSUMS)

# Names of files, the surest first. In the last, any words may come before, and a few after.
_AFTER = rf"([\W_]*(\d|export|data|all|list|table|final|clean|raw|v))*\)?{TABLE_SUFFIX}"
_ABOUT = r"(s|s?[\W_]*(features|meta|info|profiles|attributes|details))"
_PAIRS = rf"(order|line|{headers.USERS})s?[\W_]*{headers.ITEMS}s"
_INTERACTIONS = (
    f"interactions{TABLE_SUFFIX}",
    r".*\.inter",
    rf"(.*_)?(ratings|interactions){TABLE_SUFFIX}",
    rf".*((interaction|rating|event|click|view|transaction|order|purchase)s|{_PAIRS}){_AFTER}",
)
_ITEMS = (
    *(f"items{TABLE_SUFFIX}", r"(?!u\.).*\.item", f"(movies|books){TABLE_SUFFIX}"),
    f"(?!.*{_PAIRS}).*(({headers.ITEMS}|post){_ABOUT}|news|stories|catalog(ue)?){_AFTER}",
)
_USERS = (f"users{TABLE_SUFFIX}", r"(?!u\.).*\.user", f".*{headers.USERS}{_ABOUT}{_AFTER}")

# A published layout is known by the name of a file. Any other folder is the plain layout.
_LAYOUTS: dict[str, Callable[[Files, ReadOptions], Sources]] = {
    r"u\.data|ratings\.dat": movielens.read_movielens,
    r"behaviors\.tsv": mind.read_mind,
    r"bx-book-ratings\.csv": ratings.read_book_crossing,
    outbrain.LOG_FILES: outbrain.read_outbrain,
    adressa.DAY_FILES: adressa.read_adressa,
    ratings.JESTER_FILES: ratings.read_jester,
    rf"{ratings.NETFLIX_FILES}|movie_titles\.(csv|txt)": ratings.read_netflix,
}
_TAKE_COLUMNS = (movielens.read_movielens, ratings.read_book_crossing)


def load_dataset(source: Source, **options: object) -> Dataset:
    """Load a known name, a folder, a file or a DataFrame. docs/data.md lists the options."""
    settings = read_options(options)
    if isinstance(source, pd.DataFrame):
        return Dataset.from_pandas(source, None, None, synthetic=False, **options)
    if isinstance(source, Dataset):
        return _adjusted(source, settings)
    if isinstance(source, str) and source in GENERATORS:
        return _adjusted(GENERATORS[source](seed=settings.seed), settings)
    located, name = _locate(source)
    with unpacked(located) as path:
        if not (path / storage.MANIFEST).is_file():
            return Dataset(assemble(_read(path, settings), settings), settings.name or name)
        contents, saved = storage.load(path)
        data = Dataset(contents, saved.name, saved.synthetic)
        if data.fingerprint() != saved.fingerprint:
            raise DataError(f"{path} has changed since it was saved; save the data set again")
        return _adjusted(data, settings)


def load_catalog(path: str | PathLike[str], **options: object) -> tuple[pd.DataFrame, Schema]:
    """The items of an items file, or those of a data set with its user and context fields too."""
    return _catalog(path, options, [])


def read_catalog(
    path: str, known: Schema, reading: Mapping[str, Any], notes: list[str] | None = None
) -> tuple[list[Record], Schema]:
    """Read items with the kinds that a model already has, whatever this file's values suggest.
    The lines that say which column got which role are appended to `notes`."""
    items, fields = _catalog(path, {**reading, "known": known.item}, [] if notes is None else notes)
    return records_of(items), fields


def _catalog(source: Any, options: dict[str, Any], notes: list[str]) -> tuple[pd.DataFrame, Schema]:
    settings = read_options(options)
    if source not in KNOWN_NAMES:
        with unpacked(_locate(source)[0]) as path:
            has_log = any(map((files := Files(path)).matching, (*_INTERACTIONS[:3], *_LAYOUTS)))
            if file := path if is_table(path) else None if has_log else _find(files, _ITEMS):
                raw = movielens.read_items(file, settings)
                raw = raw or read_table(file, ITEM_ROLES, settings, settings.columns)
                items, kinds = read_entities(raw, "item", settings, notes)
                check_kinds_used(settings, list(items.columns[1:]))
                if items.empty:
                    raise DataError(f"{file} is empty: it lists no items")
                return with_embeddings(items, fields := Schema(item=kinds), settings.embed), fields
    data = load_dataset(source, **options)
    notes += data.contents.notes
    return data.items, data.schema


def _locate(source: object) -> tuple[Path, str]:
    """The file or folder to read, and the data set's name."""
    if not isinstance(source, str | PathLike) or source == "":
        raise DataError(f"expected a name, a path or a DataFrame, not {source!r:.60}")
    with reading(path := Path(source)):
        if (path := path.expanduser()).is_dir() or path.is_file():
            return path, path.resolve().name if path.is_dir() else path.name
        if path.exists():  # readers open a file more than once
            raise DataError(f"{path} is a pipe or a device; write the data to a file first")
    if source not in downloads.CHECKSUMS:
        names = ", ".join(KNOWN_NAMES)
        raise DataError(f"{path} does not exist; give a file, a folder, or one of {names}")
    return downloads.fetch(str(source)), path.name


def _adjusted(data: Dataset, options: ReadOptions) -> Dataset:
    """Apply the options that make sense for data that is already read."""
    changed = options.model_dump(exclude_defaults=True)
    if unusable := changed.keys() - {"name", "kinds", "duplicates", "seed", "embed"}:
        raise SettingsError(f"the option {min(unusable)} is for reading files, not for {data.name}")
    fields = {*data.contents.fields} & {*data.items.columns}
    kinds = {n: k for n, k in options.known.items() if n in fields and data.schema.item.get(n) != k}
    if kinds or options.kinds:
        data = data.with_kinds({**kinds, **options.kinds})
    if options.duplicates != "keep":
        data = data.deduplicate(options.duplicates)
    if options.embed:
        items = with_embeddings(data.items, data.schema, options.embed)
        data = replace(data, contents=replace(data.contents, items=items))
    return replace(data, name=options.name) if options.name else data


def _read(path: Path, options: ReadOptions) -> Sources:
    files = Files(path)
    reader = next((read for pattern, read in _LAYOUTS.items() if files.matching(pattern)), None)
    if (options.columns and reader not in _TAKE_COLUMNS) or files.matching(_INTERACTIONS[0]):
        reader = None
    if options.publisher is not None and reader is not outbrain.read_outbrain:
        raise SettingsError(f"the option publisher is for Outbrain's files, not for {path}")
    if reader is not None:
        unread = files.matching(f"{_ITEMS[0]}|{_USERS[0]}")
        return replace(reader(files, options), ignored=[file.name for file in unread])
    if is_table(path):
        return Sources(_read_log(path, options))
    tables = files.matching(rf"(?!readme|licen[cs]e).*{TABLE_SUFFIX}|.*\.(inter|item|user)")
    log, items, users = (_find(files, patterns) for patterns in (_INTERACTIONS, _ITEMS, _USERS))
    if log is None and len(others := [f for f in tables if f not in (items, users)] or tables) == 1:
        log = others[0]
    if log is None or files.matching(_ITEMS[0]) == [log]:
        found = f"it holds {listing(files.names)}" if files.names else "it holds no files"
        raise DataError(f"{path} has no interactions.csv and no known layout; {found}")
    return Sources(
        _read_log(log, options),
        read_table(items, ITEM_ROLES, options) if items and items != log else None,
        read_table(users, USER_ROLES, options) if users and users != log else None,
        [file.name for file in tables if file not in (log, items, users)],
    )


def _read_log(path: Path, options: ReadOptions) -> Raw:
    if plain_name(path).endswith(".txt") and ratings.starts_like_netflix(path, options.encoding):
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
