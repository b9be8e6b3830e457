"""The elements among what real sites have: late consent, routers, snapshots and forgotten tabs."""

import time
from contextlib import contextmanager

import pytest
from harness import eventually
from playwright.sync_api import expect
from rig.publisher import publisher, reader, running_publisher

__all__ = ["publisher", "reader", "running_publisher"]

LIST = "document.querySelector('dares-list')"
# As a router may keep a page for the back button. It needs a page without Trusted Types.
SNAPSHOT = "window.snapshot = document.body.innerHTML"
RESTORE = "document.body.innerHTML = snapshot"


@contextmanager
def published(publisher, item):
    def patch(**change):
        publisher.running.request("PATCH", "/v1/catalog", json=change)

    patch(items=[{"item": item, "title": item, "published": time.time() - 60}])
    try:
        yield patch
    finally:
        patch(retired=[item])


def held(reader, item):
    return reader.ask(f"client.item('{item}')")


def test_downloads_are_stored_and_renewed_though_consent_comes_after_them(publisher, reader):
    late = publisher.page("/late", publisher.list(""))
    early = publisher.page("/early", publisher.list('consent="remember" by="newest"'))
    for item in ("first", "second"):
        with published(publisher, item):
            reader.open(late)
            reader.ask("consent = 'remember'")
            reader.pause()
            eventually(lambda: held(reader, item))  # noqa: B023
            reader.pause()
            reader.page.route("**/v1/**", lambda route: route.abort())
            reader.open(early)
            assert reader.listed()[0] == item
            reader.page.unroute("**/v1/**")


def test_a_read_article_on_a_list_from_before_consent_is_no_skip_and_no_click(publisher, reader):
    article = publisher.article(0, publisher.list('consent="remember" count="0"'))
    reader.open(article, "empty")
    eventually(reader.read)
    reader.open(publisher.page("/", publisher.list('by="newest"')))
    eventually(lambda: publisher.id(0) in reader.shown())
    reader.ask("consent = 'remember'")
    eventually(reader.read)
    assert reader.shown() == [publisher.id(n) for n in range(1, 5)]
    reader.open(article, "empty")
    assert reader.read() == [publisher.id(0)]


def test_a_change_of_mind_in_one_tab_is_no_withdrawal_in_another(publisher, reader):
    url = publisher.article(0, publisher.list("") + "<dares-panel ask></dares-panel>")
    other = reader.open(url)
    other.evaluate("window.heard = []; onstorage = (event) => heard.push(event.newValue); 0")
    reader.page = reader.context.new_page()
    reader.open(url)
    for name in ("Remember", "Remember and help"):
        button = reader.page.get_by_role("button", name=name, exact=True)
        button.click()
        expect(button).to_have_attribute("aria-pressed", "true")
    eventually(lambda: other.evaluate("heard.includes('contribute')"))
    assert other.evaluate("heard") == ["remember", "contribute"]


def test_a_blocked_article_leaves_a_list_that_is_on_screen(publisher, reader):
    url = publisher.page("/", publisher.list('consent="remember" by="newest"'))
    with published(publisher, "libel") as patch:
        reader.open(url)
        assert reader.listed()[0] == "libel"
        patch(items=[{"item": "libel", "blocked": True}])
        reader.open(url)
        eventually(lambda: reader.listed() == [publisher.id(n) for n in range(5)])


@pytest.mark.parametrize("consent", ["remember", "contribute"])
@pytest.mark.parametrize("move", [f"{LIST}.refresh()", RESTORE], ids=["kept", "inserted"])
def test_an_app_that_stays_open_renews_its_catalogue(publisher, reader, consent, move):
    reader.page.clock.install()
    element = publisher.list(f'consent="{consent}" item=""')
    page = reader.open(publisher.page("/", element, policy=""))
    reader.pause()
    with published(publisher, item := f"{consent}-{len(move)}"):
        page.clock.fast_forward(3600_000)
        page.evaluate(f"{SNAPSHOT}; {move}")
        eventually(lambda: held(reader, item))


def test_an_address_too_long_for_an_id_is_no_article_and_has_a_list(publisher, reader):
    reader.open(publisher.page("/search/" + "%E6%97%A5" * 120, publisher.list()))
    assert (len(reader.listed()), reader.read(), reader.console) == (5, [], [])


def test_a_restored_snapshot_has_one_list(publisher, reader):
    template = '<template><a data-field="title"></a></template>'
    page = reader.open(publisher.article(0, publisher.list(inside=template), policy=""))
    page.evaluate(f"{SNAPSHOT}; {RESTORE}")
    eventually(lambda: reader.ask("results.length"))
    assert len(reader.listed()) == 5


@pytest.mark.parametrize(("then", "now"), [("contribute", "none"), ("none", "remember")])
def test_a_restored_snapshot_does_not_bring_back_an_old_answer(publisher, reader, then, now):
    page = reader.open(publisher.page("/", publisher.list(""), policy=""))
    reader.ask(f"consent = '{then}'")
    page.evaluate(SNAPSHOT)
    reader.ask(f"consent = '{now}'")
    eventually(lambda: reader.ask("client.consent") == now)
    page.evaluate(RESTORE)
    eventually(lambda: reader.ask("results.length"))
    assert (reader.ask("client.consent"), reader.ask("consent")) == (now, now)


def test_a_tab_that_was_left_open_counts_no_second_twice(publisher, reader):
    reader.page.clock.install()
    page = reader.open(publisher.article(0, publisher.list()))
    eventually(reader.read)

    def seconds_after(wait):
        page.clock.run_for(1000 * wait)
        return [event["seconds"] for event in reader.events() if event["clicked"]]

    seconds_after(2)
    page.keyboard.press("Shift")
    (first,) = seconds_after(40)
    assert first >= 32
    page.clock.fast_forward(3600_000)
    page.keyboard.press("Shift")
    assert seconds_after(7) == [first, 5]
