"""Which web pages may call a service."""

from collections.abc import Sequence
from urllib.parse import urlsplit

from fastapi.middleware.cors import CORSMiddleware
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp

from dares.server.hosting.headers import editing_headers
from dares.shared.errors import SettingsError
from dares.shared.feeds.links import web_address

PREFLIGHT_SECONDS = 86_400  # how long a browser may keep the answer; Chromium stops at two hours


def for_origins(app: ASGIApp, origins: Sequence[str], exposed: Sequence[str]) -> ASGIApp:
    """A cache may give one page's answer to another, so what it may keep names no page.

    Other sites are still refused: a browser asks before it sends a key.
    """

    def suit_any_page(headers: MutableHeaders) -> None:
        if headers.get("Cache-Control", "").startswith("public"):
            headers["Access-Control-Allow-Origin"] = "*"
            headers["Access-Control-Expose-Headers"] = ", ".join(exposed)
            varied = headers.get("Vary", "").split(", ")
            headers["Vary"] = ", ".join(name for name in varied if name != "Origin")

    checked = CORSMiddleware(
        app,
        allow_origins=origins,
        allow_methods=["GET", "POST"],
        allow_headers=["Authorization", "Content-Type", "If-None-Match"],
        expose_headers=exposed,
        max_age=PREFLIGHT_SECONDS,
    )
    return editing_headers(checked, suit_any_page)


def as_origin(given: str) -> str:
    """As a browser writes it in `Origin`, which is compared letter by letter."""
    if given in ("*", "null"):
        return given
    try:
        parts = urlsplit(web_address(given) or given)  # an app's own scheme stays as it is
        if parts.scheme and parts.netloc and parts.path in ("", "/") and "*" not in parts.netloc:
            return f"{parts.scheme}://{parts.netloc}"
    except ValueError:
        pass
    raise SettingsError(
        f"--cors-origin takes one site, such as https://news.example, or * for all, not {given!r}"
    )
