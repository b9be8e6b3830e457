"""`dares serve`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Option, echo

from dares.cli import options as o
from dares.cli.catalog import KEEP_DAYS, KeepDays
from dares.shared.errors import SettingsError

Namespace = Annotated[str, Option(help="Keeps federations in one Redis apart.")]
Federation = Annotated[
    str | None,
    Option(metavar="ID", help="Use a Redis queue that knows neither this folder nor its keys."),
]


def serve(
    state: o.State,
    catalog: Annotated[
        str | None,
        Option(
            metavar="PATH|URL",
            help="A feed or a sitemap, which is polled. "
            "Or an items file or a data set, which is read on first start only.",
        ),
    ] = None,
    poll: Annotated[
        float, Option(min=0.1, metavar="SECONDS", help="Between readings of a feed.")
    ] = 60,
    keep_days: KeepDays = KEEP_DAYS,
    from_run: Annotated[
        Path | None, Option(metavar="DIR", help="On first start, begin with this run's model.")
    ] = None,
    keyholder: Annotated[str | None, Option(metavar="URL", help="Take masked updates.")] = None,
    plain: Annotated[
        bool, Option("--plain", help="Take plain updates, which give devices' clicks away.")
    ] = False,
    field: Annotated[
        list[str] | None,
        Option(metavar="SIDE.NAME=KIND", help="Declare a field, such as user.age=number."),
    ] = None,
    agent: o.AgentName = None,
    preset: o.Preset = None,
    settings: o.Set = None,
    read: o.Read = None,
    embed: o.Embed = None,
    redis: o.Redis = None,
    namespace: Namespace = "dares",
    federation: Federation = None,
    volatile: Annotated[
        bool,
        Option(
            "--volatile",
            help="Accept that a crash can lose acknowledged updates: take a Redis that is not "
            "known to fsync each write, or has replicas, and never fsync SQLite.",
        ),
    ] = False,
    queue_megabytes: Annotated[
        int, Option(min=1, help="A fuller queue answers 429. It always holds two batches.")
    ] = 1024,
    rate_limit: Annotated[
        float, Option(min=0, help="Requests a second from one address; 0 for any number.")
    ] = 1000,
    trusted_proxy: Annotated[
        list[str] | None,
        Option(
            metavar="ADDRESS|NAME",
            help="Believe its X-Forwarded-For, for the limits per address only.",
        ),
    ] = None,
    host: o.Host = "127.0.0.1",
    port: o.Port = 8000,
    certificate: o.Certificate = None,
    private_key: o.PrivateKey = None,
    cors_origin: Annotated[
        list[str] | None, Option(metavar="ORIGIN", help="A site whose pages may call the API.")
    ] = None,
    join_key: o.JoinKey = None,
    admin_key: o.AdminKey = None,
    keyholder_token: o.Token = None,
    allow_http: o.AllowHttp = False,
    as_json: o.Json = False,
) -> None:
    """Run the API and the learner. Keys that are not given are generated in the state folder."""
    if plain == bool(keyholder):
        raise SettingsError("choose one of --keyholder URL (masked updates) and --plain")
    if embed and from_run and not catalog:
        raise SettingsError("--embed needs --catalog: a run's items keep the vectors that it had")
    from dares.server import service
    from dares.server.first_start import Pretrained, first_start
    from dares.server.hosting.logging import log_as_service
    from dares.server.hosting.web import Address
    from dares.server.polling import Subscription
    from dares.server.storage.location import Storage
    from dares.server.storage.queue import Limits
    from dares.shared.feeds.feed import Feed, is_feed
    from dares.shared.io.connection import Connection
    from dares.shared.io.files import read_secret
    from dares.shared.settings import with_preset

    changes = with_preset(o.settings_from(settings, agent=agent, preset=preset))
    if changes.setdefault("plain", plain) != plain:
        raise SettingsError("the settings disagree with --keyholder or --plain about plain updates")
    remote = None
    if keyholder:
        token = read_secret(keyholder_token, "--keyholder-token, from the keyholder's operator")
        remote = Connection(keyholder, token, "the keyholder", allow_http=allow_http)

    def run() -> Pretrained:
        from dares.simulator.runs import pretrained  # only the simulator reads its own files

        return pretrained(from_run or Path(), changes.get("agent"))

    declared, reading = o.pairs("--field", field), o.reading(read, embed)
    subscription = None
    if catalog:
        subscription = Subscription(
            Feed(catalog, keep_days, reading.get("embed"), allow_http), poll
        )
    items = subscription.first_items if subscription and is_feed(catalog or "") else catalog
    start = first_start(items, run if from_run else None, changes, declared, reading)

    def announce(url: str) -> None:
        generated = [
            f"{role}.key" for role, key in (("join", join_key), ("admin", admin_key)) if not key
        ]
        keys = f"; {' and '.join(generated)} in {state}" if generated else ""
        echo(json.dumps({"url": url}) if as_json else f"dares serves {url}{keys}")

    log_as_service()
    limits = Limits(bytes=queue_megabytes * 2**20)
    service.serve(
        Storage(state, redis, namespace, volatile, limits, federation),
        Address(host, port, certificate, private_key, trusted_proxy or ()),
        service.Access(join_key, admin_key, cors_origin or (), rate_limit),
        remote,
        start,
        changes,
        announce,
        subscription,
    )
