"""`dares devices`, `dares site` and `dares up`."""

import json
import time
from contextlib import ExitStack
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option, echo

from dares.cli import options as o
from dares.shared.errors import SettingsError

if TYPE_CHECKING:
    from fastapi import FastAPI

    from dares.simulator.federation.fleet import Fleet
    from dares.simulator.federation.live import LocalFederation

TRIAL = {"agent": 0.5, "most_read": 0.5}
VISITS_A_SECOND = 10.0
LOOPBACK = "127.0.0.1", "localhost"
SITE_LINE = "Demonstration news site (synthetic): {}"
KeyholderKey = Annotated[
    str | None, Option(metavar="KEY", help=f"The keyholder's public key. {o.SECRET}")
]


def devices(
    server: o.Server,
    data: o.Data = "news-today",
    plain: Annotated[bool, Option("--plain", help="Agree to send plain updates.")] = False,
    keyholder_key: KeyholderKey = None,
    join_key: o.JoinKey = None,
    visit_rate: Annotated[
        float | None,
        Option(
            metavar="N",
            help="Replay nothing: simulated readers visit N times a second, until Ctrl-C.",
        ),
    ] = None,
    admin_key: Annotated[
        str | None, Option(metavar="KEY", help=f"To report how the readers' arms do. {o.SECRET}")
    ] = None,
    min_batch_size: Annotated[int, Option(min=2, help="The smallest batch to agree to.")] = 32,
    max_passes: Annotated[int, Option(min=1, help="How often an episode may be sent.")] = 1,
    weak_episodes: Annotated[
        bool, Option("--weak-episodes", help="Agree to shorter episodes, or less row_noise.")
    ] = False,
    workers: Annotated[int, Option(min=1, max=256, help="Processes.")] = 2,
    concurrency: Annotated[int, Option(min=1, help="Devices in flight, in all.")] = 64,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run the workers on this Dask cluster.")
    ] = None,
    agent: o.OwnAgent = None,
    seed: o.Seed = None,
    read: o.Read = None,
    allow_http: o.AllowHttp = False,
    as_json: o.Json = False,
) -> None:
    """Run one real client for each user of a data set, until all have sent their episodes."""
    from dares.cli.fleet_reports import replay_episodes, watch
    from dares.shared.data.loading import load_dataset
    from dares.shared.io.connection import Connection
    from dares.shared.io.files import read_secret, split_keys
    from dares.shared.protocol.status import fetch_status
    from dares.simulator.federation.fleet import Fleet

    _check_rate(visit_rate)
    key = read_secret(join_key, "--join-key")
    connection = Connection(server, key, allow_http=allow_http)
    fetch_status(connection)  # a wrong address or key is reported before any data is read
    if visit_rate and admin_key:
        connection.close()
        admin = split_keys(read_secret(admin_key, "--admin-key"))[0]
        fetch_status(connection := Connection(server, admin, allow_http=allow_http))
    client = {
        "keyholder": keyholder_key and read_secret(keyholder_key, "--keyholder-key"),
        "plain": plain,
        "min_batch_size": min_batch_size,
        "max_passes": max_passes,
        "weak_episodes": weak_episodes,
        "allow_http": allow_http,
    }
    pace: dict[str, Any] = {"workers": workers, "concurrency": concurrency, "seed": seed or 0}
    pace["visit_rate"] = visit_rate
    fleet = Fleet(server=server, key=key, client=client, agent=agent, scheduler=scheduler, **pace)
    dataset = load_dataset(data, **o.pairs("--read", read))
    (watch if visit_rate else replay_episodes)(fleet, dataset, connection, as_json=as_json)


def site(
    server: o.Server,
    public_server: Annotated[
        str | None, Option(metavar="URL", help="The server's address for browsers, if it differs.")
    ] = None,
    join_key: o.JoinKey = None,
    keyholder_key: KeyholderKey = None,
    host: o.Host = "127.0.0.1",
    port: o.Port = 8080,
    allow_http: o.AllowHttp = False,
    as_json: o.Json = False,
) -> None:
    """Serve a synthetic news site of a server's catalogue. Its --cors-origin must name the site."""
    from dares.server.hosting import web
    from dares.shared.io.connection import Connection
    from dares.shared.io.files import read_secret
    from dares.shared.protocol.status import fetch_status
    from dares.simulator.site.app import Snippet, site_app
    from dares.simulator.site.newsstand import Newsstand

    key = read_secret(join_key, "--join-key")
    keyholder = read_secret(keyholder_key, "--keyholder-key")
    connection = Connection(server, key, allow_http=allow_http)
    if fetch_status(connection).arms is not None:
        raise SettingsError("--join-key is the admin key, which the site's pages would publish")
    snippet = Snippet((public_server or server).rstrip("/"), key, keyholder, {"arm": "agent"})

    def announce(url: str) -> None:
        url = url.replace("//0.0.0.0:", "//127.0.0.1:")
        echo(json.dumps({"url": url}) if as_json else SITE_LINE.format(url))

    with web.listen(address := web.Address(host, port)) as listener:
        web.run(site_app(Newsstand(connection), snippet), listener, address, announce)


