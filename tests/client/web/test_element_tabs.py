"""A recommendation that is opened in another tab does not end the read of the open page."""

from contextlib import closing

import pytest
from harness import eventually
from playwright.sync_api import expect
from rig.feeds import answer
from rig.publisher import CHANGED, HIDE, Publisher, reader

__all__ = ["reader"]


@pytest.fixture(scope="module")
def publisher(tmp_path_factory):
    with closing(Publisher(tmp_path_factory.mktemp("publisher"), timed_share=1)) as publisher:
        yield publisher


def open_behind(reader, nth, **how):
    with reader.context.expect_page() as opened:
        reader.page.locator("a[data-item]").nth(nth).click(**how)
    return opened.value


def test_it_is_read_once_it_is_seen_and_its_showing_gets_the_credit(publisher, reader):
    publisher.articles(publisher.list('consent="contribute"'))
    publisher.gateway.requests.clear()
    reader.open(publisher.id(1))
    reader.sent()
    page = reader.open(publisher.id(0))
    read, listed = [publisher.id(1), publisher.id(0)], reader.listed()
    eventually(lambda: reader.read() == read)
    reader.context.add_init_script(HIDE)
    tabs = [
        open_behind(reader, 0, button="middle"),
        open_behind(reader, 1, modifiers=["ControlOrMeta"]),
    ]
    for tab in tabs:
        expect(tab.locator("dares-list")).to_have_attribute("state", "ready")
    reader.pause()
    assert (reader.ask("client.sync()")["held"], reader.read()) == ("reading", read)
    assert len(publisher.gateway.uploads) == 1

    page.evaluate(f"{HIDE}; {CHANGED}")
    tabs[0].evaluate(f"delete document.hidden; {CHANGED}")
    eventually(lambda: len(publisher.gateway.uploads) == 2)
    assert reader.read() == [*read, listed[0]]
    click = next(
        event for event in reader.events() if event["item"] == listed[0] and event["clicked"]
    )
    assert (click["source"], click["arm"], click["seconds"] >= 0) == ("shown", "agent", True)


@pytest.mark.parametrize("then", ["hidden", "click", "erased"])
def test_without_an_element_there_it_counts_once_this_read_ends(publisher, reader, then):
    for record in publisher.catalog:
        path = record["link"].removeprefix(publisher.site.url)
        publisher.site.pages[path] = answer(200, b"No script", Content_Type="text/html")
    page = reader.open(publisher.article(0, publisher.list() + "<dares-panel></dares-panel>"))
    read, listed = eventually(reader.read), reader.listed()
    open_behind(reader, 0, button="middle")
    assert reader.read() == read
    if then == "click":  # which must stay the latest, or its read would look finished
        page.evaluate("addEventListener('dares-click', (event) => event.preventDefault())")
        page.locator("a[data-item]").nth(1).click()
    elif then == "erased":
        page.get_by_text("What is remembered").click()
        page.get_by_role("button", name="Erase").click()
        expect(page.get_by_text("Erased.")).to_be_visible()
    page.evaluate(f"{HIDE}; {CHANGED}")
    wanted = {"hidden": [*read, listed[0]], "click": [*read, *listed[:2]], "erased": []}
    assert reader.read() == wanted[then]
