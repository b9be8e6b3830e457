"""<dares-list> in Chromium, on a publisher's pages, against a real server."""

import json
import os
import re
import signal
import subprocess
import threading
import time
from contextlib import closing

import pytest
from harness import ROOT, eventually
from playwright.sync_api import expect
from rig.feeds import answer
from rig.gateway import passing
from rig.publisher import CHANGED, HIDE, POLICY, Publisher, publisher, reader, running_publisher

from dares.shared.feeds.links import TRACKING, web_address

__all__ = ["publisher", "reader", "running_publisher"]

FAR = '<div class="far"></div>'
DATED = '<meta property="article:published_time" content="2020-01-01">'
STYLED = POLICY.replace("style-src 'self'", "style-src 'self' 'unsafe-inline'")
PRERENDERING = b"""
const pause = () => new Promise((resolve) => setTimeout(resolve, 400));
const list = document.querySelector("dares-list");
const events = async () => (await list.client.export()).events.length;
if (list) {
  while (list.getAttribute("state") !== "ready") await pause();
  await pause();
  const found = `prerendering=${document.prerendering}&before=${await events()}`;
  localStorage.ready = true;
  while (document.prerendering || (await events()) < 2) await pause();
  fetch(`/told?${found}&after=${await events()}`);
} else {
  while (!localStorage.ready) await pause();
  document.querySelector("a").click();
}
"""
SHIFTS = """
window.shifted = 0;
new PerformanceObserver((list) => list.getEntries().forEach((entry) => (shifted += entry.value)))
  .observe({type: "layout-shift", buffered: true});
"""


def hold(publisher, prefix):
    """Requests wait until the event that this gives is set."""
    released = threading.Event()

    def meddle(request, send):
        if request.url.path.startswith(prefix):
            released.wait(60)
        return send()

    publisher.gateway.meddle = meddle
    return released


def json_ld(value):
    return f'<script type="application/ld+json">{json.dumps(value)}</script>'


def test_an_article_is_read_and_gets_related_ones(publisher, reader):
    reader.open(publisher.article(0, publisher.list(explore=0)) + "?fbclid=1")
    paths = " ".join(request.url.path for request in publisher.gateway.requests)
    assert not [part for part in ("panel", "sending/", "training/") if part in paths]
    assert eventually(reader.read) == [publisher.id(0)]
    listed = reader.listed()
    assert len(listed) == 5
    assert publisher.id(0) not in listed
    assert all("/sport/" in item for item in listed[:3])
    eventually(lambda: reader.shown() == listed)
    assert (publisher.gateway.uploads, reader.console) == ([], [])


def test_an_article_that_the_device_lacks_is_related_by_its_headline(publisher, reader):
    body = "<main><h1>A comet in the telescope</h1></main>" + publisher.list(explore=0)
    reader.open(publisher.page("/archive/1999", body, DATED))
    assert all("/science/" in item for item in reader.listed()[:3])
    assert eventually(reader.read) == [publisher.site.url + "/archive/1999"]


def test_only_articles_count_as_read(publisher, reader):
    section = '<meta property="og:type" content="article">' + json_ld(
        {"@type": "CollectionPage", "hasPart": [{"@type": "NewsArticle"}]}
    )
    pages = {
        "/": DATED,
        "/sport/": section,
        "/broken": '<script type="application/ld+json">{</script>' + json_ld(None),
        "/in-a-graph": json_ld({"@graph": [{"@type": "WebSite"}, {"@type": ["NewsArticle"]}]}),
    }
    reader.open(publisher.article(1, publisher.list('consent="remember" item=""')))
    for path, head in pages.items():
        reader.open(publisher.page(path, publisher.list(), head))
    assert eventually(reader.read) == [publisher.site.url + "/in-a-graph"]


def test_a_page_and_a_feed_write_an_address_alike(publisher, reader):
    base, printable = "http://news.example:81/a/feed", map(chr, range(32, 127))
    links = [
        "HTTPS://u:p@News.Example:443?UTM_Medium=x",
        "https://bücher.example/été 1?q=é#top",
        "../b%2F?gclid=1&utmost=2&&wt.mc=3&at_medium&id=7",
        "//cdn.example/x",
        "x/./y/../z",
        " https://news.example/%e2%82%ac/ ",
        "https://news.example/a?",
        "http://[::1]:80/x",
        *("mailto:desk@news.example", "javascript:alert(1)", "https://[", ""),
        # A browser reads a backslash in a path as a slash, so no page has such an address.
        *(f"https://news.example/a{c}b?c{c}d".replace("a\\b", "") for c in printable),
    ]
    module = {"path": ROOT / "client/web/element/article.js", "content_type": "text/javascript"}
    reader.page.route("**/article.js", lambda route: route.fulfill(**module))
    written = reader.open(publisher.article(0, publisher.list(""))).evaluate(
        """async ([server, links, base]) => {
          const { webAddress } = await import(`${server}/web/element/article.js`);
          return links.map((link) => webAddress(link, base));
        }""",
        [publisher.gateway.url, links, base],
    )
    assert written == [web_address(link, base) for link in links]


