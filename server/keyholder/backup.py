"""A keyholder's backup: its secrets, protections and promises, but not its ledger.

A ledger is out of date as soon as it is copied, and an old one would unmask an episode twice and
refund privacy budget. So a restored keyholder assumes the worst about all that came before.
"""

import time
from contextlib import closing
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from dares.server.keyholder.keyholder import LEDGER_FILE, USED_FILE, open_ledger
from dares.server.keyholder.keyring import KEY_FILES
from dares.server.keyholder.protections import POLICY_FILE, remembered
from dares.shared.errors import SettingsError
from dares.shared.io.files import write_private
from dares.shared.io.parsing import parse
from dares.shared.protocol.terms import Budget

# In this order, a restore that is cut short leaves no key without its protections.
FILES = (POLICY_FILE, KEY_FILES, "noise.secret", "keyholder.token")
FileName = Annotated[str, Field(pattern=f"^({'|'.join(FILES).replace('.', '[.]')})$")]


class Backup(BaseModel):
    format: Literal["dares keyholder 1"]
    files: dict[FileName, str] = Field(min_length=2)
    budget: Budget | None
    revoked: list[Annotated[str, Field(pattern="^[0-9a-f]{32}$")]]


def back_up(state: Path, file: Path) -> None:
    remembered(state)  # a damaged file must not take the place of a good backup
    paths = [path for pattern in FILES for path in state.glob(pattern)]
    with closing(open_ledger(state, time.time())) as ledger:
        backup = Backup(
            format="dares keyholder 1",
            files={path.relative_to(state).as_posix(): path.read_text() for path in paths},
            budget=ledger.budget(),
            revoked=[pseudonym.hex() for pseudonym in ledger.revoked()],
        )
    write_private(file, backup.model_dump_json(indent=2).encode())


def restore(state: Path, file: Path, now: float) -> Budget | None:
    """Gives the budget that was promised, which now counts as spent."""
    backup = parse(Backup, file.read_bytes(), f"{file} is not a keyholder's backup")
    if (state / LEDGER_FILE).exists() or any(state.glob(KEY_FILES)):
        raise SettingsError(f"{state} already holds a keyholder: restore into a new folder")
    write_private(state / USED_FILE, b"")
    with closing(open_ledger(state, now)) as ledger:
        ledger.pin_budget(backup.budget)
        for pseudonym in backup.revoked:
            ledger.revoke(bytes.fromhex(pseudonym))
    for name, text in backup.files.items():
        write_private(state / name, text.encode())
    return backup.budget
