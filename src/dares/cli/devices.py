"""`dares devices` and `dares up`."""

import json
import time
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option, echo

from dares.cli import options as o

if TYPE_CHECKING:
    from dares.shared.data.dataset import Dataset
    from dares.shared.io.connection import Connection
    from dares.simulator.federation.fleet import Fleet


def devices(
    server: o.Server,
    data: o.Data = "news-today",
    plain: Annotated[bool, Option("--plain", help="Agree to send plain updates.")] = False,
    keyholder_key: Annotated[
        str | None, Option(metavar="KEY", help=f"The keyholder's public key. {o.SECRET}")
    ] = None,
    join_key: o.JoinKey = None,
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
    agent: Annotated[str | None, Option(metavar="module:Class", help="Your own agent.")] = None,
    seed: o.Seed = None,
    read: o.Read = None,
    allow_http: o.AllowHttp = False,
    as_json: o.Json = False,
) -> None:
    """Run one real client for each user of a data set, until all have sent their episodes."""
    from dares.shared.data.loading import load_dataset
    from dares.shared.io.connection import Connection
    from dares.shared.io.files import read_secret
    from dares.shared.protocol.status import fetch_status
    from dares.simulator.federation.fleet import Fleet

    key = read_secret(join_key, "--join-key")
    connection = Connection(server, key, allow_http=allow_http)
    fetch_status(connection)  # a wrong address or key is reported before any data is read
    client = {
        "keyholder": keyholder_key and read_secret(keyholder_key, "--keyholder-key"),
        "plain": plain,
        "min_batch_size": min_batch_size,
        "max_passes": max_passes,
        "weak_episodes": weak_episodes,
        "allow_http": allow_http,
    }
    pace: dict[str, Any] = {"workers": workers, "concurrency": concurrency, "seed": seed or 0}
    fleet = Fleet(server=server, key=key, client=client, agent=agent, scheduler=scheduler, **pace)
    result = _run(fleet, load_dataset(data, **o.pairs("--read", read)), connection)
    echo(json.dumps(result) if as_json else _outcome(result))


def up(
    data: o.Data = "news-today",
    agent: o.AgentName = None,
    preset: o.Preset = None,
    settings: o.Set = None,
    redis: o.Redis = None,
    port: o.Port = 8000,
    join_key: o.JoinKey = None,
    admin_key: o.AdminKey = None,
    seed: o.Seed = None,
    read: o.Read = None,
    as_json: o.Json = False,
) -> None:
    """Run a keyholder, a server and a fleet on this machine until Ctrl-C. Nothing is kept."""
    from dares.server.learning.learner import Learner
    from dares.shared.data.loading import load_dataset
    from dares.shared.io.connection import Connection
    from dares.simulator.federation.live import local_federation
    from dares.simulator.population import catalog_of
    from dares.simulator.settings import SimulatorSettings

    config = SimulatorSettings.of(
        **o.settings_from(settings, agent=agent, preset=preset, seed=seed)
    )
    dataset = load_dataset(data, **o.pairs("--read", read))
    catalog, fields = catalog_of(dataset, click_counts=config.simulation.click_counts)
    learner = Learner.start(config, fields, catalog)
    keys = {"join_key": join_key, "admin_key": admin_key}
    with local_federation(learner, catalog, redis=redis, port=port, **keys) as federation:
        access = {
            "server": federation.url,
            "join_key": federation.join_key,
            "admin_key": federation.admin_key,
            "keyholder_key": federation.keyholder_key,
        }
        exports = [
            f"export DARES_{name.upper()}={value}" for name, value in access.items() if value
        ]
        echo(json.dumps(access) if as_json else "\n".join(exports))
        echo(f"Dashboard: {federation.url}/#key={federation.admin_key}", err=True)
        fleet = federation.fleet(config.simulation)
        result = _run(fleet, dataset, Connection(federation.url, federation.join_key))
        echo(f"{_outcome(result)}\nStill serving {federation.url}; Ctrl-C stops it.", err=True)
        while True:
            federation.check_running()
            time.sleep(0.5)


def _run(fleet: "Fleet", dataset: "Dataset", server: "Connection") -> dict[str, Any]:
    from dares.cli.display import progress_bar

    result: dict[str, Any] = {"devices": len(dataset.users), "synthetic": dataset.synthetic}
    with progress_bar("updates sent") as update:
        for planned, sent, status in fleet.run(dataset, server):
            update(sent, planned)
            result |= {"sent": sent} | ({"server": status.model_dump()} if status else {})
    return result


def _outcome(result: dict[str, Any]) -> str:
    kind = " of synthetic data" if result["synthetic"] else ""
    text = f"{result['devices']:,} devices{kind} sent {result['sent']:,} updates."
    if server := result.get("server"):
        text += f" The model is at version {server['version']}."
        if server["queued"] and server["waiting"]:
            text += f" {server['queued']} wait in the queue: it {server['waiting']}."
    return text
