"""Addresses: an article's canonical one, and what may be shown of a feed's."""

import re
from functools import lru_cache
from urllib.parse import quote, urljoin, urlsplit

PORTS = {"http": 80, "https": 443}
TRACKING = re.compile(
    r"(utm_\w*|(mtm|pk|at|ns)_(campaign|medium|source|mchannel)|mc_[ce]id|wt[._]mc|xtor|cmpid"
    r"|fbclid|[gd]clid|[gw]braid|msclkid|yclid|igshid|_hsenc|_hsmi)(=|\Z)",
    re.IGNORECASE,
)
# What a browser leaves as it is. It percent-encodes all else.
IN_PATH, IN_QUERY = "!$%&'()*+,/:;=@[]|", "!$%&()*+,/:;=?@[\\]^`{|}"
CANONICAL = re.compile(r"https?://[a-z0-9.-]+(/[\w%~-][\w%~.,-]*)+/?", re.ASCII)


def is_address(source: str) -> bool:
    return bool(re.match(r"\s*[a-zA-Z][a-zA-Z+.-]+://", source))


def web_address(link: str, base: str = "") -> str:
    """As a browser writes it, without password, fragment or tracking. Empty unless it is HTTP."""
    if CANONICAL.fullmatch(link := link.strip()):  # most are, and a sitemap has very many
        return link
    try:
        parts = urlsplit(urljoin(base, link) if link else "")
        if parts.scheme not in PORTS or not parts.hostname:
            return ""
        port = "" if parts.port in (None, PORTS[parts.scheme]) else f":{parts.port}"
        path = quote(parts.path or "/", IN_PATH)
        kept = [pair for pair in parts.query.split("&") if pair and not TRACKING.match(pair)]
        query = "?" + quote("&".join(kept), IN_QUERY) if kept else ""
        return f"{parts.scheme}://{_host(parts.hostname)}{port}{path}{query}"
    except ValueError:
        return ""


def public_part(source: str) -> str:
    """Of an address, all but its password and query. A path stays whole."""
    return web_address(source).partition("?")[0] if is_address(source) else source


@lru_cache
def _host(name: str) -> str:
    import idna

    if ":" in name:
        return f"[{name}]"
    return name if name.isascii() else idna.encode(name, uts46=True).decode()
