"""`dares keyholder`, `dares public-key` and `dares identity`. None of them imports torch."""

import json
import time
from contextlib import closing
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer, echo

from dares.cli import options as o
from dares.shared.errors import SettingsError

identity = Typer(help="Signed device identities.", no_args_is_help=True)
IssuerFile = Annotated[Path, Option(metavar="FILE", help="The issuer's secret key.")]
Name = Annotated[str, Argument(help="Your own name for the device, such as its account's id.")]


def keyholder(
    state: o.State,
    host: o.Host = "127.0.0.1",
    port: o.Port = 8001,
    min_batch_size: Annotated[
        int | None, Option(help="Never unmask the sum of fewer devices. Default: 32.")
    ] = None,
    epsilon: Annotated[float | None, Option(help="Add noise for differential privacy.")] = None,
    delta: Annotated[float | None, Option(help="With --epsilon. Default: 1e-6.")] = None,
    contributions: Annotated[
        int | None, Option(help="With --epsilon: updates per device, ever. Default: 5.")
    ] = None,
    issuer: Annotated[
        str | None, Option(metavar="KEY", help="Accept only identities signed by this public key.")
    ] = None,
    rate: Annotated[int | None, Option(help="Updates unmasked per device and hour.")] = None,
    weaken: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Forget the remembered min-batch-size, issuer or rate."),
    ] = None,
    keyholder_token: o.Token = None,
    public_key_file: Annotated[
        Path | None, Option(metavar="FILE", help="Also write the public key here.")
    ] = None,
    certificate: o.Certificate = None,
    private_key: o.PrivateKey = None,
    as_json: o.Json = False,
) -> None:
    """Run the service that unmasks sums of updates. Someone other than the operator runs it.

    It remembers its protections: one that is left out stays, and a weaker one needs --weaken.
    """
    from dares.server.hosting import web
    from dares.server.hosting.keys import Keys
    from dares.server.hosting.logging import log_as_service
    from dares.server.keyholder.api import keyholder_app
    from dares.server.keyholder.keyholder import Keyholder, open_ledger
    from dares.server.keyholder.protections import in_words, policy_for, remember
    from dares.shared.io.files import IN_FILE, write_private

    budget = o.settings_from(None, epsilon=epsilon, delta=delta, contributions=contributions)
    rules = o.settings_from(None, min_batch_size=min_batch_size, issuer=issuer, rate=rate)
    log_as_service()
    address = web.Address(host, port, certificate, private_key)
    with web.listen(address) as listener:
        with closing(open_ledger(state, time.time())) as ledger:
            policy = policy_for(state, ledger.budget(), rules | budget, weaken or ())
        tokens = Keys(keyholder_token, token_file := state / "keyholder.token")
        if keyholder_token and not keyholder_token.startswith(IN_FILE):
            # Or leaving it out next time would bring back the token that it replaced.
            write_private(token_file, f"{keyholder_token}\n".encode())
        remember(state, policy)
        service = Keyholder(state, policy)
        key = service.keyring.public_key()
        if public_key_file:
            write_private(public_key_file, f"{key}\n".encode())

        def announce(url: str) -> None:
            lines = [f"the keyholder serves {url}", f"public key, for clients to pin: {key}"]
            lines.append(f"protections: {in_words(policy)}")
            if not keyholder_token:
                lines.append(f"token, for its server alone: in {token_file}")
            echo(json.dumps({"url": url, "public_key": key}) if as_json else "\n".join(lines))

        web.run(keyholder_app(service, tokens), listener, address, announce)


def public_key(
    state: o.State,
    rotate: Annotated[bool, Option("--rotate", help="Add a new key; old ones still work.")] = False,
) -> None:
    """Print the keyholder's newest public key, which clients pin."""
    from dares.server.keyholder.keyring import Keyring

    keyring = Keyring(existing(state))
    echo(keyring.add_key() if rotate else keyring.public_key())


@identity.command("issuer")
def issuer_key(key_file: IssuerFile) -> None:
    """Make an issuer's key if there is none, and print the public half for the keyholder."""
    from dares.server.keyholder.keyring import load_issuer

    echo(load_issuer(key_file).public_key().public_bytes_raw().hex())


@identity.command()
def issue(name: Name, key_file: IssuerFile) -> None:
    """Print the token that one device passes as `identity=`."""
    from dares.server.keyholder.keyring import load_issuer
    from dares.shared.privacy.identity import Identity

    if not key_file.exists():
        raise SettingsError(f"there is no {key_file}: make it with `dares identity issuer`")
    echo(Identity.issue(name, load_issuer(key_file)).token())


@identity.command()
def revoke(name: Name, state: o.State) -> None:
    """At the keyholder: refuse this device from now on."""
    from dares.server.keyholder.keyholder import open_ledger
    from dares.shared.privacy.identity import pseudonym_of

    open_ledger(existing(state), time.time()).revoke(pseudonym_of(name))


@identity.command()
def reinstate(name: Name, state: o.State) -> None:
    """At the keyholder: accept a revoked device again."""
    from dares.server.keyholder.keyholder import open_ledger
    from dares.shared.privacy.identity import pseudonym_of

    open_ledger(existing(state), time.time()).reinstate(pseudonym_of(name))


def existing(state: Path) -> Path:
    if not (state / "keys").is_dir():
        raise SettingsError(f"{state} is not a keyholder's state folder")
    return state
