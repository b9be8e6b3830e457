"""Which web pages may call a service."""

from urllib.parse import urlsplit

from dares.shared.errors import SettingsError
from dares.shared.feeds.links import web_address

PREFLIGHT_SECONDS = 86_400  # how long a browser may keep the answer; Chromium stops at two hours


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