def test_a_page_and_a_feed_know_the_same_tracking_parameters():
    source = (ROOT / "client/web/element/article.js").read_text()
    parts = re.findall(r'"(.*)"', source.partition("new RegExp(")[2].partition('"i"')[0])
    assert json.loads(f'"{"".join(parts)}"') == "^" + TRACKING.pattern.replace(r"\Z", "$")


def test_only_active_seconds_count_and_they_are_saved_as_they_accrue(publisher, reader):
    reader.page.clock.install()
    page = reader.open(publisher.article(0, publisher.list()))
    eventually(reader.read)

    def seconds_after(wait):
        for _ in range(wait):
            page.clock.run_for(1000)
        return next(event["seconds"] for event in reader.events() if event["clicked"])

    assert seconds_after(11) >= 10
    assert seconds_after(40) == 30
    page.keyboard.press("Shift")
    seconds_after(2)
    page.evaluate(f"{HIDE}; {CHANGED}")
    assert (before := seconds_after(0)) >= 32
    assert seconds_after(10) == before


def test_a_place_is_shown_once_half_of_it_was_on_screen(publisher, reader):
    page = reader.open(publisher.article(0, FAR + publisher.list() + FAR))
    reader.pause()
    assert reader.shown() == []
    page.locator("li").nth(2).evaluate(
        "(place) => scrollBy(0, place.getBoundingClientRect().top + 10 - innerHeight)"
    )
    assert eventually(reader.shown) == reader.listed()[:2]


def test_a_tab_in_the_background_counts_nothing_until_it_is_seen(publisher, reader):
    reader.page.add_init_script(HIDE)
    page = reader.open(publisher.article(0, publisher.list('consent="contribute"')))
    reader.pause()
    assert (reader.events(), publisher.gateway.uploads) == ([], [])
    page.evaluate(f"delete document.hidden; {CHANGED}")
    reader.sent()
    assert (reader.read(), eventually(reader.shown)) == ([publisher.id(0)], reader.listed())


def test_a_prerendered_page_counts_nothing_until_it_is_seen(publisher, program, tmp_path):
    """Playwright turns prerendering off, so these pages drive a browser by themselves."""
    site, policy = publisher.site, POLICY.replace("{0}", "'self' {0}")
    site.pages["/drive.js"] = answer(200, PRERENDERING, Content_Type="text/javascript")
    drive = '<script type="module" src="/drive.js"></script>'
    rules = json.dumps({"prerender": [{"urls": [publisher.id(0)]}]})
    publisher.article(0, publisher.list() + drive, policy=policy)
    body = f'<a href="{publisher.id(0)}"></a><script type="speculationrules">{rules}</script>'
    command = [program("chromium"), "--headless", "--no-sandbox", f"--user-data-dir={tmp_path}"]
    command += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    command += ["--remote-debugging-port=0", publisher.page("/", body + drive, policy="")]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL, start_new_session=True) as chromium:
        try:
            told = eventually(lambda: [r.path for r in site.requests if "/told" in r.path])
        finally:
            os.killpg(chromium.pid, signal.SIGKILL)
    assert told == ["/told?prerendering=true&before=0&after=6"]


@pytest.mark.parametrize("way", ["main", "middle", "keyboard"])
def test_a_click_is_credited_though_the_next_page_has_no_element(publisher, reader, way):
    for record in publisher.catalog:
        path = record["link"].removeprefix(publisher.site.url)
        publisher.site.pages[path] = answer(200, b"No script", Content_Type="text/html")
    home = publisher.page("/", publisher.list('consent="contribute"'))
    page = reader.open(home)
    reader.context.new_cdp_session(page).send("Emulation.setCPUThrottlingRate", {"rate": 4})
    chosen = reader.listed()[1]
    page.locator("a").first.dispatch_event("auxclick", {"button": 2})
    page.locator("a").first.focus()
    if way == "keyboard":
        page.keyboard.press("Tab")
        page.keyboard.press("Enter")
    else:
        page.locator("a").nth(1).click(button="left" if way == "main" else way)
    if way != "middle":
        page.wait_for_url(chosen)
    reader.open(home)
    (click,) = [event for event in reader.events() if event["clicked"]]
    assert (click["item"], click["source"], click["arm"]) == (chosen, "shown", "agent")
    assert 0 < click["probability"] <= 1


