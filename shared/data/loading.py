"""`load_dataset` and `load_catalog`: recognise what a source is, and hand it to its reader."""

from collections.abc import Callable, Mapping
from os import PathLike
from pathlib import Path

import pandas as pd

from dares.shared.data import movielens, storage
from dares.shared.data.assembly import assemble
from dares.shared.data.dataset import Dataset
from dares.shared.data.fields import read_entities
from dares.shared.data.files import files_in
from dares.shared.data.headers import INTERACTION_ROLES, ITEM_ROLES, USER_ROLES
from dares.shared.data.news import generate_news
from dares.shared.data.options import ReadOptions, read_options
from dares.shared.data.raw import Sources
from dares.shared.data.tables import SUFFIXES, read_table
from dares.shared.errors import DataError
from dares.shared.schema import Schema

Source = str | PathLike[str] | pd.DataFrame | Dataset
Reader = Callable[[Mapping[str, Path], ReadOptions], Sources]

LAYOUTS: dict[str, Reader] = {"u.data": movielens.read_100k, "ratings.dat": movielens.read_dat}
_STEMS = {
    ".inter": ("interactions", "ratings"),
    ".item": ("items", "movies", "books"),
    ".user": ("users",),
}


def load_dataset(source: Source, **options: object) -> Dataset:
    if isinstance(source, Dataset):
        return source
    if isinstance(source, pd.DataFrame):
        return Dataset.from_pandas(source, None, None, synthetic=False, **options)
    settings = read_options(options)
    if source == "news":
        return generate_news(seed=settings.seed)
    path = Path(source).expanduser()
    if not path.exists():
        raise DataError(f"{path} does not exist")
    if (path / storage.MANIFEST).is_file():
        manifest = storage.read_manifest(path)
        return Dataset(storage.read_contents(path, manifest), manifest.name, manifest.synthetic)
    if path.is_dir():
        files = files_in(path)
        reader = next((read for name, read in LAYOUTS.items() if name in files), _read_plain)
        sources = reader(files, settings)
    else:
        sources = Sources(read_table(path, INTERACTION_ROLES, settings, settings.columns))
    return Dataset(assemble(sources, settings), settings.name or path.resolve().name)


def load_catalog(path: str | PathLike[str], **options: object) -> tuple[pd.DataFrame, Schema]:
    if not Path(path).is_file():
        data = load_dataset(path, **options)
        return data.items, data.schema
    settings = read_options(options)
    items, kinds = read_entities(read_table(Path(path), ITEM_ROLES, settings), "item", settings)
    return items, Schema(item=kinds)


def _find(files: Mapping[str, Path], part: str) -> Path | None:
    names = [stem + suffix for stem in _STEMS[part] for suffix in SUFFIXES]
    return next((files[name] for name in names if name in files), None)


def _read_plain(files: Mapping[str, Path], options: ReadOptions) -> Sources:
    interactions, items, users = (_find(files, part) for part in _STEMS)
    if interactions is None:
        raise DataError("the folder has no interactions.csv")
    return Sources(
        read_table(interactions, INTERACTION_ROLES, options, options.columns),
        items and read_table(items, ITEM_ROLES, options),
        users and read_table(users, USER_ROLES, options),
    )
