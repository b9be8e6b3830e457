"""The entries of one document: RSS, Atom, JSON Feed, a sitemap, or an index of sitemaps."""

import io
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import feedparser
from feedparser.encodings import convert_to_utf8
from lxml import etree

from dares.shared.errors import DataError
from dares.shared.feeds.articles import FeedEntry, plain_text
from dares.shared.feeds.links import is_address, web_address

KINDS = "RSS, Atom, JSON Feed or a sitemap"
PROLOG = re.compile(
    rb"(?:\s+|\xef\xbb\xbf|<\?.*?\?>|<!--.*?-->|<!DOCTYPE[^\[>]*(?:\[.*?\]\s*)?>)*+",
    re.DOTALL | re.IGNORECASE,
)
# feedparser would take a picture's title, caption and keywords for those of its article.
OF_PICTURES = re.compile(
    rb"<(image|media:(?:title|description|category|keywords))(?:\s[^<>]*)?(?<!/)>.{0,2000}?</\1>",
    re.DOTALL,
)
FIRST_IMAGE = re.compile(r"""<img\b[^<>]*?\ssrc=["']([^"'<>]+)[^<>]*""", re.IGNORECASE)
PIXEL = re.compile(r"""\s(width|height)=["']?[01]\b""")  # it is there to count readers


class FeedContent(NamedTuple):
    entries: Iterable[FeedEntry] = ()
    sitemaps: Sequence[str] | None = None  # of an index


def content_of(body: bytes, address: str, charset: str | None) -> FeedContent:
    """`address` is empty for a file. An error's message goes on from the document's name."""
    if not (data := body.lstrip()):
        raise DataError("is empty")
    headers = {"content-type": f"application/xml; charset={charset}"} if charset else {}
    data = convert_to_utf8(headers, data, {})
    # No parser sees the prolog, so none can fetch or expand what it declares.
    start = len(prolog := (PROLOG.match(data) or [b""])[0])
    data = data[start:]
    lines = b"\n" * (body.count(b"\n") - data.count(b"\n"))  # so that an error names the right one
    if data.startswith((b"{", b"[")):
        return FeedContent(_json_feed(lines + data, address))
    tag = (re.match(rb"<([\w:.-]{1,50})", data) or [b"", b""])[1]
    root = tag.decode().rpartition(":")[2].lower()
    if root in ("html", "head", "body") or b"<!doctype html" in prolog.lower():
        raise DataError(f"is an HTML page, not {KINDS}: give the address of the site's feed")
    if root not in ("rss", "rdf", "feed", "urlset", "sitemapindex"):
        unknown = "neither XML nor JSON, in UTF-8 or the encoding that it declares"
        what = f"XML that starts with <{tag.decode()}>" if root else unknown
        raise DataError(f"is {what}, so not {KINDS}")
    if re.search(rb"<!ENTITY\s+[^%\s]", prolog):
        raise DataError("declares XML entities, which are never expanded: write their text out")
    if not re.search(rb"</%b\s*>" % re.escape(tag), data) and not re.match(rb"[^>]*/>", data):
        raise DataError(f"is cut short: it does not reach </{tag.decode()}>")
    if root not in ("urlset", "sitemapindex"):
        return FeedContent(_rss_or_atom(data, address))
    entries = _sitemap(lines + data, "url" if root == "urlset" else "sitemap", address)
    return FeedContent(entries) if root == "urlset" else FeedContent((), [e.link for e in entries])


def _rss_or_atom(data: bytes, address: str) -> Iterator[FeedEntry]:
    """feedparser also reads what is not well-formed, such as a bare `&` or an `&nbsp;`."""
    file = io.BytesIO(OF_PICTURES.sub(b"", data))
    parsed = feedparser.parse(file, sanitize_html=False, resolve_relative_uris=False)
    if not parsed.entries and (parsed.bozo or not parsed.version):
        raise DataError(f"is XML, but not {KINDS} that can be read")
    home = web_address(parsed.feed.get("link", ""), address)
    atom = parsed.version.startswith("atom")
    base = (address or home) if atom else (home or address)
    for entry in parsed.entries:
        own = dict(entry)  # its own look-ups take one date for another
        texts = [text for text in (own.get("summary_detail"), *own.get("content", ())) if text]
        link = own.get("feedburner_origlink") or own.get("link", "")
        if link == own.get("id") and not is_address(link) and not own.get("links"):
            link = ""  # it takes any id for a missing link
        languages = [text.get("language") for text in (own.get("title_detail", {}), *texts)]
        yield FeedEntry(
            link=link,
            guid=own.get("id", ""),
            title=_text(own.get("title_detail", {})),
            summary=next(filter(None, map(_text, texts)), ""),
            published=own.get("published", "" if atom else own.get("updated", "")),  # or dc:date
            updated=own.get("updated", ""),
            categories=[tag.label or tag.term or "" for tag in own.get("tags", ())],
            language=_first(own.get("language"), *languages, parsed.feed.get("language")),
            authors=_authors(own),
            image=_image(own, texts),
            base=base,
        )


