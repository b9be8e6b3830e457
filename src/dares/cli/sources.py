"""Where an option's value may come from: the command line, then DARES_*, then a TOML file."""

import json
import tomllib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import typer
from typer.core import TyperOption

from dares.shared.errors import SettingsError


def add_sources(root: Any) -> None:
    """Give every command's options their variables, and every command a `--config`."""
    commands = list(commands_below(root))
    known = {_flag(option) for command in commands for option in _options(command)}
    sections = {command.name for command in commands}

    def configure(context: typer.Context, path: str | None) -> None:
        if path is None:
            return
        table = _read(path)
        own = _normalized(table.get(context.command.name or ""))
        general = {
            name: value
            for name, value in _normalized(table).items()
            if not (name in sections and isinstance(value, dict))
        }
        mine = {_flag(option): option for option in _options(context.command)}
        if unknown := (general.keys() - known) | (own.keys() - mine.keys()):
            raise SettingsError(f"{path}: unknown option {min(unknown)!r}")
        context.default_map = {
            str(mine[name].name): _as_typed(value, mine[name].multiple)
            for name, value in (general | own).items()
            if name in mine
        }

    config = _config_option(configure)
    for command in commands:
        for option in _options(command):
            option.envvar = "DARES_" + _flag(option).upper().replace("-", "_")
            option.show_envvar = False
        command.params.append(config)


def _config_option(callback: Callable[[typer.Context, str | None], None]) -> Any:
    """Typer builds options only from a function's signature."""
    holder = typer.Typer(add_completion=False)
    option = typer.Option(
        None,
        metavar="FILE",
        envvar="DARES_CONFIG",
        show_envvar=False,
        help="A TOML file of options.",
        is_eager=True,
        expose_value=False,
        callback=callback,
    )

    @holder.command()
    def _(config: str | None = option) -> None: ...

    return typer.main.get_command(holder).params[0]


def commands_below(group: Any) -> Iterator[Any]:
    for command in group.commands.values():
        yield from commands_below(command) if hasattr(command, "commands") else [command]


def _options(command: Any) -> list[TyperOption]:
    return [parameter for parameter in command.params if isinstance(parameter, TyperOption)]


def _flag(option: TyperOption) -> str:
    return max(option.opts, key=len).lstrip("-")


def _read(path: str) -> dict[str, Any]:
    try:
        return tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise SettingsError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None


def _normalized(table: object) -> dict[str, Any]:
    pairs = table.items() if isinstance(table, dict) else ()
    return {name.replace("_", "-"): value for name, value in pairs}


def _as_typed(value: object, multiple: bool) -> object:
    """A TOML value as it would be typed. A table stands for several KEY=VALUE."""
    if isinstance(value, dict):
        value = [f"{key}={json.dumps(item, default=str)}" for key, item in value.items()]
    if multiple:
        return [str(item) for item in (value if isinstance(value, list) else [value])]
    return value if isinstance(value, bool) else str(value)
