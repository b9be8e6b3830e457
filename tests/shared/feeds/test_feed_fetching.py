"""Feeds over HTTP: conditions, indexes, secrets and limits."""

import base64
import gzip

import pytest
from harness import free_port
from rig.feeds import Site, answer, dripping, index, link, rss, sitemap

from dares.shared.errors import DataError, SettingsError
from dares.shared.feeds.feed import MAX_ARTICLES, MAX_BYTES, Feed
from dares.shared.feeds.fetching import Fetcher
from dares.shared.feeds.listing import read, read_whole
from dares.shared.feeds.reading import listing_of


@pytest.fixture
def site(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with Site() as running:
        yield running


def ids(listing):
    return [article["item"] for article in listing.articles]


def secret(site, path):
    return Feed(site.url.replace("//", "//desk:SECRET@") + path + "?token=SECRET", 30)


def test_it_asks_only_for_what_has_changed(site, tmp_path):
    site.pages["/"], feed = rss([1]), Feed(site.url, 30)
    conditions = read_whole(feed).conditions
    assert read(feed, conditions) is None and site.requests[-1].status == 304
    site.pages["/"] = answer(200, rss([2]).encode(), Last_Modified=(date := "Mon, 06 May 2024"))
    second = listing_of(feed, conditions)
    assert ids(second) == [link(2)]
    listing_of(feed, second.conditions)
    assert site.requests[-1].headers["If-Modified-Since"] == date
    site.pages["/"] = answer(200, rss([3]).encode())
    assert listing_of(feed, listing_of(feed, {}).conditions) is None

    (file := tmp_path / "feed.xml").write_text(rss([1]))
    feed = Feed(str(file), 30)
    assert listing_of(feed, listing_of(feed, {}).conditions) is None


def test_an_index_is_read_again_if_any_of_its_sitemaps_changes(site):
    packed = gzip.compress(gzip.compress(sitemap([link(2)]).encode()))
    site.pages = {"/": index(["/a", f"{site.url}/b.gz"]), "/a": sitemap([link(1)]), "/b.gz": packed}
    assert ids(first := listing_of(feed := Feed(site.url, 30), {})) == [link(1), link(2)]
    assert listing_of(feed, first.conditions) is None
    site.pages["/a"] = sitemap([link(3)])
    assert ids(second := listing_of(feed, first.conditions)) == [link(3), link(2)]
    site.pages["/"] = index(["/a"])
    assert ids(listing_of(feed, second.conditions)) == [link(3)]


def test_an_index_in_a_file_names_addresses_or_files_beside_it(site, tmp_path):
    site.pages["/a"] = sitemap([link(1)])
    (tmp_path / "b.xml").write_text(sitemap([link(2)]))
    (file := tmp_path / "index.xml").write_text(index([f"{site.url}/a", "../b.xml"]))
    assert ids(listing_of(Feed(str(file), 30), {})) == [link(1), link(2)]


def test_a_password_goes_only_to_its_host_and_no_secret_into_an_article(site):
    with Site() as other:
        site.pages["/feed"] = answer(302, Location=f"{other.url}/moved/feed?token=SECRET")
        other.pages["/moved/feed"] = sitemap(["story", "#top"])
        listing = listing_of(secret(site, "/feed"), {})
    assert ids(listing)[0] == f"{other.url}/moved/story" and "SECRET" not in str(listing)
    [asked] = site.requests
    assert asked.headers["Authorization"] == "Basic " + base64.b64encode(b"desk:SECRET").decode()
    assert asked.path == "/feed?token=SECRET"
    assert "Authorization" not in other.requests[0].headers


def test_the_charset_of_the_answer_counts(site):
    body = rss([1], "Дождь").encode("koi8-r")
    site.pages["/"] = answer(200, body, Content_Type="text/html; charset=koi8-r")
    assert listing_of(Feed(site.url, 30), {}).articles[0]["title"] == "Дождь 1"


FAULTS = {
    "answered 503": lambda _: answer(503),
    "answered 304": lambda _: answer(304),
    "is an HTML page": lambda _: "<html><body>Log in",
    "broken answer": lambda _: lambda request: request.wfile.write(request.path.encode() + b"\n\n"),
    "redirects more than 5": lambda _: answer(301, Location="/feed?token=SECRET"),
    "not HTTP": lambda _: answer(301, Location="file://localhost/feed.xml"),
    "limit of 64 MiB": lambda _: b" " * (MAX_BYTES + 1),
    "limit of 64 MiB for": lambda _: gzip.compress(b" " * 2**24) * 999,
    "limit of 100,000 entries": lambda _: sitemap(map(link, range(MAX_ARTICLES + 1))),
    "over 100 sitemaps": lambda _: index(f"/{n}" for n in range(101)),
    "index within an index": lambda _: index(["/feed?token=SECRET"]),
    "another site": lambda url: index([url.replace("127.0.0.1", "localhost")]),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_fault_is_named_without_the_secrets(site, cause):
    site.pages["/feed"] = FAULTS[cause](site.url)
    with pytest.raises(DataError, match=f"^{site.url}/feed .*{cause}") as caught:
        listing_of(secret(site, "/feed"), {})
    assert "SECRET" not in str(caught.value)


def test_an_address_that_is_wrong_or_dead_is_not_quoted():
    with pytest.raises(SettingsError, match="looks like") as wrong:
        Feed("https://desk:SECRET/x@127.0.0.1/feed", 30)
    with pytest.raises(DataError, match="cannot be reached") as dead:
        read_whole(feed := Feed(f"http://desk:SECRET@127.0.0.1:{free_port()}/?SECRET", 30))
    assert "SECRET" not in f"{wrong.value} {dead.value} {feed}"


def test_plain_http_is_for_this_machine_and_no_other_host_leads_there(site):
    site.pages["/"] = rss([1])
    unknown = site.url.replace("127.0.0.1", "127.1")  # the same site, by a name that hides it
    with pytest.raises(DataError, match="--allow-http"):
        listing_of(Feed(unknown, 30), {})
    with pytest.raises(DataError, match="to this machine"):
        Fetcher(Feed(unknown, 30, allow_http=True)).get(site.url, {})
    assert not site.requests
    assert ids(listing_of(Feed(unknown, 30, allow_http=True), {})) == [link(1)]


@pytest.mark.parametrize("start", [b"HTTP/1.1 200 OK\r\nX: ", b"HTTP/1.1 200 OK\r\n\r\n<rss>"])
def test_a_server_that_drips_is_given_up(site, start):
    site.pages["/"] = dripping(start)
    with pytest.raises(DataError, match="takes over 2 seconds"):
        read(Feed(site.url, 30), {}, seconds=2)
