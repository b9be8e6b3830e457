"""The client in real Chromium: several tabs, and pages, stores and networks that fail."""

import threading
import time
from email.utils import formatdate

import httpx
import pytest
from harness import eventually
from rig.gateway import passing
from rig.sites import ALONE, UNLIMITED, items
from rig.tabs import profile

__all__ = ["profile"]

READ = "client.record('item-{}')"
SYNC = "client.sync({wait: 30})"
HOLD_THE_STORE = """indexedDB.databases().then(([{name}]) => new Promise(resolve => {
  indexedDB.open(name).onsuccess = ({target: {result}}) => {
    const table = result.transaction("records", "readwrite").objectStore("records");
    const spin = () => window.released || (table.get("facts").onsuccess = () => resolve(!spin()));
    spin();
  };
}))"""


@pytest.fixture
def solo(profile):
    return profile(**ALONE)


def held_upload(site, *, arrives):
    """The next upload gets no answer until the event is set."""
    release = threading.Event()

    def hold(request, send):
        site.meddle = passing
        answer = send() if arrives else None
        release.wait(60)
        return answer

    site.on_upload(hold)
    return release


def test_browser_and_python_devices_share_a_masked_batch_and_say_nothing_else(profile):
    person = profile(batch_size=3)
    running = person.site.running
    person.context.add_cookies([{"name": "reader", "value": "8675309", "url": person.site.url}])
    tab = person.tab(profile={"town": "Quexbury"})
    tab("client.refresh()")
    tab("client.recommend(4).then(([first]) => client.record(first))")
    assert tab("client.sync()")["outstanding"]
    for _ in range(2):
        (device := running.client()).sync()
        device.record(device.recommend(2)[0])
        device.sync()
    assert tab("client.settle(30)")
    assert person.site.counted() == {"steps": 8, "reward": -2, "shown": 8, "clicked": 3}
    assert (tab("client.sync()")["version"], running.status()["applied"]) == (1, 3)
    for request in person.site.requests:
        assert not {"cookie", "referer"} & set(request.headers)
        wire = request.url.raw_path + repr(request.headers.raw).encode() + request.content
        assert not [word for word in (b"item-", b"Quexbury", b"/page-") if word in wire]


def test_tabs_that_read_and_sync_at_once_lose_and_repeat_nothing(solo):
    tabs = [solo.tab(**UNLIMITED) for _ in range(3)]
    for n, tab in enumerate(tabs):
        tab.start(f"""(async () => {{ for (const item of {items(*range(5 * n, 5 * n + 5))}) {{
          await client.record(item); await client.sync(); }} }})()""")
    assert [tab("started") for tab in tabs] == [None] * 3
    tabs[0](SYNC)
    assert sorted(tabs[1].history()) == sorted(items(*range(15)))
    assert solo.site.counted()["steps"] == 15
    assert (
        len(solo.site.uploads)
        == len(set(solo.site.uploads))
        == solo.site.running.status()["applied"]
    )


def test_a_tab_sees_what_another_downloaded_recorded_refused_erased_and_withdrew(solo):
    first, second = solo.tab(), solo.tab()
    assert second("client.recommend().then(list => list.fallback.reason)") == "no catalogue yet"
    first("client.refresh()")
    first(READ.format(1))
    asked = len(solo.site.requests)
    assert (len(second.listed()), len(solo.site.requests)) == (59, asked)

    first("client.setContribute(false)")
    second(READ.format(2))
    assert (second(SYNC)["sent"], solo.site.uploads) == (0, [])
    first("client.erase()")
    assert (second.history(), len(second.listed())) == ([], 60)
    assert solo.tab(first)("client.contributes()") is False

    first("client.setConsent('none')")
    second(READ.format(3))
    assert (second("client.consent"), len(second.listed(3))) == ("none", 3)
    eventually(lambda: first.databases() == [])


def test_without_consent_there_is_no_database_and_a_grant_keeps_the_pages_events(solo):
    tab = solo.tab(consent=None)
    tab(READ.format(1))
    assert (tab(SYNC)["sent"], len(tab.listed())) == (0, 59)
    tab("client.setConsent('none')")
    assert tab.databases() == []
    assert tab("navigator.storage.estimate()")["usage"] == 0
    tab("client.setConsent('contribute')")
    assert (tab(SYNC)["sent"], solo.tab(tab).history()) == (1, items(1))


