"""`dares catalog push` and `dares catalog edit`."""

import difflib
import json
import logging
import time
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option, Typer, echo

from dares.cli import options as o
from dares.shared.errors import ServiceError, SettingsError, UnknownIdError

if TYPE_CHECKING:
    from dares.shared.feeds.feed import Feed
    from dares.shared.io.connection import Connection
    from dares.shared.protocol.catalog import CatalogOutcome

KEEP_DAYS = 30
KeepDays = Annotated[
    float,
    Option(
        min=0,
        metavar="DAYS",
        help="Retire a feed's unlisted articles that are so much older than its newest; 0: never.",
    ),
]
app = Typer(help="Change a running server's catalogue.", no_args_is_help=True)
log = logging.getLogger(__name__)


@app.command()
def push(
    path: Annotated[
        str, Argument(metavar="PATH|URL", help="An items file, a data set, a feed or a sitemap.")
    ],
    server: o.Server,
    merge: Annotated[
        bool,
        Option(
            "--merge",
            help="Only add and edit. Without it, a table retires the items that it does not list, "
            "and a feed its old articles.",
        ),
    ] = False,
    shrink: Annotated[
        bool, Option("--shrink", help="Allow it to leave fewer than half as many items.")
    ] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only say what would change.")] = False,
    keep_days: KeepDays = KEEP_DAYS,
    admin_key: o.AdminKey = None,
    read: o.Read = None,
    embed: o.Embed = None,
    allow_http: o.AllowHttp = False,
    as_json: o.Json = False,
) -> None:
    """Publish a catalogue, or add a feed to it. Devices fetch only what differs."""
    from dares.shared.feeds.feed import Feed, is_feed
    from dares.shared.feeds.merging import ADDED_BY

    connection, reading = _connect(server, admin_key, allow_http), o.reading(read, embed)
    if from_feed := is_feed(path):
        feed = Feed(path, 0 if merge else keep_days, reading.pop("embed", None), allow_http)
        if reading:
            log.warning("--read is for tables, and does nothing to a feed")
        method, (count, change) = "PATCH", _from_feed(connection, feed)
    else:
        from dares.shared.data.loading import read_catalog
        from dares.shared.protocol.catalog import for_sending
        from dares.shared.protocol.model import Card

        card = connection.fetch(Card, "/v1/card", "the model's card")
        items, _ = read_catalog(path, card.encoder.fields, reading, notes := list[str]())
        o.note(*notes, as_json=as_json)
        method, count = "PATCH" if merge else "PUT", len(items)
        change = {"items": for_sending(items)}
    done = _write(connection, method, change, dry_run=dry_run, keep_half=not shrink, feed=from_feed)
    text = f"{count:,} items: {done.added:,} added, {done.changed:,} changed, "
    text += f"{done.retired:,} retired"
    if from_feed and (out := sum(ADDED_BY in own for own in change["items"]) - done.added):
        text += f"; {out:,} left out, since an editor retired them"
    text += f"; {done.withheld:,} withheld" if done.withheld else ""
    text += "; a dry run, so nothing was written" if dry_run else f"; version {done.version}"
    echo(json.dumps({"items": count} | done.model_dump()) if as_json else text)


@app.command()
def edit(
    item: Annotated[str, Argument(metavar="ITEM", help="Its id, or an article's address.")],
    fields: Annotated[
        list[str],
        Argument(
            metavar="KEY=VALUE...",
            help="Such as pinned=true, priority=5 or blocked=true. `none` removes a field.",
        ),
    ],
    server: o.Server,
    admin_key: o.AdminKey = None,
    allow_http: o.AllowHttp = False,
    as_json: o.Json = False,
) -> None:
    """Pin, boost or block one item, or set any of its fields."""
    from dares.shared.feeds.links import web_address

    values = _checked(o.pairs("edit", fields))
    connection = _connect(server, admin_key, allow_http)
    for known in dict.fromkeys([item, web_address(item) or item]):
        if not _write(connection, "PATCH", {"items": [{"item": known}]}, dry_run=True).added:
            break
    else:
        raise UnknownIdError(f"the catalogue has no item {item!r:.200}")
    done = _write(connection, "PATCH", {"items": [{"item": known, **values}]})
    text = f"{known}: {'changed' if done.changed else 'already so'}; version {done.version}"
    echo(json.dumps({"item": known} | done.model_dump()) if as_json else text)


def _checked(values: dict[str, Any]) -> dict[str, Any]:
    """Any name makes a field, so a slip such as `block=true` would pass and do nothing."""
    from dares.shared.catalog.schema import MARKS

    editorial = [*MARKS, "priority"]
    for name, value in values.items():
        if name in ("", "item"):
            raise SettingsError("edit takes the names of fields, and cannot change an id")
        close = difflib.get_close_matches(name.lower(), editorial, n=1, cutoff=0.65)
        if close and name not in editorial and name.lower()[:2] == close[0][:2]:
            raise SettingsError(f"{name!r} would be a field of no effect: did you mean {close[0]}?")
        try:
            json.dumps(value, allow_nan=False)
        except ValueError:
            raise SettingsError(f"{name} takes no infinity and no NaN") from None
    return values


def _connect(server: str, admin_key: str | None, allow_http: bool) -> "Connection":
    from dares.shared.io.connection import Connection
    from dares.shared.io.files import read_secret

    connection = Connection(server, read_secret(admin_key, "--admin-key"), allow_http=allow_http)
    _write(connection, "PATCH", {})  # a server of an earlier release would ignore both guards
    return connection


def _write(server: "Connection", method: str, change: object, **how: bool) -> "CatalogOutcome":
    from dares.shared.io.parsing import parse
    from dares.shared.protocol.catalog import MAX_CATALOG_BYTES, CatalogOutcome

    options: dict[str, Any] = {"json": change, "params": how, "wait": 120, "accept": (200, 413)}
    reply = server.request(method, "/v1/catalog", **options)
    if reply.status == 413:
        raise ServiceError(
            f"nothing was written: the server takes {MAX_CATALOG_BYTES >> 20} MiB at once, and a "
            "proxy before it may take less (nginx: 1 MB, until `client_max_body_size` is raised). "
            "One of them answered 413: raise that limit, or push parts with --merge"
        )
    return parse(CatalogOutcome, reply.body, "the server is of an earlier release")


def _from_feed(server: "Connection", feed: "Feed") -> tuple[int, dict[str, Any]]:
    """How many articles it lists, and what they change."""
    from dares.shared.feeds.listing import embedded, read_whole
    from dares.shared.feeds.merging import merged
    from dares.shared.protocol.catalog import MAX_CATALOG_BYTES, CatalogChange

    listing = read_whole(feed)
    for note in listing.notes:
        log.warning("%s", note)
    articles = embedded(feed, listing.articles)
    room = 2 * MAX_CATALOG_BYTES
    stored = server.fetch(CatalogChange, "/v1/catalog/all", "the catalogue", limit=room, wait=120)
    catalog = {str(record["item"]): record for record in stored.items}
    listed = {article["item"] for article in articles}
    return len(articles), merged(feed, articles, listed, catalog, time.time())._asdict()
