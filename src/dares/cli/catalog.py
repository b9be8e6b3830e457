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
    from dares.shared.protocol.model import Card

    connection = Connection(server, read_secret(admin_key, "--admin-key"), allow_http=allow_http)
    card = connection.fetch(Card, "/v1/card", "the model's card")
    items, _ = read_catalog(path, card.encoder.fields, o.reading(read, embed))
    reply = connection.request(
        "PATCH" if merge else "PUT", "/v1/catalog", json={"items": items}, wait=120
    )
    result = {"items": len(items), "version": json.loads(reply.body)["version"]}
    echo(json.dumps(result) if as_json else "{items:,} items; version {version}".format(**result))
