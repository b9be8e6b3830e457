"""Tables as the lists of plain dictionaries that a catalogue and a client take."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from dares.shared.catalog.features import Record
from dares.shared.catalog.schema import Schema
from dares.shared.catalog.text import is_missing
from dares.shared.data.loading import load_catalog
from dares.shared.errors import DataError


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
    return records_of(items), fields
