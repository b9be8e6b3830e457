"""A saved data set: three Parquet files and a manifest, read back without any inference."""

import os
import tempfile
from pathlib import Path

import duckdb
import pandas as pd
from pydantic import BaseModel, ValidationError

from dares.shared.catalog.schema import Schema
from dares.shared.data.reading import engine
from dares.shared.data.reading.assembly import Contents
from dares.shared.data.reading.engine import Table
from dares.shared.data.reading.fields import frame_of
from dares.shared.data.reading.raw import from_frame
from dares.shared.data.reading.tables import parquet_source
from dares.shared.errors import DataError

MANIFEST = "dataset.json"
FORMAT = 1


class _Versioned(BaseModel):
    format: int


class Manifest(_Versioned):
    name: str
    synthetic: bool
    order: str
    fields: Schema
    columns: dict[str, list[str]]  # of interactions, users and items
    fingerprint: str
    notes: tuple[str, ...] = ()


def save(folder: Path, contents: Contents, name: str, synthetic: bool, fingerprint: str) -> None:
    """Write beside the folder and rename, so that a failed save leaves an older one whole."""
    sides = {"users": contents.users, "items": contents.items}
    manifest = Manifest(
        format=FORMAT,
        name=name,
        synthetic=synthetic,
        order=contents.order,
        fields=contents.schema,
        columns={"interactions": [*contents.columns]} | {n: [*sides[n].columns] for n in sides},
        fingerprint=fingerprint,
        notes=contents.notes,
    )
    tables = {"interactions": contents.table} | {n: from_frame(sides[n], n).table for n in sides}
    try:
        if folder.exists() and any(folder.iterdir()) and not (folder / MANIFEST).exists():
            raise DataError(f"{folder} holds other files; save to a new or empty folder")
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as draft:
            for part, table in tables.items():
                target = Path(draft, f"{part}.parquet").absolute()
                engine.rows(f"COPY {table} TO ? (FORMAT parquet)", [os.fspath(target)])
            Path(draft, MANIFEST).write_text(manifest.model_dump_json(indent=2), encoding="utf-8")
            for file in (*(f"{part}.parquet" for part in tables), MANIFEST):
                Path(draft, file).replace(folder / file)
    except (OSError, duckdb.IOException) as error:
        raise DataError(f"cannot save to {folder}: {getattr(error, 'strerror', error)}") from None


def load(folder: Path) -> tuple[Contents, Manifest]:
    """The caller compares the fingerprint, which is what finds a file that was changed."""
    path, parts = folder / MANIFEST, {}
    try:
        text = path.read_bytes()
        if (found := _Versioned.model_validate_json(text).format) != FORMAT:
            raise DataError(f"{path} has format {found}, but this version of dares reads {FORMAT}")
        saved = Manifest.model_validate_json(text)
        for part in ("interactions", "users", "items"):
            source, files = parquet_source(path := folder / f"{part}.parquet")
            parts[part] = Table(f"FROM {source}", files)
            if [*parts[part].types] != [f"c{at}" for at in range(len(saved.columns[part]))]:
                raise KeyError(part)
    except (OSError, KeyError, ValidationError, duckdb.Error):
        raise DataError(f"{path} is missing or damaged; save the data set again") from None

    def frame(part: str) -> pd.DataFrame:
        types = parts[part].types
        values = (f"coalesce({c}, '')" if types[c] == "VARCHAR" else c for c in types)
        arrays = engine.arrays(f"SELECT {', '.join(values)} FROM {parts[part]}")
        return frame_of(dict(zip(saved.columns[part], arrays, strict=True)))

    rows = parts["interactions"], tuple(saved.columns["interactions"])
    sides = frame("users"), frame("items")
    return Contents(*rows, *sides, saved.fields, saved.order, saved.notes), saved
