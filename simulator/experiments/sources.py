"""A digest of all the code behind a cell, so that an edit to any of it runs the cell again."""

import ast
import hashlib
import os
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path

INSTALLED = [Path(sysconfig.get_path(name)) for name in ("purelib", "platlib", "stdlib")]
LARGE = 2**24  # bytes; such a file is known by its size and time


@cache  # a process goes on running the code that it started with
def release_digest() -> str:
    """Of dares itself, which in a clone changes without a new version."""
    return _digest(_files_of("dares"))


def source_digest(kind: type) -> str:
    """Of the user's files that a class may depend on; the same for all of ours.

    Those are its whole package, all that these files import, and any file or module that they name
    in a string. Another installed library counts only by its top file.
    """
    waiting = [base.__module__.partition(".")[0] for base in kind.__mro__]
    own, met, files = waiting[0], {"dares", *sys.stdlib_module_names}, list[Path]()
    while waiting:
        if (name := waiting.pop()) in met:
            continue
        met.add(name)
        library = name != own and _is_library(name)
        files += (found := _files_of(name, only_top=library))
        for path in () if library else found:
            modules, named = _mentions(path)
            waiting += modules
            files += named
    return _digest(files)


def _places(name: str) -> list[Path]:
    """A top-level module's file, then its package's folders. Nothing is imported."""
    if file := name == "__main__" and getattr(sys.modules[name], "__file__", None):
        return [Path(file)]
    with suppress(ImportError, ValueError):
        if spec := find_spec(name):
            file = spec.has_location and spec.origin
            return [
                *map(Path, [*([file] if file else []), *(spec.submodule_search_locations or ())])
            ]
    return []


def _is_library(name: str) -> bool:
    return any(place.is_relative_to(root) for place in _places(name) for root in INSTALLED)


def _files_of(name: str, *, only_top: bool = False) -> list[Path]:
    files = set()
    for place in _places(name):
        if place.is_file():
            files.add(place)
        elif not only_top:
            files.update(_python_files(place))
    return sorted(files)


def _python_files(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = filter(str.isidentifier, folders)
        yield from (Path(parent, name) for name in names if name.endswith((".py", ".so")))


def _mentions(path: Path) -> tuple[list[str], list[Path]]:
    """The top-level modules that a file may import, and the files that it names."""
    modules, files = list[str](), list[Path]()
    try:
        tree = ast.parse(path.read_bytes())
    except (OSError, SyntaxError, ValueError):
        return modules, files
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            modules += [alias.name.partition(".")[0] for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            modules.append(node.module.partition(".")[0])
        elif isinstance(node, ast.Constant) and isinstance(text := node.value, str):
            files += filter(os.path.isfile, (path.parent / text, Path(text)))
            # Any folder would pass for a package, so a string counts only if it leads to a file.
            top = text.partition(":")[0].partition(".")[0]
            if top.isidentifier() and top != "__main__" and any(map(Path.is_file, _places(top))):
                modules.append(top)
    return modules, files


def _digest(files: list[Path]) -> str:
    """Of names and contents, so that it is the same in a copy elsewhere."""
    digest = hashlib.sha256()
    for path in files:
        with suppress(OSError):
            status = path.stat()
            small = status.st_size < LARGE
            content = path.read_bytes() if small else f"{status.st_mtime_ns}".encode()
            digest.update(f"{path.name!r} {status.st_size} ".encode() + content)
    return digest.hexdigest()
