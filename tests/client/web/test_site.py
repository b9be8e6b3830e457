"""The demonstration site, as a visitor of `dares up` meets it."""

import json
import re
from contextlib import closing

import httpx
from cli.conftest import shell
from harness import ADMIN, JOIN, Hosted, eventually, run_dares
from playwright.sync_api import expect
from rig.publisher import reader

from dares.shared.io.connection import Connection
from dares.simulator.site.app import Snippet, site_app
from dares.simulator.site.newsstand import Newsstand

__all__ = ["reader", "shell"]


def test_a_visitor_sees_the_list_follow_them_and_their_update_applied(shell, reader):
    up = shell.start(
        "exec dares up --port 0 --json --set batch_size=4 --set workers=1 --visit-rate 3"
    )
    access = json.loads(up.stdout.readline())
    assert "Dashboard" in up.stderr.readline()
    assert up.stderr.readline() == f"Demonstration news site (synthetic): {access['site']}\n"

    page = reader.open(access["site"])
    expect(page.get_by_text("A synthetic site")).to_be_visible()
    assert access["admin_key"] not in page.content()
    assert access["keyholder_key"] in page.content()
    page.get_by_role("button", name="Remember and help").click()
    expect(page.locator("dares-panel")).to_have_attribute("state", "contribute")
    reader.open(access["site"] + "/?section=sport")
    assert reader.read() == []

    page.locator(".headlines a").first.click()
    expect(page.locator("#update")).to_have_text(re.compile(r"Applied in version \d+"))
    first = page.locator("h1").inner_text()
    page.locator("dares-list li", has_text=f"Because you read {first}").first.locator("a").click()
    expect(page.locator("h1")).not_to_have_text(first)
    expect(page.locator("dares-list")).to_contain_text(
        f"you read {page.locator('h1').inner_text()}"
    )
    eventually(lambda: len(reader.read()) == 2)
    reader.open(access["site"])
    assert not set(reader.listed()) & set(reader.read())
    assert (reader.ask("client.arm()"), reader.console) == ("agent", [])

    with reader.context.expect_page() as opened:
        page.get_by_text("Watch the dashboard").click()
    expect(opened.value.get_by_text("Model version").first).to_be_visible()
    shell.interrupt(up)
    assert "Traceback" not in up.communicate()[1]


def test_its_pages_take_any_catalogue_as_text(federation):
    odd = {"item": "a/b?c&d", "title": "<b>Bold</b>", "genres": "Film-Noir|Drama"}
    running = federation(plain=True, catalog=[odd, {"item": "7"}])
    with closing(Connection(running.url, JOIN)) as server:
        host = Hosted(site_app(Newsstand(server), Snippet(running.url, JOIN, None, {})))
        front = httpx.get(host.url).text
        pages = [httpx.get(host.url + link) for link in re.findall(r'href="(/\w*\?.*?)"', front)]
        gone = httpx.get(host.url + "/read?item=gone")
        host.stop()
    assert [page.status_code for page in [*pages, gone]] == [200] * 4 + [404]
    assert sum("&lt;b&gt;Bold" in page.text for page in pages) == 2
    assert not any("<b>" in page.text or "set-cookie" in page.headers for page in pages)


def test_it_refuses_to_publish_the_admin_key(federation):
    running = federation(plain=True)
    keys = ["--join-key", ADMIN, "--keyholder-key", "1" * 64]
    refused = run_dares("site", "--server", running.url, "--port", 0, *keys)
    assert (refused.returncode, "is the admin key" in refused.stderr) == (1, True)
