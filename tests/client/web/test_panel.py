"""Consent as a page gives it, and <dares-panel>, in Chromium."""

import json

from harness import eventually
from playwright.sync_api import expect
from rig.publisher import publisher, reader, running_publisher

__all__ = ["publisher", "reader", "running_publisher"]

PANEL, ASKING = "<dares-panel></dares-panel>", "<dares-panel ask></dares-panel>"
CONTRIBUTE, NO = 'consent="contribute"', "Don\u2019t remember"


def button(reader, name):
    return reader.page.get_by_role("button", name=name, exact=True)


def press(reader, name):
    button(reader, name).press("Enter")
    expect(button(reader, name)).to_have_attribute("aria-pressed", "true")


def test_without_consent_there_is_a_list_and_nothing_is_stored_or_sent(publisher, reader):
    publisher.articles(publisher.list("", explore=0) + ASKING)
    page = reader.open(publisher.id(1))
    chosen = reader.listed()[0]
    assert "/science/" in chosen
    page.locator("a").first.click()
    page.wait_for_url(chosen)
    page.get_by_text("What is remembered").click()
    expect(page.get_by_text("Nothing is stored in this browser.")).to_be_visible()
    assert page.evaluate("navigator.storage.estimate()")["usage"] == 0
    press(reader, NO)
    reader.pause()
    assert reader.stored() == []
    assert {request.method for request in publisher.gateway.requests} == {"GET", "OPTIONS"}


def test_a_consent_manager_grants_and_withdraws_in_one_line(publisher, reader):
    reader.open(publisher.article(0, publisher.list("")))
    before = reader.listed()
    reader.ask("consent = 'contribute'")
    reader.sent()
    assert reader.listed() == before

    # The next page's manager is slow, which costs the reader nothing.
    reader.open(publisher.article(1, publisher.list("")))
    eventually(lambda: reader.read() == [publisher.id(1)])
    reader.ask("consent = 'remember'")
    eventually(lambda: reader.read() == [publisher.id(0), publisher.id(1)])
    reader.ask("consent = 'none'")
    eventually(lambda: reader.stored() == [])
    reader.pause()
    assert (reader.stored(), len(reader.listed()), len(publisher.gateway.uploads)) == ([], 5, 1)


def test_consent_may_be_set_before_the_script_has_loaded(publisher, reader):
    held = []
    reader.page.route("**/web/element.js", lambda route: held.append(route))
    reader.page.goto(publisher.article(0, publisher.list("")), wait_until="domcontentloaded")
    eventually(lambda: reader.ask("consent = 'remember'") and held)[0].continue_()
    eventually(reader.stored)
    assert reader.ask("getAttribute('consent')") == "remember"


def test_a_page_that_says_none_deletes_what_an_earlier_one_stored(publisher, reader):
    reader.open(publisher.article(0, publisher.list("") + ASKING))
    press(reader, "Remember")
    assert len(reader.stored()) == 2
    reader.open(publisher.article(1, publisher.list('consent="none"')))
    assert reader.stored() == []


def test_a_yes_to_the_panel_holds_on_other_pages_and_a_no_in_other_tabs(publisher, reader):
    asking = publisher.article(0, publisher.list("") + ASKING)
    reader.open(asking)
    press(reader, "Remember")
    reader.open(publisher.article(1, publisher.list("")))
    eventually(lambda: reader.read() == [publisher.id(0), publisher.id(1)])
    assert not publisher.gateway.uploads

    reader.open(asking)
    press(reader, "Remember and help")
    first, reader.page = reader.page, reader.context.new_page()
    reader.open(publisher.article(2, publisher.list("") + ASKING))
    reader.sent()
    press(reader, NO)
    expect(first.locator("dares-panel")).to_have_attribute("state", "none")
    reader.pause()
    assert reader.stored() == []


def test_global_privacy_control_means_no_contributing(publisher, reader):
    reader.page.add_init_script("Navigator.prototype.globalPrivacyControl = true")
    page = reader.open(publisher.article(0, publisher.list(CONTRIBUTE) + PANEL))
    expect(button(reader, "Remember and help")).to_be_disabled()
    expect(page.get_by_text("Your browser asks not to share data")).to_be_visible()
    reader.pause()
    assert (reader.read(), publisher.gateway.uploads) == ([publisher.id(0)], [])


def test_a_readers_refusal_outlasts_what_pages_grant(publisher, reader):
    reader.page.goto(publisher.page("/privacy", f"<dares-panel {CONTRIBUTE}></dares-panel>"))
    expect(button(reader, NO)).to_be_disabled()
    press(reader, "Remember")
    assert not [r for r in publisher.gateway.requests if r.url.path.startswith("/v1/")]
    body = publisher.list(CONTRIBUTE) + PANEL
    reader.open(publisher.article(0, body))
    expect(button(reader, "Remember")).to_have_attribute("aria-pressed", "true")
    reader.pause()
    assert not publisher.gateway.uploads
    press(reader, "Remember and help")
    reader.open(publisher.article(1, body))
    reader.sent()


def test_the_panel_shows_exports_and_erases(publisher, reader):
    body = publisher.list() + """<dares-panel labels='{"erase": "Effacer"}'></dares-panel>"""
    reader.open(publisher.article(0, body))
    eventually(reader.read)
    reader.page.clock.install()
    page = reader.open(publisher.article(1, body))
    eventually(lambda: len(reader.read()) == 2)
    panel = page.get_by_role("region", name="Your recommendations")
    panel.get_by_text("What is remembered").press("Enter")
    titles = [publisher.catalog[number]["title"] for number in (1, 0)]
    expect(panel.get_by_role("listitem")).to_have_text(titles)
    with page.expect_download() as download:
        button(reader, "Export").click()
    events = json.loads(download.value.path().read_text())["events"]
    assert [event["item"] for event in events if event["clicked"]] == reader.read()

    button(reader, "Effacer").click()
    expect(panel.get_by_role("status")).to_have_text("Erased.")
    expect(panel.get_by_role("listitem")).to_have_count(0)
    page.clock.run_for(11_000)
    assert reader.read() == []


def test_a_forbidden_store_breaks_neither_list_nor_panel(publisher, reader):
    reader.page.add_init_script("""for (const name of ["localStorage", "indexedDB"]) {
      Object.defineProperty(window, name, {get() { throw new DOMException("", "SecurityError"); }});
    }""")
    reader.open(publisher.article(0, publisher.list("") + ASKING))
    press(reader, "Remember")
    assert (len(reader.listed()), reader.read()) == (5, [publisher.id(0)])
