"""Reading a feed: its documents, their entries, and what was wrong with those."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urljoin, urlsplit

from dares.shared.errors import DataError
from dares.shared.feeds.articles import FeedEntry, article_of
from dares.shared.feeds.feed import MAX_ARTICLES, Feed
from dares.shared.feeds.fetching import FeedDocument, Fetcher
from dares.shared.feeds.formats import FeedContent, content_of
from dares.shared.feeds.links import is_address, public_part, web_address
from dares.shared.feeds.listing import Conditions, FeedListing
from dares.shared.io.printing import printable

MAX_SITEMAPS = 100


def listing_of(feed: Feed, conditions: Conditions) -> FeedListing | None:
    """None if nothing has changed. It has no limit on time: `listing.read` adds that."""
    fetcher = Fetcher(feed)

    def get(source: str, *, if_changed: bool) -> FeedDocument | None:
        with _naming(source):
            return fetcher.get(source, conditions.get(_key(source), {}) if if_changed else {})

    if (first := get(feed.source, if_changed=True)) is None:
        return None
    with _naming(feed.source):
        content = _content(first)
        if content.sitemaps is None:
            return _listing(content.entries, {_key(feed.source): first.conditions})
        sitemaps = _sitemaps(content.sitemaps, first.address, feed.source)

    # An index may stay the same while its sitemaps change, so only those are asked conditionally.
    changed = {source: get(source, if_changed=True) for source in sitemaps}
    if conditions and not any(changed.values()) and conditions.keys() == set(map(_key, sitemaps)):
        return None
    entries: list[FeedEntry] = []
    found = {}
    for source, fetched in changed.items():
        document = fetched or get(source, if_changed=False)
        assert document  # it was asked for without a condition
        found[_key(source)] = document.conditions
        with _naming(source):
            if (content := _content(document)).sitemaps is not None:
                raise DataError("is an index within an index: name the inner one instead")
            entries += _counted(content.entries, len(entries))
    with _naming(feed.source):
        return _listing(entries, found)


def _content(document: FeedDocument) -> FeedContent:
    return content_of(document.body, document.address, document.charset)


def _sitemaps(links: Sequence[str], address: str, path: str) -> list[str]:
    """An index on the web names sitemaps of its own site. A file may name those beside it."""
    if len(links := list(dict.fromkeys(filter(None, links)))) > MAX_SITEMAPS:
        raise DataError(f"lists over {MAX_SITEMAPS} sitemaps: name one, such as that for news")
    if not address:
        beside = Path(path).parent
        return [link if is_address(link) else str(beside / Path(link).name) for link in links]
    for link in links:
        if _site(web_address(link, address)) != _site(address):
            raise DataError("lists a sitemap of another site, which an index may not")
    return [urljoin(address, link) for link in links]


def _site(address: str) -> str:
    return (urlsplit(address).hostname or "").removeprefix("www.")


def _counted(entries: Iterable[FeedEntry], before: int = 0) -> Iterator[FeedEntry]:
    for count, entry in enumerate(entries, before + 1):
        if count > MAX_ARTICLES:
            raise DataError(f"is over the limit of {MAX_ARTICLES:,} entries for one feed")
        yield entry


def _listing(entries: Iterable[FeedEntry], conditions: Conditions) -> FeedListing:
    articles: dict[str, dict[str, Any]] = {}
    nameless, repeated, dates = 0, 0, []
    for entry in _counted(entries):
        if (article := article_of(entry)) is None:
            nameless += 1
        elif (earlier := articles.get(article["item"])) is not None:
            articles[article["item"]] = article | earlier  # a news sitemap beside a plain one
            repeated += 1
        else:
            articles[article["item"]] = article
            given = entry.published or entry.updated
            if given and not ("published" in article or "updated" in article):
                dates.append(given)
    if nameless and not articles:
        raise DataError("has no entry with a link or an id")
    example = printable(dates[0])[:60] if dates else ""
    faults = {
        "without a usable link or id, left out": nameless,
        "with the id of an earlier one, merged into it": repeated,
        "without a title": sum("title" not in article for article in articles.values()),
        f"with a date that is not RFC 822 or ISO 8601, such as {example!r}": len(dates),
    }
    notes = [f"entries {fault}: {count:,}" for fault, count in faults.items() if count]
    return FeedListing(list(articles.values()), notes, conditions)


def _key(source: str) -> str:
    """Conditions are stored, and an address may hold a secret."""
    return hashlib.sha256(source.encode(errors="replace")).hexdigest()[:16]


@contextmanager
def _naming(source: str) -> Iterator[None]:
    try:
        yield
    except DataError as error:
        raise DataError(printable(f"{public_part(source):.300} {error}")) from None
