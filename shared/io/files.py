"""Files that hold secrets or state: whole or absent, and readable only by their owner."""

import os
import tempfile
from pathlib import Path

from dares.shared.errors import ServiceError, SettingsError

IN_FILE = "file:"


def write_private(path: Path, data: bytes, *, replace: bool = True) -> None:
    """Without `replace`, a file that already exists, or appears meanwhile, is left as it is."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as folder:
            draft = Path(folder, "draft")
            draft.touch(mode=0o600)
            with draft.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            if replace:
                draft.replace(path)
            elif not path.exists():
                os.link(draft, path)
    except FileExistsError as error:
        if not path.is_file():
            raise ServiceError(f"cannot write {path}: {error.filename} is not a folder") from error
    except OSError as error:
        raise ServiceError(f"cannot write {path}: {error.strerror}") from error


def split_keys(given: str) -> list[str]:
    """Keys separated by commas or spaces: in `given`, or in the file that `file:PATH` names."""
    if given.startswith(IN_FILE):
        path = Path(given.removeprefix(IN_FILE))
        try:
            given = path.read_text(encoding="utf-8-sig")
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", "it is not UTF-8 text")
            raise SettingsError(f"cannot read the key in {path}: {reason}") from error
    return given.replace(",", " ").split()


def read_secret(given: str | None, option: str) -> str:
    """The key to present: the first, where several are listed for a rotation."""
    if not (keys := split_keys(given or "")):
        raise SettingsError(f"a key is missing: pass {option}, or set its DARES_* variable")
    return keys[0]
