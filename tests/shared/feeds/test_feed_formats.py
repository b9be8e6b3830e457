"""Each kind of feed gives the same article, and what is no feed gets told why."""

import gzip
import json
from datetime import UTC, datetime

import pytest
from rig.feeds import rss, sitemap

from dares.shared.catalog.excerpts import excerpted
from dares.shared.errors import DataError
from dares.shared.feeds.articles import FeedEntry, article_of, plain_text, time_of
from dares.shared.feeds.feed import Feed, is_feed
from dares.shared.feeds.links import web_address
from dares.shared.feeds.reading import listing_of

NOON = datetime(2024, 5, 6, 12, tzinfo=UTC).timestamp()
ARTICLE = {
    "item": "https://news.example/rain?id=7&copy=1",
    "link": "https://news.example/rain?id=7&copy=1",
    "title": "Rain & café",
    "summary": "It fell. At last.",
    "published": NOON,
    "section": "Weather",
    "tags": ["Weather", "North"],
    "language": "en",
    "author": "Desk",
    "image": "https://news.example/rain.jpg",
}
LINK = "/rain?id=7&amp;utm_source=feed&amp;copy=1#top"
BODY = "<p>It <b>fell</b>.</p><script>track()</script><p>At&nbsp;last.</p>"
RSS = f"""<?xml version="1.0" encoding="UTF-8"?>
<rss version="2.0" xmlns:media="http://search.yahoo.com/mrss/"><channel><title>News</title>
<link>https://news.example/</link><language>en-GB</language>
<item><media:description>A caption</media:description><media:keywords>No</media:keywords>
<title>Rain &amp; café</title><link>{LINK}</link><guid isPermaLink="false">7</guid>
<description><![CDATA[{BODY}]]></description><pubDate>Mon, 06 May 2024 14:00:00 CEST</pubDate>
<category>Weather</category><category>North</category><author>desk@news.example (Desk)</author>
<media:content url="/rain.mp4" medium="video"></media:content><enclosure url="/rain.mp3"/>
<image><title>Not this</title></image><media:thumbnail url="/rain.jpg"/>
</item></channel></rss>"""
RDF = f"""<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#"
 xmlns="http://purl.org/rss/1.0/" xmlns:dc="http://purl.org/dc/elements/1.1/">
<channel><link>https://news.example/</link><dc:language>en</dc:language></channel>
<item><title>Rain &amp;amp; caf&amp;#233;</title><link>{LINK}</link><dc:creator>Desk</dc:creator>
<description><![CDATA[<img src="/p.gif" width="1"><img src="/rain.jpg">{BODY}]]></description>
<dc:date>2024-05-06T12:00:00Z</dc:date><dc:subject>Weather</dc:subject><dc:subject>North</dc:subject>
</item></rdf:RDF>"""
ATOM = f"""<feed xmlns="http://www.w3.org/2005/Atom" xml:base="https://news.example/" xml:lang="en">
<entry><id>tag:news.example,2024:7</id><title type="html">Rain &amp;amp; &lt;i>café&lt;/i></title>
<link rel="edit" href="/edit"/><link href="{LINK}"/><author><name>Desk</name></author>
<link rel="enclosure" type="image/jpeg" href="rain.jpg"/>
<published>2024-05-06T08:00:00-04:00</published>
<category term="w" label="Weather"/><category term="North"/>
<content type="xhtml"><div xmlns="http://www.w3.org/1999/xhtml"><p>It fell.</p><p>At last.</p></div>
</content></entry></feed>"""
ENTRY = {"id": 7, "url": LINK.replace("&amp;", "&"), "title": "Rain & café", "content_html": BODY}
ENTRY |= {"date_published": "2024-05-06T12:00:00Z", "tags": ["Weather", "North"]}
JSON = json.dumps(
    {
        "home_page_url": "https://news.example",
        "language": "en-US",
        "authors": [{"name": "Desk"}],
        "items": [ENTRY | {"image": "/rain.jpg"}],
        "version": "https://jsonfeed.org/version/1.1",
    }
)
NEWS = f"""<urlset xmlns="http://www.sitemaps.org/schemas/sitemap/0.9"
 xmlns:n="http://www.google.com/schemas/sitemap-news/0.9"
 xmlns:i="http://www.google.com/schemas/sitemap-image/1.1">
<url><i:image><i:loc>https://news.example/rain.jpg</i:loc><i:title>Not this</i:title></i:image>
<loc> https://news.example{LINK} </loc><n:news><n:title>Rain &amp; café</n:title>
<n:publication><n:name>News</n:name><n:language>en</n:language></n:publication>
<n:publication_date>2024-05-06T12:00+00:00</n:publication_date>
<n:keywords>Weather, North</n:keywords>
</n:news></url></urlset>"""
OLD_DOCTYPE = '?>\n<!DOCTYPE rss PUBLIC "-//Netscape Communications//DTD RSS 0.91//EN" "rss.dtd">'


