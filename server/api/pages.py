"""The dashboard and the API reference as a browser gets them, with their scripts and styles."""

import json
import re
import secrets
import shlex
from functools import cache, lru_cache
from importlib.resources import files
from typing import Any

from fastapi import FastAPI, HTTPException, Response
from fastapi.responses import HTMLResponse

SCRIPTS = ("dashboard.js", "panels.js", "results.js", "charts.js", "elements.js")
ASSETS = dict.fromkeys(SCRIPTS, "text/javascript") | {"pages.css": "text/css"}
# A page runs only the scripts that it names itself, and reaches only this server.
POLICY = (
    "default-src 'none'; script-src 'nonce-{0}'; style-src 'nonce-{0}'; connect-src 'self'; "
    "img-src data:; frame-ancestors 'none'; form-action 'none'; base-uri 'none'; "
    "require-trusted-types-for 'script'"
)


@cache
def text(name: str) -> str:
    return files(__package__).joinpath(name).read_text("utf-8")


def page(html: str, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    nonce = secrets.token_hex(16)
    own = {"Content-Security-Policy": POLICY.format(nonce), "Referrer-Policy": "no-referrer"}
    return HTMLResponse(html.replace('nonce=""', f'nonce="{nonce}"'), status, own | (headers or {}))


def asset(name: str) -> Response:
    if name not in ASSETS:
        raise HTTPException(404, "no such file")
    return Response(text(name), headers={"Cache-Control": "no-cache"}, media_type=ASSETS[name])


@lru_cache(maxsize=1)
def reference(app: FastAPI) -> str:
    from jinja2 import Template

    template = Template(text("reference.html"), autoescape=True)
    return str(template.render(app.openapi(), key_of=_key_of, example_call=_example_call))


def _key_of(route: dict[str, Any]) -> str | None:
    """The weakest key that opens it."""
    return next((name for scheme in route.get("security", ()) for name in scheme), None)


def _example_call(method: str, path: str, route: dict[str, Any]) -> str:
    """A shell command, from the examples in the route's own description."""
    path = re.sub(r"\{(\w+)\}", lambda name: f"${name[1].upper()}", path)
    query = "&".join(
        f"{parameter['name']}={str(example).lower()}"
        for parameter in route.get("parameters", ())
        for example in parameter["schema"].get("examples", ())[:1]
    )
    verb = "--compressed" if method == "get" else f"-X {method.upper()}"
    lines = [f'curl {verb} "$DARES_SERVER{path}{"?" * bool(query)}{query}"']
    if key := _key_of(route):
        lines.append(f'-H "Authorization: Bearer $DARES_{key.upper()}_KEY"')
    for body in route.get("requestBody", {}).get("content", {}).values():
        if "example" in body:
            lines.append(f"-d {shlex.quote(json.dumps(body['example'], indent=2))}")
        else:
            lines.append("--data-binary @update.safetensors")
    if path == "/v1/model":
        lines.append("-o model.safetensors")
    return " \\\n  ".join(lines)
