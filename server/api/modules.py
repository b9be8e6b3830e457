"""The browser client's bundles, for any page to load.

They lie under a name that is a hash of them all, so a browser may keep them for good, and never
runs one release's module with another's. The plain name, such as /web/element.js, is a module of a
few lines that leads there.
"""

import hashlib
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from fastapi import APIRouter, HTTPException, Request, Response

from dares.server.api.bundles import bundled, relative
from dares.server.api.caching import Variant
from dares.shared.io.compression import compressed

FOR_GOOD = "public, max-age=31536000, immutable"
# A returning reader runs the release that they have, and the next page gets the new one.
BRIEFLY = "public, max-age=600, stale-while-revalidate=2592000"
FOR_ANY_PAGE = {
    "Access-Control-Allow-Origin": "*",
    "Cross-Origin-Resource-Policy": "cross-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class ServedModule(NamedTuple):
    plain: bytes
    gzipped: bytes
    headers: dict[str, str]


def served_modules(folder: Path) -> dict[str, ServedModule]:
    """By their paths below /web/."""
    sources = {
        path.relative_to(folder).as_posix(): path.read_text("utf-8")
        for path in sorted(folder.rglob("*.js"))
        if "node_modules" not in path.relative_to(folder).parts
    }
    bundles, modules = bundled(sources), {}
    release = _digest(repr(bundles).encode())
    for name, (text, _, needs) in bundles.items():
        modules[f"{release}/{name}"] = _served(text, FOR_GOOD)
        # It names all that the bundle needs, so that a browser fetches those at once.
        own, *others = (relative(name, f"{release}/{path}") for path in (name, *needs))
        lines = [f'export * from "{own}";', *(f'import "{other}";' for other in others)]
        modules[name] = _served("\n".join(lines), BRIEFLY)
    return modules


@cache
def installed_modules() -> dict[str, ServedModule]:
    """They are found without importing the Python client, beside which they lie."""
    client = find_spec("dares.client")
    assert client is not None
    return served_modules(Path(str(client.origin)).with_name("web"))


def module_routes() -> APIRouter:
    router, modules = APIRouter(include_in_schema=False), installed_modules()

    @router.api_route("/web/{name:path}", methods=["GET", "HEAD"])
    async def web_module(request: Request, name: str) -> Response:
        if (module := modules.get(name)) is None:
            raise HTTPException(404, "no such module", FOR_ANY_PAGE)
        smaller = len(module.gzipped) < len(module.plain)
        form = Variant.of(request, module.headers, gzip=smaller)
        if form.unchanged:
            return Response(status_code=304, headers=form.headers)
        body = module.gzipped if form.gzipped else module.plain
        return Response(body, headers=form.headers, media_type="text/javascript")

    return router


def _served(text: str, caching: str) -> ServedModule:
    body = text.encode()
    headers = FOR_ANY_PAGE | {"ETag": f'"{_digest(body)}"', "Cache-Control": caching}
    return ServedModule(body, compressed(body, text=True), headers)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:12]
