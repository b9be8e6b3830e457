"""`dares data`: look at a data set before training on it."""

import json
from typing import Annotated, Any

import typer

from dares.cli import options as o
from dares.shared.errors import SettingsError

app = typer.Typer(help="Inspect data sets.", no_args_is_help=True)


def _reading(help_text: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=help_text, metavar=metavar, show_default=False)


@app.callback()
def _group() -> None:
    """Inspect data sets."""


@app.command()
def describe(
    source: Annotated[
        str, typer.Argument(metavar="NAME|PATH", help="A known name, a folder or a file.")
    ],
    as_json: o.Json = False,
    user: Annotated[str | None, _reading("The column of user ids.")] = None,
    item: Annotated[str | None, _reading("The column of item ids.")] = None,
    timestamp: Annotated[str | None, _reading("The column of times.")] = None,
    rating: Annotated[str | None, _reading("The column of ratings.")] = None,
    clicked: Annotated[str | None, _reading("The column of clicks and non-clicks.")] = None,
    published: Annotated[str | None, _reading("The column of items' publication times.")] = None,
    expires: Annotated[str | None, _reading("The column of items' expiry times.")] = None,
    link: Annotated[str | None, _reading("The column of items' addresses.")] = None,
    sheet: Annotated[str | None, _reading("The sheet of a workbook.")] = None,
    columns: Annotated[
        str | None, _reading("Names for a file without a header.", metavar="A,B,C")
    ] = None,
    kind: Annotated[
        list[str] | None,
        _reading("number, category, tags, text or extra. Repeatable.", metavar="COLUMN=KIND"),
    ] = None,
    encoding: Annotated[str | None, _reading("Such as cp1252. Default: UTF-8.")] = None,
    delimiter: Annotated[str | None, _reading("Default: the one in the header.")] = None,
    decimal: Annotated[str | None, _reading("The decimal mark: '.' or ','.")] = None,
    dayfirst: Annotated[
        bool | None, _reading("How to read 03/04/2020.", "--dayfirst/--monthfirst")
    ] = None,
    time_format: Annotated[str | None, _reading("A pattern such as '%d.%m.%Y %H:%M'.")] = None,
    duplicates: Annotated[
        str | None, _reading("Which repeats of a user and item stay.", metavar="keep|first|last")
    ] = None,
    order: Annotated[str | None, _reading("The order of rows.", metavar="time|file")] = None,
    ties: Annotated[
        str | None, _reading("The order of equal times.", metavar="auto|file|shuffle")
    ] = None,
    seed: Annotated[int | None, _reading("For shuffled ties and generated data.")] = None,
    min_interactions: Annotated[int | None, _reading("Leave out users with fewer.")] = None,
    publisher: Annotated[str | None, _reading("Outbrain: keep one publisher.")] = None,
    save: Annotated[
        str | None,
        typer.Option(metavar="DIR", help="Save what was read, to load later without options."),
    ] = None,
) -> None:
    """Count users, items and interactions, and show how each column was understood."""
    options = {k: v for k, v in locals().items() if k not in ("source", "as_json", "kind", "save")}
    from dares.shared.data import summary
    from dares.shared.data.loading import load_dataset

    options["columns"] = None if columns is None else [name.strip() for name in columns.split(",")]
    options["kinds"] = dict(map(_column_and_kind, kind or ()))
    data = load_dataset(source, **{k: v for k, v in options.items() if v is not None})
    if save is not None:
        data.save(save)
    facts = summary.describe(data)
    typer.echo(json.dumps(facts) if as_json else summary.as_text(facts))


def _column_and_kind(text: str) -> tuple[str, str]:
    column, equals, kind = text.rpartition("=")
    if not equals:
        raise SettingsError(f"--kind takes COLUMN=KIND, such as zip=category, not {text!r}")
    return column, kind
