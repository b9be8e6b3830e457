"""Turn a possibly compressed file into text."""

import bz2
import codecs
import gzip
import io
import itertools
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any, TextIO

from dares.shared.errors import DataError, SettingsError

MAX_LINE = 1_000_000  # characters
_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
COMPRESSIONS = (*_OPENERS, ".zip")


def plain_name(path: Path) -> str:
    """The file's name in lower case, without the suffix of its compression."""
    return (path.stem if path.suffix.lower() in COMPRESSIONS else path.name).lower()


class Files:
    """A folder's files, or one file, by plain name. `a.csv` hides `a.csv.gz`."""

    def __init__(self, path: Path) -> None:
        self.folder = path if path.is_dir() else path.parent
        try:
            paths = [p for p in path.iterdir() if p.is_file()] if path.is_dir() else [path]
        except OSError as error:
            raise DataError(f"cannot read {path}: {error.strerror}") from None
        visible = (p for p in paths if p == path or not p.name.startswith((".", "~$")))
        self._paths = {plain_name(p): p for p in sorted(visible, reverse=True)}
        self.names = sorted(self._paths)

    def __contains__(self, name: str) -> bool:
        return name in self._paths

    def __getitem__(self, name: str) -> Path:
        if name not in self._paths:
            raise DataError(f"{name} is needed too; give a folder that holds it")
        return self._paths[name]

    def matching(self, pattern: str) -> list[Path]:
        return [self._paths[name] for name in self.names if re.fullmatch(pattern, name)]


def _open_bytes(path: Path, stack: ExitStack) -> IO[bytes]:
    if path.suffix.lower() != ".zip":
        opened: IO[bytes] = _OPENERS.get(path.suffix.lower(), open)(path, "rb")
        return opened
    archive = stack.enter_context(zipfile.ZipFile(path))
    names = [n for n in archive.namelist() if not n.endswith("/") and "__MACOSX" not in n]
    if len(names) != 1:
        raise DataError(f"{path} holds {len(names)} files; unpack it and give the folder")
    return archive.open(names[0])


@contextmanager
def open_text(path: Path, encoding: str | None) -> Iterator[TextIO]:
    """Every line ends in a bare newline, and a byte-order mark is dropped."""
    try:
        codec = codecs.lookup(encoding or "utf-8").name
        "".encode(codec)  # base64 and the like are codecs, but not of text
    except (LookupError, ValueError):
        raise SettingsError(f"unknown encoding {encoding!r}; try cp1252 or utf-16") from None
    try:
        with ExitStack() as stack:
            binary = _open_bytes(path, stack)
            yield stack.enter_context(
                io.TextIOWrapper(binary, "utf-8-sig" if codec == "utf-8" else codec)
            )
    except UnicodeError:
        raise DataError(
            f"{path} is not {codec} text; save it as UTF-8, or set the option encoding "
            "(such as cp1252 or utf-16)"
        ) from None
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        reason = getattr(error, "strerror", None) or error
        raise DataError(f"cannot read {path}: {reason}") from None


def lines(path: Path, text: TextIO) -> Iterator[str]:
    while line := text.readline(MAX_LINE + 1):
        if len(line) > MAX_LINE:
            raise DataError(f"{path} has a line of more than {MAX_LINE:,} characters")
        yield line


def chunks(text: Iterable[str]) -> Iterator[str]:
    """An open file, or any lines, in pieces large enough to copy quickly."""
    if isinstance(text, io.TextIOBase):
        return iter(lambda: text.read(1 << 18), "")
    remaining = iter(text)
    return iter(lambda: "".join(itertools.islice(remaining, 256)), "")
