"""Which feed is meant, whether a file is one, and how much of it is read."""

import gzip
import hashlib
import re
import zlib
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from dares.shared.errors import SettingsError
from dares.shared.feeds.links import is_address, public_part, web_address

# Of one reading: for a sitemap index, with all its sitemaps together.
MAX_BYTES = 64 * 2**20  # as sent, and once decompressed
MAX_SECONDS = 60
MAX_ARTICLES = 100_000

GZIP_START = b"\x1f\x8b"
XML_NAME = re.compile(r"\.(xml|rss|atom|rdf)(\.gz)?\Z", re.IGNORECASE)
XML_START = re.compile(rb"\W*<(\?xml|!--|!doctype|html|rss|feed|rdf:|urlset|sitemapindex)", re.I)
JSON_FEED = re.compile(rb'"version"\s*:\s*"https?:[\\/]+(www\.)?jsonfeed\.org')


@dataclass(frozen=True)
class Feed:
    source: str = field(repr=False)  # an address, which may hold secrets, or a path
    keep_days: float
    embed: str | None = None
    allow_http: bool = False

    def __post_init__(self) -> None:
        if is_address(self.source) and not web_address(self.source):
            raise SettingsError(
                "a feed's address looks like https://host/path, "
                "with any / ? or # in its password percent-encoded"
            )

    @property
    def name(self) -> str:
        """For logs, the status and messages."""
        return public_part(self.source)

    @cached_property
    def mark(self) -> str:
        """For the articles that it adds. Devices see it, so it is too short to reveal a query."""
        known_as = web_address(self.source) or Path(self.source).name
        return hashlib.sha256(known_as.encode(errors="replace")).hexdigest()[:4]


def is_feed(source: str) -> bool:
    """Or else it is for the readers of tables. All XML counts, to be told why it is no feed."""
    if is_address(source):
        return True
    try:
        if XML_NAME.search(source) or not (path := Path(source).expanduser()).is_file():
            return bool(XML_NAME.search(source))
        with path.open("rb") as raw:
            file = gzip.open(raw) if raw.peek().startswith(GZIP_START) else raw  # noqa: SIM115
            start = file.read(1024).replace(b"\0", b"")  # UTF-16 has those
            if re.match(rb"\W*\{", start):  # its `version` may come last
                return bool(JSON_FEED.search(start + file.read(MAX_BYTES).replace(b"\0", b"")))
    except (OSError, EOFError, RuntimeError, zlib.error):
        return False
    return bool(XML_START.match(start))
