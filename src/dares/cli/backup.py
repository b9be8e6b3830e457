"""`dares backup`, `dares restore` and `dares rollback`."""

import json
import time
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Typer, echo

from dares.cli import options as o
from dares.cli.keyholder import existing
from dares.cli.serve import Federation, Namespace
from dares.shared.errors import SettingsError

if TYPE_CHECKING:
    from dares.server.storage.location import Storage

backup = Typer(help="Write a running or stopped service's state to a file.", no_args_is_help=True)
restore = Typer(help="Put a backup in place.", no_args_is_help=True)
File = Annotated[Path, Argument(metavar="FILE", help="The backup.")]


@backup.command("server")
def back_up_server(
    file: File, state: o.State, redis: o.Redis = None, namespace: Namespace = "dares"
) -> None:
    """The model, its optimiser, the settings and the catalogue. No update and no key."""
    from dares.server.storage.backup import back_up

    with closing(_storage(state, redis, namespace).open(writing=False)) as queue:
        echo(f"version {back_up(queue, file)} is in {file}")


@restore.command("server")
def restore_server(
    file: File,
    state: o.State,
    redis: o.Redis = None,
    namespace: Namespace = "dares",
    federation: Federation = None,
    agent: o.AgentName = None,
) -> None:
    """Publish a backup as a new version, in a new or an existing federation."""
    from dares.server.storage.backup import backed_up_origin, restore

    storage = _storage(state, redis, namespace, federation, new=True)
    with closing(storage.open()) as queue:
        storage.join(queue, storage.credentials()._replace(backup=backed_up_origin(file)), {})
        echo(f"restored as version {restore(queue, storage.checkpoints, file, agent)}")


def rollback(
    state: o.State,
    version: Annotated[int | None, Argument(help="Leave it out to list those kept.")] = None,
    redis: o.Redis = None,
    namespace: Namespace = "dares",
    federation: Federation = None,
    agent: o.AgentName = None,
    as_json: o.Json = False,
) -> None:
    """Publish an earlier version's weights as a new version. The server may keep running."""
    from dares.server.storage.backup import roll_back

    storage = _storage(state, redis, namespace, federation)
    if version is None:
        kept = {
            kept.version: time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(kept.time))
            for kept in storage.checkpoints.checkpoints()
        }
        lines = "\n".join(f"{number}  {moment}" for number, moment in kept.items())
        echo(json.dumps({"kept": kept}) if as_json else lines or f"{state} keeps no checkpoint")
        return
    with closing(storage.open()) as queue:
        storage.join(queue, storage.credentials(), {})
        new = roll_back(queue, storage.checkpoints, version, agent)
    echo(json.dumps({"version": new}) if as_json else f"version {version} is now version {new}")


@backup.command("keyholder")
def back_up_keyholder(file: File, state: o.State) -> None:
    """Its secret keys, budget and revocations. Whoever has the file can unmask updates."""
    from dares.server.keyholder.backup import back_up

    back_up(existing(state), file)
    echo(f"the keyholder's secrets are in {file}: keep it from the server's operator")


@restore.command("keyholder")
def restore_keyholder(file: File, state: o.State) -> None:
    """Into a new folder, once the old keyholder has stopped for good."""
    from dares.server.keyholder.backup import restore

    if restore(state, file, time.time()):
        echo("restored; its privacy budget counts as spent, so it will unmask nothing more")
    else:
        echo("restored; it refuses updates sealed before now, and for a short while after")


def _storage(
    state: Path,
    redis: str | None,
    namespace: str,
    federation: str | None = None,
    *,
    new: bool = False,
) -> "Storage":
    from dares.server.storage.location import QUEUE_FILE, Storage

    if not (new or redis or (state / QUEUE_FILE).exists()):
        raise SettingsError(f"{state} holds no queue: give the --state and --redis of the server")
    return Storage(state, redis, namespace, volatile=bool(redis), federation=federation)