@pytest.fixture
def listing(tmp_path):
    def read(body, name="feed"):
        (file := tmp_path / name).write_bytes(body.encode() if isinstance(body, str) else body)
        assert is_feed(str(file))
        return listing_of(Feed(str(file), 30), {})

    return read


@pytest.mark.parametrize(
    "body",
    [
        RSS,
        ATOM,
        JSON,
        RSS.replace("?>", OLD_DOCTYPE).replace('"2.0"', '"0.91"').replace("é", "&eacute;"),
        "\n\n" + RSS.replace("Rain &amp;", "Rain &"),
        RSS.replace("UTF-8", "ISO-8859-1").encode("latin-1"),
        RSS.replace("UTF-8", "UTF-16").encode("utf-16"),
        gzip.compress(RSS.encode()),
        JSON.encode("utf-8-sig"),
    ],
    ids=["rss", "atom", "json", "0.91", "ill-formed", "latin-1", "utf-16", "gzip", "json-bom"],
)
def test_each_kind_gives_the_same_article(listing, body):
    assert listing(body)[:2] == ([ARTICLE], [])


def test_rss_1_has_one_date_for_publishing_and_updating(listing):
    assert listing(RDF).articles == [ARTICLE | {"updated": NOON}]


def test_a_news_sitemap_has_all_but_a_summary_and_an_author(listing):
    [article] = listing(NEWS).articles
    assert article | {"summary": ARTICLE["summary"], "author": "Desk"} == ARTICLE


def test_an_entry_without_a_link_goes_by_its_id_and_faults_are_counted(listing):
    entries = [
        "<guid>https://news.example/a#x</guid><title>A</title>",
        "<guid>17</guid><title>B</title><pubDate>6 Mai 2024 12:00</pubDate>",
        "<guid>c</guid><link>javascript:alert(1)</link>",
        "<link>https://news.example/a?fbclid=1</link><title>A again</title>",
        "<title>No id</title>",
    ]
    items = "".join(f"<item>{entry}</item>" for entry in entries)
    found = listing(f"<rss><channel><link>https://news.example</link>{items}</channel></rss>")
    assert found.articles == [
        {"item": "https://news.example/a", "link": "https://news.example/a", "title": "A"},
        {"item": "17", "title": "B"},
        {"item": "c"},
    ]
    assert [note[-3:] for note in found.notes] == [": 1"] * 4
    assert "'6 Mai 2024 12:00'" in found.notes[-1]


def test_devices_get_all_of_a_long_article_that_is_kept(listing):
    tags = "".join(f"<category>Subject {n}</category>" for n in range(99))
    body = RSS.replace("It <b>", "word " * 900 + "<b>").replace("</item>", tags + "</item>")
    [article] = listing(body).articles
    assert excerpted(article) == article
    assert article["summary"].endswith(" word…") and len(article["summary"]) > 290


def test_values_of_the_wrong_type_in_a_json_feed_are_passed_over(listing):
    odd = {"id": "a", "url": 5, "title": "x\ud800\0y", "tags": [None, 3, "t"], "authors": 7}
    found = listing(json.dumps(json.loads(JSON) | {"items": [None, odd], "language": []}))
    assert found.articles == [{"item": "a", "title": "x y", "section": "t", "tags": ["t"]}]