def up(
    data: o.Data = "news-today",
    agent: o.AgentName = None,
    preset: o.Preset = None,
    settings: o.Set = None,
    visit_rate: Annotated[
        float, Option(metavar="N", help="The simulated readers' visits a second, in all.")
    ] = VISITS_A_SECOND,
    redis: o.Redis = None,
    port: o.Port = 8000,
    site_port: Annotated[
        int, Option(min=0, max=65535, help="Of the demonstration site; 0 picks a free one.")
    ] = 0,
    join_key: o.JoinKey = None,
    admin_key: o.AdminKey = None,
    seed: o.Seed = None,
    read: o.Read = None,
    as_json: o.Json = False,
) -> None:
    """Run a keyholder, a server, a news site and simulated readers, and keep nothing."""
    from dares.cli.fleet_reports import watch
    from dares.server.hosting import web
    from dares.server.learning.learner import Learner
    from dares.shared.data.loading import load_dataset
    from dares.shared.io.connection import Connection
    from dares.shared.times import DAY
    from dares.simulator.federation.dating import lag_of, postponed
    from dares.simulator.federation.live import local_federation
    from dares.simulator.population import catalog_of
    from dares.simulator.settings import SimulatorSettings
    from dares.simulator.site.app import in_background
    from dares.simulator.training import check_own_agent

    _check_rate(visit_rate)
    given = o.settings_from(settings, agent=agent, preset=preset, seed=seed)
    config = SimulatorSettings.of(**{"arms": TRIAL} | given)
    dataset = load_dataset(data, **o.pairs("--read", read))
    catalog, fields = catalog_of(dataset, click_counts=config.simulation.click_counts)
    if lag := lag_of(dataset, catalog, time.time()):
        catalog = postponed(catalog, lag)
        echo(f"Most items have expired, so all dates move on {lag / DAY:,.1f} days.", err=True)
    learner = Learner.start(config, fields, catalog)
    check_own_agent(learner, dataset)
    serving: dict[str, Any] = {"port": port, "join_key": join_key, "admin_key": admin_key}
    with ExitStack() as stack:
        listener = stack.enter_context(web.listen(web.Address(port=site_port), "--site-port"))
        origins = [f"http://{host}:{listener.getsockname()[1]}" for host in LOOPBACK]
        federation = stack.enter_context(
            local_federation(learner, catalog, redis=redis, origins=origins, **serving)
        )
        fleet = federation.fleet(config.simulation, visit_rate)
        stack.enter_context(in_background(_site_of(federation, fleet), listener))
        access = {
            "server": federation.url,
            "join_key": federation.join_key,
            "admin_key": federation.admin_key,
            "keyholder_key": federation.keyholder_key,
        }
        exports = [
            f"export DARES_{name.upper()}={value}" for name, value in access.items() if value
        ]
        echo(json.dumps(access | {"site": origins[0]}) if as_json else "\n".join(exports))
        echo(f"Dashboard: {federation.url}/#key={federation.admin_key}", err=True)
        echo(SITE_LINE.format(origins[0]), err=True)
        admin = Connection(federation.url, federation.admin_key)
        watch(fleet, dataset, admin, federation.check_running)


def _site_of(federation: "LocalFederation", fleet: "Fleet") -> "FastAPI":
    """Its visitors agree to what the simulated readers do, but are all in the agent's arm."""
    from pydantic.alias_generators import to_camel

    from dares.shared.io.connection import Connection
    from dares.simulator.site.app import Snippet, site_app
    from dares.simulator.site.newsstand import Newsstand

    options = {to_camel(name): value for name, value in fleet.client.items()} | {"arm": "agent"}
    snippet = Snippet(federation.url, federation.join_key, options.pop("keyholder"), options)
    return site_app(Newsstand(Connection(federation.url, federation.join_key)), snippet)


def _check_rate(visit_rate: float | None) -> None:
    if visit_rate is not None and not 0 < visit_rate < float("inf"):
        raise SettingsError(f"--visit-rate takes a number above 0, not {visit_rate:g}")