@pytest.mark.parametrize(
    ("signal", "consent", "held"),
    [
        ("globalPrivacyControl', {value: true}", "remember", None),
        ("connection', {value: {saveData: true}}", "contribute", "save data"),
    ],
)
def test_a_browsers_signal_stops_uploads(solo, signal, consent, held):
    page = solo.tab(consent="none")
    page.page.add_init_script(f"Object.defineProperty(navigator, '{signal})")
    tab = solo.tab(page)
    tab(READ.format(1))
    assert (tab(SYNC)["held"], tab("client.consent"), solo.site.uploads) == (held, consent, [])
    assert solo.tab()(SYNC)["sent"] == (held is not None), "only saving data postpones"


@pytest.mark.parametrize("arrives", [True, False])
def test_a_tab_that_is_closed_during_an_upload_leaves_it_to_the_next(solo, arrives):
    release, tab = held_upload(solo.site, arrives=arrives), solo.tab()
    tab(READ.format(1))
    tab.start(SYNC)
    eventually(lambda: solo.site.uploads and solo.site.running.status()["accepted"] == arrives)
    tab.page.close()
    assert solo.tab()(SYNC)["sent"] == 1
    release.set()
    assert (len(solo.site.uploads), len(set(solo.site.uploads))) == (2 - arrives, 1)
    assert solo.site.counted()["steps"] == 1


def test_a_tab_that_is_frozen_during_an_upload_holds_no_other_up(solo):
    release, frozen, other = held_upload(solo.site, arrives=True), solo.tab(), solo.tab()
    frozen(READ.format(1))
    frozen.start(SYNC)
    eventually(lambda: solo.site.running.status()["accepted"])
    frozen.devtools("Debugger.enable")
    frozen.devtools("Debugger.pause")
    release.set()
    other(READ.format(2))
    assert other(SYNC)["sent"] == 2
    frozen.devtools("Debugger.disable")
    assert frozen("started")["sent"] == 0
    assert (len(solo.site.uploads), solo.site.counted()["steps"]) == (2, 2)


def test_a_store_that_another_tab_holds_delays_a_list_but_loses_nothing(solo):
    holder, tab = solo.tab(), solo.tab()
    tab("client.refresh()")
    holder(HOLD_THE_STORE)
    assert tab(f"Promise.all([{READ.format(1)}, client.recommend(3)])")[0] is None
    holder("window.released = true")
    assert len(eventually(lambda: len(found := tab.history()) == 4 and found)) == 4
    assert "item-1" in solo.tab(holder).history()


@pytest.mark.parametrize("when", ["click", "pagehide"])
def test_a_record_just_before_a_navigation_is_stored(solo, when):
    (tab := solo.tab())("client.refresh()")
    for n in range(5):
        read, following = READ.format(n), solo.address()
        note = read if when == "click" else f"addEventListener('pagehide', () => {read})"
        tab("client.arm()")
        with tab.page.expect_navigation():
            tab.page.evaluate(f"{note}; location.href = '{following}'")
    assert tab.history() == items(*range(5))


