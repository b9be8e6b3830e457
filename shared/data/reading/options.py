"""What a caller can tell the readers."""

from typing import Annotated, Literal

from pydantic import Field

from dares.shared.catalog.schema import Kind
from dares.shared.errors import SettingsError
from dares.shared.io.parsing import Checked, parse

# An "extra" column stays in the data but out of the schema, so no model reads it.
ColumnKind = Kind | Literal["extra"]


class ReadOptions(Checked):
    """The keyword arguments of `load_dataset`; docs/data.md explains each."""

    name: str | None = None
    user: str | None = None
    item: str | None = None
    timestamp: str | None = None
    rating: str | None = None
    clicked: str | None = None
    published: str | None = None
    expires: str | None = None
    link: str | None = None
    sheet: str | None = None
    columns: list[Annotated[str, Field(min_length=1)]] | None = Field(default=None, min_length=1)
    kinds: dict[str, ColumnKind] = Field(default={})
    encoding: str | None = None
    delimiter: str | None = Field(default=None, pattern=r'^[^"\r\n]{1,4}$')
    decimal: Literal[".", ","] | None = None
    dayfirst: bool | None = None
    time_format: str | None = None
    duplicates: Literal["keep", "first", "last"] = "keep"
    order: Literal["time", "file"] = "time"
    ties: Literal["auto", "file", "shuffle"] = "auto"
    seed: int = Field(default=0, ge=0, lt=2**32)
    min_interactions: int = Field(default=0, ge=0)
    publisher: str | int | None = None
    embed: str | None = Field(default=None, min_length=1)
    known: dict[str, Kind] = Field(default={}, exclude=True)  # a running model's item fields


def read_options(options: dict[str, object]) -> ReadOptions:
    names = [name for name, field in ReadOptions.model_fields.items() if not field.exclude]
    if unknown := options.keys() - {*names, "known"}:
        raise SettingsError(f"unknown data option {min(unknown)!r}; choose from {', '.join(names)}")
    return parse(ReadOptions, options, "data option", SettingsError)
