"""Find a source's files, and turn a possibly compressed one into text."""

import bz2
import codecs
import gzip
import io
import json
import lzma
import re
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from dares.shared.errors import DataError, SettingsError

MAX_LINE = 1_000_000  # characters
MAX_EXPANSION = 100  # of a zip or a workbook that holds more than 16 MB
MAX_MEMBERS = 20_000
_NO_PART = r"(?i)^(readme|licen[cs]e)|manifest(\.json)?$"
# The encoding of older published files: UTF-8 wherever that is valid, and otherwise Western.
LEGACY = "dares-legacy"


def _as_western(error: Any) -> tuple[str, int]:
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error(LEGACY, _as_western)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as why:
        raise DataError(f"cannot read {path}: {getattr(why, 'strerror', None) or why}") from None


def members(archive: zipfile.ZipFile) -> list[str]:
    """An archive's files, unless it is a bomb. None can be read past its stated size."""
    listed, path = archive.infolist(), Path(str(archive.filename))
    room = max(2**24, MAX_EXPANSION * path.stat().st_size)
    if len(listed) > MAX_MEMBERS or sum(member.file_size for member in listed) > room:
        limit = f"{MAX_MEMBERS:,} files or {MAX_EXPANSION} times its size"
        raise DataError(f"{path} holds over {limit}; if you trust it, unpack it or save it as CSV")
    return [m.filename for m in listed if not m.is_dir() and "__MACOSX" not in m.filename]


def _only_member(path: Path, _: str) -> Any:
    with zipfile.ZipFile(path) as archive:
        if len(names := members(archive)) != 1:
            raise DataError(f"{path} holds {len(names)} files; unpack it, or give it by itself")
        return archive.open(names[0])


_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_OPENERS[".zip"] = _only_member


@contextmanager
def unpacked(path: Path) -> Iterator[Path]:
    """What a source holds: a zip's one file or its folder, or the one folder within a folder."""
    if path.suffix.lower() != ".zip" or path.is_dir():
        yield _innermost(path)
        return
    with tempfile.TemporaryDirectory(prefix="dares-") as folder:
        top = Path(folder, path.name)
        with reading(path), zipfile.ZipFile(path) as archive:
            files = [Path(archive.extract(name, top)) for name in members(archive)]
        try:
            yield files[0] if len(files) == 1 else _innermost(top)
        except DataError as error:
            raise DataError(str(error).replace(str(top), str(path))) from None


def _innermost(path: Path) -> Path:
    inner = [] if Files(path).names else [*path.glob("[!._]*/")]
    return _innermost(inner[0]) if len(inner) == 1 else path


def parquet_parts(folder: Path) -> list[Path]:
    """The files of one table that was written in numbered parts or folders, or in `key=value`."""
    parts, shapes = [], set()
    for path in folder.rglob("[!._]*"):
        if re.search(r"=|^\d+$" if path.is_dir() else _NO_PART, path.name):
            continue
        shapes.add(re.sub(r"[-\da-f]{8,}|\d+", "", path.name))
        is_part = re.search(r"[\d=].*\.parquet$", str(path.relative_to(folder)), re.IGNORECASE)
        if not is_part or len(shapes) > 1:
            return []
        parts.append(path)
    return sorted(parts, key=lambda part: re.sub(r"\d+", lambda n: n[0].zfill(20), str(part)))


def is_table(path: Path) -> bool:
    return path.is_file() or bool(parquet_parts(path))


def plain_name(path: Path) -> str:
    """The file's name in lower case, without the suffix of its compression."""
    name = (path.stem if path.suffix.lower() in _OPENERS else path.name).lower()
    return name.removesuffix(".parquet") + ".parquet" if path.is_dir() else name


class Files:
    """A folder's files, or one file, by plain name. `a.csv` hides `a.csv.gz`."""

    def __init__(self, path: Path) -> None:
        with reading(path):
            self.folder = path.parent if is_table(path) else path
            paths = filter(is_table, path.iterdir()) if self.folder is path else [path]
            visible = [p for p in paths if p == path or not p.name.startswith((".", "~$"))]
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


@contextmanager
def open_text(path: Path, encoding: str | None) -> Iterator[TextIO]:
    """A byte-order mark overrules `encoding` and is dropped. Every line ends in a bare newline."""
    codec, errors = ("utf-8", LEGACY) if encoding == LEGACY else (encoding or "utf-8", "strict")
    try:
        "".encode(codec)  # base64 and the like are codecs, but not of text
    except (LookupError, ValueError):
        raise SettingsError(f"unknown encoding {encoding!r}; try cp1252 or utf-16") from None
    try:
        with reading(path), _OPENERS.get(path.suffix.lower(), open)(path, "rb") as binary:
            marked = json.detect_encoding(binary.peek(4))
            codec = marked if marked in ("utf-8-sig", "utf-16", "utf-32") else codec
            yield io.TextIOWrapper(binary, codec, errors)
    except UnicodeError:
        fix = "save it as UTF-8, or set the option encoding (such as cp1252)"
        raise DataError(f"{path} is not {codec} text; {fix}") from None


def lines(path: Path, text: TextIO) -> Iterator[str]:
    while line := text.readline(MAX_LINE + 1):
        if len(line) > MAX_LINE:
            raise DataError(f"{path} has a line of more than {MAX_LINE:,} characters")
        yield line