def test_a_click_and_its_read_are_one_update(publisher, reader):
    publisher.articles(publisher.list('consent="contribute"'))
    page = reader.open(publisher.page("/", publisher.list('consent="contribute"')))
    chosen = reader.listed()[0]
    page.locator("a").first.click()
    page.wait_for_url(chosen)
    assert reader.sent()[0]["state"] in ("queued", "applied")
    assert reader.read() == [chosen]
    assert len(set(publisher.gateway.uploads)) == 1


def test_a_policy_without_blobs_takes_a_worker_of_the_sites_own(publisher, reader):
    line = f'import("{publisher.gateway.url}/web/training/worker.js").catch(reportError);'
    publisher.site.pages["/w.js"] = answer(200, line.encode(), Content_Type="text/javascript")
    element = publisher.list('consent="contribute"', worker="/w.js")
    reader.open(publisher.article(0, element, policy=POLICY.replace("blob:", "'self'")))
    assert reader.sent()[0]["state"] in ("queued", "applied")


def test_a_returning_readers_list_needs_no_network_and_stays_as_it_is(publisher, reader):
    newest = '<dares-list by="newest" count="1"></dares-list>'
    first = publisher.list('consent="remember" by="newest" count="2"')
    reader.open(url := publisher.page("/", first + FAR + newest))
    fresh = {"item": "fresh", "title": "Just in", "published": time.time() - 60}
    publisher.running.request("PATCH", "/v1/catalog", json={"items": [fresh]})
    publisher.gateway.requests.clear()
    released = hold(publisher, "/")
    try:
        reader.open(url)
        before = reader.listed()
        assert before == [publisher.id(0), publisher.id(1)]
        released.set()
        eventually(lambda: reader.listed(1) == ["fresh"])  # nobody has seen that one yet
        assert reader.listed() == before
        assert not [r for r in publisher.gateway.requests if r.url.path.startswith("/web/")]
    finally:
        released.set()
        publisher.running.request("PATCH", "/v1/catalog", json={"retired": ["fresh"]})


def test_lists_share_a_client_and_do_not_repeat_each_other(publisher, reader):
    others = [
        "<dares-list></dares-list>",
        '<dares-list by="most_read" heading-level="3"></dares-list>',
        """<dares-list by="personal" count="3" where='{"topic": "cooking"}'></dares-list>""",
    ]
    page = reader.open(publisher.article(0, publisher.list() + "".join(others)))
    lists = [reader.listed(nth) for nth in range(4)]
    assert len({item for listed in lists for item in listed} - {publisher.id(0)}) == 18
    assert all("/cooking/" in item for item in lists[3])
    expect(page.get_by_role("heading", name="Most read", level=3)).to_be_visible()
    asked = [r.url.path for r in publisher.gateway.requests if r.method == "GET"]
    assert asked.count("/v1/model") == 1

    # What is listed under an article was not skipped on the way to it.
    eventually(reader.shown)
    assert reader.events()[0]["clicked"]


def test_a_single_page_app_changes_the_item_and_routes_clicks(publisher, reader):
    first = publisher.list(f'consent="remember" item="{publisher.id(0)}"', explore=0)
    page = reader.open(url := publisher.page("/app", first))
    page.evaluate("""document.addEventListener("dares-click", (event) => {
      event.preventDefault();
      event.target.item = event.detail.item;
    })""")
    chosen = reader.listed()[0]
    page.locator("a").first.click()
    eventually(lambda: chosen not in reader.listed())
    assert page.url == url
    reader.ask(f"item = '{publisher.id(2)}'")
    eventually(lambda: "/cooking/" in reader.listed()[0])
    page.evaluate("(to) => history.pushState(null, '', to)", publisher.id(4))
    reader.ask("item = null")
    eventually(lambda: len(reader.read()) == 4)
    assert reader.read() == [publisher.id(0), chosen, publisher.id(2), publisher.id(4)]


def test_a_list_may_come_long_after_a_panel(publisher, reader):
    body = '<dares-panel consent="remember"></dares-panel><template>{}</template>'
    reader.page.goto(publisher.article(0, body.format(publisher.list(""))))
    expect(reader.page.locator("dares-panel")).to_have_attribute("state", "remember")
    reader.page.evaluate("document.body.append(document.querySelector('template').content)")
    assert len(eventually(reader.listed)) == 5
    assert (eventually(reader.read), reader.ask("client.consent")) == (
        [publisher.id(0)],
        "remember",
    )