LAUGHS = "".join(f'\n<!ENTITY a{n + 1} "{f"&a{n};" * 10}">' for n in range(9))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("body", [rss([1], "&a9;" * 2000), sitemap(["&a9;"])], ids=["rss", "map"])
@pytest.mark.parametrize(
    "declared",
    ['<!ENTITY a0 "ha">' + LAUGHS, f'<!ENTITY a9 "{"x" * 50_000}">', '<!ENTITY a9 SYSTEM "feed">'],
    ids=["nested", "long", "external"],
)
def test_no_entity_is_expanded(listing, declared, body, encoding):
    start = f'<?xml version="1.0" encoding="{encoding}"?>\n'
    with pytest.raises(DataError, match="declares XML entities"):
        listing(f"{start}<!DOCTYPE x [<!-- <a -->\n{declared}\n]>{body}".encode(encoding))


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("", "is empty"),
        ("<!DOCTYPE html><title>Log in</title>", "is an HTML page"),
        ("<?xml version='1.0'?><opml/>", "starts with <opml>"),
        ("item,title", "neither XML nor JSON"),
        ('{"items": []}', "no JSON Feed"),
        (JSON[:-9], "not valid JSON"),
        ("[" * 100_000, "too intricate"),
        (rss(range(9))[:-60], "cut short"),
        (gzip.compress(RSS.encode())[:-20], "damaged gzip"),
        ("<?xml version='1.0'?>\n\n" + sitemap(["\n/a?b&c"]), "not well-formed.*line 4"),
        (sitemap(["<a>" * 300 + "</a>" * 300]), "depth"),
        ("<rss><channel><item><title>x</title></item></channel></rss>", "no entry with a link"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_is_no_feed_is_told_why(listing, body, cause):
    with pytest.raises(DataError, match=f"feed.xml .*{cause}"):
        listing(body, "feed.xml")


@pytest.mark.parametrize(
    "text", ['[{"item": "a"}]', '{"item": "a", "about": "jsonfeed.org"}\n', "<id>,title\n1,a"]
)
def test_an_items_file_is_left_to_the_readers_of_tables(tmp_path, text):
    (tmp_path / "items.json").write_text(text)
    assert not any(map(is_feed, [str(tmp_path / "items.json"), str(tmp_path), "news-today"]))


@pytest.mark.parametrize(
    ("given", "canonical"),
    [
        ("HTTPS://u:p@News.Example:443?UTM_Medium=x", "https://news.example/"),
        (
            "https://bücher.example/été 1?q=é",
            "https://xn--bcher-kva.example/%C3%A9t%C3%A9%201?q=%C3%A9",
        ),
        ("../b%2F?gclid=1&utmost=2", "http://news.example:81/b%2F?utmost=2"),
        ("//cdn.example/x", "http://cdn.example/x"),
        ("mailto:desk@news.example", ""),
        ("https://[", ""),
    ],
)
def test_an_address_is_written_as_a_browser_would(given, canonical):
    assert web_address(given, "http://news.example:81/a/feed") == canonical


@pytest.mark.parametrize(
    ("text", "hours"),
    [
        ("Mon, 06 May 2024 08:00:00 EDT", 0),
        ("6 May 24 14:00 +02:00", 0),
        ("Mon, 06 May 2024 14:00:00 GMT+0200 (CEST)", 0),
        ("Mon, 06 May 2024 12:00:00 -0000", 0),
        ("2024-05-06 12:00:00", 0),
        ("2024-05-06", -12),
        ("Mon, 06 May 2024", -12),
        ("Mon, 06 May 2024 13:00:00 BST", 0),
        ("Mon, 06 May 2024 06:00:00 CST", 0),
        ("Mon, 06 May 2024 12:00:00 IST", None),
        ("06/05/2024", None),
        ("0001-01-01T00:00:00Z", None),
    ],
)
def test_a_time_is_read_rightly_or_not_at_all(text, hours):
    assert time_of(text) == (None if hours is None else NOON + hours * 3600)


def test_an_ambiguous_zone_does_not_lift_an_embargo():
    future, past = (FeedEntry(guid="a", published=f"6 May {y} 12:00 IST") for y in (2098, 2024))
    assert article_of(future)["published"] == datetime(2098, 5, 7, tzinfo=UTC).timestamp()
    assert "published" not in article_of(past)


def test_plain_text_keeps_what_only_looks_like_markup():
    assert plain_text("a <b and the <div> tag, R&D &notes") == "a <b and the <div> tag, R&D &notes"
