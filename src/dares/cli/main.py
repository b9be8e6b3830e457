"""The `dares` command: its sub-commands, and one clear line for anything that goes wrong."""

import atexit
import gc
import logging
import os
import signal
import sys
from typing import Annotated

import typer

from dares import __version__
from dares.cli import (
    audit,
    backup,
    catalog,
    data,
    devices,
    experiment,
    keyholder,
    replay,
    serve,
    simulate,
)
from dares.cli.sources import add_sources, commands_below
from dares.shared.errors import DaresError

INTERRUPTED = 130

app = typer.Typer(
    name="dares",
    help="Recommendations without collecting anyone's history.",
    epilog="Every option can also come from a DARES_* variable, or from a --config TOML file.",
    add_completion=False,
    rich_markup_mode=None,  # importing Rich would be a third of the time that --help takes
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    replay.replay,
    simulate.simulate,
    simulate.recommend,
    audit.audit,
    devices.up,
    serve.serve,
    keyholder.keyholder,
    keyholder.public_key,
    devices.devices,
    devices.site,
    backup.rollback,
):
    app.command()(command)
app.add_typer(experiment.app, name="experiment")
app.add_typer(backup.backup, name="backup")
app.add_typer(backup.restore, name="restore")
app.add_typer(catalog.app, name="catalog")
app.add_typer(keyholder.identity, name="identity")
app.add_typer(data.app, name="data")


@app.callback(invoke_without_command=True)
def _root(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    if context.invoked_subcommand is None:
        typer.echo(__version__ if version else context.get_help())


def main() -> None:
    # The arrays are small: more threads only get in each other's way, and change the last bits.
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        os.environ.setdefault(name, "1")
    atexit.register(gc.freeze)  # or Python spends 0.4 s collecting PyTorch's objects as it exits
    logging.basicConfig(format="%(levelname)s: %(message)s")
    logging.getLogger("dares").setLevel(logging.INFO)
    for stop in (signal.SIGINT, signal.SIGTERM):  # so that clean-ups run, in a background job too
        signal.signal(stop, signal.default_int_handler)
    if os.environ.get("DARES_TETHERED"):
        from dares.simulator.federation.processes import exit_with_parent

        exit_with_parent()
    command = typer.main.get_command(app)
    add_sources(command)
    for each in commands_below(command):  # or a list of commands would cut their summaries short
        each.short_help = (each.help or "").partition("\n\n")[0]
    try:
        sys.exit(command.main(prog_name="dares", standalone_mode=False))
    except (KeyboardInterrupt, typer.Abort):
        sys.exit(INTERRUPTED)
    except typer.TyperException as error:
        message = getattr(error, "format_message", error.__str__)()
        if message.startswith("Usage:"):  # a group, such as `dares data`, shows its help
            typer.echo(message)
            message = "name a command"
        _fail(message, 2)
    except DaresError as error:
        _fail(str(error), 1)
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error), 1)


def _fail(message: str, code: int) -> None:
    typer.echo(f"error: {' '.join(message.split())}", err=True)
    sys.exit(code)
