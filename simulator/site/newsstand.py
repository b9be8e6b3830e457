"""What the site has to show: the running server's articles, with made-up text."""

import math
import random
import threading
import time
from typing import NamedTuple

from dares.shared.catalog.features import Record
from dares.shared.errors import ServiceError
from dares.shared.io.connection import Connection
from dares.shared.protocol.catalog import MAX_CATALOG_BYTES, CatalogChange

FRESH_SECONDS = 5
SECTION_FIELDS = ("section", "topic", "category", "genre", "genres")
SENTENCES = (
    "Nobody was interviewed about {} or {}, because nobody here exists.",
    "Those who follow {} tend to read about {} next, and the list on this page has noticed.",
    "The figures on {} are made up, and so are those on {}.",
    "A real newspaper would now explain what {} has to do with {}.",
    "Opinion on {} is divided, as it is on {}, though only in this sentence.",
    "There is little more to say about {}, and even less about {}.",
    "The story of {} began long before that of {}, according to no source at all.",
    "What happens next with {} may depend on {}, or it may not.",
    "This paragraph about {} and {} is here to take a few seconds to read.",
)


class SiteArticle(NamedTuple):
    item: str
    title: str
    section: str

    @classmethod
    def of(cls, record: Record) -> "SiteArticle":
        section = next((record[name] for name in SECTION_FIELDS if record.get(name)), "news")
        first = section[0] if isinstance(section, list) else str(section).split("|")[0]
        return cls(record["item"], str(record.get("title", record["item"])), str(first))

    def paragraphs(self) -> list[str]:
        """The same for an article every time."""
        rng = random.Random(self.item)
        words = [word.lower() for word in self.title.split() if word.isalpha() and len(word) > 3]
        words = words[-3:] if len(words) > 1 else [self.title, self.section]
        lines = [line.format(*rng.sample(words, 2)) for line in rng.sample(SENTENCES, 9)]
        return [" ".join(lines[start : start + 3]) for start in range(0, len(lines), 3)]


class Newsstand:
    """The articles that devices hold, newest first. While the server is away, the last ones."""

    def __init__(self, server: Connection) -> None:
        self._server, self._lock = server, threading.Lock()
        self._articles, self._read_at = dict[str, SiteArticle](), -math.inf

    def articles(self) -> dict[str, SiteArticle]:
        with self._lock:
            if time.monotonic() > self._read_at + FRESH_SECONDS:
                try:
                    self._articles = self._fetched()
                except ServiceError:
                    if not self._articles:
                        raise
                self._read_at = time.monotonic()
            return self._articles

    def _fetched(self) -> dict[str, SiteArticle]:
        listing = self._server.fetch(
            CatalogChange, "/v1/shortlist", "the catalogue", limit=MAX_CATALOG_BYTES
        )
        records: list[Record] = [*listing.items]
        live = [record for record in records if record.get("expires", math.inf) > time.time()]
        live.sort(key=lambda record: -record.get("published", 0))
        return {record["item"]: SiteArticle.of(record) for record in live}
