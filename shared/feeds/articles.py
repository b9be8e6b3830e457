"""An entry of any kind of feed, as an item of the catalogue."""

import html
import re
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from lxml import etree

from dares.shared.errors import DataError
from dares.shared.feeds.links import web_address
from dares.shared.times import read_time

MAX_TEXT = 300  # characters: devices get that much whole
MAX_ID = 1000  # as the catalogue allows
MAX_IMAGE = 2000  # of an address that devices get whole
READ_OF_TEXT = 100_000  # characters of a whole article in which to find its summary
BLOCKS = ("p", "div", "br", "li", "tr", "td", "th", "dd", "dt", "blockquote", "pre", "section")
BLOCKS_AND_HEADINGS = (*BLOCKS, *(f"h{level}" for level in range(1, 7)))
UNSEEN = ("script", "style", "noscript", "iframe", "svg", "figcaption")
ENTITY, END_TAG = re.compile(r"&#?\w+;"), re.compile(r"</\w+>")
ZONE_NAME = re.compile(r"(?<=[\dMm] )[A-Za-z]{2,5}\s*$")
FEED_ZONES = {"CST": "-0600", "BST": "+0100"}  # as RFC 822, and British feeds, mean them
EAST, WEST = 14 * 3600, 12 * 3600  # how far from UTC a zone may be
SPACES = re.compile(r"[\s\x00-\x1f\x7f-\x9f\ud800-\udfff]+")


@dataclass
class FeedEntry:
    """As the feed gives it, except that `title` and `summary` have been made plain text."""

    link: str = ""
    guid: str = ""
    title: str = ""
    summary: str = ""
    published: str = ""
    updated: str = ""
    categories: Sequence[str] = ()
    language: str = ""
    authors: Sequence[str] = ()
    image: str = ""
    base: str = ""  # of relative links


def article_of(entry: FeedEntry) -> dict[str, Any] | None:
    """None if it has no id. `updated` is no field: `merged` makes a missing `published` of it."""
    link = web_address(entry.link, entry.base)
    item = link or SPACES.sub(" ", entry.guid or entry.link).strip()
    if not 0 < len(item) <= MAX_ID:
        return None
    tags = _names(entry.categories)
    image = web_address(entry.image, entry.base)
    article = {
        "item": item,
        "link": link,
        "title": _shortened(entry.title),
        "summary": _shortened(entry.summary),
        "published": time_of(entry.published) or _end_of_embargo(entry.published),
        "updated": time_of(entry.updated),
        "section": tags[0] if tags else "",
        "tags": tags,
        # The language alone, so that a filter finds `en-GB` and `en-us` alike.
        "language": entry.language.strip().lower().replace("_", "-").partition("-")[0][:8],
        "author": ", ".join(_names(entry.authors)),
        "image": image if len(image) <= MAX_IMAGE else "",
    }
    return {name: value for name, value in article.items() if value}


def plain_text(text: str, *, markup: bool = False) -> str:
    """What is declared plain often has entities or whole tags anyway. "a <b" stays as it is."""
    if not (text := SPACES.sub(" ", text[:READ_OF_TEXT])):
        return ""
    if "<" in text and (markup or END_TAG.search(text)):
        page = etree.fromstring(f"<body>{text}", etree.HTMLParser(remove_comments=True))
        etree.strip_elements(page, *UNSEEN, with_tail=False)
        for block in page.iter(*BLOCKS_AND_HEADINGS):
            block.text, block.tail = f" {block.text or ''}", f" {block.tail or ''}"
        text = etree.tostring(page, method="text", encoding="unicode")
    else:
        text = ENTITY.sub(lambda entity: html.unescape(entity[0]), text)
    return SPACES.sub(" ", text).strip()


def time_of(text: str) -> float | None:
    """Unix seconds, or None if it is unreadable. Generators write 1970 for "unknown"."""
    text = ZONE_NAME.sub(lambda name: FEED_ZONES.get(name[0].strip(), name[0]), text[:101])
    with suppress(DataError):
        return seconds if (seconds := read_time("published", text)) and seconds > 0 else None
    return None


def _end_of_embargo(text: str) -> float | None:
    """A time in an unknown zone that is still to come in every zone: when it is past in all."""
    in_utc = time_of(ZONE_NAME.sub("", text[:100]))
    return in_utc + WEST if in_utc and in_utc - EAST > time.time() else None


def _shortened(text: str) -> str:
    if len(text) <= MAX_TEXT:
        return text
    return re.sub(r"\s+\S{0,30}\Z", "", text[:MAX_TEXT])[: MAX_TEXT - 1] + "…"


def _names(given: Iterable[str]) -> list[str]:
    """The distinct ones, while they fit into `MAX_TEXT` together. A bar would split a tag."""
    names, room = [], MAX_TEXT
    for name in dict.fromkeys(plain_text(name).replace("|", "/") for name in given):
        if 0 < len(name) <= room:
            names.append(name)
            room -= len(name) + 2
    return names