@pytest.mark.parametrize(("attributes", "height"), [("", 20), ("reasons", 26.25)])
def test_nothing_moves_when_the_script_or_the_list_arrives(publisher, reader, attributes, height):
    reader.page.set_viewport_size({"width": 120, "height": 900})
    reader.page.add_init_script(SHIFTS)
    sheet = f"dares-list {{ display: block; min-height: {height}em }}"
    body = f"<style>{sheet}</style>{publisher.list(attributes)}<p>Below</p>"
    released = hold(publisher, "/web/")
    reader.page.goto(publisher.article(0, body, policy=STYLED), wait_until="domcontentloaded")
    reader.pause()
    before = reader.page.get_by_text("Below").bounding_box()
    released.set()
    expect(reader.page.locator("a")).to_have_count(5)
    reader.pause()
    assert reader.page.get_by_text("Below").bounding_box() == before
    assert reader.page.evaluate("shifted") == 0
    assert reader.page.locator("nav").bounding_box()["height"] == 16 * height


def test_a_dead_server_leaves_the_pages_own_links_until_it_is_back(publisher, reader):
    publisher.gateway.meddle = lambda r, send: None if "/v1/" in r.url.path else send()
    own = '<a href="/sport/">More sport</a>'
    page = reader.open(publisher.article(0, publisher.list(inside=own)), "empty")
    expect(page.get_by_text("More sport")).to_be_visible()
    publisher.gateway.meddle = passing
    eventually(reader.listed)
    expect(page.get_by_text("More sport")).to_be_hidden()
    assert len(reader.warning("cannot reach")) == 1


def test_a_site_that_is_not_allowed_is_told_of_cors_origin(publisher, reader):
    url = publisher.article(0, publisher.list()).replace("127.0.0.1", "localhost")
    reader.open(url, "empty")
    assert f"--cors-origin http://localhost:{publisher.site.server_port}" in reader.warning("")[0]


def test_a_bad_attribute_gets_a_warning_and_spoils_no_other_list(publisher, reader):
    bad = {
        'where="sport"': "where is not JSON",
        """where='{"sektion": "sport"}'""": "no item has the field",
        'by="best"': "not best",
        'count="many"': "not many",
        'consent="yes"': "not yes",
    }
    body = "".join(f"<dares-list {attribute}></dares-list>" for attribute in bad)
    reader.open(publisher.article(0, body + publisher.list("")))
    assert all(reader.warning(message) for message in bad.values())
    assert reader.stored() == []


def test_it_is_a_named_list_of_links_in_the_pages_font_and_language(publisher, reader):
    labels = json.dumps({"heading": "À lire", "read": "Après {title}"})
    styles = (
        "<style>body { color: rgb(1, 2, 3); font-family: monospace }"
        "dares-list { --dares-rule: rgb(4, 5, 6) } ::part(heading) { color: rgb(7, 8, 9) }</style>"
    )
    element = publisher.list(f"reasons labels='{labels}'", explore=0)
    page = reader.open(publisher.article(0, styles + element, policy=STYLED))
    places = page.get_by_role("navigation", name="À lire").get_by_role("listitem")
    expect(places.get_by_role("link")).to_have_count(5)
    expect(places.first).to_contain_text(f"Après {publisher.catalog[0]['title']}")
    expect(places.first).to_have_css("border-top-color", "rgb(4, 5, 6)")
    expect(page.locator("a").first).to_have_css("color", "rgb(1, 2, 3)")
    expect(page.locator("a").first).to_have_css("font-family", "monospace")
    expect(page.get_by_role("heading", level=2)).to_have_css("color", "rgb(7, 8, 9)")


def test_the_catalogue_stays_text_also_in_a_template(tmp_path, reader):
    markup = "<img src=x onerror=alert(1)> $& <b>"
    hostile = {"title": markup, "summary": markup, "link": "javascript:alert(1)", "image": "data:,"}
    good = {"title": "Fine", "link": "/fine", "image": "/fine.png", "tags": ["a", "b"]}
    extra = [{"item": "hostile", "pinned": True, **hostile}, {"item": "good", **good}]
    template = (
        '<template><a><img data-field="image" alt=""><i data-field="title"></i></a>'
        '<p data-field="summary"></p><u data-field="tags"></u></template>'
    )
    with closing(Publisher(tmp_path, size=0, extra=extra)) as publisher:
        for inside in ("", template):
            page = reader.open(publisher.page("/", publisher.list("", inside, explore=0)))
            first, second = page.locator("li").all()
            expect(first.locator("a")).to_have_text(markup)
            expect(first.locator("img, b, [href]")).to_have_count(0)
            expect(second.locator("a")).to_have_attribute("href", "/fine")
        expect(first.locator("p")).to_have_text(markup)
        expect(second.locator("img")).to_have_attribute("src", "/fine.png")
        assert second.locator("p, u").all_inner_texts() == ["", "a, b"]
        assert page.evaluate("document.querySelectorAll('dares-list > ol > li').length") == 2
        eventually(lambda: reader.shown() == ["hostile", "good"])