def _text(detail: Any) -> str:
    return plain_text(detail.get("value", ""), markup="html" in detail.get("type", ""))


def _authors(entry: dict[str, Any]) -> list[str]:
    """Without their e-mail addresses, of which feedparser leaves pieces in RSS's names."""
    if "@" in entry.get("author", "") and len(entry.get("authors", ())) < 2:
        return [re.sub(r"\S+@\S+", "", entry["author"]).strip(" ()")]
    return [name for one in entry.get("authors", ()) if "@" not in (name := one.get("name", ""))]


def _image(entry: dict[str, Any], texts: Sequence[Any]) -> str:
    media = [{"type": "image"} | own for own in entry.get("media_content", ())]
    return _first(
        *(
            file.get("url") or file.get("href")
            for file in (*media, *entry.get("links", ()))
            if file.get("medium", file.get("type", "")).startswith("image")
        ),
        *(thumbnail.get("url") for thumbnail in entry.get("media_thumbnail", ())),
        *(
            plain_text(image[1])
            for text in texts
            for image in FIRST_IMAGE.finditer(text.get("value", ""))
            if not PIXEL.search(image[0])
        ),
    )


def _json_feed(data: bytes, address: str) -> Iterator[FeedEntry]:
    try:
        feed = json.loads(data)
    except (ValueError, RecursionError) as error:
        reason = error if isinstance(error, json.JSONDecodeError) else "it is too intricate"
        raise DataError(f"is not valid JSON: {reason}") from None
    if not isinstance(feed, dict) or "jsonfeed.org" not in _first(feed.get("version")):
        raise DataError("is JSON, but no JSON Feed: its `version` does not name jsonfeed.org")
    if not isinstance(feed.get("items"), list):
        raise DataError("is a JSON Feed without a list of `items`")
    base = web_address(_first(feed.get("home_page_url")), address) or address
    for given in feed["items"]:
        item = given if isinstance(given, dict) else {}
        guid = str(item["id"]) if type(item.get("id")) is int else _first(item.get("id"))
        people = _listed(item.get("authors") or item.get("author"))
        people = people or _listed(feed.get("authors") or feed.get("author"))
        yield FeedEntry(
            link=_first(item.get("url"), guid if is_address(guid) else ""),
            guid=guid,
            title=plain_text(_first(item.get("title"))),
            summary=plain_text(_first(item.get("summary"), item.get("content_text")))
            or plain_text(_first(item.get("content_html")), markup=True),
            published=_first(item.get("date_published")),
            updated=_first(item.get("date_modified")),
            categories=[*map(_first, _listed(item.get("tags")))],
            language=_first(item.get("language"), feed.get("language")),
            authors=[_first(one.get("name") if isinstance(one, dict) else one) for one in people],
            image=_first(item.get("image"), item.get("banner_image")),
            base=base,
        )


def _sitemap(data: bytes, tag: str, address: str) -> Iterator[FeedEntry]:
    events = etree.iterparse(io.BytesIO(data), tag=f"{{*}}{tag}", remove_comments=True)
    try:
        for _, element in events:
            own = _children(element)
            news = _children(own.get("news"))
            yield FeedEntry(
                link=_value(own, "loc"),
                title=plain_text(_value(news, "title")),
                published=_value(news, "publication_date"),
                updated=_value(own, "lastmod"),
                categories=_value(news, "keywords").split(",") if news else (),
                language=_value(_children(news.get("publication")), "language"),
                image=_value(_children(own.get("image")), "loc"),
                base=address,
            )
            element.clear()
    except etree.XMLSyntaxError as error:
        if error.code == etree.ErrorTypes.ERR_NO_MEMORY:  # type: ignore[attr-defined]
            raise DataError("takes more memory to read than a feed may") from None
        raise DataError(f"is not well-formed XML: {error.msg:.200}") from None


def _children(element: Any) -> dict[str, Any]:
    """The first of each name, in any namespace: sitemaps often get those wrong."""
    children = () if element is None else reversed(element)
    return {str(child.tag).rpartition("}")[2]: child for child in children}


def _value(children: dict[str, Any], name: str) -> str:
    return (children[name].text or "").strip() if name in children else ""


def _first(*values: object) -> str:
    return next((value for value in values if value and isinstance(value, str)), "")


def _listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []
