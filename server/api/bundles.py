"""The browser client's modules, joined into a few files that compress and load far better.

A bundle is an entry module and all that it needs but that earlier bundles lack, in one scope. So
the sources import and export only plain names, and top-level names differ within a bundle.
Local variables are renamed to a, b, c and so on, so no function or top-level name is that short.
A test parses what is served, and compares it with the sources.
"""

import posixpath
import re
from collections.abc import Container, Iterable, Mapping
from itertools import count, product
from string import ascii_uppercase
from typing import NamedTuple, Self

from rjsmin import jsmin

from dares.server.api.renaming import renamed

PUBLIC = ("index.js", "element.js")
LINK = re.compile(r'^(import|export) \{([^}]*)\}(?: from "([^"]+)")?;$', re.MULTILINE)
DECLARED = re.compile(r"^export ((?:async )?(?:class|const|function|let)\*? (\w+))", re.MULTILINE)
LAZY = re.compile(r'"(\.\.?/[\w/.]+\.js)"')  # in an `import()`, or a worker's address
CONSTANT = re.compile(r"\bconst ([A-Z][A-Z_]+)=")
WORD = re.compile(r"\w+")


class SourceModule(NamedTuple):
    body: str  # without comments, imports and exports
    imports: dict[str, list[str]]  # names, by the path of their module
    exports: list[str]

    @classmethod
    def of(cls, path: str, source: str) -> Self:
        imports, exports = dict[str, list[str]](), [name for _, name in DECLARED.findall(source)]
        for verb, listed, origin in LINK.findall(source):
            names = WORD.findall(listed)
            exports += names * (verb == "export")
            if origin:
                imports.setdefault(_resolved(path, origin), []).extend(names)
        return cls(jsmin(DECLARED.sub(r"\1", LINK.sub("", source))), imports, exports)


class Bundle(NamedTuple):
    text: str
    members: list[str]
    needs: list[str]  # other bundles


def bundled(sources: Mapping[str, str]) -> dict[str, Bundle]:
    """By the path of each entry: the public modules, and those that are loaded when needed."""
    modules = {path: SourceModule.of(path, source) for path, source in sources.items()}

    def needed(path: str) -> list[str]:
        return [*dict.fromkeys(p for own in modules[path].imports for p in needed(own)), path]

    lazy = {_resolved(path, to) for path, own in modules.items() for to in LAZY.findall(own.body)}
    homes: dict[str, str] = {}  # each module's bundle, in the order in which they run
    entries = [*PUBLIC, *sorted(lazy, key=lambda entry: (len(needed(entry)), entry))]
    for entry in entries:
        homes |= {path: entry for path in needed(entry) if path not in homes}
    crossings = {
        (homes[path], homes[origin], name)
        for path in homes
        for origin, names in modules[path].imports.items()
        for name in names
        if homes[path] != homes[origin]
    }

    short = short_names(modules.values(), [n for entry in entries for n in modules[entry].exports])

    def bundle(entry: str) -> Bundle:
        needs = sorted({origin for user, origin, _ in crossings if user == entry})
        lines = []
        for origin in needs:
            names = _listed(name for *ends, name in crossings if ends == [entry, origin])
            lines.append(f'import{names}from"{relative(entry, origin)}";')
        members = [path for path, home in homes.items() if home == entry]
        lines += [_moved(modules[path].body, path, entry) for path in members]
        wanted = (name for _, origin, name in crossings if origin == entry)
        lines.append(f"export{_listed([*modules[entry].exports, *wanted])};")
        return Bundle(renamed("\n".join(filter(None, lines)), short), members, needs)

    return {entry: bundle(entry) for entry in entries}


def short_names(modules: Iterable[SourceModule], public: Container[str] = ()) -> dict[str, str]:
    """For each constant, a word that no module has."""
    code = "\n".join(module.body for module in modules)
    taken = set(WORD.findall(code))
    words = ("".join(word) for size in count(1) for word in product(ascii_uppercase, repeat=size))
    names = [name for name in dict.fromkeys(CONSTANT.findall(code)) if name not in public]
    return dict(zip(names, (word for word in words if word not in taken), strict=False))


def relative(start: str, path: str) -> str:
    """How the module at `start` names that at `path`."""
    return ("../" * start.count("/") or "./") + path


def _resolved(start: str, path: str) -> str:
    return posixpath.normpath(posixpath.join(posixpath.dirname(start), path))


def _moved(body: str, path: str, entry: str) -> str:
    return LAZY.sub(lambda found: f'"{relative(entry, _resolved(path, found[1]))}"', body)


def _listed(names: Iterable[str]) -> str:
    return "{" + ",".join(sorted(set(names))) + "}"
