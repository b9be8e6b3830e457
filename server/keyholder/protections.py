"""The rules that a keyholder has been given. It keeps them until it is asked to weaken one."""

import operator
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from dares.server.keyholder.keyring import KEY_FILES
from dares.shared.errors import SettingsError
from dares.shared.io.files import write_private
from dares.shared.io.parsing import parse
from dares.shared.protocol.keyholder import KeyholderPolicy
from dares.shared.protocol.terms import Budget

POLICY_FILE = "keys/policy.json"  # with the keys, so that it outlives a lost ledger
# Whether a new value is as strong as an old one. A budget is a promise, which never changes.
AS_STRONG = {"min_batch_size": operator.ge, "issuer": operator.eq, "rate": operator.le}


def remember(state: Path, policy: KeyholderPolicy) -> None:
    write_private(state / POLICY_FILE, policy.model_dump_json(indent=2).encode())


def remembered(state: Path) -> dict[str, Any]:
    """Nothing, in a new folder or in one of release 0.1.0."""
    if not (path := state / POLICY_FILE).exists():
        return {}
    what = f"{path} is damaged; delete it, and give the keyholder all its protections again"
    return parse(KeyholderPolicy, path.read_bytes(), what).model_dump(exclude_none=True)


def policy_for(
    state: Path, promised: Budget | None, given: Mapping[str, Any], weaken: Collection[str]
) -> KeyholderPolicy:
    """What is given, on top of what is remembered but for the protections named in `weaken`."""
    forgotten = {name.replace("-", "_") for name in weaken}
    if forgotten - AS_STRONG.keys():
        names = ", ".join(map(_option, AS_STRONG))
        raise SettingsError(f"--weaken takes one of {names}; a privacy budget never changes")
    if not (given or (state / POLICY_FILE).exists()) and any(state.glob(KEY_FILES)):
        raise SettingsError(
            f"{state} has keys but no record of its protections, as after release 0.1.0: give its "
            "--min-batch-size (32 by default), and any --issuer and --rate, once more"
        )
    kept = {name: value for name, value in remembered(state).items() if name not in forgotten}
    budget = promised.model_dump() if promised else kept.get("budget", {})
    rules = kept | {name: value for name, value in given.items() if name not in Budget.model_fields}
    asked = budget | {name: value for name, value in given.items() if name in Budget.model_fields}
    policy = parse(KeyholderPolicy, rules | {"budget": asked or None}, "bad option", SettingsError)
    if budget and asked != budget:
        raise SettingsError(
            f"this keyholder promised the budget {Budget(**budget)}, which never changes: "
            "leave out --epsilon, --delta and --contributions"
        )
    for name, as_strong in AS_STRONG.items():
        if name in kept and not as_strong(rules[name], kept[name]):
            option = _option(name)
            raise SettingsError(
                f"this keyholder remembers --{option} {kept[name]}: leave the option out to keep "
                f"that, or add `--weaken {option}` to make it {rules[name]}"
            )
    return policy


def in_words(policy: KeyholderPolicy) -> str:
    return ", ".join(
        f"{_option(name)} {'none' if value is None else value}" for name, value in policy
    )


def _option(name: str) -> str:
    return name.replace("_", "-")
