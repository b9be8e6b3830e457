"""What a caller can tell the readers."""

from typing import Annotated, Literal

from pydantic import Field, ValidationError

from dares.shared.catalog.schema import Kind
from dares.shared.errors import SettingsError
from dares.shared.io.parsing import Checked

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


def read_options(options: dict[str, object]) -> ReadOptions:
    try:
        return ReadOptions.model_validate(options)
    except ValidationError as error:
        problem = error.errors()[0]
        name = problem["loc"][0]
        if problem["type"] == "extra_forbidden":
            known = ", ".join(ReadOptions.model_fields)
            raise SettingsError(f"unknown data option {name!r}; choose from {known}") from None
        raise SettingsError(
            f"data option {name}: {problem['msg'].lower()}, not {problem['input']!r}"
        ) from None
