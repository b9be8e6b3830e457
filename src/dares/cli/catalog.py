"""`dares catalog push`."""

import json
from typing import Annotated

from typer import Argument, Option, Typer, echo

from dares.cli import options as o

app = Typer(help="Change a running server's catalogue.", no_args_is_help=True)


@app.command()
def push(
    path: Annotated[str, Argument(metavar="PATH", help="An items file or a data set.")],
    server: o.Server,
    merge: Annotated[
        bool, Option("--merge", help="Only add and edit. Without it, unlisted items are retired.")
    ] = False,
    shrink: Annotated[
        bool, Option("--shrink", help="Allow it to leave fewer than half as many items.")
    ] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only say what would change.")] = False,
    admin_key: o.AdminKey = None,
    read: o.Read = None,
    embed: o.Embed = None,
    allow_http: o.AllowHttp = False,
    as_json: o.Json = False,
) -> None:
    """Publish a catalogue. Training goes on, and devices fetch only what differs."""
    from dares.shared.data.loading import read_catalog
    from dares.shared.io.connection import Connection
    from dares.shared.io.files import read_secret
    from dares.shared.io.parsing import parse
    from dares.shared.protocol.catalog import CatalogOutcome
    from dares.shared.protocol.model import Card

    connection = Connection(server, read_secret(admin_key, "--admin-key"), allow_http=allow_http)
    card = connection.fetch(Card, "/v1/card", "the model's card")
    items, _ = read_catalog(path, card.encoder.fields, o.reading(read, embed))

    def ask(method: str, edit: dict[str, object]) -> CatalogOutcome:
        how = {"dry_run": dry_run, "keep_half": not shrink}
        reply = connection.request(method, "/v1/catalog", json=edit, params=how, wait=120)
        return parse(CatalogOutcome, reply.body, "the server is of an earlier release")

    ask("PATCH", {})  # such a server would ignore both guards
    done = ask("PATCH" if merge else "PUT", {"items": items})
    text = f"{len(items):,} items: {done.added:,} added, {done.changed:,} changed, "
    text += f"{done.retired:,} retired"
    text += f"; {done.withheld:,} withheld until published" if done.withheld else ""
    text += "; a dry run, so nothing was written" if dry_run else f"; version {done.version}"
    echo(json.dumps({"items": len(items)} | done.model_dump()) if as_json else text)
