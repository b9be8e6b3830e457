"""Copies of the checkpoint and the catalogue in the state folder, for when the queue fails."""

import logging
import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pydantic_core import from_json

from dares.server.storage.catalog_copy import origin_in
from dares.server.storage.checkpoint import Checkpoint
from dares.shared.catalog.features import Record
from dares.shared.errors import DamagedError, ProtocolError
from dares.shared.io.compression import inflated
from dares.shared.io.files import write_private
from dares.shared.io.parsing import parse
from dares.shared.protocol.catalog import CatalogChange

NEWEST = 5
THINNED = {3600: 6, 86_400: 7}  # also the first of so many of the latest hours, and days
CATALOG_FILE = "catalog.json.gz"
log = logging.getLogger(__name__)


class Kept(NamedTuple):
    version: int
    time: float
    path: Path


class Archive:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def checkpoints(self) -> list[Kept]:
        """Newest first."""
        found = []
        for path in self.folder.glob("*.safetensors"):
            with suppress(ValueError, FileNotFoundError):
                found.append(Kept(int(path.stem), path.stat().st_mtime, path))
        return sorted(found, reverse=True)

    def keep(self, version: int, data: bytes) -> None:
        write_private(self.folder / f"{version:016}.safetensors", data)
        found = self.checkpoints()
        wanted = set(found[:NEWEST])
        for seconds, count in THINNED.items():
            firsts = {kept.time // seconds: kept for kept in found}
            wanted.update(list(firsts.values())[:count])
        for kept in set(found) - wanted:
            kept.path.unlink(missing_ok=True)
        for draft in self.folder.glob(".*"):  # left by a process that was killed as it wrote
            with suppress(OSError):
                if draft.stat().st_mtime < time.time() - 3600:
                    shutil.rmtree(draft)

    def newest_good(self) -> tuple[Checkpoint | None, list[str]]:
        """With the names of the newer files that are damaged."""
        damaged: list[str] = []
        for kept in self.checkpoints():
            try:
                return Checkpoint.from_bytes(kept.path.read_bytes()), damaged
            except (ProtocolError, OSError) as error:
                log.warning("skipping the damaged %s: %s", kept.path, error)
                damaged.append(kept.path.name)
        return None, damaged

    def set_aside_damaged(self) -> str:
        """Gives the names of the newest files, if they are damaged. The last is left to look at."""
        damaged = self.newest_good()[1]
        for name in reversed(damaged):
            with suppress(OSError):
                (self.folder / name).replace(self.folder / "damaged")
        return ", ".join(damaged)

    def keep_catalog(self, compressed: bytes) -> None:
        write_private(self.folder / CATALOG_FILE, compressed)

    def origin(self) -> str:
        """Of the kept catalogue, which tells whose folder this is. Empty if there is none."""
        with suppress(OSError):
            return origin_of((self.folder / CATALOG_FILE).read_bytes())
        return ""

    def catalog(self) -> list[Record] | None:
        try:
            return decompressed((self.folder / CATALOG_FILE).read_bytes())
        except FileNotFoundError:
            return None
        except (DamagedError, OSError) as error:
            log.warning("skipping %s: %s", self.folder / CATALOG_FILE, error)
            return None


def decompressed(data: bytes) -> list[Record]:
    """The items in what `CatalogLog.compressed` gave."""
    what = "the stored catalogue is damaged"
    try:
        return [*parse(CatalogChange, b"".join(inflated([data], "it")), what, DamagedError).items]
    except ProtocolError as error:
        raise DamagedError(f"{what}: {error}") from error


def origin_of(data: bytes) -> str:
    """Of what `CatalogLog.compressed` gave, which begins with it. Empty if that is damaged."""
    with suppress(ProtocolError, ValueError, LookupError, TypeError):
        beginning = next(inflated([data], "it"), b"")[:200]
        return origin_in(str(from_json(beginning, allow_partial=True)["origin"]))
    return ""
