"""Options that several commands share."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Option, echo

from dares.shared.errors import SettingsError
from dares.shared.io.printing import printable

SECRET = "Or file:PATH."

Data = Annotated[str, Option(metavar="NAME|PATH", help="A known name, a folder or a file.")]
Read = Annotated[
    list[str] | None,
    Option(metavar="KEY=VALUE", help="How to read the data, as in `dares data describe`."),
]
Embed = Annotated[
    str | None,
    Option(
        metavar="MODEL",
        help="Give items vectors of their text, with a hub's model, a folder or `default`.",
    ),
]
AgentName = Annotated[
    str | None, Option(metavar="NAME", help="sequence (the default), paper, mf or module:Class.")
]
OwnAgent = Annotated[str | None, Option(metavar="module:Class", help="Your own agent.")]
Preset = Annotated[str | None, Option(metavar="NAME", help="`paper`: the paper's algorithm.")]
Set = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="A setting; see docs/settings.md.")
]
Seed = Annotated[int | None, Option(min=0, help="Default: 0.")]
Out = Annotated[Path | None, Option(metavar="DIR", help="Default: a new folder in runs/.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object on standard output.")]
Redis = Annotated[
    str | None, Option(metavar="URL", help="Queue on Redis Streams, in place of SQLite.")
]
State = Annotated[Path, Option(metavar="DIR", help="The folder that keeps this service's state.")]
Server = Annotated[str, Option(metavar="URL", help="The server's address.")]
Host = Annotated[str, Option(help="The address to listen on.")]
Port = Annotated[int, Option(min=0, max=65535, help="0 picks a free one.")]
Certificate = Annotated[Path | None, Option(metavar="PEM", help="Serve HTTPS with this chain.")]
PrivateKey = Annotated[Path | None, Option(metavar="PEM", help="The certificate's private key.")]
AllowHttp = Annotated[bool, Option("--allow-http", help="Allow plain HTTP to another host.")]
JoinKey = Annotated[str | None, Option(metavar="KEY", help=f"What devices present. {SECRET}")]
AdminKey = Annotated[str | None, Option(metavar="KEY", help=f"Writes the catalogue. {SECRET}")]
Token = Annotated[
    str | None, Option(metavar="KEY", help=f"What the server presents to its keyholder. {SECRET}")
]


def pairs(flag: str, texts: list[str] | None) -> dict[str, Any]:
    """KEY=VALUE, where a value is JSON if it can be, and otherwise text."""
    values = {}
    for text in _rejoined(texts or []):
        key, equals, value = text.partition("=")
        if not equals:
            raise SettingsError(f"{flag} takes KEY=VALUE, not {text!r}")
        try:
            parsed = None if value.lower() == "none" else json.loads(value)
        except (ValueError, RecursionError):
            parsed = value
        values[key.strip().replace("-", "_")] = parsed
    return values


def _rejoined(texts: list[str]) -> list[str]:
    """A variable is split at its spaces, also at those within a JSON object or list."""
    whole: list[str] = []
    for text in texts:
        last = whole[-1] if whole and "=" not in text else ""
        is_open = sum(map(last.count, "{[")) > sum(map(last.count, "}]"))
        whole.append(f"{whole.pop()} {text}" if is_open else text)
    return whole


def reading(texts: list[str] | None, embed: str | None) -> dict[str, Any]:
    return pairs("--read", texts) | ({"embed": embed} if embed else {})


def note(*lines: str, as_json: bool) -> None:
    """Say how data was read. With `--json`, standard output holds the one object alone."""
    for line in lines:
        echo(printable(line), err=as_json)


def settings_from(texts: list[str] | None, **named: object) -> dict[str, Any]:
    return {name: value for name, value in named.items() if value is not None} | pairs(
        "--set", texts
    )
