"""A publisher's pages with the custom elements, on an origin of their own, and their readers.

The site is as careless as it can be: it sets a cookie for the host that dares is on too, and lets
browsers pass on its whole addresses. Its Content-Security-Policy is the one that docs/web.md gives.
"""

import json
import time
from contextlib import ExitStack, closing
from html import escape

import pytest
from harness import JOIN, Federation, eventually
from playwright.sync_api import expect

from rig.feeds import Site, answer
from rig.gateway import Gateway, passing

SECTIONS = {
    "sport": "football league striker derby transfer goal referee penalty",
    "science": "telescope planet orbit comet rocket galaxy asteroid eclipse",
    "cooking": "recipe baking kitchen dinner harvest pastry risotto oven",
}
POLICY = (
    "default-src 'none'; script-src {0}; connect-src {0}; worker-src blob:; style-src 'self'; "
    "img-src 'self' data:; require-trusted-types-for 'script'; trusted-types dares"
)
STYLES = "dares-list { display: block; min-height: 20em } .far { height: 3000px }"
WATCH = """
window.troubles = [];
addEventListener("securitypolicyviolation", (event) => troubles.push(event.violatedDirective));
window.receipts = [];
document.addEventListener("dares-update", (event) => receipts.push(event.detail));
"""
# Playwright keeps every tab in the foreground.
HIDE = "void Object.defineProperty(document, 'hidden', {value: true, configurable: true})"
CHANGED = "document.dispatchEvent(new Event('visibilitychange', {bubbles: true}))"
STORED = "async () => [...await indexedDB.databases(), ...Object.keys(localStorage)]"

expect.set_options(timeout=60_000)


class Publisher:
    def __init__(self, folder, size=60, extra=(), **settings):
        self._stack = ExitStack()
        self.site = self._stack.enter_context(Site())
        self.catalog = [self._record(number) for number in range(size)]
        catalog, origins = [*self.catalog, *extra], [self.site.url + "/"]
        running = Federation(folder, catalog=catalog, origins=origins, **settings)
        self.running = self._stack.enter_context(closing(running))
        self.gateway = Gateway(running)
        self._stack.callback(self.gateway.stop)
        self.site.pages["/site.css"] = answer(200, STYLES.encode(), Content_Type="text/css")

    def _record(self, number):
        section, place = list(SECTIONS)[number % 3], number // 3
        words = SECTIONS[section].split()
        link = f"{self.site.url}/{section}/story-{number}"
        title = f"{words[place % 8]} {words[(place + 1 + place // 8) % 8]} no{number}"
        when = time.time() - 3600 - number
        return {"item": link, "link": link, "title": title, "topic": section, "published": when}

    def id(self, number):
        return self.catalog[number]["item"]

    def list(self, attributes='consent="remember"', inside="", **options):
        """The first element of a page."""
        if (size := self.running.settings.batching.batch_size) < 32:
            options["minBatchSize"] = max(2, size)
        given = f' options="{escape(json.dumps(options))}"' if options else ""
        keys = f'join-key="{JOIN}" keyholder="{self.running.public_key}"'
        return f"<dares-list {keys} {attributes}{given}>{inside}</dares-list>"

    def page(self, path, body, head="", policy=POLICY):
        """Gives its address."""
        server = self.gateway.url
        script = f'type="module" async src="{server}/web/element.js" referrerpolicy="no-referrer"'
        html = (
            '<!doctype html><meta charset="utf-8"><link rel="stylesheet" href="/site.css">'
            f'<link rel="icon" href="data:,">{head}<script {script}></script>{body}'
        )
        self.site.pages[path] = answer(
            200,
            html.encode(),
            Content_Type="text/html",
            Content_Security_Policy=policy.format(server),
            Referrer_Policy="unsafe-url",
            Set_Cookie="subscriber=4711; Path=/",
        )
        return self.site.url + path

    def article(self, number, body, **more):
        record = self.catalog[number]
        head = f'<link rel="canonical" href="{record["link"]}?utm_source=home#top">'
        path = record["link"].removeprefix(self.site.url)
        return self.page(path, f"<main><h1>{record['title']}</h1></main>{body}", head, **more)

    def articles(self, body):
        for number in range(len(self.catalog)):
            self.article(number, body)

    def close(self):
        self._stack.close()


class Reader:
    """One browser profile. No error may reach its pages, and no policy be broken."""

    def __init__(self, browser, **options):
        self.context, self.errors, self.console = browser.new_context(**options), [], []
        self.context.set_default_timeout(60_000)
        self.context.add_init_script(WATCH)
        self.context.on("weberror", lambda error: self.errors.append(error.error))
        self.context.on("console", lambda message: self.console.append(message.text))
        self.page = self.context.new_page()

    def open(self, url, state="ready"):
        self.page.goto(url)
        expect(self.page.locator("dares-list").last).to_have_attribute("state", state)
        return self.page

    def listed(self, nth=0):
        links = self.page.locator("dares-list").nth(nth).locator("a[data-item]")
        return links.evaluate_all("links => links.map((link) => link.dataset.item)")

    def ask(self, call):
        return self.page.evaluate(f"document.querySelector('dares-list, dares-panel').{call}")

    def events(self):
        return self.ask("client.export()")["events"]

    def read(self):
        return [event["item"] for event in self.events() if event["clicked"]]

    def shown(self):
        return [event["item"] for event in self.events() if event["source"] == "shown"]

    def stored(self):
        return self.page.evaluate(STORED)

    def sent(self):
        """The receipts that this page has been told of, once there is one."""
        return eventually(lambda: self.page.evaluate("receipts"))

    def warning(self, part):
        def find():
            self.page.wait_for_timeout(20)
            return [line for line in self.console if line.startswith("dares:") and part in line]

        return eventually(find)

    def pause(self):
        """Long enough for an element to do what a test says that it does not."""
        self.page.wait_for_timeout(400)

    def close(self):
        troubles = self.page.evaluate("window.troubles ?? []")
        self.context.close()
        assert (self.errors, troubles) == ([], [])


@pytest.fixture(scope="module")
def running_publisher(tmp_path_factory):
    """No click waits for its reading time, so that no test depends on a draw."""
    with closing(Publisher(tmp_path_factory.mktemp("publisher"), timed_share=0)) as publisher:
        yield publisher


@pytest.fixture
def publisher(running_publisher):
    running_publisher.gateway.requests.clear()
    running_publisher.gateway.meddle = passing
    return running_publisher


@pytest.fixture
def reader(browser):
    with closing(Reader(browser)) as reader:
        yield reader
