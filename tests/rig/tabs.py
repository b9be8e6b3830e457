"""Tabs of one Chromium profile, on a publisher's site, each with a `client` of a real server."""

import json
from contextlib import ExitStack, closing

import httpx
import pytest

from rig.gateway import Gateway
from rig.sites import SMALL, Site, agreed, in_camel_case

PAGE = """<!doctype html><link rel="icon" href="data:,"><script type="module">
import * as dares from "{modules}";
Object.assign(window, {{ dares, client: new dares.Client("{server}", {options}) }});
{script}
</script>"""
OUTCOME = "Promise.resolve({}).then(value => value, error => `${{error.name}}: ${{error.message}}`)"


class Tab:
    def __init__(self, page):
        self.page = page

    def __call__(self, expression):
        """Its value, or a rejection as text."""
        return self.page.evaluate(OUTCOME.format(expression))

    def start(self, expression):
        self.page.evaluate(f"void (window.started = {OUTCOME.format(expression)})")

    def history(self):
        return [event["item"] for event in self("client.export()")["events"]]

    def listed(self, n=60):
        return self(f"client.recommend({n}, {{shown: false}}).then(all => all.map(r => r.item))")

    def databases(self):
        return self("indexedDB.databases()")

    def devtools(self, command, **given):
        self._session = getattr(self, "_session", None) or self.page.context.new_cdp_session(
            self.page
        )
        return self._session.send(command, given)


class Profile:
    """The pages, the modules and the API are on three origins, so that each can fail alone."""

    def __init__(self, browser, running):
        self.site, self.pages, self.errors = Site(running), Gateway(running), []
        self.context, self._served = browser.new_context(), {}
        self.context.on("weberror", lambda raised: self.errors.append(raised.error))
        self.pages.meddle = lambda request, _: self._served.get(
            request.url.path, httpx.Response(204)
        )

    def address(self, script="", headers=None, **options):
        """Of a new page."""
        running, path = self.site.running, f"/page-{len(self._served)}"
        options = in_camel_case(agreed(running) | {"consent": "contribute"} | options)
        where = {"modules": f"{running.url}/web/index.js", "server": self.site.url}
        html = PAGE.format(**where, options=json.dumps(options), script=script)
        self._served[path] = httpx.Response(200, html=html, headers=headers)
        return self.pages.url + path

    def tab(self, tab=None, **page):
        """Load a page, in a new tab unless one is given."""
        tab = tab or Tab(self.context.new_page())
        tab.page.goto(self.address(**page))
        return tab

    def close(self):
        self.context.close()
        self.site.close()
        self.pages.stop()


@pytest.fixture
def profile(browser, federation):
    """Starts a `Profile`. No page may have met an uncaught error."""
    started = []
    with ExitStack() as stack:

        def start(browser=browser, **settings):
            running = federation(origins=["*"], **SMALL | settings)
            started.append(stack.enter_context(closing(Profile(browser, running))))
            return started[-1]

        yield start
    assert [error for each in started for error in each.errors] == []