def test_a_page_enters_the_back_buttons_cache_and_returns_up_to_date(browser, program, profile):
    caching = browser.browser_type.launch(
        executable_path=program("chromium"),
        ignore_default_args=["--disable-back-forward-cache"],
        args=["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
    )
    solo = profile(caching, **ALONE, timed_share=0)
    second = solo.address(f"await {READ.format(2)}; await {SYNC}; history.back();")
    # Playwright cannot follow a page out of that cache, so the page reports to its own site.
    first = solo.address(f"""
        await {READ.format(1)}; await {SYNC};
        addEventListener("pagehide", () => client.record("item-1", {{seconds: 9}}));
        addEventListener("pageshow", async ({{persisted}}) => {{
          await {READ.format(3)}; await {SYNC};
          const seen = (await client.export()).events.map((e) => `${{e.item}} ${{e.seconds}}`);
          fetch("/report", {{method: "POST", body: [persisted, ...seen].join()}});
        }});
        location.href = "{second}";""")
    solo.context.new_page().goto(first, wait_until="commit")
    (report,) = eventually(lambda: solo.pages.uploads, 30)
    assert report == b"true,item-1 9,item-2 null,item-3 null"
    assert (len(solo.site.uploads), solo.site.counted()["steps"]) == (3, 3)


def test_a_full_store_keeps_events_in_memory_and_uploads_nothing_until_it_has_room(solo):
    tab = solo.tab(consent="none")
    tab.devtools("Storage.overrideQuotaForOrigin", origin=solo.pages.url, quotaSize=1)
    tab("client.setConsent('contribute')")
    assert (tab(READ.format(1)), tab("client.refresh()"), len(tab.listed())) == (None, 0, 59)
    assert tab(SYNC).startswith("ServiceError: the store cannot be used: QuotaExceededError")
    assert solo.site.uploads == []
    tab.devtools("Storage.overrideQuotaForOrigin", origin=solo.pages.url)
    assert tab(SYNC)["sent"] == 1
    assert (solo.tab(tab).history(), len(tab.listed())) == (items(1), 59)


def test_a_forbidden_store_still_gives_lists_that_follow_the_page(solo):
    tab = solo.tab(headers={"Content-Security-Policy": "sandbox allow-scripts"})
    assert (tab(READ.format(1)), tab("client.refresh()"), len(tab.listed())) == (None, 0, 59)
    assert tab(SYNC).startswith("ServiceError: the store cannot be used: SecurityError")
    assert tab("client.setContribute(false)").startswith("ServiceError")
    assert (tab("client.contributes()"), tab.history(), solo.site.uploads) == (False, items(1), [])


def test_an_evicted_store_is_begun_again_only_by_a_grant(solo):
    tab = solo.tab()
    tab(READ.format(1))
    tab(SYNC)
    tab.devtools("Storage.clearDataForOrigin", origin=solo.pages.url, storageTypes="all")
    assert (len(tab.listed()), tab("client.consent")) == (60, "none")
    tab(READ.format(2))
    eventually(lambda: tab.databases() == [])
    tab("client.setConsent('contribute')")
    assert (tab(SYNC)["sent"], solo.site.counted()["steps"]) == (1, 2)
    assert (solo.tab(tab).history(), len(tab.listed())) == (items(2), 59)


def test_offline_and_with_a_dead_or_hanging_server_it_ranks_and_sends_later(solo):
    tab, release = solo.tab(), threading.Event()
    tab(SYNC)
    solo.context.set_offline(True)
    tab(READ.format(1))
    assert tab(SYNC).startswith("ServiceError: cannot reach")
    solo.context.set_offline(False)

    solo.site.stop()
    solo.tab(tab)(READ.format(2))
    assert (tab(SYNC).startswith("ServiceError: cannot reach"), len(tab.listed())) == (True, 58)

    solo.site.meddle = lambda request, send: release.wait(60) and None
    solo.site.requests.clear()
    solo.site.start()
    tab.page.clock.install()
    tab.start(SYNC)
    eventually(lambda: solo.site.requests)
    tab(READ.format(3))
    assert len(tab.listed()) == 57
    tab.page.clock.fast_forward(16_000)
    assert tab("started").endswith("does not answer")
    solo.site.meddle = passing
    release.set()
    assert (tab(SYNC)["sent"], solo.site.steps()) == (1, [3])


@pytest.mark.parametrize("as_date", [False, True])
def test_a_pause_that_the_server_asks_for_outlasts_the_page(solo, as_date):
    after = formatdate(time.time() + 600, usegmt=True) if as_date else "600"
    solo.site.refuse_uploads(503, {"Retry-After": after, "Access-Control-Expose-Headers": "*"})
    (tab := solo.tab())(READ.format(1))
    assert tab(SYNC).startswith("ServiceError: the server answered 503")
    solo.site.meddle, asked = passing, len(solo.site.requests)
    assert solo.tab(tab)(SYNC) == "BusyError: the server asked for a pause"
    assert len(solo.site.requests) == asked
    tab.page.clock.set_system_time(time.time() + 601)
    assert tab(SYNC)["sent"] == 1


def test_no_cache_gives_a_stale_download_and_no_redirect_gets_the_key(solo):
    def cacheable(request, send):
        (response := send()).headers["Cache-Control"] = "public, max-age=86400"
        return response

    solo.site.meddle, running = cacheable, solo.site.running
    assert solo.tab(consent="none")("client.refresh()") == 0
    running.train()
    running.request("PATCH", "/v1/catalog", json={"items": [{"item": "new"}]})
    tab = solo.tab(consent="none")
    assert (tab("client.refresh()"), tab("client.item('new')")) == (1, {"item": "new"})

    moved = {"Location": f"{solo.pages.url}/elsewhere", "Access-Control-Allow-Origin": "*"}
    solo.site.meddle = lambda r, send: (
        httpx.Response(307, headers=moved) if r.method == "GET" else send()
    )
    assert "answered a redirect" in tab("client.refresh()")
    assert "/elsewhere" not in [request.url.path for request in solo.pages.requests]
