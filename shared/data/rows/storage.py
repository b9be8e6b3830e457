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
from dares.shared.data.reading.tables import PARQUET, parquet_argument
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


def save(folder: Path, contents: Contents, name: str, synthetic: bool, fingerprint: str) -> None:
    """Write beside the folder and rename, so that a failed save leaves an older one whole."""
    manifest = Manifest(
        format=FORMAT,
        name=name,
        synthetic=synthetic,
        order=contents.order,
        fields=contents.schema,
        columns={
            "interactions": list(contents.columns),
            "users": list(contents.users.columns),
            "items": list(contents.items.columns),
        },
        fingerprint=fingerprint,
    )
    tables = {
        "interactions": contents.table,
        "users": from_frame(contents.users, "users").table,
        "items": from_frame(contents.items, "items").table,
    }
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


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    try:
        text = path.read_bytes()
        if (found := _Versioned.model_validate_json(text).format) != FORMAT:
            raise DataError(f"{path} has format {found}, but this version of dares reads {FORMAT}")
        return Manifest.model_validate_json(text)
    except (OSError, ValidationError):
        raise DataError(f"{path} is damaged; save the data set again") from None


def _read_part(folder: Path, part: str, manifest: Manifest) -> Table:
    path = folder / f"{part}.parquet"
    try:
        table = Table(f"FROM {PARQUET}", [parquet_argument(path)])
        if list(table.types) == [f"c{at}" for at in range(len(manifest.columns.get(part, ())))]:
            return table
    except duckdb.Error:
        pass
    raise DataError(f"{path} is missing or damaged; save the data set again")


def read_frame(folder: Path, part: str, manifest: Manifest) -> pd.DataFrame:
    table = _read_part(folder, part, manifest)
    values = (f"coalesce({c}, '')" if t == "VARCHAR" else c for c, t in table.types.items())
    arrays = engine.arrays(f"SELECT {', '.join(values)} FROM {table}")
    return frame_of(dict(zip(manifest.columns[part], arrays, strict=True)))


def read_contents(folder: Path, manifest: Manifest) -> Contents:
    return Contents(
        _read_part(folder, "interactions", manifest),
        tuple(manifest.columns["interactions"]),
        read_frame(folder, "users", manifest),
        read_frame(folder, "items", manifest),
        manifest.fields,
        manifest.order,
    )
